"""Read an ABI from the debugging information of a compiled probe."""

from pathlib import Path
from typing import Any

from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

from hil.agent.abi import VOID, Abi, CType, Float, Function, Int, Member, Pointer, Struct, array

FUNCTION, TYPE, CONSTANT = "hil_function_", "hil_type_", "hil_constant_"
_FLOAT_ENCODING, _SIGNED_ENCODINGS = 4, (5, 6)  # DW_ATE_*
_NAMED_TYPES = ("DW_TAG_typedef", "DW_TAG_base_type", "DW_TAG_structure_type", "DW_TAG_union_type")
_QUALIFIERS = ("DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type", "DW_TAG_atomic_type")


def read_abi(probe: Path) -> Abi:
    with probe.open("rb") as file:
        elf = ELFFile(file)
        reader = _Reader(Abi("little" if elf.little_endian else "big", elf.elfclass // 8))
        for unit in elf.get_dwarf_info().iter_CUs():
            for entry in unit.get_top_DIE().iter_children():
                reader.read_variable(entry)
                reader.read_type(entry)
        reader.add_named_types()
    return reader.abi


def _value(entry: DIE, attribute: str, default: Any = None) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return default if found is None else found.value


def _name(entry: DIE) -> str:
    return bytes(_value(entry, "name", b"")).decode()


class _Reader:
    def __init__(self, abi: Abi) -> None:
        self.abi = abi
        self._known: dict[int, CType] = {}
        self._named: list[DIE] = []

    def read_variable(self, entry: DIE) -> None:
        if entry.tag != "DW_TAG_variable" or not (name := _name(entry)).startswith("hil_"):
            return
        kind = self._type_of(entry)
        if isinstance(kind, Int) and name.startswith(CONSTANT):
            self.abi.constants[name.removeprefix(CONSTANT)] = next(iter(kind.values.values()))
        elif isinstance(kind, Pointer) and name.startswith(TYPE):
            self.abi.types[name.removeprefix(TYPE)] = kind.target
        elif isinstance(kind, Pointer) and isinstance(kind.target, Function):
            self.abi.functions[name.removeprefix(FUNCTION)] = kind.target

    def read_type(self, entry: DIE) -> None:
        """The probe holds only the types that it uses, unless it was compiled to keep them all."""
        if entry.tag == "DW_TAG_enumeration_type":
            for child in entry.iter_children():
                if not _name(child).startswith("hil_"):
                    self.abi.constants.setdefault(_name(child), _value(child, "const_value"))
        if entry.tag in _NAMED_TYPES and _name(entry):
            self._named.append(entry)

    def add_named_types(self) -> None:
        """Last, and typedefs first, so that a struct is called what the headers call it."""
        for entry in sorted(self._named, key=lambda entry: entry.tag != "DW_TAG_typedef"):
            self.abi.types.setdefault(_name(entry), self._type(entry))

    def _type_of(self, user: DIE, alias: str = "") -> CType:
        if "DW_AT_type" not in user.attributes:
            return VOID
        return self._type(user.get_DIE_from_attribute("DW_AT_type"), alias)

    def _type(self, entry: DIE, alias: str = "") -> CType:
        if entry.tag == "DW_TAG_typedef":
            return self._type_of(entry, _name(entry))
        if entry.tag in _QUALIFIERS:
            return self._type_of(entry, alias)
        if entry.offset not in self._known:
            self._known[entry.offset] = self._build(entry, alias)
        return self._known[entry.offset]

    def _build(self, entry: DIE, alias: str) -> CType:
        size, kind = (_value(entry, "byte_size", 0), str(entry.tag).removeprefix("DW_TAG_").removesuffix("_type"))
        children = list(entry.iter_children())
        if kind == "base" and _value(entry, "encoding") == _FLOAT_ENCODING:
            return Float(_name(entry), size)
        if kind == "base":
            return Int(_name(entry), size, _value(entry, "encoding") in _SIGNED_ENCODINGS)
        if kind == "pointer":
            target = self._type_of(entry)
            return Pointer(f"{target.name} *", self.abi.pointer_size, target)
        if kind == "enumeration":
            values = {_name(child): _value(child, "const_value") for child in children}
            return Int(alias or f"enum {_name(entry)}", size, min(values.values(), default=0) < 0, values)
        if kind == "subroutine":
            parameters = [self._type_of(child) for child in children if child.tag == "DW_TAG_formal_parameter"]
            return Function(alias or "function", 0, self._type_of(entry), parameters)
        if kind == "array":
            item = self._type_of(entry)
            for bound in reversed(children):
                item = array(item, _value(bound, "count", _value(bound, "upper_bound", -1) + 1))
            return item
        if kind in ("structure", "union"):
            struct = Struct(alias or f"{'union' if kind == 'union' else 'struct'} {_name(entry)}", size)
            self._known[entry.offset] = struct  # before its members, which may point back at it
            for child in children:
                if child.tag == "DW_TAG_member":
                    self._add_member(struct, child)
            return struct
        return CType(alias or _name(entry), size)

    def _add_member(self, struct: Struct, entry: DIE) -> None:
        kind, offset = self._type_of(entry), _value(entry, "data_member_location", 0)
        if width := _value(entry, "bit_size"):
            unit = 8 * kind.size
            if (first := _value(entry, "data_bit_offset")) is None:  # counted from the top bit of its unit
                lowest = unit - _value(entry, "bit_offset") - width
            else:
                offset = first // unit * kind.size
                lowest = first % unit if self.abi.byteorder == "little" else unit - first % unit - width
            struct.members[_name(entry)] = Member(kind, offset, (lowest, width))
        elif _name(entry):
            struct.members[_name(entry)] = Member(kind, offset)
        elif isinstance(kind, Struct):  # an unnamed struct or union lends its members
            for name, inner in kind.members.items():
                struct.members[name] = Member(inner.type, offset + inner.offset, inner.bits)
