"""The MI IPU Cascade API."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from hil.agent.abi import Interface
from hil.apis.cascade.binding import MAIN_MODEL, Cascade, Channel, open_cascade, serve_as_usual
from hil.apis.cascade.codes import HOW_TO_SEE, CascadeError
from hil.apis.cascade.effects import EFFECTS
from hil.apis.cascade.library import Library
from hil.apis.cascade.names import INTERFACE, Err
from hil.apis.cascade.services import Services
from hil.apis.cascade.sim import SETTINGS, simulate
from hil.bench.api import BUNDLED_SUITES, Api
from hil.bench.base import Bench
from hil.bench.simulated import SimBench
from hil.board.base import Board
from hil.config.schema import BenchConfig, Section
from hil.errors import ConfigError
from hil.sim.mutant import Mutant
lazy from hil.apis.cascade.sim.driver_faults import DRIVER_FAULTS
lazy from hil.apis.cascade.sim.faults import FAULTS
lazy from hil.apis.cascade.sim.native import SDK, serve_eps
lazy from hil.apis.cascade.sim.odd_variations import ODD_VARIATIONS
lazy from hil.apis.cascade.sim.variations import VARIATIONS
lazy from hil.sim.native.sdk import NativeSdk
lazy from hil.sim.native.server import Admit

__all__ = ["API", "Cascade", "CascadeError", "Channel", "Err"]


class Settings(Section):
    single_threaded: bool = False
    """Whether the library's makers say that a process must call it from only one thread at a time."""


class CascadeApi(Api):
    settings_schema = Settings
    name = "cascade"
    title = "MI IPU Cascade API"
    suite = BUNDLED_SUITES / "cascade"
    catalogue_file = Path(__file__).with_name("catalogue.toml")
    versions = ("1.0", "1.1")
    codes = HOW_TO_SEE
    model_names = ("cascade", "remote", "foreign")
    main_model = MAIN_MODEL
    asserts_only_on_data = True
    sim_settings = SETTINGS
    effects = EFFECTS
    trouble_only_harms = True

    def interface(self, config: BenchConfig) -> Interface:
        return INTERFACE

    def check(self, config: BenchConfig) -> None:
        for name, board in config.boards.items():
            if config.api_version == "1.0" and (board.role, board.service) == ("ep", "agent"):
                raise ConfigError(
                    f"has version 1.0, which lacks RunService, so hil's agent cannot serve {name}",
                    "give that board service: program or service: external",
                )

    def first_call(self, bench: Bench, board: Board) -> None:
        library = Library(bench, board, "first call")  # which calls MI_SYS_Init
        with library.process:
            library.agent.call("MI_SYS_Exit", 0)

    def serve_as_usual(self, bench: Bench) -> None:
        if failure := serve_as_usual(bench).failure:
            raise failure

    def await_served(self, bench: Bench) -> None:
        services: Services = bench.state["services"]
        services.await_ready()

    def least_bench(self, version: str) -> Mapping[str, int]:
        return {"least_bench": 1} | ({"first_version": 1} if version == "1.0" else {})

    def simulate(self, settings: Mapping[str, int]) -> SimBench:
        return simulate(self, settings)

    def native_sdk(self) -> NativeSdk:
        return SDK

    def serve_natively(self, bench: SimBench) -> Admit:
        return serve_eps(bench)

    def mutants(self) -> Sequence[Mutant]:
        return FAULTS + DRIVER_FAULTS + VARIATIONS + ODD_VARIATIONS

    def session(self, bench: Bench) -> AbstractContextManager[Cascade]:
        return open_cascade(bench)


API = CascadeApi()
