"""Python values as the arguments of a C call."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

from hil.agent.abi import VOID, Abi, Array, CType, Float, Function, Int, Pointer, Struct, array, is_byte
from hil.agent.memory import RecordedMemory
from hil.agent.operations import Callback, show
from hil.agent.pointers import Address, Text, memory_of, owner_of
from hil.agent.scalars import encode_real, fitted, to_number
from hil.agent.traced import source_of
from hil.agent.uses import let_go
from hil.agent.view import LONGEST_TEXT, View, pointer_number, type_of

_PAGE = 4096
DOUBLE, WIDE = Float("double", 8), Int("long long", 8, signed=True)


class Wide(int):
    """After the dots of a variadic function, it takes 64 bits even on a 32-bit board."""


def word(abi: Abi) -> Int:
    return Int("long", abi.pointer_size, signed=True)


def with_extras(abi: Abi, function: Function, arguments: Sequence[object]) -> Function:
    """The signature of one call of a variadic function, by C's default promotions."""

    def promoted(value: object) -> CType:
        if isinstance(value, float):
            return DOUBLE
        if callable(value) and not isinstance(value, Address):
            raise TypeError('after the dots, a function needs a type, as in capi.cast("void (*)(int)", function)')
        if isinstance(value, Address) or not isinstance(value, int):
            return abi.pointer(VOID)
        bits = 8 * abi.pointer_size
        return WIDE if isinstance(value, Wide) or not -(1 << bits - 1) <= value < 1 << bits else word(abi)

    return replace(function, parameters=[*function.parameters, *map(promoted, arguments[len(function.parameters) :])])


def convert(memory: RecordedMemory, kind: CType, value: Any, *, exact: bool) -> tuple[int, Any]:
    """The number that a stub takes, and what stands for the value from now on."""
    if isinstance(kind, Int):
        return fitted(value, kind, exact=exact), value
    if isinstance(kind, Pointer):
        return fitted(pointer_number(value := memory.pointer_to(value, kind)), kind), value
    if isinstance(kind, Float):
        encode_real(value, kind if kind.size < DOUBLE.size else DOUBLE, memory.abi)
        return to_number(kind, value), value
    if isinstance(value, (Mapping, list, tuple)):
        value = memory.new(kind, value)
    if not isinstance(value, View) or type_of(value) is not kind:
        raise TypeError(f"cannot pass {value!r} as {kind.name}")
    return pointer_number(value), value


def data_pointer(memory: RecordedMemory, value: object, kind: Pointer) -> object:
    """For anything but a Python function."""
    target = kind.target
    if isinstance(value, Text) and (owner := owner_of(value)) is not None and memory_of(owner) is memory:
        if kind.const and isinstance(owner, Address) and memory.bytes_at(owner, LONGEST_TEXT) != bytes(value):
            raise ValueError(
                f"the text that was {show(value)} has changed since; pass its .address, or a copy from str()"
            )
        value._source.is_unaccounted_for, value = False, owner
    if memory.exact and isinstance(value, int) and type(value) in (int, bool) and 0 < value < _PAGE and target.size:
        raise TypeError(f"cannot pass {value} as {kind.name}; capi.new makes an object, and capi.cast an address")
    if value is None or isinstance(value, (int, Callback)):
        return value
    if memory.exact and isinstance(value, bytearray) and not kind.const:
        raise TypeError(f"a bytearray would not get what the library writes to a {kind.name}; use capi.buffer")
    let_go(source_of(value) if isinstance(value, str | bytes) else None)
    if isinstance(target, Function):
        raise TypeError(f"cannot pass {value!r} as {kind.name}; pass a function")
    if isinstance(value, View):
        _check_view(memory, value, kind)
        return value
    if isinstance(value, (bytes, bytearray, memoryview)) and len(data := bytes(memoryview(value))) >= target.size - 1:
        return memory.lasting_copy(data)
    if isinstance(value, (str, PathLike)) and (target is VOID or is_byte(target)):
        return memory.lasting_copy(str(fspath(value)))
    if isinstance(value, Mapping) and isinstance(target, Struct):
        return memory.new_spelt(target, kind.target_name or target.name, value)
    if isinstance(value, (list, tuple)) and target.size:
        return memory.new(array(target, len(value)), value)
    raise TypeError(f"cannot pass {value!r} as {kind.name}")


def _check_view(memory: RecordedMemory, view: View, kind: Pointer) -> None:
    """For mistakes that a C compiler would catch, and that would else be blamed on the library."""
    given, target = type_of(view), kind.target
    if memory_of(view) is not memory:
        raise TypeError(f"this {given.name} is in another process, or in one that has ended")
    if not memory.exact or target is VOID or is_byte(target):
        return
    if isinstance(given, Pointer) and isinstance(target, Struct):
        raise TypeError(f"cannot pass the address of a {given.name} as {kind.name}; pass its .value")
    item = given.item if isinstance(given, Array) and not is_byte(given.item) else given
    if {type(item), type(target)} == {Int, Float} or (type(item) is type(target) is Float and item.size != target.size):
        raise TypeError(f"cannot pass the address of a {given.name} as {kind.name}")
    if given.size < target.size and not (isinstance(given, Array) and not given.count):
        raise TypeError(f"cannot pass a {given.name} as {kind.name}: it is too small")
