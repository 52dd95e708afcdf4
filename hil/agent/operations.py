"""All that a test does to a process, as data. Messages, Allure, C programs and loops on a board are made from it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hil.agent.abi import CType, Function, Int
from hil.agent.pattern import Pattern
from hil.agent.source_lines import Line
from hil.agent.traced import Ref, Source
from hil.agent.uses import Comparison
from hil.board.process import Process, Signal
from hil.text import HIDDEN, begins_a_secret

SHOWN_FIELDS = 10
_SHOWN_TEXT = 200
type Where = Ref | int
"""An address: an offset from a block or from a value that a call gave, or else a bare number."""


class Object(NamedTuple):
    """The address of a C object, with the first few members that the test had set in it by then."""

    address: Where
    type: CType
    fields: tuple[tuple[str, Any], ...] = ()
    more: int = 0


@dataclass(eq=False)
class Callback:
    address: int
    function: Callable[..., Any]
    signature: Function
    results: set[Any] = field(default_factory=set)
    """The first two that it has returned."""
    acts: bool = False
    """Whether it has made a call or written to memory."""
    asks: bool = False
    """Whether it has made a call or read from memory."""


type Operand = int | float | Ref | Object | Callback | None


@dataclass(slots=True, eq=False)
class Operation:
    process: Process | None


@dataclass(slots=True, eq=False)
class Allocate(Operation):
    """A zeroed block, or one that holds an argument's text or bytes and then a zero."""

    gives: Source
    type: CType
    spelling: str
    size: int
    content: bytes | None = None
    lead: int = 0
    """How many bytes in front of it are its own too."""


@dataclass(slots=True, eq=False)
class Write(Operation):
    """Of a scalar. For a bit field, `data` holds its neighbours too."""

    address: Where
    type: CType
    bits: tuple[int, int] | None
    value: Operand
    data: bytes


@dataclass(slots=True, eq=False)
class Store(Operation):
    address: Where
    data: bytes


@dataclass(slots=True, eq=False)
class Fill(Operation):
    address: Where
    size: int
    pattern: Pattern | None


@dataclass(slots=True, eq=False)
class Scrub(Fill):
    """Junk where sound firmware does not look: in an output before a call, or in an argument after one."""


@dataclass(slots=True, eq=False)
class Load(Operation):
    address: Where
    size: int
    path: str
    offset: int


@dataclass(slots=True, eq=False)
class Read(Operation):
    """Of a scalar, whose type is that of `gives`."""

    address: Where
    bits: tuple[int, int] | None
    data: bytes
    gives: Source


@dataclass(slots=True, eq=False)
class Inspect(Operation):
    """A look at some bytes: as they are, as text with its zero, or as their checksum."""

    address: Where
    size: int
    checksum: int
    gives: Source
    data: bytes | None = None
    """Kept only for a reproducer."""


@dataclass(slots=True, eq=False)
class Snapshot(Inspect):
    """A checksum that serves only for an Unchanged, so it may be another in each round of a loop."""


@dataclass(slots=True, eq=False, kw_only=True)
class Unchanged(Inspect):
    since: Source
    """What a Snapshot of the same bytes gave."""
    culprit: Call | str
    name: str
    """Of those bytes, for a message."""


@dataclass(slots=True, eq=False)
class Errno(Operation):
    """Read, or else set to `value`."""

    gives: Source | None
    value: int


@dataclass(slots=True, eq=False)
class Call(Operation):
    board: str
    function: str
    signature: Function
    arguments: tuple[Operand, ...]
    gives: Source
    stub: int
    stub_takes: int
    """How many arguments, which for a variadic function may be more."""
    pointer: Where | None
    """What is called, unless that is a function with a name."""
    place: Where | None
    """Where a struct that it returns is put."""
    lane: int
    began: float = field(default_factory=time.time)
    started_at: float = field(default_factory=time.monotonic)
    timeout: float = 0
    result: str | None = None
    """None until it returns."""
    succeeded: bool = False
    """Whether it returned 0 or nothing."""
    seconds: float = 0
    """On the board's clock."""
    helper: bool = False
    """Whether it only serves the calls under test, as an allocation does."""
    is_optional: bool = False
    """Whether sound firmware may accept it or refuse it."""
    was_refused: bool = False

    def __str__(self) -> str:
        kinds = self.signature.parameters
        return f"{self.function}({', '.join(map(show_as, kinds, self.arguments, strict=False))})"


