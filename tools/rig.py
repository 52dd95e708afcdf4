"""Start and stop a rig of stand-in boards, and build the stand-in SDK. Both come from a folder beside the project."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools import rig_boards

SHARED = Path(os.environ.get("HIL_SHARED") or Path(__file__).absolute().parents[2] / "shared")
CONTROL = SHARED / "lab" / "rig"
VM = SHARED / "lab" / "vm"
"""Takes the same commands, for emulated boards with a real boot loader and kernel."""


@dataclass(frozen=True)
class Rig:
    folder: Path
    control: Path = CONTROL

    def __call__(self, command: str, *arguments: object) -> str:
        line = self.command_line(command, *arguments)
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True, timeout=600).stdout

    def command_line(self, command: str, *arguments: object) -> list[str]:
        return rig_boards.lab_command(self.control, command, self.folder, *arguments)

    @property
    def boards(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "rig.json").read_text())["boards"])

    def bench(
        self, sdk: Path | None, cc: str = "gcc", *, power: bool = False, **board_entries: object
    ) -> dict[str, Any]:
        made = rig_boards.bench(self.folder, sdk, cc, self.control if power else None)
        for board in made["boards"].values():
            board.update(board_entries)
        return made

    def write(self, bench: dict[str, Any], path: Path | None = None) -> Path:
        """A boards.yaml that lists this one bench, as `rig`."""
        return rig_boards.write(path or self.folder.parent / "boards.yaml", {"rig": bench})

    def leftovers(self) -> list[Any]:
        return [process for board in self.boards for process in json.loads(self("ps", board))]


@contextmanager
def running_rig(*options: object, control: Path = CONTROL) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="hil-") as scratch:
        rig = Rig(Path(scratch) / "rig", control)
        rig("up", *options)
        try:
            yield rig
        finally:
            rig("down")


def build_sdk(folder: Path, *options: str) -> Path:
    subprocess.run([str(SHARED / "standin-sdk" / "build"), str(folder), *options], check=True, timeout=300)
    return folder


def vm_image(path: Path, *options: str, version: str = "1.0") -> Path:
    subprocess.run(rig_boards.lab_command(VM, "image", path, "--version", version, *options), check=True, timeout=600)
    return path
