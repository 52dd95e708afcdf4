"""What this host knows of the builds on its boards."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from hil.bench.locks import key_of, note_files, ways_in, write_note
from hil.config.build import Build
from hil.config.schema import BenchConfig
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
    stamp: str
    fingerprints: dict[str, str]
    """By the name of each board that has steps."""

    @property
    def build(self) -> Build:
        return Build(Path(self.folder))


class Notes:
    def __init__(self, bench: str, config: BenchConfig) -> None:
        self._bench, self._config = bench, config

    def installed(self, board: str) -> Installed | None:
        """None if hil has installed nothing there, or if it has since done so through another boards.yaml."""
        notes = []
        for file in self._files_of(board):
            with suppress(OSError, ValidationError), file.open("rb") as content:
                notes.append(Installed.model_validate_json(content.read(_MOST_READ)))
        return notes[0] if notes and all(note == notes[0] for note in notes) else None

    def note_installed(self, board: str, installed: Installed) -> None:
        for file in self._files_of(board):
            write_note(file, installed.model_dump_json(), make_folder=True)

    def last_good(self) -> LastGood | None:
        with suppress(OSError, ValueError):
            files = [file for file in self._last_good_files() if file.exists()]
            return LastGood.model_validate_json(max(files, key=os.path.getmtime).read_bytes())
        return None

    def note_last_good(self, last_good: LastGood) -> None:
        for file in self._last_good_files():
            write_text(file, last_good.model_dump_json())

    def _files_of(self, board: str) -> list[Path]:
        """By its name too, which is all that a file with only its console shares with one that has only its SSH."""
        by_name = state_folder() / "builds" / f"{key_of(f'{self._bench} {board}')}.board"
        return [*note_files(ways_in(self._config.boards[board]), "build"), by_name]

    def _last_good_files(self) -> list[Path]:
        """A build that is only an SDK says nothing of the firmware, so it has files of its own."""
        boards = self._config.boards.values()
        kind = "firmware" if any(board.install for board in boards) else "sdk"
        rc = next(board for board in boards if board.role == "rc")
        return [state_folder() / "builds" / f"{key_of(way)}.{kind}" for way in ways_in(rc)]


def own_salt() -> str:
    """Random text that only this user can read."""
    if not (file := state_folder() / "salt").exists():
        with replacing(file) as partial:
            partial.touch(0o600)
            partial.write_text(os.urandom(16).hex())
    return file.read_text()
