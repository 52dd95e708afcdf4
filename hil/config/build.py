"""A build is a folder. `${HIL_BUILD}` stands for it in boards.yaml."""

import os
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
        return cls(Path(path).resolve())

    @property
    def name(self) -> str:
        return printable(self.folder.name)

    def fingerprint(self) -> str:
        """It changes whenever a file in the folder is written, added or removed."""
        return fingerprint_of(_files_in(self.folder))

    def as_word_after(self, command: str) -> str:
        """The path, written so that a shell takes it as text where this start of a command leaves off."""
        word = shlex.quote(str(self.folder))
        quote = _open_quote(command)
        return word if word == str(self.folder) else f"{quote}{word}{quote}"


def fingerprint_of(files: Iterable[Path]) -> str:
    """By size and times, as a build may be gigabytes. No copy or `touch` can keep a file's change time."""
    digest = xxhash.xxh3_128()
    for file in files:
        status = file.stat() if file.exists() else None
        facts = status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest.update(repr((str(file), facts)).encode())
    return digest.hexdigest()


def _files_in(folder: Path) -> Iterator[Path]:
    """A link to a folder counts as a file: in a root file system, it may lead anywhere on the host."""
    for parent, folders, files in os.walk(folder):
        folders.sort()
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        yield from (Path(parent, name) for name in sorted(files + links) if os.access(f"{parent}/{name}", os.R_OK))


def _open_quote(command: str) -> str:
    """The quotation mark that is open at its end, if any. Inside `$(` or backticks, quoting starts afresh."""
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
    return opened[-1] if opened and opened[-1] in "'\"" else ""


def _opens(character: str, before: str, *, in_double_quotes: bool) -> bool:
    if character == "`" or (before, character) == ("$", "("):
        return True
    return not in_double_quotes and (character in "'\"(" or (character == "#" and before.isspace()))
