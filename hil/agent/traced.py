"""Numbers, text and bytes that know which operation gave them, so that a record can be run again elsewhere."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import MethodDescriptorType
from typing import Any, NamedTuple, SupportsIndex

from hil.agent import uses
from hil.agent.abi import CType, Int, Pointer
from hil.agent.protocol import OPERATORS

WORKED_OUT = Int("long long", 8, signed=True)
_QUESTIONS = ("__eq__", "__ne__", "__contains__", "startswith", "endswith", "isdigit", "isascii", "isprintable")
_FORMATS = ("__repr__", "__str__", "__format__")
_SEQUENCE_OPERATORS = ("__len__", "__iter__", "__getitem__", "__hash__", "__add__")
_DEEPEST_FORMULA = 5


@dataclass(slots=True, eq=False)
class Source:
    """What one operation gave: an address, a result, or what it read."""

    type: CType
    value: Any = None
    name: str = ""
    """For its variable in a C program."""
    varies: bool = False
    """Whether it may differ from one round of a loop to the next."""
    formula: tuple[Ref | int, str, Ref | int] | None = None
    """If the test has worked it out from others. The middle is one of C's operators."""
    depth: int = 0
    """Of formulas within formulas. Beyond a few, only this is kept."""
    is_watched: bool = False
    """Whether hil sees all that the test does with it."""
    is_outdated: bool = False
    """Whether a loop's later rounds have given other values, for all that hil knows."""
    is_unaccounted_for: bool = False
    """Of text or bytes that the test has read, until hil sees what for. `struct.unpack` and `re` read them unseen."""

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


def losing_track(kind: type, name: str, use: Callable[[Source], Any] | None = None) -> Callable[..., Any]:
    """A method of a built-in type whose result knows no source."""
    plain = getattr(kind, name)

    def apply(value: Any, *arguments: Any, **keywords: Any) -> Any:
        if uses.watchers:
            for source in filter(None, map(source_of, (value, *arguments))):
                uses.tell(use(source) if use else source)
        return plain(value, *arguments, **keywords)

    return apply


def _losing_an_address(name: str, use: Callable[[Source], Any] | None = None) -> Callable[..., Any]:
    """The same for a method of int. Other numbers are left out: a test gets those as Watched, and hil uses them so."""
    plain = getattr(int, name)

    def apply(value: Traced, *arguments: Any, **keywords: Any) -> Any:
        if uses.watchers and any(isinstance(leaf.type, Pointer) for leaf in value._source.leaves()):
            uses.tell(use(value._source) if use else value._source)
        return plain(value, *arguments, **keywords)

    return apply


def telling_of_each_use[Kind](kind: type[Kind]) -> type[Kind]:
    """For a subclass of str or bytes: each method that it has not defined itself loses track."""
    base = kind.__bases__[0]
    public = [
        name for name, method in vars(base).items() if isinstance(method, MethodDescriptorType) and name[0] != "_"
    ]
    for name in {*public, *_QUESTIONS, *_FORMATS, *_SEQUENCE_OPERATORS} & vars(base).keys() - vars(kind).keys():
        is_format = name in _FORMATS and base is str  # bytes that are printed are often unpacked as well
        use = uses.Examined if name in _QUESTIONS else uses.Formatted if is_format else None
        setattr(kind, name, losing_track(base, name, use))
    return kind


