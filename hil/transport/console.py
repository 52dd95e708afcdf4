"""A board's serial console: kept open for the whole run, and read by a thread of its own."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hil.config.schema import SerialConfig
from hil.errors import HilError, LinkLost
from hil.text import last_lines
from hil.transport.board_state import BoardState, Event
from hil.transport.kernel_log import ConsoleLog
from hil.transport.port import PORT_ERRORS, Port

_KEPT_BYTES = 16384
_REOPEN_PAUSE = 0.25
_STAMP = re.compile(rb"\[ *\d+\.\d+\] ")
# hil's own exchanges with the shell: words with escapes, and long runs of encoded data.
_OWN_WORDS = re.compile(rb"\S*\\[0-7n]\S*|<\d+:\S*|[A-Za-z0-9+/=:]{24,}\S*")

Listener = Callable[[bytes], None]


class Console:
    """Everyone may read its log, but only the holder of the latest `claim` may type."""

    def __init__(self, board: str, config: SerialConfig, log: ConsoleLog, state: BoardState) -> None:
        self.board, self.config, self.log, self.state = board, config, log, state
        self.byte_time = 10 / config.baud + config.char_delay
        self.changed = threading.Condition()
        """Held while the reader hands over bytes, and notified afterwards."""
        self.owner: Claim | None = None
        self.opened_at = time.monotonic()
        self.losses = 0
        """How often the port has vanished."""
        self.private = False
        """While a password may be echoed, only the kernel's lines are kept."""
        self._heard = self._line = self._shown = b""
        self._port: Port | None = Port(board, config)
        self._closed = threading.Event()
        self._reader = threading.Thread(target=self._read, name=f"console of {board}", daemon=True)
        self._reader.start()

    @property
    def plugged_in(self) -> bool:
        return self._port is not None

    def close(self) -> None:
        self._closed.set()
        self._reader.join(15)

    def claim(self, listener: Listener | None = None) -> "Claim":
        """Take the console from its owner. `listener` then gets what arrives, and nothing at each tick."""
        with self.changed:
            self.owner = Claim(self, listener or self.take_text)
            return self.owner

    def _write(self, data: bytes) -> None:
        if (port := self._port) is None:
            raise self.unplugged()
        try:
            port.write(data)
        except PORT_ERRORS as error:
            raise self.unplugged() from error

    def hear(self, enough: Callable[[bytes], object], timeout: float) -> bytes:
        """All that came since `Claim.type`, as soon as it is enough or the time is up."""
        with self.changed:
            self.changed.wait_for(lambda: enough(self._heard) or not self._port, timeout)
            if not self._port:
                raise self.unplugged()
            return self._heard

    def shows(self, prompt: str) -> bool:
        """Whether this is all of the line that the cursor is in."""
        return self._line.lstrip(b"\r") == prompt.encode()

    def last_text(self) -> str:
        return last_lines(self._shown.decode(errors="replace") + self._line.decode(errors="replace"))

    def unplugged(self) -> LinkLost:
        return LinkLost(f"serial port {self.config.port} has gone", "check the adapter's cable", board=self.board)

    def take_text(self, data: bytes) -> None:
        if not data:
            return
        self._heard = (self._heard + data)[-_KEPT_BYTES:]
        *lines, self._line = (self._line + data)[-_KEPT_BYTES:].split(b"\n")
        for line in lines:
            if stamp := _STAMP.search(line):
                line = line[stamp.start() :]
            elif self.private:
                line = b"" if b" " not in line.strip() or b"assword" in line else line
            else:
                line = _OWN_WORDS.sub(b"", line)
            self._shown = (self._shown + line + b"\n")[-2000:]
            self.log.printed(line)
        self.log.is_printing(self._line[-200:])
        if b"login:" in self._heard[-len(data) - 5 :]:
            self.state.note(Event.LOGIN_PROMPT)

    def _read(self) -> None:
        while not self._closed.is_set():
            if not self._port:
                self._closed.wait(_REOPEN_PAUSE)
                with suppress(HilError):  # the name is resolved anew: the adapter may have another number now
                    self._port = Port(self.board, self.config)
                    self.log.write("[hil] the port is back")
                continue
            try:
                data = self._port.read()
                with self.changed:
                    (self.owner.listener if self.owner else self.take_text)(data)
                    if data:
                        self.changed.notify_all()
            except (*PORT_ERRORS, LinkLost):
                self.log.write("[hil] the port has gone")
                with self.changed:
                    self._port.close()
                    self._port, self.losses = None, self.losses + 1
                    self.changed.notify_all()
        if self._port:
            self._port.close()

    def wait_until_quiet(self, quiet: float, timeout: float) -> None:
        """Let a trace that is being printed reach the log."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < min(self.log.printed_at + quiet, deadline):
            time.sleep(quiet / 4)


class Claim:
    """The right to type on a console. It ends with the next claim."""

    def __init__(self, console: Console, listener: Listener) -> None:
        self.console, self.listener = console, listener

    def check(self) -> None:
        if self.console.owner is not self:
            raise LinkLost("the console was taken back", board=self.console.board)

    def write(self, data: bytes) -> None:
        self.check()
        self.console._write(data)

    def type(self, text: bytes) -> None:
        """Write, and forget what was heard before."""
        with self.console.changed:
            self.console._heard = b""
        self.write(text)

    def release(self) -> None:
        with self.console.changed:
            if self.console.owner is self:
                self.console.owner = None
