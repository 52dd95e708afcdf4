"""What tests can ask of a board, real or simulated."""

import os
import posixpath
import re
import shlex
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from hil.board.process import Process
from hil.config.schema import BoardConfig
from hil.errors import ConfigError, LabError, Unsupported
from hil.log import Log
from hil.text import last_lines, mask
from hil.transport.base import Completed, exports

Command = str | Sequence[str | os.PathLike[str]]
"""A shell command line, or a program and its arguments, which need no quoting."""
LocalPath = str | os.PathLike[str]
Source = Path | bytes
PowerAction = Literal["on", "off", "cycle"]


SIMULATOR_MARK = "# hil-simulator "
"""Starts a line in every library and script that stands in for a vendor's."""
HEAP, ADDRESS_SPACE = "KiB of private memory", "KiB of address space"


class Place(NamedTuple):
    """Where a command runs."""

    cwd: str
    env: Mapping[str, str]

    def around(self, command: str) -> str:
        return (f"cd {shlex.quote(self.cwd)}||exit\n" if self.cwd else "") + exports(self.env) + command


class Executable(bytes):
    """A program's content. It runs on the board even if the host's copy has lost its execute bit."""


class Board(ABC):
    def __init__(self, name: str, config: BoardConfig) -> None:
        self.name, self.config = name, config
        self.role, self.workdir = config.role, config.workdir.rstrip("/")
        self.agent_path = self.path("agent")
        self.log = Log()
        self.processes: list[Process] = []
        self.library_path: str | None = None
        """Where the deployed libraries are, if any were."""
        self.deployed: set[str] = set()
        """What the bench has put on it since hil last logged in."""
        self.restarts = 0
        """How often hil has switched it, or told it to reboot."""
        self.after_restart: Callable[[], object] = lambda: None
        """Called once it is set up again after a restart of its own, without the rest of the bench."""
        self.commands: deque[tuple[float, int]] = deque(maxlen=100)
        """When each of the last commands ended, and its status."""
        # For the record of a test.
        self.on_command: Callable[[str, bool], object] = lambda _line, _has_output: None
        self.on_put: Callable[[Source, str], object] = lambda _content, _path: None
        self.on_event: Callable[[str], object] = lambda _text: None

    def __repr__(self) -> str:
        return f"<board {self.name}>"

    @property
    def is_off(self) -> bool:
        return False

    @property
    def logs(self) -> dict[str, Log]:
        return {self.name: self.log}

    def run(
        self, command: Command, timeout: float = 60, *, check: bool = False, cwd: str = "", env: Mapping[str, str] = {}
    ) -> Completed:
        """Run a command to its end. At the deadline it is killed, and CommandTimeout is raised."""
        line = _command_line(command)
        self.log.write(f"$ {line}")
        done = self._run(line, timeout, Place(cwd, env))
        self.on_command(Place(cwd, env).around(line), bool(done.stdout_bytes))
        self.commands.append((time.monotonic(), done.returncode))
        if check and done.returncode:
            raise failed_command(self.name, line, done)
        return done

    def start(
        self,
        command: Command,
        *,
        ready: str | None = None,
        timeout: float = 30,
        name: str = "",
        cwd: str = "",
        env: Mapping[str, str] = {},
    ) -> Process:
        """Start a background process and, with `ready`, wait until its output matches that pattern."""
        line = _command_line(command)
        self.log.write(f"$ {line} &")
        self.on_event(f"start `{name or line}` on {self.name}")
        process = self._start(line, name or mask(line)[:40], Place(cwd, env))
        self.processes.append(process)
        if ready:
            try:
                process.wait_for(ready, timeout)
            except BaseException:
                with suppress(LabError):
                    process.kill()
                raise
        return process

    def program(self, path: str, *arguments: str, libraries: str | None = None) -> str:
        """The command line for a program built for this board, with its run_prefix and the deployed libraries."""
        line = f"exec {self.config.run_prefix} {shlex.join([path, *arguments])}"
        if folder := libraries or self.library_path:
            return f"LD_LIBRARY_PATH={shlex.quote(folder)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}} {line}"
        return line

    def path(self, remote: str) -> str:
        """A relative path starts in the workdir."""
        if "\0" in remote:
            raise ConfigError(f"the path {remote!r} holds a NUL character")
        return posixpath.join(self.workdir, remote)

    def put(self, local: LocalPath, remote: str) -> int:
        """Copy a file, or a folder's content, to the board. Returns how many files had to be sent."""
        source, target = Path(local), self.path(os.fspath(remote))
        if not source.is_dir():
            return self.put_all([(source, target + source.name if target.endswith("/") else target)])
        files: list[tuple[Source, str]] = []
        empty = []
        for folder, subfolders, names in os.walk(source, onerror=_cannot_list, followlinks=True):
            there = posixpath.normpath(posixpath.join(target, os.path.relpath(folder, source)))
            files += [(Path(folder, name), f"{there}/{name}") for name in sorted(names)]
            empty += [] if names or subfolders else [there]
        for start in range(0, len(empty), 100):
            self.run(["mkdir", "-p", *empty[start : start + 100]], check=True)
        return self.put_all(files)

    def write(self, remote: str, content: bytes) -> str:
        """Create a file with this content, and return its full path."""
        self.put_all([(content, self.path(remote))])
        return self.path(remote)

    def read(self, remote: str) -> bytes:
        """A small file's content."""
        return self.run(["cat", self.path(remote)], check=True).stdout_bytes

    def put_all(self, files: Sequence[tuple[Source, str]]) -> int:
        for source, _ in files:
            if isinstance(source, Path) and not (source.is_file() and os.access(source, os.R_OK)):
                raise ConfigError(f"cannot read {source}: it is missing, or not a readable file", "check the path")
        sent = self._put(files)
        for source, path in files:
            self.on_put(source, path)
        self.log.write(f"put: sent {sent} of {len(files)} files")
        return sent

    def get(self, remote: str, local: LocalPath) -> int:
        """Copy a file, or a folder's content, from the board. Returns how many files had to be fetched."""
        try:
            return self._get(self.path(os.fspath(remote)), Path(local))
        except OSError as error:
            raise ConfigError(f"cannot write {local}: {error.strerror}", "choose another place") from error

    def holdings(self, process: Process) -> dict[str, int]:
        """An agent's threads, open files and address space and, from Linux 4.5 on, its private memory."""
        folder = f"/proc/{process.pid}"
        native = f"[ {folder}/exe -ef {shlex.quote(self.agent_path)} ]"  # QEMU itself leaks with each thread
        sizes = f"grep -e VmSize -e RssAnon {folder}/status"
        script = f"for d in task fd;do set -- {folder}/$d/*;echo $#;done;{native}&&{sizes};:"
        counts = re.findall(r"\d+", self.run(script, check=True).stdout)
        return dict(zip(("threads", "open files", ADDRESS_SPACE, HEAP), map(int, counts), strict=False))

    def end_processes(self, keep: Sequence[Process] = ()) -> None:
        for process in reversed(self.processes):
            if process not in keep:
                with suppress(LabError):
                    process.kill()
        self.processes = [process for process in self.processes if process in keep]

    @abstractmethod
    def reboot(self) -> None:
        """Restart it, by its power commands if it has them, and wait until it is set up again."""

    def power(self, action: PowerAction) -> None:
        """The next command waits for it to boot."""
        raise self._has_no_power()

    def _has_no_power(self) -> Unsupported:
        return Unsupported("no power commands are listed", "add power: {on: ..., off: ...}", board=self.name)

    @abstractmethod
    def _run(self, command: str, timeout: float, place: Place) -> Completed: ...

    @abstractmethod
    def _start(self, command: str, name: str, place: Place) -> Process: ...

    @abstractmethod
    def _put(self, files: Sequence[tuple[Source, str]]) -> int: ...

    @abstractmethod
    def _get(self, remote: str, local: Path) -> int: ...


def failed_command(board: str, command: str, done: Completed, remedy: str = "") -> LabError:
    cause = f"`{command}` exited with status {done.returncode}:\n{last_lines(done.stdout + done.stderr)}"
    return LabError(cause, remedy, board=board)


def _command_line(command: Command) -> str:
    line = command if isinstance(command, str) else shlex.join(os.fspath(word) for word in command)
    if "\0" in line or len(line.encode(errors="surrogateescape")) > 120_000:  # Linux's limit is 128 KiB
        raise ConfigError("a command cannot hold a NUL character or exceed 120,000 bytes", "put it in a file")
    return line


def _cannot_list(error: OSError) -> None:
    raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from error
