"""C's spelling of text, types and places in a struct."""

import math
import re
from collections.abc import Sequence

from hil.agent.abi import Array, CType, Float, Function, Int, Pointer, Struct

Path = tuple[str | int, ...]
"""Members and indexes."""
_ESCAPES = {ord("\n"): "\\n", ord("\t"): "\\t", ord('"'): '\\"', ord("\\"): "\\\\", ord("?"): "\\?"}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+\d*")
_HUNGARIAN = re.compile(r"^(a?[us](8|16|32|64)|p?a?st|phy|pt?|e|b)(?=[A-Z])")
_KEYWORDS = {"int", "long", "char", "short", "float", "double", "void", "unsigned", "signed", "bool", "struct", "enum"}


def quoted(data: bytes) -> str:
    text = "".join(_ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in data)
    return '"' + (text if b"??" in data else text.replace("\\?", "?")) + '"'


def real(value: float) -> str:
    if math.isfinite(value):
        return repr(float(value))
    return "(0.0 / 0.0)" if math.isnan(value) else f"({math.copysign(1, value)} / 0.0)"


def declaration(spelling: str, name: str) -> str:
    base, bracket, bounds = spelling.partition("[")
    return f"{base.strip()} {name}{bracket}{bounds}".replace("* ", "*")


def spelling_of(kind: CType) -> str:
    """Empty if only the compiler can name it."""
    if isinstance(kind, Pointer):
        if isinstance(kind.target, Pointer | Function | Array) and not kind.target_name:
            return ""
        target = kind.target_name or spelling_of(kind.target)
        return target and f"{'const ' * kind.const}{target} *"
    return kind.name if re.fullmatch(r"\w+( \w+)*", kind.name) else ""


def name_after(text: str) -> str:
    """A variable's name from a type's, a member's or a function's: MI_IPU_PCIECasDevAttr_t gives dev_attr."""
    words = _WORDS.findall(_HUNGARIAN.sub("", re.sub(r"\[.*|_[tesS]$", "", text.strip(" *()"))))
    words = [word.lower() for word in words if word.lower() not in _KEYWORDS]
    name = "_".join(words[-2:])
    return name if len(words) > 1 else f"the_{name}" if name and not re.search(r"\W", text) else name or "value"


def is_same(one: CType, other: CType) -> bool:
    if isinstance(one, Pointer) and isinstance(other, Pointer):
        return one.const == other.const and is_same(one.target, other.target)
    return one is other or (one.name == other.name and not isinstance(one, Function))


def path_to(outer: CType, offset: int, wanted: CType, bits: tuple[int, int] | None = None) -> Path | None:
    if not offset and not bits and (is_same(outer, wanted) or _are_alike(outer, wanted)):
        return ()
    if isinstance(outer, Array) and outer.item.size and offset >= 0 and (offset < outer.size or not outer.count):
        inner = path_to(outer.item, offset % outer.item.size, wanted, bits)
        return None if inner is None else (offset // outer.item.size, *inner)
    for name, member in outer.members.items() if isinstance(outer, Struct) else ():
        if member.bits:
            if (member.offset, member.bits) == (offset, bits):
                return (name,)
        elif (
            offset >= member.offset
            and (inner := path_to(member.type, offset - member.offset, wanted, bits)) is not None
        ):
            return (name, *inner)
    return None


def spelt(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)


def initializer(values: Sequence[tuple[Path, str]]) -> str:
    if not values[0][0]:
        return values[-1][1]
    grouped: dict[str | int, list[tuple[Path, str]]] = {}
    for path, value in values:
        grouped.setdefault(path[0], []).append((path[1:], value))
    is_in_order = list(grouped) == list(range(len(grouped)))
    parts = [f"{spelt((step,))} = " * (not is_in_order) + initializer(inner) for step, inner in grouped.items()]
    return f"{{{', '.join(parts)}}}"


def _are_alike(one: CType, other: CType) -> bool:
    if isinstance(one, Int) and isinstance(other, Int):
        return (one.size, one.signed) == (other.size, other.signed)
    return one.size == other.size and any(
        isinstance(one, kind) and isinstance(other, kind) for kind in (Float, Pointer)
    )
