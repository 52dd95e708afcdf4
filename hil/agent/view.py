"""A C object in another process's memory. Only the fields that are touched cross the link."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from hil.agent.abi import Abi, Array, CType, Float, Int, Member, Pointer, Struct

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


class View:
    """Members and items read and write as in C; a scalar has `.value`. `bytes(view)` reads it whole."""

    __slots__ = ("_address", "_block", "_memory", "_path", "_type")
    _memory: Memory
    _type: CType
    _address: int
    _block: Block | None
    _path: str

    def __init__(self, memory: Memory, kind: CType, address: int, block: Block | None = None, path: str = "") -> None:
        initialise = object.__setattr__
        initialise(self, "_memory", memory)
        initialise(self, "_type", kind)
        initialise(self, "_address", address)
        initialise(self, "_block", block)
        initialise(self, "_path", path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not (isinstance(self._type, Struct) and name in self._type.members):
            raise AttributeError(name)
        return self._get(*self._member(name))

    def __setattr__(self, name: str, value: object) -> None:
        self._set(*self._member(name), value)

    def __getitem__(self, index: int) -> Any:
        return self._get(*self._item(index))

    def __setitem__(self, index: int, value: object) -> None:
        self._set(*self._item(index), value)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return self._type.count if isinstance(self._type, Array) else 1

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bytes__(self) -> bytes:
        return self._memory.read(self._address, self._type.size)

    def __repr__(self) -> str:
        assigned = self._block.assigned if self._block else {}
        if list(assigned) == [""] and isinstance(assigned[""], str):
            return repr(assigned[""])
        fields = [f"{path.lstrip('.')}={show(value)}".lstrip("=") for path, value in assigned.items()]
        if len(fields) > _SHOWN_FIELDS:
            fields[_SHOWN_FIELDS:] = [f"and {len(fields) - _SHOWN_FIELDS} more"]
        return f"&{{{', '.join(fields)}}}" if fields else f"&{self._type.name}"

    def _member(self, name: str) -> tuple[Member, str]:
        if isinstance(self._type, Struct):
            return self._type.member(name), f"{self._path}.{name}"
        if name != "value":
            raise AttributeError(f"{self._type.name} has no members; use .value")
        return Member(self._type, 0), self._path

    def _item(self, index: int) -> tuple[Member, str]:
        if not isinstance(self._type, Array) or not 0 <= index < self._type.count:
            raise IndexError(f"{self._type.name} has no item {index}")
        return Member(self._type.item, index * self._type.item.size), f"{self._path}[{index}]"

    def _get(self, member: Member, path: str) -> Any:
        kind, address = member.type, self._address + member.offset
        if isinstance(kind, _COMPOUND):
            return View(self._memory, kind, address, self._block, path)
        value = decode(kind, self._memory.read(address, kind.size), self._memory.abi)
        if member.bits and isinstance(kind, Int):
            lowest, width = member.bits
            value = int(value) >> lowest & (1 << width) - 1
            return value - (1 << width) if kind.signed and value >> (width - 1) else value
        return value

    def _set(self, member: Member, path: str, value: Any) -> None:
        kind, address, memory = member.type, self._address + member.offset, self._memory
        if isinstance(kind, _COMPOUND):
            if not isinstance(value, (bytes, str, View)):
                assign(View(memory, kind, address, self._block, path), value)
                return
            data = value.encode() + b"\0" if isinstance(value, str) else bytes(value)
            if len(data) > kind.size:
                raise ValueError(f"{len(data)} bytes do not fit in {kind.name}")
        elif isinstance(kind, Float):
            data = struct.pack(_float_format(kind, memory.abi), value)
        else:
            value = memory.pointer_to(value) if isinstance(kind, Pointer) else value
            number = value._address if isinstance(value, View) else value or 0
            if member.bits:
                mask = (1 << member.bits[1]) - 1 << member.bits[0]
                old = int.from_bytes(memory.read(address, kind.size), memory.abi.byteorder)
                number = old & ~mask | number << member.bits[0] & mask
            data = fitted(number, kind).to_bytes(kind.size, memory.abi.byteorder)
        memory.write(address, data)
        if self._block:
            self._block.assigned[path] = value


def assign(view: View, value: Mapping[str, object] | Sequence[object]) -> None:
    """Set members from a mapping, or items from a sequence, to any depth."""
    if isinstance(value, Mapping):
        for name, member in value.items():
            setattr(view, name, member)
    else:
        for index, item in enumerate(value):
            view[index] = item


def address_of(view: View) -> int:
    return view._address


def type_of(view: View) -> CType:
    return view._type


def is_blank(view: View) -> bool:
    """Whether nothing was ever set in it, as with an out-parameter."""
    return view._block is not None and not view._block.assigned


def cast(view: View, kind: CType, offset: int = 0) -> View:
    """Another type at, or `offset` bytes after, the same address."""
    return View(view._memory, kind, view._address + offset, view._block, view._path)


def place(view: View, *steps: str | int) -> View:
    """Where a member or item is, without reading it: what & gives in C."""
    for step in steps:
        member, path = view._item(step) if isinstance(step, int) else view._member(step)
        view = View(view._memory, member.type, view._address + member.offset, view._block, path)
    return view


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
