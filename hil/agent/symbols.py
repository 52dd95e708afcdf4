"""Functions, files and lines for the frames of a backtrace, from the host's copies of a board's libraries."""

import posixpath
import re
import subprocess
from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from hil.agent.backtrace import Found, Frame, Symbol

_LOOKUP_TIME = 60
_CODE = 8  # bytes in Frame.code
_LINE = re.compile(r"(.*:[1-9]\d*)( \(discriminator \d+\))?")


def find_symbols(
    copies_of: Callable[[str], Iterable[Path]], addr2line: str | None, frames: Sequence[Frame]
) -> dict[Frame, list[Symbol]]:
    """`copies_of` gives the files on the host that may be a library of this name."""
    found: dict[Frame, list[Symbol]] = {}
    for library in dict.fromkeys(frame.library for frame in frames):
        wanted = list(dict.fromkeys(frame for frame in frames if frame.library == library))
        each = [_look_up(copy, wanted, addr2line) for copy in dict.fromkeys(copies_of(posixpath.basename(library)))]
        found |= max(each, key=_worth, default={})  # one may be stripped, and another not
    return found


def _worth(symbols: dict[Frame, list[Symbol]]) -> int:
    return sum(1 + bool(symbol.line) for names in symbols.values() for symbol in names)


def _look_up(copy: Path, frames: list[Frame], addr2line: str | None) -> dict[Frame, list[Symbol]]:
    """Nothing, if its code is not the board's: another build's names would be wrong."""
    try:
        with copy.open("rb") as file:
            elf = ELFFile(file)
            # A guess may point at notes that differ from a stripped copy's.
            strange = [frame for frame in frames if not _has_the_code(elf, frame)]
            if len(strange) == len(frames) or any(frame.found is not Found.GUESSED for frame in strange):
                return {}
            has_lines, functions = elf.has_dwarf_info(strict=True), _functions(elf)
            address_mask = _address_mask(elf)
    except OSError, ELFError:
        return {}
    # A return address is just after its call.
    addresses = [(frame.offset & address_mask) - (frame.found is not Found.COUNTER) for frame in frames]
    lines = _lines(addr2line, copy, addresses) if addr2line and has_lines else {}
    found, starts = {}, {start for start, _, _ in functions}
    for frame, address in zip(frames, addresses, strict=True):
        before = functions[: bisect(functions, (address + 1,))][-1:]
        found[frame] = lines.get(address) or [Symbol(name) for _, end, name in before if address < end]
        if frame in strange or (
            frame.found is Found.GUESSED and address + 1 in starts
        ):  # a pointer to a function, and no return into one
            found[frame] = []
    return found


def _address_mask(elf: ELFFile) -> int:
    """On ARM the lowest bit of a code address only says which instruction set is there."""
    return ~1 if elf["e_machine"] == "EM_ARM" else ~0


def _has_the_code(elf: ELFFile, frame: Frame) -> bool:
    if not frame.code:
        return True
    for position in elf.address_offsets(frame.offset - _CODE, _CODE):
        elf.stream.seek(position)
        return int.from_bytes(elf.stream.read(_CODE), "little" if elf.little_endian else "big") == frame.code
    return False


def _functions(elf: ELFFile) -> list[tuple[int, int, str]]:
    """The start, end and name of each, in order. addr2line would give a stripped one its neighbour's name."""
    table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    mask = _address_mask(elf)
    return sorted(
        (symbol["st_value"] & mask, (symbol["st_value"] & mask) + symbol["st_size"], symbol.name)
        for symbol in (table.iter_symbols() if isinstance(table, SymbolTableSection) else ())
        if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_size"]
    )


def _lines(addr2line: str, copy: Path, addresses: list[int]) -> dict[int, list[Symbol]]:
    found: dict[int, list[Symbol]] = {}
    with suppress(OSError, subprocess.SubprocessError):  # the symbol table still gives the functions
        command = [addr2line, "-a", "-f", "-i", "-C", "-e", str(copy), *map(hex, addresses)]
        said = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_LOOKUP_TIME).stdout
        for entry in re.split(r"(?m)^0x", said)[1:]:
            address, *rest = entry.splitlines()
            places = [(function, _LINE.fullmatch(line)) for function, line in zip(rest[::2], rest[1::2], strict=False)]
            found[int(address, 16)] = [Symbol(function, line[1]) for function, line in places if line]
    return found