@dataclass(slots=True, eq=False)
class Assume(Operation):
    """What the test does next rests on these values being what they were."""

    sources: Sequence[Source]
    is_the_tests: bool = False
    """As opposed to a binding's."""


@dataclass(slots=True, eq=False)
class Compared(Operation):
    """This and the next are recorded only in a block that is repeated, and for a reproducer."""

    comparison: Comparison
    line: Line


@dataclass(slots=True, eq=False)
class Escaped(Operation):
    """The test has made of this value something that knows no source."""

    source: Source
    line: Line | None
    is_only_examined: bool = False
    """Whether that is just a yes or a no."""
    bound: tuple[str, float, bool] | None = None
    """As in `uses.Examined`."""


@dataclass(slots=True, eq=False)
class Repeat(Operation):
    """The board went on to repeat these, which come just before it in the record."""

    body: Sequence[Operation]
    rounds: int


@dataclass(slots=True, eq=False)
class Wait(Operation):
    seconds: float


@dataclass(slots=True, eq=False)
class Command(Operation):
    board: str
    line: str
    has_output: bool = False


@dataclass(slots=True, eq=False)
class Put(Operation):
    board: str
    path: str
    content: Path | bytes


@dataclass(slots=True, eq=False)
class Event(Operation):
    """Something that the test does to the bench, from outside its processes."""

    text: str


@dataclass(slots=True, eq=False)
class Signalled(Event):
    name: Signal


@dataclass(slots=True, eq=False)
class Paused(Event):
    seconds: float


@dataclass(slots=True, eq=False)
class FaultSwitched(Event):
    name: str
    is_on: bool


@dataclass(slots=True, eq=False)
class AsUsual(Operation):
    """The bench is served as boards.yaml says, whatever was done to it before."""


def value_given(operation: Operation) -> Source | None:
    if isinstance(operation, Call):
        return operation.gives if operation.gives.value is not None else None
    return operation.gives if isinstance(operation, (Read, Inspect, Errno)) else None


def refs_of(operation: Operation) -> Iterator[Ref]:
    """All that it takes from earlier operations."""
    operands: list[object] = [getattr(operation, "address", None)]
    if isinstance(operation, Call):
        operands = [*operation.arguments, operation.pointer, operation.place]
    elif isinstance(operation, Write):
        operands.append(operation.value)
    elif isinstance(operation, Assume):
        operands = list(map(Ref, operation.sources))
    elif isinstance(operation, Compared):
        operands = [operation.comparison.left, operation.comparison.right]
    for ref in filter(None, map(ref_in, operands)):
        yield from map(Ref, ref.source.leaves()) if ref.source.formula else (ref,)


def ref_in(operand: object) -> Ref | None:
    address = operand.address if isinstance(operand, Object) else operand
    return address if isinstance(address, Ref) else None


def show(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, Ref):
        return show(value.value)
    if isinstance(value, Object):
        return _show_object(value)
    if isinstance(value, Callback):
        return "<callback>"
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, str) and len(value) > _SHOWN_TEXT:
        return f"{value[:_SHOWN_TEXT] + '...'!r} ({len(value)} characters)"
    return hex(value) if isinstance(value, int) and value >= 0x100000 else repr(value)


def show_as(kind: CType, value: Operand) -> str:
    number = value.value if isinstance(value, Ref) else value
    return (isinstance(kind, Int) and isinstance(number, int) and kind.name_of(number)) or show(value)


def _show_object(shown: Object) -> str:
    if not shown.fields:
        return f"&{shown.type.name}"
    if len(shown.fields) == 1 and not shown.fields[0][0] and isinstance(shown.fields[0][1], str):
        return show(shown.fields[0][1])
    if begins_a_secret(value for _, value in shown.fields if isinstance(value, int)):
        return f"&{{{HIDDEN}}}"
    fields = [f"{path.lstrip('.')}={show(value)}" if path else show(value) for path, value in shown.fields]
    return f"&{{{', '.join(fields + [f'and {shown.more} more'] * bool(shown.more))}}}"
