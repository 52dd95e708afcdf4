"""CANN's OpMC2Def::HcclServerType, which acts at build time. Its board is any host with the toolkit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hil.apis.hccl.binding import Hccl, Settings
from hil.apis.hccl.sim import simulate
from hil.bench.api import BUNDLED_SUITES, Api
from hil.bench.base import Bench
from hil.bench.simulated import SimBench
from hil.board.base import Board
from hil.errors import ProductFailure
from hil.sim.mutant import Mutant
lazy from hil.apis.hccl.mutants import MUTANTS

__all__ = ["API", "Hccl"]


class HcclApi(Api):
    name = "hccl"
    title = "HcclServerType of the CANN operator builder"
    suite = BUNDLED_SUITES / "hccl"
    catalogue_file = Path(__file__).with_name("catalogue.toml")
    settings_schema = Settings
    asserts_only_on_data = True
    sim_settings = {"hccl_least_bench": 0}

    def first_call(self, bench: Bench, board: Board) -> None:
        hccl = Hccl(bench)
        hccl.check_toolkit()
        with suppress(ProductFailure):  # the tests will say so
            hccl.check_generator()

    def product_files(self, bench: Bench) -> list[str]:
        return [bench.settings.generator]

    def least_bench(self, version: str) -> Mapping[str, int]:
        return {"hccl_least_bench": 1}

    def simulate(self, settings: Mapping[str, int]) -> SimBench:
        return simulate(self, settings)

    def mutants(self) -> Sequence[Mutant]:
        return MUTANTS

    @contextmanager
    def session(self, bench: Bench) -> Iterator[Hccl]:
        yield Hccl(bench)


API = HcclApi()
