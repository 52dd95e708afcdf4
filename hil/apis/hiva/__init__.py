"""OpenHiva's Hiva::CreateNnEngine, through a small C adapter."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from hil.agent.abi import Interface
from hil.apis.hiva.binding import PREFIX, STEPS, Hiva, Settings, open_hiva
from hil.apis.hiva.sim import simulate
from hil.bench.api import BUNDLED_SUITES, Api
from hil.bench.base import Bench
from hil.bench.simulated import SimBench
from hil.board.base import Board
from hil.config.schema import BenchConfig
from hil.sim.mutant import Mutant
from hil.sim.native.sdk import NativeSdk
lazy from hil.apis.hiva.mutants import MUTANTS

__all__ = ["API", "Hiva"]
_HERE = Path(__file__).parent


class HivaApi(Api):
    name = "hiva"
    title = "OpenHiva NN engine"
    suite = BUNDLED_SUITES / "hiva"
    catalogue_file = _HERE / "catalogue.toml"
    settings_schema = Settings
    main_model = "first"
    sim_settings = {"hiva_groups": 2, "hiva_unsupported": 0, "hiva_least_bench": 0}

    def interface(self, config: BenchConfig) -> Interface:
        settings = Settings(**config.settings)
        return Interface(
            headers=("adapter.h",),
            libraries=("HivaOpen", "stdc++"),
            functions=tuple(PREFIX + step for step in STEPS),
            adapter=_HERE / "adapter.cpp",
            defines=(
                f'HIL_ENGINE_HEADER="{settings.engine_header}"',
                f'HIL_MESSAGE_HEADER="{settings.message_header}"',
            ),
        )

    def first_call(self, bench: Bench, board: Board) -> None:
        if bench.settings.supported:
            Hiva(bench).call("init")

    def least_bench(self, version: str) -> Mapping[str, int]:
        return {"hiva_least_bench": 1}

    def simulate(self, settings: Mapping[str, int]) -> SimBench:
        return simulate(self, settings)

    def native_sdk(self) -> NativeSdk:
        others = dict.fromkeys(("open/node.h", "open/topic_options.h"), '#include "init.h"\n')
        return NativeSdk({"HivaOpen": "hiva_sim_"}, {"open/init.h": (_HERE / "simulated.hpp").read_text(), **others})

    def mutants(self) -> Sequence[Mutant]:
        return MUTANTS

    def session(self, bench: Bench) -> AbstractContextManager[Hiva]:
        return open_hiva(bench)


API = HivaApi()
