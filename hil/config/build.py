"""A build is a folder. `${HIL_BUILD}` stands for it in boards.yaml."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import xxhash

from hil.errors import ConfigError
from hil.text import printable

BUILD_VARIABLE = "HIL_BUILD"
_CLOSERS = {"'": "'", '"': '"', "`": "`", "(": ")", "#": "\n"}


@dataclass(frozen=True)
class Build:
    folder: Path
    """With every link followed, so that a `latest` that moves on during the night changes nothing."""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        if not os.path.isdir(path):
            cause = "is not a folder" if os.path.exists(path) else "does not exist"
            raise ConfigError(f"the build '{path}' {cause}", "name the folder that holds the build's files")
        folder = Path(path).resolve()
        if re.search("[\udc80-\udcff]", str(folder)):
            raise ConfigError(f"the path of the build '{printable(str(folder))}' is not UTF-8", "rename its folder")
        return cls(folder)

    @property
    def name(self) -> str:
        return printable(self.folder.name)

    def fingerprint(self) -> str:
        """It changes whenever a file in the folder is written, added or removed."""
        return fingerprint_of(files_in(self.folder))

    def stamp(self) -> str:
        """As `fingerprint`, but the same after a change of owner or a new hard link, as old builds often get."""
        statuses = ((file.relative_to(self.folder), file.stat()) for file in files_in(self.folder))
        return xxhash.xxh3_64_hexdigest(
            repr([(str(name), each.st_size, each.st_mtime_ns) for name, each in statuses]).encode()
        )

    def as_word_after(self, command: str) -> str:
        """The path, written so that a shell takes it as text where this start of a command leaves off."""
        word = shlex.quote(str(self.folder))
        if word == str(self.folder):
            return word
        opened = _still_open(command)
        if opened[-1:] in (["'"], ['"']):
            word = f"{opened[-1]}{word}{opened[-1]}"
        return re.sub(r"[\\`$]", r"\\\g<0>", word) if "`" in opened else word


def fingerprint_of(files: Iterable[Path]) -> str:
    """By size and times, as a build may be gigabytes. No copy or `touch` can keep a file's change time."""
    digest = xxhash.xxh3_128()
    for file in files:
        status = file.stat() if file.exists() else None
        facts = status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest.update(repr((str(file), facts)).encode())
    return digest.hexdigest()


def files_in(folder: Path) -> Iterator[Path]:
    """A link to a folder counts as a file: in a root file system, it may lead anywhere on the host."""
    for parent, folders, files in os.walk(folder):
        folders.sort()
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        yield from (Path(parent, name) for name in sorted(files + links) if os.access(f"{parent}/{name}", os.R_OK))


def _still_open(command: str) -> list[str]:
    """The quotes and brackets that are open at its end. Inside `$(` or backticks, quoting starts afresh."""
    opened: list[str] = []
    before, is_escaped = " ", False
    for character in command:
        inside = opened[-1] if opened else ""
        if is_escaped:
            is_escaped, character = False, "\\"
        elif inside and character == _CLOSERS[inside]:
            opened.pop()
        elif inside in ("'", "#"):
            pass
        elif character == "\\":
            is_escaped = True
        elif _opens(character, before, in_double_quotes=inside == '"'):
            opened.append(character)
        before = character
    return opened


def _opens(character: str, before: str, *, in_double_quotes: bool) -> bool:
    if character == "`" or (before, character) == ("$", "("):
        return True
    return not in_double_quotes and (character in "'\"(" or (character == "#" and before.isspace()))
