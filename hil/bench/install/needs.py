"""The files on the host that install steps need, as far as that can be told without running them."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from hil.config.build import BUILD_VARIABLE, files_in
from hil.config.schema import InstallStep
from hil.config.written import as_written

_BUILD_MARK = "\0"
_IN_THE_BUILD = re.compile(rf"""\$\{{?{BUILD_VARIABLE}\}}?["']?/+["']?([^\s"';|&<>()$`]+)""")
_BEFORE_AN_OUTPUT = (">", ">>", "-o", "-O", "-C", "--output", "tee", "touch", "mkdir")
_ALLOW_FOR_ABSENCE = {"[", "test", "rm", "||"}
_PROGRAM_BY_PATH = re.compile(r"\s*([\w.+-]*/[\w./+-]+)(\s|$)")
_MAKES_MANY_FILES = re.compile(r"\b(tar|unzip|gunzip|unxz|unzstd|xz|gzip|zstd|cpio|7z|make)\b")


def missing_file(step: InstallStep, earlier: Sequence[InstallStep], build: Path, folder: Path) -> Path | None:
    """The first that it needs and that none of these earlier steps may make. Its command runs in `folder`."""
    commands = "\n".join(each.host for each in earlier if each.host)
    for file in [step.put.file] if step.put else _named_by(step.host or "", build, folder):
        is_in_build = file.is_relative_to(build)
        may_be_made = (
            file.name in commands or _MAKES_MANY_FILES.search(commands) or (commands and step.put and not is_in_build)
        )
        is_a_pattern = step.host and is_in_build and glob.glob(str(file.relative_to(build)), root_dir=build)
        if not (os.access(file, os.R_OK) or may_be_made or is_a_pattern):
            return file
    return None


def files_read_by(step: InstallStep, build: Path) -> Iterator[Path]:
    """Those of the build that it names, and what it uploads. A link may lead to them from inside the build."""
    # A name with a space in it is cut short, so it is taken as the start of one.
    patterns = [f"{name}*" for name in _IN_THE_BUILD.findall(as_written(step.command))]
    named = [build / name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=build))]
    for path in [step.put.file] if step.put else named:
        yield from files_in(path) if path.is_dir() else [path]


def _named_by(command: str, build: Path, folder: Path) -> Iterator[Path]:
    """Its program, if a path names that, and the files of the build that it plainly reads."""
    written = as_written(command)
    if program := _PROGRAM_BY_PATH.match(written):
        yield folder / program[1]
    lexer = shlex.shlex(written.replace(f"${{{BUILD_VARIABLE}}}", _BUILD_MARK), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # the shell will say what is wrong with it, or knows better
        return
    if _ALLOW_FOR_ABSENCE.intersection(words):
        return
    outputs: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        option, _, name = word.partition(f"{_BUILD_MARK}/")
        if before in _BEFORE_AN_OUTPUT or option in ("of=", "--output="):
            outputs.append(name)
        elif name and name not in outputs and not re.search(r"[$`{\0:,]", name) and not (option and " " in name):
            yield build / name.lstrip("/")
        if word in (";", "&&") and _MAKES_MANY_FILES.search(written):
            return
