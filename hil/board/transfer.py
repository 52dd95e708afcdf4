"""What uploads and downloads share, with or without the hub."""

import errno
import os
import posixpath
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TextIO

lazy from tqdm import tqdm

from hil.board.base import Executable, Source
from hil.errors import LabError

SHOWN_AFTER = 2.0
LINE_EVERY = 10.0


def size_of(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def mode_of(source: Source) -> int:
    if isinstance(source, Executable):
        return 0o755
    return 0o644 if isinstance(source, bytes) else source.stat().st_mode & 0o777


def chunks(source: Source, size: int) -> Iterator[bytes]:
    if isinstance(source, bytes):
        yield from (source[start : start + size] for start in range(0, len(source), size))
        return
    with source.open("rb", buffering=0) as file:
        while chunk := file.read(size):
            yield chunk


def time_to_read(size: int) -> float:
    """A deadline that even slow flash meets."""
    return 60 + size / 2**20


def cannot_store(board: str, path: str, number: int, text: str, needed: int, free: int) -> LabError:
    folder = posixpath.dirname(path)
    if number == errno.ENOSPC:
        cause = f"no room for {path}: it needs {needed:,} bytes, and {folder} has {free:,} free"
        return LabError(cause, "free some space, set the board's workdir, or give a model as on_board", board=board)
    if number in (errno.EROFS, errno.EACCES):
        return LabError(
            f"cannot write {path}: {text}", "choose a writable folder, with the board's workdir", board=board
        )
    if number == errno.EISDIR:
        return LabError(f"cannot write {path}: it is a folder", "add the file's name, or a final /", board=board)
    return LabError(f"cannot write {path}: {text}", "check the path and the board's storage", board=board)


def cannot_fetch(board: str, path: str, text: str) -> LabError:
    return LabError(f"cannot read {path}: {text}", "check the path", board=board)


class Progress:
    """Silent for a short transfer; then a bar on a terminal, or plain lines in a log."""

    stream: TextIO | None = None
    """In place of stderr: the pytest plugin points this past pytest's capture."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._next_at = time.monotonic() + SHOWN_AFTER
        self._bar: Any = None
        self._stream = self.stream or sys.stderr

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, size: int) -> None:
        self._done += size
        if self._bar is not None:
            self._bar.update(size)
        elif time.monotonic() < self._next_at:
            return
        elif self._stream.isatty():
            self._bar = tqdm(
                desc=self._label,
                total=self._total,
                initial=self._done,
                unit="B",
                unit_scale=True,
                leave=False,
                file=self._stream,
            )
        else:
            self._next_at = time.monotonic() + LINE_EVERY
            print(f"{self._label}: {self._done:,} of {self._total:,} bytes", file=self._stream, flush=True)


def local_tree(remote: str, listing: bytes, local: Path) -> list[Path]:
    """Where the entries of a `find -print0` under `remote` go. A board's names never leave `local`."""
    names = [posixpath.relpath(os.fsdecode(name), remote) for name in listing.split(b"\0") if name]
    if any(name.split("/")[0] == ".." for name in names):
        raise LabError(f"the board listed a file outside {remote}")
    return [local / name for name in names]
