"""What one test did: its C calls, and what it recorded and measured."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from hil.agent.view import show


@dataclass(slots=True)
class Call:
    board: str
    function: str
    arguments: tuple[str, ...]
    began: float = field(default_factory=time.time)
    result: str | None = None
    """None until it returns."""
    succeeded: bool = False
    """Whether it returned 0 or nothing."""
    started_at: float = field(default_factory=time.monotonic)
    seconds: float = 0
    """On the board's clock."""
    helper: bool = False
    """Whether it only serves the calls under test, as an allocation does."""

    def __str__(self) -> str:
        return f"{self.function}({', '.join(self.arguments)})"


def mismatch(call: Call, expected: str) -> str:
    return f"{call}\n  expected: {expected}\n  got:      {call.result}"


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    unit: str
    low: float | None = None
    high: float | None = None


@dataclass
class Journal:
    calls: list[Call] = field(default_factory=list)
    observations: dict[str, str] = field(default_factory=dict)
    """Behaviour on which the document is silent."""
    measurements: list[Measurement] = field(default_factory=list)
    codes: set[str] = field(default_factory=set)
    """The return codes seen, by name."""


@dataclass
class CallContext:
    """What all the agents of a bench share."""

    call_timeout: float
    journal: Journal = field(default_factory=Journal)


NameResult = Callable[[str, object], str]


def plain_result(_function: str, value: object) -> str:
    return "void" if value is None else show(value)
