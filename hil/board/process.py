"""A background process on a board."""

import re
import signal as signals
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Self

from hil.clock import Clock
from hil.errors import CommandTimeout, LabError
from hil.log import Log
from hil.text import last_lines

Signal = Literal["HUP", "INT", "KILL", "TERM", "STOP", "CONT", "USR1", "USR2"]
KEPT_OUTPUT = 4 * 2**20
STOP_TIME = 3.0


def describe_exit(status: int) -> str:
    if status - 128 in signals.Signals.__members__.values():
        return f"was ended by {signals.Signals(status - 128).name}"
    return f"exited with status {status}"


class Process(ABC):
    """Signals also reach its children. It is killed when its test ends or its board closes."""

    pid: int

    def __init__(self, board: str, name: str, log: Log, clock: Clock) -> None:
        self.board, self.name = board, name
        self._board_log, self._clock = log, clock
        self._output = bytearray()
        self._line = b""
        self._status: int | None = None
        self.asked_to_end = False
        """Whether hil or the test has sent it a signal that can end it."""
        # For the record of a test.
        self.on_signal: Callable[[Signal], object] = lambda _name: None
        self.on_pause: Callable[[float], object] = lambda _seconds: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(LabError):
            self.kill()

    @property
    def returncode(self) -> int | None:
        """None while it runs; 128 + N after signal N."""
        if self._status is None:
            self._refresh()
        return self._status

    @property
    def ended(self) -> bool:
        """Whether it is known to have ended, without asking the board."""
        return self._status is not None

    @property
    def log(self) -> str:
        """The last 4 MiB of its stdout and stderr."""
        if self._status is None:
            self._refresh()
        return self._output.decode(errors="replace")

    def describe_end(self, when: str = "") -> str:
        assert self._status is not None
        printed = f"\n  It printed:\n{last_lines(self.log, 5)}" if self.log.strip() else ""
        return f"the process on {self.board} {describe_exit(self._status)} {when or f'({self.name})'}{printed}"

    def wait(self, timeout: float = 60) -> int:
        if not self.ended_within(timeout):
            cause = f"{self.name} is still running after {timeout:g} s. It printed:\n{last_lines(self.log)}"
            raise CommandTimeout(cause, board=self.board)
        assert self._status is not None
        return self._status

    def ended_within(self, timeout: float) -> bool:
        return self._clock.wait_until(lambda: self.returncode is not None, timeout)

    def wait_for(self, pattern: str, timeout: float = 60) -> re.Match[str]:
        """Wait until its output matches a regular expression."""
        self._clock.wait_until(lambda: self.returncode is not None or re.search(pattern, self.log), timeout)
        if found := re.search(pattern, self.log):
            return found
        what = f"ran for {timeout:g} s" if self._status is None else describe_exit(self._status)
        cause = f"{self.name} {what} without printing {pattern!r}. It printed:\n{last_lines(self.log)}"
        raise (CommandTimeout if self._status is None else LabError)(cause, board=self.board)

    def pause(self) -> None:
        self.signal("STOP")

    def resume(self) -> None:
        self.signal("CONT")

    def pause_for(self, seconds: float) -> float:
        """Pause, then resume. Returns an upper bound on how long it really stood still."""
        self.on_pause(seconds)
        return self._pause_for(seconds)

    def _pause_for(self, seconds: float) -> float:
        begun = self._clock.now()
        self._signal("STOP")
        self._clock.sleep(seconds)
        self._signal("CONT")
        return self._clock.now() - begun

    def stop(self, timeout: float = STOP_TIME) -> int:
        """Ask it to end, and kill it if it does not."""
        if self._status is None:
            self.signal("TERM")
            self.signal("CONT")
            self.ended_within(timeout)
        return self.kill()

    def kill(self) -> int:
        if self._status is None:
            self.signal("KILL")
        return self.wait(10)

    def signal(self, name: Signal) -> None:
        self.asked_to_end |= self._status is None and name not in ("STOP", "CONT")
        self.on_signal(name)
        self._signal(name)

    @abstractmethod
    def _signal(self, name: Signal) -> None: ...

    @abstractmethod
    def _refresh(self) -> None:
        """Bring the output and the status up to date."""

    def printed(self, data: bytes) -> None:
        self._output += data
        del self._output[:-KEPT_OUTPUT]
        *lines, self._line = (self._line[-4096:] + data).split(b"\n")
        for line in lines:
            self._board_log.write(f"{self.name}: {line.decode(errors='replace')}")

    def lost_its_power(self) -> None:
        if self._status is None:
            self.asked_to_end, self._status = True, 128 + signals.SIGKILL

    def exited(self, status: int) -> None:
        if self._line:
            self.printed(b"\n")
            del self._output[-1]
        self._status = status
        self._board_log.write(f"{self.name} {describe_exit(status)}")
