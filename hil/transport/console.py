"""A board's serial console: kept open for the whole run, and read by a thread of its own."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hil.config.schema import SerialConfig
from hil.errors import HilError, LinkLost
from hil.text import last_lines
from hil.transport.kernel_log import KernelLog
from hil.transport.port import PORT_ERRORS, Port

_KEPT_BYTES = 16384
_REOPEN_PAUSE = 0.25
_STAMP = re.compile(rb"\[ *\d+\.\d+\] ")
# hil's own exchanges with the shell: words with escapes, and long runs of encoded data.
_OWN_WORDS = re.compile(rb"\S*\\[0-7n]\S*|<\d+:\S*|[A-Za-z0-9+/=:]{24,}\S*")


class Console:
    def __init__(self, board: str, config: SerialConfig, log: KernelLog) -> None:
        self.board, self.config, self.log = board, config, log
        self.byte_time = 10 / config.baud + config.char_delay
        self.changed = threading.Condition()
        """Held while the reader hands over bytes, and notified afterwards."""
        self.listener: Callable[[bytes], None] = self.take_text
        """Called with what arrives, and with nothing at each tick."""
        self.losses = 0
        """How often the port has vanished."""
        self.prompted_at = 0.0
        """When a login prompt last showed."""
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

    def write(self, data: bytes) -> None:
        if (port := self._port) is None:
            raise self.unplugged()
        try:
            port.write(data)
        except PORT_ERRORS as error:
            raise self.unplugged() from error

    def type(self, text: bytes) -> None:
        """Write, and forget what was heard before."""
        with self.changed:
            self._heard = b""
        self.write(text)

    def hear(self, enough: Callable[[bytes], object], timeout: float) -> bytes:
        """All that came since `type`, as soon as it is enough or the time is up."""
        with self.changed:
            self.changed.wait_for(lambda: enough(self._heard) or not self._port, timeout)
            if not self._port:
                raise self.unplugged()
            return self._heard

    def last_text(self) -> str:
        return last_lines(self._shown.decode(errors="replace") + self._line.decode(errors="replace"))

    def unplugged(self) -> LinkLost:
        return LinkLost(f"serial port {self.config.port} has gone", "check the adapter's cable", board=self.board)

    def take_text(self, data: bytes) -> None:
        self._heard = (self._heard + data)[-_KEPT_BYTES:]
        if data and b"login:" in self._heard[-len(data) - 5 :]:
            self.prompted_at = time.monotonic()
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
                    self.listener(data)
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
