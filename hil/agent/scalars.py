"""Python numbers as the bits of C's scalar types, and back."""

import operator
import struct
from typing import Any

from hil.agent.abi import Abi, CType, Float, Int, Pointer, is_bool
from hil.agent.protocol import NUMBER_BITS
from hil.agent.traced import Constant

_FLOATS = {2: "e", 4: "f", 8: "d"}


def fitted(value: Any, kind: CType, *, exact: bool = False, width: int = 0) -> int:
    """The bits of a number in this type, or in a bit field of it. Lost bits are a mistake.

    Unless `exact`, a number of the other signedness wraps, as in C. A header's own constants always may.
    """
    if type(kind) is CType:
        raise TypeError(f"hil cannot write a value of the type {kind.name}")
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"cannot pass {value!r} as {kind.name}") from None
    bits = width or (1 if is_bool(kind) else 8 * kind.size)
    low, end = -(1 << bits >> 1), 1 << bits
    if exact and isinstance(kind, Int) and not kind.values and not isinstance(value, Constant):
        low, end = (low, -low) if kind.signed else (0, end)
    if not low <= number < end:
        field = f" : {width}" if width else ""
        raise ValueError(f"{number} does not fit in {kind.name}{field}, which holds {low} to {end - 1}")
    return number & (1 << bits) - 1


def encode_real(value: Any, kind: Float, abi: Abi) -> bytes:
    try:
        return struct.pack(_float_format(kind, abi), value)
    except OverflowError:
        raise ValueError(f"{value} does not fit in {kind.name}") from None
    except struct.error:
        raise TypeError(f"cannot pass {value!r} as {kind.name}") from None


def decode(kind: CType, data: bytes, abi: Abi, bits: tuple[int, int] | None = None) -> int | float:
    if isinstance(kind, Float):
        return float(struct.unpack(_float_format(kind, abi), data)[0])
    if not isinstance(kind, (Int, Pointer)):
        raise TypeError(f"hil cannot read a value of the type {kind.name}; bytes() gives those of a whole object")
    signed = isinstance(kind, Int) and kind.signed
    if not bits:
        return int.from_bytes(data, abi.byteorder, signed=signed)
    lowest, width = bits
    value = int.from_bytes(data, abi.byteorder) >> lowest & (1 << width) - 1
    return value - (1 << width) if signed and value >> (width - 1) else value


def to_number(kind: CType, value: Any) -> int:
    """As a stub takes and gives it."""
    return (
        int.from_bytes(struct.pack(">d", value))
        if isinstance(kind, Float)
        else fitted(value or 0, kind)
        if kind.size
        else 0
    )


def from_number(kind: CType, number: int) -> Any:
    if isinstance(kind, Float):
        return struct.unpack(">d", number.to_bytes(8))[0]
    if isinstance(kind, Int):
        return kind.wrap(number)
    return number & (1 << 8 * kind.size) - 1 if kind.size else None


def widened(kind: CType, value: Any) -> int:
    """As a loop on the board holds it: in 64 bits, with its sign."""
    return to_number(kind, value) if isinstance(kind, Float) else int(value) & NUMBER_BITS


def _float_format(kind: Float, abi: Abi) -> str:
    if kind.size not in _FLOATS:
        raise TypeError(f"hil cannot read or write a {kind.name} in memory; bytes() gives those of a whole object")
    return ("<" if abi.byteorder == "little" else ">") + _FLOATS[kind.size]