def _following(symbol: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator of Traced, and its reflection."""

    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int) and isinstance(right, int)):
            uses.let_go(source_of(left) or source_of(right))
            return NotImplemented
        one, other = operator.index(left), operator.index(right)
        value, sides = OPERATORS[symbol](one, other), [side for side in (left, right) if isinstance(side, Traced)]
        if len(sides) == 1 and _only_moves(
            symbol, other if sides[0] is left else one, is_on_the_right=sides[0] is left
        ):
            return traced(Traced, value, sides[0]._source, sides[0]._owner)
        depth = 1 + max(side._source.depth for side in sides)
        if -(2**63) <= value < 2**63 and (symbol not in "/%" or other > 0) and depth <= _DEEPEST_FORMULA:
            source = Source(WORKED_OUT, value, formula=(ref(left), symbol, ref(right)), depth=depth)
            return traced(Traced, value, source, tuple(side._owner for side in sides))
        for side in sides:
            uses.let_go(side._source)
        return traced(Traced, value, Source(WORKED_OUT, value, depth=depth))

    return apply, lambda right, left: apply(left, right)


def _only_moves(symbol: str, plain: int, *, is_on_the_right: bool) -> bool:
    return symbol == "+" or (symbol, plain) == ("*", 1) or (symbol == "-" and is_on_the_right)


def _comparing(symbol: str, name: str) -> Callable[[Any, Any], bool]:
    compare = getattr(int, name)

    def apply(left: Traced, right: Any) -> bool:
        outcome: bool = compare(left, right)
        if uses.watchers and not isinstance(right, int):
            uses.tell(uses.Examined(left._source))
        elif uses.watchers and outcome is not NotImplemented:
            uses.tell(uses.Comparison(ref(left), symbol, ref(right), outcome))
        return outcome

    return apply


class Traced(int):
    """What is worked out from it knows so too, and keeps its owner alive."""

    _source: Source
    _owner: object = None

    __add__, __radd__ = _following("+")
    __sub__, __rsub__ = _following("-")
    __mul__, __rmul__ = _following("*")
    __floordiv__, __rfloordiv__ = _following("/")
    __mod__, __rmod__ = _following("%")
    __and__, __rand__ = _following("&")
    __or__, __ror__ = _following("|")
    __xor__, __rxor__ = _following("^")
    __lshift__, __rlshift__ = _following("<<")
    __rshift__, __rrshift__ = _following(">>")
    __eq__, __ne__ = _comparing("==", "__eq__"), _comparing("!=", "__ne__")
    __lt__, __le__ = _comparing("<", "__lt__"), _comparing("<=", "__le__")
    __gt__, __ge__ = _comparing(">", "__gt__"), _comparing(">=", "__ge__")
    __hash__, __divmod__, __pow__, to_bytes = map(_losing_an_address, ("__hash__", "__divmod__", "__pow__", "to_bytes"))
    __repr__, __format__ = (_losing_an_address(name, uses.Formatted) for name in ("__repr__", "__format__"))
    __int__, __float__, __abs__, __truediv__ = (
        losing_track(int, name) for name in ("__int__", "__float__", "__abs__", "__truediv__")
    )

    def __neg__(self) -> Any:
        return 0 - self

    def __invert__(self) -> Any:
        return -1 - self

    def __bool__(self) -> bool:
        outcome = int.__bool__(self)
        if uses.watchers:
            uses.tell(uses.Comparison(ref(self), "!=", 0, outcome))
        return outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Real(float):
    _source: Source

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


@telling_of_each_use
class Data(bytes):
    """Bytes that were read. A slice of them knows its place."""

    _source: Source
    _offset = 0
    _length: int | None = None

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        found = super().__getitem__(key)
        for bound in (key.start, key.stop) if isinstance(key, slice) else (self, key):
            uses.let_go(source_of(bound))
        if isinstance(key, slice) and (indices := key.indices(bytes.__len__(self)))[2] == 1:
            (found := traced(Data, found, self._source))._offset = self._offset + indices[0]
            found._length = key.stop if key.start is None and source_of(key.stop) else None
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(memoryview(self)),)


def traced[Kind](kind: type[Kind], value: object, source: Source, owner: object = None) -> Kind:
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


def length_given(data: Data) -> int | None:
    """The `n` of `data[:n]`, if the process has given that."""
    return data._length


def ref(number: int) -> Ref | int:
    return Ref(number._source, operator.index(number) - number._source.value) if isinstance(number, Traced) else number
