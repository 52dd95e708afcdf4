"""Read an ABI from the debugging information of a compiled probe."""

from pathlib import Path
from typing import Any

from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

from hil.agent.abi import VOID, Abi, CType, Float, Function, Int, Member, Pointer, Struct, array
from hil.agent.type_names import BUILT_IN

FUNCTION, TYPE = "hil_function_", "hil_type_"
_FLOAT_ENCODING, _SIGNED_ENCODINGS, _UNSIGNED_ENCODINGS = 4, (5, 6), (2, 7, 8, 16)  # DW_ATE_*
_TAGS = {"DW_TAG_structure_type": "struct", "DW_TAG_union_type": "union", "DW_TAG_enumeration_type": "enum"}
_QUALIFIERS = ("DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type", "DW_TAG_atomic_type")


def read_abi(probe: Path) -> Abi:
    with probe.open("rb") as file:
        elf = ELFFile(file)
        reader = _Reader(Abi("little" if elf.little_endian else "big", elf.elfclass // 8))
        for unit in elf.get_dwarf_info().iter_CUs():
            for entry in unit.get_top_DIE().iter_children():
                reader.read_variable(entry)
                reader.read_type(entry)
        reader.finish()
    return reader.abi


def _value(entry: DIE, attribute: str, default: Any = None) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return default if found is None else found.value


def _name(entry: DIE) -> str:
    return bytes(_value(entry, "name", b"")).decode()


def _pointed_to(pointer: DIE) -> tuple[bool, str]:
    """Whether it is const, and its typedef if it has one."""
    is_const, entry = False, pointer
    while "DW_AT_type" in entry.attributes and (entry := entry.get_DIE_from_attribute("DW_AT_type")).tag in _QUALIFIERS:
        is_const |= entry.tag == "DW_TAG_const_type"
    return is_const, _name(entry) if entry.tag == "DW_TAG_typedef" else ""


class _Reader:
    def __init__(self, abi: Abi) -> None:
        self.abi = abi
        self._known: dict[int, CType] = {}
        self._named: list[DIE] = []

    def read_variable(self, entry: DIE) -> None:
        if entry.tag != "DW_TAG_variable" or not (name := _name(entry)).startswith("hil_"):
            return
        kind = self._type_of(entry)
        if isinstance(kind, Pointer) and name.startswith(TYPE):
            spelling = name.removeprefix(TYPE)
            self.abi.types[spaced if (spaced := spelling.replace("__", " ")) in BUILT_IN else spelling] = kind.target
        elif isinstance(kind, Pointer) and isinstance(kind.target, Function):
            self.abi.functions[name.removeprefix(FUNCTION)] = kind.target

    def read_type(self, entry: DIE) -> None:
        """The probe holds only the types that it uses, unless it was compiled to keep them all."""
        if entry.tag == "DW_TAG_enumeration_type":
            for child in entry.iter_children():
                self.abi.constants.setdefault(_name(child), _value(child, "const_value"))
        if (entry.tag == "DW_TAG_typedef" or entry.tag in _TAGS) and _name(entry):
            self._named.append(entry)

    def finish(self) -> None:
        """Named types come last, and typedefs first, so that a struct is called what the headers call it."""
        for entry in sorted(self._named, key=lambda entry: entry.tag != "DW_TAG_typedef"):
            self.abi.types.setdefault(_name(entry), kind := self._type(entry))
            if entry.tag in _TAGS:
                self.abi.tags[f"{_TAGS[entry.tag]} {_name(entry)}"] = kind

    def _type_of(self, user: DIE, alias: str = "") -> CType:
        if "DW_AT_type" not in user.attributes:
            return VOID
        return self._type(user.get_DIE_from_attribute("DW_AT_type"), alias)

    def _type(self, entry: DIE, alias: str = "") -> CType:
        if entry.tag == "DW_TAG_typedef":
            kind = self._type_of(entry, _name(entry))
            kind.alignment = max(kind.alignment, _value(entry, "alignment", 0))
            return kind
        if entry.tag in _QUALIFIERS:
            return self._type_of(entry, alias)
        if entry.offset not in self._known:
            self._known[entry.offset] = self._build(entry, alias)
        return self._known[entry.offset]

    def _build(self, entry: DIE, alias: str) -> CType:
        size, kind = (_value(entry, "byte_size", 0), str(entry.tag).removeprefix("DW_TAG_").removesuffix("_type"))
        children = list(entry.iter_children())
        if kind == "base" and _value(entry, "endianity"):
            return CType(f"{_name(entry)} with the other byte order", size)
        if kind == "base" and _value(entry, "encoding") == _FLOAT_ENCODING:
            return Float(_name(entry), size)
        if kind == "base" and _value(entry, "encoding") in (*_SIGNED_ENCODINGS, *_UNSIGNED_ENCODINGS):
            return Int(_name(entry), size, _value(entry, "encoding") in _SIGNED_ENCODINGS)
        if kind == "pointer":
            target, (is_const, target_name) = self._type_of(entry), _pointed_to(entry)
            return Pointer(f"{target.name} *", self.abi.pointer_size, target, is_const, target_name)
        if kind == "enumeration":
            values = {_name(child): _value(child, "const_value") for child in children}
            return Int(alias or f"enum {_name(entry)}", size, min(values.values(), default=0) < 0, values)
        if kind == "subroutine":
            parameters = [self._type_of(child) for child in children if child.tag == "DW_TAG_formal_parameter"]
            fixed = len(parameters) if len(children) > len(parameters) else None
            return Function(alias or "function", 0, self._type_of(entry), parameters, fixed)
        if kind == "array" and not _value(entry, "GNU_vector"):
            item = self._type_of(entry)
            for bound in reversed(children):
                item = array(item, _value(bound, "count", _value(bound, "upper_bound", -1) + 1))
            return item
        if kind == "array":
            count = _value(children[0], "count", _value(children[0], "upper_bound", -1) + 1)
            return CType(alias or "vector", count * self._type_of(entry).size)
        if kind in ("structure", "union"):
            struct = Struct(alias or f"{'union' if kind == 'union' else 'struct'} {_name(entry)}", size)
            struct.alignment = _value(entry, "alignment", 0)
            self._known[entry.offset] = struct  # before its members, which may point back at it
            for child in children:
                if child.tag == "DW_TAG_member":
                    self._add_member(struct, child)
            return struct
        return CType(_name(entry) or alias, size)

    def _add_member(self, struct: Struct, entry: DIE) -> None:
        kind, offset = self._type_of(entry), _value(entry, "data_member_location", 0)
        struct.alignment = max(struct.alignment, kind.alignment, _value(entry, "alignment", 0))
        if width := _value(entry, "bit_size"):
            is_little = self.abi.byteorder == "little"
            if (first := _value(entry, "data_bit_offset")) is None:
                # From the top bit of its unit. It is negative if a packed field sticks out of that.
                above = (_value(entry, "bit_offset") + 2**63) % 2**64 - 2**63
                first = 8 * offset + (8 * _value(entry, "byte_size", kind.size) - above - width if is_little else above)
            lowest = first % 8 if is_little else -(first + width) % 8
            struct.members[_name(entry)] = Member(kind, first // 8, (lowest, width))
        elif _name(entry):
            struct.members[_name(entry)] = Member(kind, offset)
        elif isinstance(kind, Struct):  # an unnamed struct or union lends its members
            for name, inner in kind.members.items():
                struct.members[name] = Member(inner.type, offset + inner.offset, inner.bits)
