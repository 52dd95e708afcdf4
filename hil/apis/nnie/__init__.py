"""HiSilicon's NNIE inference API."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from hil.agent.abi import Interface
from hil.apis.nnie.binding import INTERFACE, PAGE, Nnie, Settings, open_nnie
from hil.apis.nnie.sim import simulate
from hil.bench.api import BUNDLED_SUITES, Api
from hil.bench.base import Bench
from hil.bench.simulated import SimBench
from hil.board.base import Board
from hil.config.schema import BenchConfig
from hil.sim.mutant import Mutant
from hil.sim.native.sdk import NativeSdk
lazy from hil.apis.nnie.mutants import MUTANTS

__all__ = ["API", "Nnie"]


class NnieApi(Api):
    name = "nnie"
    title = "NNIE inference API"
    suite = BUNDLED_SUITES / "nnie"
    catalogue_file = Path(__file__).with_name("catalogue.toml")
    settings_schema = Settings
    main_model = "digit"
    asserts_only_on_data = True
    sim_settings = {"nnie_alignment": 16, "nnie_least_bench": 0}

    def interface(self, config: BenchConfig) -> Interface:
        return replace(INTERFACE, functions=(*INTERFACE.functions, *Settings(**config.settings).start_with))

    def first_call(self, bench: Bench, board: Board) -> None:
        with self.session(bench) as nnie:
            nnie.allocate(PAGE)

    def least_bench(self, version: str) -> Mapping[str, int]:
        return {"nnie_least_bench": 1}

    def simulate(self, settings: Mapping[str, int]) -> SimBench:
        return simulate(self, settings)

    def native_sdk(self) -> NativeSdk:
        return NativeSdk({"nnie": "HI_MPI_SVP_", "mpi": "HI_MPI_SYS_"}, dict.fromkeys(INTERFACE.headers, ""))

    def mutants(self) -> Sequence[Mutant]:
        return MUTANTS

    def session(self, bench: Bench) -> AbstractContextManager[Nnie]:
        return open_nnie(bench)


API = NnieApi()
