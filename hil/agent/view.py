"""A C object in another process's memory. Only the fields that are touched cross the link."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any

from hil.agent.abi import Abi, Array, CType, Float, Pointer, Struct, is_byte
from hil.agent.operations import SHOWN_FIELDS, Callback, Object, Operand, Where, show
from hil.agent.scalars import decode, encode_real, fitted
from hil.agent.traced import Ref, Source, Traced, ref, source_of, traced
from hil.agent.uses import Examined, let_go, tell

LONGEST_TEXT = 64 * 2**20
_COMPOUND = (Struct, Array)


class Memory(ABC):
    """A process's memory, as plain numbers and bytes."""

    abi: Abi
    exact = False
    """Whether a number must fit the signedness of its type, too."""

    @abstractmethod
    def read(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def write(self, address: int, data: bytes) -> None: ...

    def text_at(self, address: int, limit: int = LONGEST_TEXT) -> str:
        return self.bytes_at(address, limit).decode(errors="replace")

    def bytes_at(self, address: int, limit: int) -> bytes:
        """Up to the first zero."""
        text = bytearray()
        while len(text) < limit:  # never past a page that the text does not reach
            at = address + len(text)
            piece, zero, _ = self.read(at, min(256 - at % 256, limit - len(text))).partition(b"\0")
            text += piece
            if zero:
                break
        return bytes(text)

    def get(self, at: Place) -> Any:
        if isinstance(at.type, _COMPOUND):
            return at.view()
        return decode(at.type, self.read(at.address, at.size), self.abi, at.bits)

    def get_items(self, at: Place) -> Iterator[Any]:
        return (at.item(index).get() for index in range(at.type.count if isinstance(at.type, Array) else 1))

    def keep(self, address: int, value: object) -> None:  # noqa: B027
        """For a pointer that is put into memory which is no block of the test's."""

    def put(self, at: Place, value: Operand, data: bytes) -> None:
        """`data` is what a scalar's value looks like in memory."""
        self.write(at.address, data)

    def peek(self, address: int, size: int) -> bytes:
        """A read that is no step of a test."""
        return self.read(address, size)

    def pointer_to(self, value: object, kind: Pointer) -> object:
        """A View, a Callback, a number or None, for whatever can stand for such a pointer."""
        return value


class Block:
    """One allocation, released when its last View goes."""

    def __init__(self, size: int, release: Callable[[], None] | None = None) -> None:
        self.size, self._release = size, release
        self.assigned: dict[str, object] = {}
        """What was set, for messages."""
        self.kept: dict[int, object] = {}
        """What the pointer at each address keeps alive."""

    def __del__(self) -> None:
        if self._release:
            self._release()


@dataclass(slots=True, eq=False)
class Place:
    """Where an object is. Apart from View, whose own attributes are slow to reach and could hide a C member."""

    memory: Memory
    type: CType
    address: int
    source: Source | None
    block: Block | None
    path: str = ""
    bits: tuple[int, int] | None = None

    @property
    def size(self) -> int:
        return (sum(self.bits) + 7) // 8 if self.bits else self.type.size

    @property
    def where(self) -> Where:
        return Ref(self.source, self.address - self.source.value) if self.source else self.address

    @property
    def pointer(self) -> int:
        return traced(Traced, self.address, self.source, self.block) if self.source else self.address

    def moved(self, kind: CType, offset: int, step: str = "", bits: tuple[int, int] | None = None) -> Place:
        return Place(self.memory, kind, self.address + offset, self.source, self.block, self.path + step, bits)

    def member(self, name: str) -> Place:
        if isinstance(self.type, Struct):
            if name not in self.type.members and (path := self.memory.abi.member_macros.get(name)):
                return reduce(Place.member, path.split("."), self)
            kind, offset, bits = self.type.member(name)
            return self.moved(kind, offset, f".{name}", bits)
        if name != "value":
            raise AttributeError(f"{self.type.name} has no members; use .value")
        return self

    def item(self, index: int) -> Place:
        if not isinstance(self.type, Array) or not 0 <= index < (self.type.count or self._flexible_count(self.type)):
            raise IndexError(f"{self.type.name} has no item {index}")
        let_go(source_of(index) if type(index) is not int else None)
        return self.moved(self.type.item, int(index) * self.type.item.size, f"[{index}]")

    def view(self) -> View:
        object.__setattr__(view := object.__new__(View), "_place", self)
        return view

    def get(self) -> Any:
        return self.memory.get(self)

    def set(self, value: Any) -> None:
        if not isinstance(self.type, _COMPOUND):
            self._set_scalar(value)
        elif isinstance(value, (bytes, bytearray, str, View)):
            data = value.encode(errors="surrogateescape") + b"\0" if isinstance(value, str) else bytes(value)
            if len(data) > (self.type.size or self._room):
                raise ValueError(f"{len(data)} bytes do not fit in {self.type.name}")
            let_go(source_of(value) if isinstance(value, str | bytes) else None)
            self.memory.write(self.pointer, data)
            if self.block:
                self.block.assigned[self.path] = str(value) if isinstance(value, str) else data
                self.block.kept[self.address] = value if isinstance(value, View) else None
        else:
            self.assign(value)

    def assign(self, value: Mapping[str, object] | Sequence[object]) -> None:
        if isinstance(value, (dict, Mapping)):  # the first is the quick check
            for name, member in value.items():
                self.member(name).set(member)
        else:
            for index, item in enumerate(value):
                self.item(index).set(item)

    def text(self) -> str:
        return self.memory.text_at(self.pointer, self.type.size or self._room)

    def as_object(self) -> Object:
        assigned = self.block.assigned if self.block else {}
        fields = tuple(islice(assigned.items(), SHOWN_FIELDS))
        return Object(self.where, self.type, fields, len(assigned) - len(fields))

    def _set_scalar(self, value: Any) -> None:
        kind, memory = self.type, self.memory
        if isinstance(kind, Float):
            data = encode_real(value, kind, memory.abi)
        elif isinstance(kind, Pointer):
            value = memory.pointer_to(value, kind)
            data = fitted(pointer_number(value), kind).to_bytes(kind.size, memory.abi.byteorder)
        elif self.bits:
            lowest, width = self.bits
            old = int.from_bytes(memory.peek(self.address, self.size), memory.abi.byteorder)
            new = old & ~((1 << width) - 1 << lowest) | fitted(value, kind, exact=memory.exact, width=width) << lowest
            data = new.to_bytes(self.size, memory.abi.byteorder)
        else:
            data = fitted(value, kind, exact=memory.exact).to_bytes(kind.size, memory.abi.byteorder)
        memory.put(self, operand := operand_of(value), data)
        if self.block:
            # Without what it points to, or a list of a million nodes would be one value.
            self.block.assigned[self.path] = _shallow(operand)
            if operand is not value or self.address in self.block.kept:
                self.block.kept[self.address] = value
        elif operand is not value:
            memory.keep(self.address, value)

    @property
    def _room(self) -> int:
        """Up to the end of its block. Only the library knows how large its own objects are."""
        return self.source.value + self.block.size - self.address if self.source and self.block else LONGEST_TEXT

    def _flexible_count(self, kind: Array) -> int:
        return self._room // max(kind.item.size, 1) if self.path else 0


class View:
    """Members and items read and write as in C; a scalar has `.value`. `bytes(view)` reads it whole."""

    __slots__ = ("_place",)
    _place: Place

    def __init__(self, memory: Memory, kind: CType, address: int, block: Block | None = None) -> None:
        object.__setattr__(self, "_place", Place(memory, kind, int(address), source_of(address), block))

    def __getattr__(self, name: str) -> Any:
        at = self._place
        if name.startswith("_") and not (isinstance(at.type, Struct) and name in at.type.members):
            raise AttributeError(name)
        return at.text() if name == "text" and holds_text(at.type) else at.member(name).get()

    def __setattr__(self, name: str, value: object) -> None:
        self._place.member(name).set(value)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return self._place.item(index).get()

    def __setitem__(self, index: int, value: object) -> None:
        self._place.item(index).set(value)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return kind.count if isinstance(kind := self._place.type, Array) else 1

    def __iter__(self) -> Iterator[Any]:
        return self._place.memory.get_items(self._place)

    def __bytes__(self) -> bytes:
        at = self._place
        return at.memory.read(at.pointer, at.type.size)

    def __eq__(self, other: object) -> bool:
        if source := source_of(found := comparable(self, other)):
            tell(Examined(source))
        return self is other or bool(found == other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return show(self._place.as_object())


def comparable(view: View, other: object) -> object:
    """What a View holds, in the form of what it is compared with. A mere False would pass for a wrong value."""
    if isinstance(other, str) and holds_text(kind := type_of(view)):
        return view._place.text()
    if isinstance(other, (bytes, bytearray)):
        return bytes(view)
    if isinstance(other, list) and isinstance(kind := type_of(view), Array):
        return list(view)
    if isinstance(other, (int, float)) and not isinstance(kind := type_of(view), _COMPOUND):
        raise TypeError(f"this is the address of a {kind.name}; compare its .value")
    return NotImplemented


def holds_text(kind: CType) -> bool:
    return isinstance(kind, Array) and is_byte(kind.item)


def pointer_number(pointer: Any) -> Any:
    if isinstance(pointer, View):
        return pointer._place.address
    return pointer.address if isinstance(pointer, Callback) else 0 if pointer is None else pointer


def operand_of(value: Any) -> Operand:
    if isinstance(value, View):
        return value._place.as_object()
    if isinstance(value, float) and (source := source_of(value)):
        return Ref(source)
    return ref(value)


def _shallow(operand: Operand) -> Operand:
    if isinstance(operand, Object) and any(isinstance(value, Object) for _, value in operand.fields):
        return Object(operand.address, operand.type)
    return operand


def assign(view: View, value: Mapping[str, object] | Sequence[object]) -> None:
    """Set members from a mapping, or items from a sequence, to any depth."""
    view._place.assign(value)


def address_of(view: View) -> int:
    return view._place.pointer


def type_of(view: View) -> CType:
    return view._place.type


def place_of(view: View) -> Place:
    return view._place


def named(view: View, name: str) -> View:
    """What a C program is to call it."""
    if source := view._place.source:
        source.name = name
    return view


def cast(view: View, kind: CType, offset: int = 0) -> View:
    """Another type at, or `offset` bytes after, the same address."""
    return view._place.moved(kind, offset).view()


def place(view: View, *steps: str | int) -> View:
    """Where a member or item is, without reading it: what & gives in C."""
    at = view._place
    for step in steps:
        at = at.item(step) if isinstance(step, int) else at.member(step)
    return at.view()
