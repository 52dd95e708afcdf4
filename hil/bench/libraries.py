"""Which libraries a board's loader really takes, and whether those are the ones that were deployed."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from hil.agent.remote import RemoteAgent
from hil.agent.view import address_of
from hil.board.real import RealBoard
from hil.errors import ConfigError

_LONGEST_MAP = 2**18
_MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) (?:\S+ +){4}(/.*)$", re.MULTILINE)
_REMEDY = (
    "deploy it under the name that the loader asks for, and take other copies out of LD_PRELOAD, the board's env and "
    "its run_prefix; to test with a preloaded library, list that in sdk.deploy too"
)


@dataclass(frozen=True)
class Loaded:
    libraries: list[str]
    """Their paths on the board."""
    providers: dict[str, str]
    """The library that each of the API's functions is taken from."""


def loaded_by(agent: RemoteAgent, program: str) -> Loaded:
    """The process reads its own map, because an emulator shows its guest other addresses than it shows the kernel."""
    buffer = agent.buffer(_LONGEST_MAP)
    size = agent.load(address_of(buffer), _LONGEST_MAP, "/proc/self/maps")
    text = agent.peek(address_of(buffer), size).decode(errors="replace")
    spans = [(int(start, 16), int(end, 16), path) for start, end, path in _MAPPING.findall(text)]
    spans = [span for span in spans if posixpath.basename(span[2]) != posixpath.basename(program)]
    providers = {
        function: path
        for function, address in agent.function_addresses().items()
        for start, end, path in spans
        if start <= address < end
    }
    libraries = {path for _, _, path in spans if re.search(r"\.so(\.\d+)*$", path)} | set(providers.values())
    return Loaded(sorted(libraries), providers)


def require_deployed(board: RealBoard, loaded: Loaded, deployed: Sequence[Path], functions: Sequence[str]) -> None:
    """Raises ConfigError if a verdict would be on other code than the deployed libraries'. An exact copy will do."""
    checksums = {path: _checksum(path) for path in deployed}
    stems = {_stem(path.name) for path in deployed}
    suspects = [path for path in loaded.libraries if _stem(path) in stems or path in loaded.providers.values()]
    found = {path: board.checksum(path) for path in suspects}
    strangers = [path for path in suspects if found[path] not in checksums.values()]
    for library in deployed:
        is_loaded = checksums[library] in found.values()
        rivals = [path for path in strangers if _stem(path) == _stem(library.name)]
        exported = _exports(library) & set(functions) if strangers or not is_loaded else set()
        overridden = sorted(function for function in exported if loaded.providers.get(function) in strangers)
        if rivals:
            cause = f"the loader takes {rivals[0]} in place of the deployed {library.name}"
        elif overridden:
            cause = (
                f"{overridden[0]} comes from {loaded.providers[overridden[0]]}, not from the deployed {library.name}"
            )
        elif exported and not is_loaded:
            cause = f"the deployed {library.name} is not loaded"
        else:
            continue
        raise ConfigError(cause, _REMEDY, board=board.name)


def require_no_other_copy(board: RealBoard, program: Path, deployed: Sequence[Path]) -> None:
    """The folders in a program's RPATH come before the one that hil deploys to."""
    with program.open("rb") as file:
        try:
            sections = [each for each in ELFFile(file).iter_sections() if isinstance(each, DynamicSection)]
        except ELFError:  # a script
            return
        tags: dict[str, Any] = {tag.entry.d_tag: tag for section in sections for tag in section.iter_tags()}
    if "DT_RPATH" not in tags or "DT_RUNPATH" in tags:
        return
    for folder in re.sub(r"\$\{?ORIGIN\}?", lambda _: board.path("bin"), tags["DT_RPATH"].rpath).split(":"):
        for library in deployed:
            copy = posixpath.normpath(f"{folder}/{library.name}")
            if board.run(["test", "-f", copy]).returncode == 0 and board.checksum(copy) != _checksum(library):
                cause = f"by its RPATH, {program.name} takes {copy} in place of the deployed {library.name}"
                raise ConfigError(cause, "link it without that RPATH, or remove that copy", board=board.name)


def _checksum(path: Path) -> str:
    return f"xxh64:{xxhash.xxh64_hexdigest(path.read_bytes())}"


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".so")[0]


def _exports(library: Path) -> set[str]:
    with library.open("rb") as file:
        try:
            table = ELFFile(file).get_section_by_name(".dynsym")
        except ELFError:  # a data file
            return set()
        symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
        return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
