"""Any C library, named in boards.yaml by its headers and functions. It has no suite and no simulated model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from hil.agent.abi import Interface
from hil.apis.capi.library import CLibrary
from hil.bench.api import Api
from hil.bench.base import Bench
from hil.bench.simulated import SimBench
from hil.config.schema import BenchConfig
from hil.errors import ConfigError, Unsupported
from hil.sim.headers import Headers

_REMEDY = "give the bench an sdk with headers, libs and functions"


class AnyCApi(Api):
    name = "capi"
    title = "Your own C API"

    def interface(self, config: BenchConfig) -> Interface | None:
        if not config.sdk:
            return None
        return Interface(tuple(config.sdk.headers), (), tuple(config.sdk.functions), whole=True)

    def check(self, config: BenchConfig) -> None:
        if not (config.sdk and config.sdk.headers and config.sdk.functions):
            raise ConfigError("names no C function", _REMEDY)

    def simulate(self, settings: Mapping[str, int]) -> SimBench:
        return SimBench(self, Headers().abi, lambda _: None)

    @contextmanager
    def session(self, bench: Bench) -> Iterator[CLibrary]:
        if bench.simulated:
            raise Unsupported("your own C API has no simulator", f"use boards, and {_REMEDY}")
        yield CLibrary(agent := bench.agent())
        agent.raise_untold_failure()


API = AnyCApi()
