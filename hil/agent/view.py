"""A C object in another process's memory. Only the fields that are touched cross the link."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from hil.agent.abi import Abi, Array, CType, Float, Int, Pointer, Struct

_FLOATS = {2: "e", 4: "f", 8: "d"}
_SHOWN_FIELDS = 10
_COMPOUND = (Struct, Array)


class Memory(Protocol):
    abi: Abi

    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...

    def pointer_to(self, value: object) -> object:
        """A View for text or bytes, which get a copy in this memory. Other values are returned as they are."""


class Block:
    """One allocation, released when its last View goes."""

    def __init__(self, release: Callable[[], None] | None = None) -> None:
        self.assigned: dict[str, object] = {}
        """What was set, for messages. It also keeps alive the blocks that this one points to."""
        self._release = release

    def __del__(self) -> None:
        if self._release:
            self._release()


@dataclass(slots=True, eq=False)
class _Place:
    """Where an object is. Apart from View, whose own attributes are slow to reach and could hide a C member."""

    memory: Memory
    type: CType
    address: int
    block: Block | None
    path: str
    bits: tuple[int, int] | None = None

    def member(self, name: str) -> _Place:
        if isinstance(self.type, Struct):
            kind, offset, bits = self.type.member(name)
            return _Place(self.memory, kind, self.address + offset, self.block, f"{self.path}.{name}", bits)
        if name != "value":
            raise AttributeError(f"{self.type.name} has no members; use .value")
        return self

    def item(self, index: int) -> _Place:
        if not isinstance(self.type, Array) or not 0 <= index < self.type.count:
            raise IndexError(f"{self.type.name} has no item {index}")
        kind = self.type.item
        return _Place(self.memory, kind, self.address + index * kind.size, self.block, f"{self.path}[{index}]")

    def view(self) -> View:
        object.__setattr__(view := object.__new__(View), "_place", self)
        return view

    def get(self) -> Any:
        if isinstance(kind := self.type, _COMPOUND):
            return self.view()
        value = decode(kind, self.memory.read(self.address, kind.size), self.memory.abi)
        if self.bits and isinstance(kind, Int):
            lowest, width = self.bits
            value = int(value) >> lowest & (1 << width) - 1
            return value - (1 << width) if kind.signed and value >> (width - 1) else value
        return value

    def set(self, value: Any) -> None:
        kind, memory = self.type, self.memory
        if isinstance(kind, _COMPOUND):
            if not isinstance(value, (bytes, str, View)):
                self.assign(value)
                return
            data = value.encode() + b"\0" if isinstance(value, str) else bytes(value)
            if len(data) > kind.size:
                raise ValueError(f"{len(data)} bytes do not fit in {kind.name}")
        elif isinstance(kind, Float):
            data = struct.pack(_float_format(kind, memory.abi), value)
        else:
            value = memory.pointer_to(value) if isinstance(kind, Pointer) else value
            number = value._place.address if isinstance(value, View) else value or 0
            if self.bits:
                mask = (1 << self.bits[1]) - 1 << self.bits[0]
                old = int.from_bytes(memory.read(self.address, kind.size), memory.abi.byteorder)
                number = old & ~mask | number << self.bits[0] & mask
            data = fitted(number, kind).to_bytes(kind.size, memory.abi.byteorder)
        memory.write(self.address, data)
        if self.block:
            self.block.assigned[self.path] = value

    def assign(self, value: Mapping[str, object] | Sequence[object]) -> None:
        if isinstance(value, (dict, Mapping)):  # the first is the quick check
            for name, member in value.items():
                self.member(name).set(member)
        else:
            for index, item in enumerate(value):
                self.item(index).set(item)


class View:
    """Members and items read and write as in C; a scalar has `.value`. `bytes(view)` reads it whole."""

    __slots__ = ("_place",)
    _place: _Place

    def __init__(self, memory: Memory, kind: CType, address: int, block: Block | None = None, path: str = "") -> None:
        object.__setattr__(self, "_place", _Place(memory, kind, address, block, path))

    def __getattr__(self, name: str) -> Any:
        at = self._place
        if name.startswith("_") and not (isinstance(at.type, Struct) and name in at.type.members):
            raise AttributeError(name)
        return at.member(name).get()

    def __setattr__(self, name: str, value: object) -> None:
        self._place.member(name).set(value)

    def __getitem__(self, index: int) -> Any:
        return self._place.item(index).get()

    def __setitem__(self, index: int, value: object) -> None:
        self._place.item(index).set(value)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return kind.count if isinstance(kind := self._place.type, Array) else 1

    def __iter__(self) -> Iterator[Any]:
        at = self._place
        return (at.item(index).get() for index in range(len(self)))

    def __bytes__(self) -> bytes:
        at = self._place
        return at.memory.read(at.address, at.type.size)

    def __repr__(self) -> str:
        at = self._place
        if not (assigned := at.block and at.block.assigned):
            return f"&{at.type.name}"
        if len(assigned) == 1 and isinstance(assigned.get(""), str):
            return repr(assigned[""])
        shown = islice(assigned.items(), _SHOWN_FIELDS)
        fields = [f"{path.lstrip('.')}={show(value)}" if path else show(value) for path, value in shown]
        if len(assigned) > _SHOWN_FIELDS:
            fields.append(f"and {len(assigned) - _SHOWN_FIELDS} more")
        return f"&{{{', '.join(fields)}}}"


def assign(view: View, value: Mapping[str, object] | Sequence[object]) -> None:
    """Set members from a mapping, or items from a sequence, to any depth."""
    view._place.assign(value)


def address_of(view: View) -> int:
    return view._place.address


def type_of(view: View) -> CType:
    return view._place.type


def is_blank(view: View) -> bool:
    """Whether nothing was ever set in it, as with an out-parameter."""
    return (block := view._place.block) is not None and not block.assigned


def cast(view: View, kind: CType, offset: int = 0) -> View:
    """Another type at, or `offset` bytes after, the same address."""
    at = view._place
    return View(at.memory, kind, at.address + offset, at.block, at.path)


def place(view: View, *steps: str | int) -> View:
    """Where a member or item is, without reading it: what & gives in C."""
    at = view._place
    for step in steps:
        at = at.item(step) if isinstance(step, int) else at.member(step)
    return at.view()


def decode(kind: CType, data: bytes, abi: Abi) -> int | float:
    if isinstance(kind, Float):
        return float(struct.unpack(_float_format(kind, abi), data)[0])
    return int.from_bytes(data, abi.byteorder, signed=isinstance(kind, Int) and kind.signed)


def fitted(number: int, kind: CType) -> int:
    """The bits of a number in this type. Negative numbers wrap, as in C; lost bits are a mistake."""
    bits = 8 * kind.size
    if not -(1 << bits >> 1) <= number < 1 << bits:
        raise ValueError(f"{number} does not fit in {kind.name}")
    return number & (1 << bits) - 1


def show(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if callable(value):
        return "<callback>"
    return hex(value) if isinstance(value, int) and value >= 0x100000 else repr(value)


def _float_format(kind: Float, abi: Abi) -> str:
    return ("<" if abi.byteorder == "little" else ">") + _FLOATS[kind.size]
