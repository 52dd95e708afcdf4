"""What one test did: its operations, and what it recorded and measured."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hil.agent.operations import Call, Compared, Escaped, Event, Inspect, Operation, Paused, Read, Wait, show
from hil.agent.source_lines import Line
from hil.agent.traced import Source
from hil.agent.uses import Examined, Use
from hil.clock import Clock

KEPT_CALLS = 300
_LATEST, _ALL = (2_000, 16 * 2**20), (500_000, 512 * 2**20)
"""How many operations are kept, and how many bytes of their data."""
_SHORTEST_WAIT = 0.05


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    unit: str
    low: float | None = None
    high: float | None = None


class _Captures(threading.local):
    def __init__(self) -> None:
        self.lists: list[list[Operation]] = []
        self.left_out: set[type[Operation]] | None = None
        """While the journal is muted."""


class Journal:
    def __init__(self, clock: Clock | None = None) -> None:
        """With a clock, it keeps far more, and the waits between them: enough to make a program from."""
        self._clock = clock
        count, self._most_bytes = _ALL if clock else _LATEST
        self.operations: deque[Operation] = deque(maxlen=count)
        self.recorded = 0
        """More than there are `operations`, once the first have been dropped."""
        self.calls: deque[Call] = deque(maxlen=KEPT_CALLS)
        self.observations: dict[str, str] = {}
        """Behaviour on which the document is silent."""
        self.coverage: dict[str, str] = {}
        """How far a search got."""
        self.measurements: list[Measurement] = []
        self.codes: set[str] = set()
        """The return codes seen, by name."""
        self._captures, self._bytes = _Captures(), 0
        self._active_at, self._idle = clock.now() if clock else 0.0, 0.0

    @property
    def keeps_all(self) -> bool:
        return self._clock is not None

    def record(self, operation: Operation, size: int = 0) -> None:
        """`size` is that of the data which it keeps alive."""
        if (captures := self._captures).left_out is not None:
            captures.left_out.add(type(operation))
            return
        if self._clock:
            self._note_any_wait(operation, self._clock.now())
        self._bytes += size
        if self._bytes > self._most_bytes:
            self.operations.clear()
            self._bytes = size
        self.operations.append(operation)
        self.recorded += 1
        for captured in captures.lists:
            captured.append(operation)

    def note_use(self, use: Use, line: Line | None) -> None:
        if isinstance(use, Source):
            self.record(Escaped(None, use, line))
        elif isinstance(use, Examined):
            self.record(Escaped(None, use.source, line, is_only_examined=True, bound=use.bound))
        elif line:
            self.record(Compared(None, use, line))

    def latest_calls(self) -> list[Call]:
        """A copy, since another thread may be adding to them."""
        return list(self.calls.copy())

    def end_of_work(self) -> None:
        """The time since the last operation was the board's, and no wait of the test's."""
        if self._clock:
            self._active_at = self._clock.now()

    @contextmanager
    def capturing(self) -> Iterator[list[Operation]]:
        """What this thread does in the block."""
        self._captures.lists.append(captured := list[Operation]())
        try:
            yield captured
        finally:
            self._captures.lists.pop()

    @contextmanager
    def muted(self) -> Iterator[set[type[Operation]]]:
        """For what this thread does that is no step of the test: hil's own looks, and the inside of a callback.

        Gives the kinds of operation that were left out.
        """
        before, left_out = self._captures.left_out, set[type[Operation]]()
        self._captures.left_out = left_out
        try:
            yield left_out
        finally:
            self._captures.left_out = before

    def _note_any_wait(self, operation: Operation, now: float) -> None:
        self._idle, self._active_at = self._idle + now - self._active_at, now
        if isinstance(operation, Paused):
            self._active_at += operation.seconds
        if isinstance(operation, (Call, Read, Inspect, Event)) and self._idle >= _SHORTEST_WAIT:
            self.operations.append(Wait(None, self._idle))
            self.recorded, self._idle = self.recorded + 1, 0
        elif isinstance(operation, Call):
            self._idle = 0


@dataclass
class CallContext:
    """What all the agents of a bench share."""

    call_timeout: float
    clock: Clock
    keeps_all: bool = False
    journal: Journal = field(default_factory=Journal)

    def begin_journal(self) -> None:
        self.journal = Journal(self.clock if self.keeps_all else None)


NameResult = Callable[[str, object], str]


def plain_result(_function: str, value: object) -> str:
    return "void" if value is None else show(value)
