"""Numbers, text and bytes that know which operation gave them, so that a record can be run again elsewhere."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex, TypeVar

from hil.agent.abi import CType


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
    tested_at: tuple[str, int] | None = None
    """The file and line that last asked whether it is true."""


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


class Traced(int):
    """Adding a plain number to it keeps its source, and its owner alive."""

    _source: Source
    _owner: object = None

    def __add__(self, other: Any) -> Any:
        return self._moved(int(self) + other) if _is_plain(other) else super().__add__(other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._moved(int(self) - other) if _is_plain(other) else super().__sub__(other)

    def __mod__(self, other: Any) -> Any:
        wraps_a_type = _is_plain(other) and other in (2**32, 2**64)  # which C does by itself
        return self._moved(int(self) % other) if wraps_a_type else super().__mod__(other)

    def __eq__(self, other: object) -> bool:
        if (same := super().__eq__(other)) is True and _is_plain(other) and self._source.value == other:
            self._source.equals = other  # type: ignore[assignment]
        return same

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __bool__(self) -> bool:
        if (frame := inspect.currentframe()) and (asker := frame.f_back):
            self._source.tested_at = (asker.f_code.co_filename, asker.f_lineno)
        return self != 0

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def _moved(self, value: int) -> Traced:
        return traced(Traced, value, self._source, self._owner)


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
