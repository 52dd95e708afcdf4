"""What this host knows of the builds on its boards."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from hil.bench.locks import key_of, note_files, open_shared, ways_in
from hil.config.build import Build
from hil.config.schema import BenchConfig, BoardConfig
from hil.config.written import as_written
from hil.errors import LabError
from hil.storage import replacing, state_folder, write_text

_MOST_READ = 2**16


class Installed(BaseModel):
    """On one board. All users of the host share it, so it holds no path that could make them run anything."""

    model_config = ConfigDict(defer_build=True)

    fingerprint: str = ""
    """Empty from the first step of an install until the board has booted."""
    answers: dict[str, str] = {}
    """What the board said of its firmware then."""


class LastGood(BaseModel):
    """The last build that booted on a bench when this user installed it."""

    model_config = ConfigDict(defer_build=True)

    folder: str
    fingerprints: dict[str, str]
    """By the name of each board that has steps."""

    @property
    def build(self) -> Build:
        return Build(Path(self.folder))


def read_installed(board: BoardConfig) -> Installed | None:
    """None if hil has installed nothing there, or its notes disagree: another file may list other ways in."""
    notes = []
    for file in _shared_files(board):
        with suppress(OSError, ValidationError), file.open("rb") as content:
            notes.append(Installed.model_validate_json(content.read(_MOST_READ)))
    return notes[0] if notes and all(note == notes[0] for note in notes) else None


def write_installed(board: BoardConfig, installed: Installed) -> None:
    for file in _shared_files(board):
        try:
            with open(open_shared(file), "w") as content:
                content.write(installed.model_dump_json())
                content.truncate()
                os.fsync(content)
        except OSError as error:
            raise LabError(f"cannot write {file}: {error.strerror}", "check the host's disk") from error


def read_last_good(bench: BenchConfig) -> LastGood | None:
    files = [file for file in _own_files(bench) if file.exists()]
    with suppress(OSError, ValueError):
        return LastGood.model_validate_json(max(files, key=os.path.getmtime).read_bytes())
    return None


def write_last_good(bench: BenchConfig, last_good: LastGood) -> None:
    for file in _own_files(bench):
        write_text(file, last_good.model_dump_json())


def own_salt() -> str:
    """Random text that only this user can read."""
    if not (file := state_folder() / "salt").exists():
        with replacing(file) as partial:
            partial.touch(0o600)
            partial.write_text(os.urandom(16).hex())
    return file.read_text()


def _shared_files(board: BoardConfig) -> list[Path]:
    """A card with no way in is known by its steps."""
    ways = ways_in(board) or [repr([as_written(step.command) for step in board.install])]
    return note_files(ways, "build")


def _own_files(bench: BenchConfig) -> list[Path]:
    rc = next(board for board in bench.boards.values() if board.role == "rc")
    return [state_folder() / "builds" / key_of(way) for way in ways_in(rc)]
