"""The Ascend C AddCustom sample, run by its own scripts on the board."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hil.apis.addcustom.binding import AddCustom, Settings
from hil.apis.addcustom.sim import simulate
from hil.bench.api import BUNDLED_SUITES, Api
from hil.bench.base import Bench
from hil.bench.simulated import SimBench
from hil.board.base import Board
from hil.sim.mutant import Mutant
lazy from hil.apis.addcustom.mutants import MUTANTS

__all__ = ["API", "AddCustom"]


class AddCustomApi(Api):
    name = "addcustom"
    title = "Ascend C AddCustom sample"
    suite = BUNDLED_SUITES / "addcustom"
    catalogue_file = Path(__file__).with_name("catalogue.toml")
    settings_schema = Settings
    sim_settings = {"addcustom_plain_310": 0, "addcustom_least_bench": 0}

    def first_call(self, bench: Bench, board: Board) -> None:
        AddCustom(bench).check_tools()

    def product_files(self, bench: Bench) -> list[str]:
        folder = f"{bench.settings.sample}/{AddCustom(bench).kernel}"
        return [f"{folder}/{name}" for name in ("run.sh", "add_custom.cpp")]

    def least_bench(self, version: str) -> Mapping[str, int]:
        return {"addcustom_least_bench": 1}

    def simulate(self, settings: Mapping[str, int]) -> SimBench:
        return simulate(self, settings)

    def mutants(self) -> Sequence[Mutant]:
        return MUTANTS

    @contextmanager
    def session(self, bench: Bench) -> Iterator[AddCustom]:
        yield AddCustom(bench)


API = AddCustomApi()
