"""Pointers that a library hands out. Each is a number or a string, and also leads to what it points to."""

from typing import Any, Protocol

from hil.agent import uses
from hil.agent.abi import CType, Function, Pointer, Struct, is_byte
from hil.agent.claims import Compares, claiming
from hil.agent.traced import Ref, Source, Traced, ref, source_of, telling_of_each_use, traced
from hil.agent.view import Memory, Place, View, place_of
from hil.errors import ProductFailure


class Caller(Protocol):
    def call(self, function: str | FunctionAddress, *arguments: object, timeout: float | None = None) -> Any: ...


class Address(Traced):
    """Has the members of its struct, or else `.value` and `.text`. `[n]` is as in C, and `+` counts bytes."""

    _memory: Memory
    _type: Pointer
    __iter__ = None  # or [n] would make it an endless sequence

    def __getattribute__(self, name: str) -> Any:
        if name[0] != "_" and isinstance(kind := self._type.target, Struct) and name in kind.members:
            return self._target().member(name).get()  # even if int has one of that name, as with `numerator`
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_" and not (isinstance(kind := self._type.target, Struct) and name in kind.members):
            raise AttributeError(name)
        if name == "text" and not isinstance(self._type.target, Struct):
            return self._memory.text_at(self._target(sized=False).pointer)
        return self._target().member(name).get()

    def __setattr__(self, name: str, value: object) -> None:
        self._target().member(name).set(value)

    def __getitem__(self, index: int) -> Any:
        return self._item(index).get()

    def __setitem__(self, index: int, value: object) -> None:
        self._item(index).set(value)

    def __bytes__(self) -> bytes:
        if is_byte(self._type.target):
            return str(self.text).encode(errors="surrogateescape")
        return bytes(self._target().view())

    def __eq__(self, other: object) -> bool:
        if other is None or isinstance(other, (str, bytes)):
            found = pointed_to(self, other)
            if source := source_of(found):
                uses.tell(uses.Examined(source))
            return bool(found == other)
        number = place_of(other).pointer if isinstance(other, View) else other
        if (outcome := int.__eq__(self, number)) is not NotImplemented and uses.watchers:
            uses.tell(uses.Comparison(ref(self), "==", ref(number), outcome))  # type: ignore[arg-type]
        return outcome

    __ne__ = object.__ne__  # the opposite of __eq__

    def __contains__(self, part: str) -> bool:
        return part in self.text

    __hash__ = Traced.__hash__

    def _item(self, index: int) -> Place:
        if not isinstance(index, int):
            raise TypeError("a pointer takes one index; capi.cast gives it a length, as in 'uint8_t[16]'")
        uses.let_go(source_of(index))
        return self._target().moved(self._type.target, int(index) * self._type.target.size)

    def _target(self, *, sized: bool = True) -> Place:
        kind = self._type.target
        if sized and not kind.size:
            raise TypeError(f"the headers do not say what a {self._type.name} points to; capi.cast gives it a type")
        self._require_something()
        return Place(self._memory, kind, int(self), self._source, None)

    def _require_something(self) -> None:
        if int(self) == 0:
            failure = ProductFailure(f"a {self._type.name} that the test follows is NULL")
            raise claiming(failure, Compares(Ref(self._source), "!=", 0))


class FunctionAddress(Address):
    _memory: Any

    def __call__(self, *arguments: object, timeout: float | None = None) -> Any:
        self._require_something()
        caller: Caller = self._memory
        return caller.call(self, *arguments, timeout=timeout)


@telling_of_each_use
class Text(str):
    """What a `char *` or a char array held when it was read. It can still be passed as that pointer."""

    _source: Source
    _owner: Address | View

    def __bool__(self) -> bool:
        uses.tell(uses.Examined(self._source))
        return str.__len__(self) > 0

    @property
    def address(self) -> int:
        return place_of(self._owner).pointer if isinstance(self._owner, View) else self._owner

    def __bytes__(self) -> bytes:
        return bytes(self._owner) if isinstance(self._owner, View) else self.encode(errors="surrogateescape")

    def __setitem__(self, index: int, value: object) -> None:
        self._owner[index] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def address(memory: Memory, kind: Pointer, value: int, source: Source, owner: object = None) -> Address:
    made = traced(FunctionAddress if isinstance(kind.target, Function) else Address, value, source, owner)
    vars(made).update(_memory=memory, _type=kind)
    return made


def pointed_to(pointer: Address, other: object, *, as_text: bool = False) -> object:
    """In the form of what it is compared with: None for NULL, or else text or bytes."""
    if int(pointer) == 0 or other is None:
        return None if int(pointer) == 0 else int(pointer)
    if isinstance(other, bytes) and not is_byte(pointer._type.target):
        return pointer._memory.read(pointer, len(other))
    text = pointer._memory.text_at(pointer)
    return text if as_text or isinstance(other, str) else text.encode(errors="surrogateescape")


def owner_of(text: Text) -> Address | View | None:
    return text._owner


def target_of(pointer: Address) -> CType:
    return pointer._type.target


def memory_of(pointer: Address | View) -> Memory:
    return place_of(pointer).memory if isinstance(pointer, View) else pointer._memory
