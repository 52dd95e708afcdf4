"""One connection to a real board, from login to loss. It has two forms: with the hub, and the shell alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from hil.board.base import Source
from hil.board.process import Process
from hil.transport.base import Completed


class Session(Protocol):
    boot_id: str
    forwards_kernel_log: bool
    """Whether the kernel's messages arrive unasked."""

    @property
    def lost(self) -> bool: ...

    @property
    def heard_at(self) -> float:
        """When the board last answered."""

    def run(self, command: str, timeout: float, *, lasting: bool = False) -> Completed:
        """What a lasting command leaves in the background outlives the session."""

    def run_unseen(self, command: str, timeout: float) -> Completed:
        """A lasting command that `ps` on the board does not show."""

    def start(self, command: str, name: str) -> Process: ...

    def upload(self, files: Sequence[tuple[Source, str]]) -> int: ...

    def download(self, files: Sequence[tuple[Path, str]]) -> int: ...

    def checksum(self, path: str) -> str: ...

    def is_folder(self, path: str) -> bool:
        """Raises LabError if there is nothing at the path."""

    def check(self, timeout: float) -> float:
        """Ask for a sign of life. Returns the longest time that the board is known to have stood still."""

    def abandon(self) -> None:
        """Give the connection up without a word, because the board is known to be off."""

    def close(self) -> None: ...
