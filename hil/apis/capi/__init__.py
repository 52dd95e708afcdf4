"""Any C library, named in boards.yaml by its headers and functions. It has no suite and no simulated model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from hil.agent.abi import Int, Interface, Pointer
from hil.agent.base import Agent
from hil.agent.view import View
from hil.bench.api import Api
from hil.bench.base import Bench
from hil.bench.simulated import SimBench
from hil.config.schema import BenchConfig
from hil.errors import ConfigError, Unsupported
from hil.sim.headers import Headers
from hil.text import did_you_mean

_REMEDY = "give the bench an sdk with headers, libs and functions"


class CLibrary:
    """Functions and constants are attributes. A `char *` result comes back as text."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def new(self, c_type: str, value: Any = None, /, **members: Any) -> View:
        """A zeroed struct or scalar on the board, to pass where a pointer is wanted."""
        return self.agent.new(c_type.removeprefix("struct "), value, **members)

    def buffer(self, content: int | bytes) -> View:
        return self.agent.buffer(content)

    def __getattr__(self, name: str) -> Any:
        abi = self.agent.abi
        if name in abi.functions:
            return partial(self._call, name)
        if name in abi.constants:
            return abi.constants[name]
        guess = did_you_mean(name, [*abi.functions, *abi.constants])
        hint = guess if guess.endswith("?") else "is it listed in sdk.functions?"
        raise AttributeError(f"the headers have no function or integer constant {name}; {hint}")

    def _call(self, name: str, *arguments: object, timeout: float | None = None) -> Any:
        result, kind = (self.agent.call(name, *arguments, timeout=timeout), self.agent.abi.functions[name].result)
        if isinstance(kind, Pointer) and isinstance(kind.target, Int) and kind.target.name == "char":
            return self.agent.text_at(result) if result else None
        return result


class AnyCApi(Api):
    name = "capi"
    title = "Your own C API"

    def interface(self, config: BenchConfig) -> Interface | None:
        if not config.sdk:
            return None
        return Interface(("stddef.h", "stdint.h", *config.sdk.headers), (), tuple(config.sdk.functions), whole=True)

    def check(self, config: BenchConfig) -> None:
        if not (config.sdk and config.sdk.headers and config.sdk.functions):
            raise ConfigError("names no C function", _REMEDY)

    def simulate(self, settings: Mapping[str, int]) -> SimBench:
        return SimBench(self, Headers().abi, lambda _: None)

    @contextmanager
    def session(self, bench: Bench) -> Iterator[CLibrary]:
        if bench.simulated:
            raise Unsupported("your own C API has no simulator", f"use boards, and {_REMEDY}")
        yield CLibrary(bench.agent())


API = AnyCApi()
