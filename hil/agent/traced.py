"""Numbers, text and bytes that know which operation gave them, so that a record can be run again elsewhere."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex, TypeVar

from hil.agent.abi import CType, Int

WORKED_OUT = Int("long long", 8, signed=True)
_DEEPEST_FORMULA = 5


@dataclass(slots=True, eq=False)
class Source:
    """What one operation gave: an address, a result, or what it read."""

    type: CType
    value: Any = None
    name: str = ""
    """For its variable in a C program."""
    equals: int | None = None
    """A number that the test has found it equal to."""
    varies: bool = False
    """Whether it may differ from one round of a loop to the next."""
    formula: tuple[Ref | int, str, Ref | int] | None = None
    """If the test has worked it out from others. The middle is one of C's operators."""
    depth: int = 0
    """Of formulas within formulas. Beyond a few, only this is kept."""

    def leaves(self) -> Iterator[Source]:
        """Itself, or else all that its formula rests on."""
        if not self.formula:
            yield self
        for side in self.formula or ():
            yield from side.source.leaves() if isinstance(side, Ref) else ()


class Ref(NamedTuple):
    """How a record holds a traced number. It keeps no memory alive."""

    source: Source
    offset: int = 0

    @property
    def value(self) -> Any:
        return self.source.value + self.offset


LAST_TESTED: dict[tuple[str, int], Ref | int] = {}
"""What each line of code last asked the truth of. pytest tells of a failed comparison, but not of `assert x`."""


class Constant(int):
    """A number with a name in the headers."""

    name: str

    def __new__(cls, value: int, name: str = "") -> Constant:
        made = super().__new__(cls, value)
        made.name = name or str(value)
        return made

    def __or__(self, other: int) -> int:
        both = int(self) | other
        return Constant(both, f"{self.name} | {other.name}") if isinstance(other, Constant) else both


def _following(symbol: str, work_out: Callable[[int, int], int]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator of Traced, and its reflection."""

    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int) and isinstance(right, int)):
            return NotImplemented
        value, sides = work_out(int(left), int(right)), [side for side in (left, right) if isinstance(side, Traced)]
        owners = tuple(side._owner for side in sides if side._owner is not None)
        only_moves = symbol == "+" or (
            sides[0] is left and (symbol == "-" or (symbol == "%" and right in (2**32, 2**64)))
        )
        if len(sides) == 1 and only_moves:
            return traced(Traced, value, sides[0]._source, sides[0]._owner)
        depth = 1 + max(side._source.depth for side in sides)
        is_as_in_c = -(2**63) <= value < 2**63 and (symbol not in "/%" or min(int(left), int(right)) >= 0)
        formula = (ref(left), symbol, ref(right)) if is_as_in_c and depth <= _DEEPEST_FORMULA else None
        return traced(Traced, value, Source(WORKED_OUT, value, formula=formula, depth=depth), formula and owners)

    return apply, lambda right, left: apply(left, right)


class Traced(int):
    """What is worked out from it knows so too, and keeps its owner alive."""

    _source: Source
    _owner: object = None

    __add__, __radd__ = _following("+", operator.add)
    __sub__, __rsub__ = _following("-", operator.sub)
    __mul__, __rmul__ = _following("*", operator.mul)
    __floordiv__, __rfloordiv__ = _following("/", operator.floordiv)
    __mod__, __rmod__ = _following("%", operator.mod)
    __and__, __rand__ = _following("&", operator.and_)
    __or__, __ror__ = _following("|", operator.or_)
    __xor__, __rxor__ = _following("^", operator.xor)
    __lshift__, __rlshift__ = _following("<<", operator.lshift)
    __rshift__, __rrshift__ = _following(">>", operator.rshift)

    def __eq__(self, other: object) -> bool:
        if (same := super().__eq__(other)) is True and _is_plain(other) and self._source.value == other:
            self._source.equals = other  # type: ignore[assignment]
        return same

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __bool__(self) -> bool:
        if (frame := inspect.currentframe()) and (asker := frame.f_back):
            LAST_TESTED[asker.f_code.co_filename, asker.f_lineno] = ref(self)
        return self != 0

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Real(float):
    _source: Source

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


class Data(bytes):
    """Bytes that were read. A slice of them knows its place."""

    _source: Source
    _offset = 0

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        found = super().__getitem__(key)
        if isinstance(key, slice) and (indices := key.indices(len(self)))[2] == 1:
            (found := traced(Data, found, self._source))._offset = self._offset + indices[0]
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(memoryview(self)),)


Kind = TypeVar("Kind")


def traced(kind: type[Kind], value: object, source: Source, owner: object = None) -> Kind:
    made = kind(value)  # type: ignore[call-arg]
    vars(made).update(_source=source, _owner=owner)
    return made


def owned_by(owner: object, number: int) -> int:
    """The same number, which keeps `owner` alive, as does each one that is made from it by adding."""
    return traced(Traced, number, number._source, owner) if isinstance(number, Traced) else number


def source_of(value: object) -> Source | None:
    source = getattr(value, "_source", None)
    return source if isinstance(source, Source) else None


def offset_of(data: Data) -> int:
    return data._offset


def ref(number: int) -> Ref | int:
    return Ref(number._source, int(number) - number._source.value) if isinstance(number, Traced) else number


def number_of(address: Ref | int) -> int:
    return int(address.value if isinstance(address, Ref) else address)


def _is_plain(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, Traced)
