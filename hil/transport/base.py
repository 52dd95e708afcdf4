"""What SSH and a serial console both offer."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from hil.errors import LabError

MAX_OUTPUT = 512 * 2**20
DRAIN_TIME = 1.0
"""Seconds for a command's last output to get from a pipe to a file, where a child of it keeps that pipe open."""
FULL_WORKDIR_REMEDY = "free some space, or set the board's workdir to another folder"
READ_BOOT_ID = "read -r id</proc/sys/kernel/random/boot_id&&echo $id"
GRACE = 2.0
"""Seconds past a deadline spent on telling a slow command from a lost board."""

Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class Completed:
    returncode: int
    """As a shell gives it: 128 + N after signal N."""
    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


class Overdue(Exception):
    """A command was killed at its deadline."""

    def __init__(self, output: bytes) -> None:
        self.output = output


class Pipe(Protocol):
    """The stdin and stdout of one program on a board. Both ways raise LinkLost."""

    chunk: int
    """How much of a file to send at a time."""
    window: int
    """How many chunks may be on their way."""
    byte_time: float
    """How long a byte takes, with its framing, where that counts."""
    remedy: str
    """For a program at its far end that gives up."""

    @property
    def heard_at(self) -> float | None:
        """When the board last showed life in a way that `receive` does not return."""

    def send(self, messages: bytes) -> None: ...

    def receive(self, timeout: float) -> bytes:
        """What has arrived, or nothing once the time is up."""

    def close(self) -> None: ...


class Shell(Protocol):
    """A board's /bin/sh, with nothing of ours deployed."""

    boot_id: str | None
    """If logging in has already shown it."""

    def execute(
        self, command: str, timeout: float, tag: str, stdin: Iterable[bytes] = (), stdout: Sink | None = None
    ) -> Completed:
        """Run a command once, marked with this tag (see marks.py)."""

    def open_hub(self, path: str, prefix: str, tag: str) -> Pipe | None:
        """Start the hub, or return None if it is missing or does not run."""

    def close(self) -> None: ...


def exports(env: Mapping[str, str]) -> str:
    return "".join(f"export {shlex.quote(name)}={shlex.quote(value)}\n" for name, value in env.items())


def too_much_output(board: str) -> LabError:
    return LabError(
        f"a command printed more than {MAX_OUTPUT // 2**20} MiB",
        "redirect its output to a file on the board, and fetch that with get()",
        board=board,
    )
