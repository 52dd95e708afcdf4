"""The values of constant macros, as the compiler works them out."""

import json
import re
import struct
from collections.abc import Iterable
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from hil.agent.headers import REMEDY, SdkHeaders
from hil.toolchain import PROBE_FLAGS, Toolchain

_DEFINITION = re.compile(r"^#define (_?[A-Za-z]\w*) (\S.*)$", re.MULTILINE)
_CONST_VARIABLE = re.compile(r"\bstatic\s+const\s+[\w\s]*?(\w+)\s*=")
_FUNCTION_MACRO = re.compile(r"^#define ([A-Za-z]\w*)\(", re.MULTILINE)
_MEMBER_MACRO = re.compile(r"^#define (\w+) ([A-Za-z_]\w*(?:\.\w+)+)$", re.MULTILINE)
_EXPANSION = re.compile(r"^hil_is_(\w+) (.*(?:\n(?!hil_is_).*)*)", re.MULTILINE)
_QUOTED = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'""")
_REAL, _POINTER = 8, 5  # of __builtin_classify_type
_MACROS = f"""#define HIL_IF(kind, x, yes, no) __builtin_choose_expr(__builtin_classify_type(x) == kind, yes, no)
#define HIL_WHOLE(x) HIL_IF({_REAL}, x, 0, HIL_IF({_POINTER}, x, (unsigned long)(x), x))
"""


def all_names(headers: SdkHeaders) -> list[str]:
    macros = [name for name, body in _DEFINITION.findall(headers.expanded) if _may_be_a_value(body)]
    return macros + _CONST_VARIABLE.findall(headers.expanded)


def write_constants(toolchain: Toolchain, headers: SdkHeaders, names: Iterable[str], out: Path) -> None:
    """As JSON: the `values` of those that have one, the `macros` that take arguments, and the names for `members`."""
    source, library = out.with_suffix(".c"), out.with_suffix(".so")

    def run(*flags: str | Path) -> str:
        return toolchain.probe([*headers.flags, "-w", *flags, source], "the SDK's headers", REMEDY)

    asked = [f"hil_is_{name} {name}" for name in dict.fromkeys(names)]
    expanded = headers.with_what_compiles(source, asked, lambda: run("-E", "-P"))
    lines = [_line(name, text) for name, text in _EXPANSION.findall(expanded) if _may_be_a_value(text)]
    headers.with_what_compiles(source, lines, lambda: run(*PROBE_FLAGS, "-o", library), _MACROS)
    macros, members = _FUNCTION_MACRO.findall(headers.expanded), dict(_MEMBER_MACRO.findall(headers.expanded))
    out.write_text(json.dumps({"values": _read(library), "macros": macros, "members": members}))


def _may_be_a_value(text: str) -> bool:
    """What could put the compiler off the lines that follow is left out before it."""
    bare = _QUOTED.sub("0", text)
    is_balanced = bare.count("(") == bare.count(")") and bare.count("[") == bare.count("]")
    return bool(bare.strip()) and is_balanced and not re.search(r"""[{};#"']|__attribute__""", bare)


def _line(name: str, expansion: str) -> str:
    if '"' in expansion and not _QUOTED.sub("", expansion).strip("() \n"):
        return f"const char hil_text_{name}[] = {name};"
    if re.search(r'\b[LuU]"', expansion):  # wide text
        return ""
    value = f"({name})"
    # The address of a variable is not known until the program is loaded.
    fits = f"sizeof {value} <= 8 || HIL_IF({_REAL}, {value}, 1, 0)"
    kind = f"HIL_IF({_POINTER}, {value}, __builtin_constant_p({value}), {fits}) * __builtin_classify_type({value})"
    return (
        f"const double hil_real_{name} = HIL_IF({_REAL}, {value}, {value}, 0); "
        f"const long long hil_whole_{name}[] = {{{kind}, HIL_WHOLE({value}) < 0, HIL_WHOLE({value})}};"
    )


def _read(library: Path) -> dict[str, int | float | str]:
    image, contents = library.read_bytes(), {}
    with library.open("rb") as file:
        elf = ELFFile(file)
        order, table = "<" if elf.little_endian else ">", elf.get_section_by_name(".symtab")
        shifts = [section["sh_offset"] - section["sh_addr"] for section in elf.iter_sections()]
        for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
            if symbol.name.startswith("hil_") and isinstance(symbol["st_shndx"], int):
                start = symbol["st_value"] + shifts[symbol["st_shndx"]]
                contents[symbol.name] = image[start : start + symbol["st_size"]]
    values: dict[str, int | float | str] = {}
    for symbol_name, data in contents.items():
        _, form, name = symbol_name.split("_", 2)
        if form == "text":
            values[name] = data[:-1].decode(errors="surrogateescape")
        elif form == "whole":
            kind, is_negative, bits = struct.unpack_from(f"{order}3Q", data)
            if kind == _REAL:
                values[name] = struct.unpack_from(f"{order}d", contents[f"hil_real_{name}"])[0]
            elif 0 < kind <= _POINTER:
                values[name] = bits - (is_negative << 64)
    return values
