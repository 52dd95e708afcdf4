"""A board's serial console: kept open for the whole run, and read by a thread of its own."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hil.config.schema import SerialConfig
from hil.errors import HilError, LabError, LinkLost
from hil.text import last_lines
from hil.transport.board_state import BoardState, Event
from hil.transport.kernel_log import ConsoleLog
from hil.transport.port import PORT_ERRORS, Port, is_on_a_server, open_port
from hil.transport.prompts import NAME_PROMPT
from hil.transport.terminal import visible

_KEPT_BYTES = 16384
_REOPEN_PAUSE = 0.25
_TURNED_AWAY_WITHIN = 2.0
_IN_USE = re.compile(r"in use|busy|already|another (user|client)|too many", re.IGNORECASE)
_STAMP = re.compile(rb"\[ *\d+\.\d+\] ")
# hil's own exchanges with the shell: words with escapes, and long runs of encoded data.
_OWN_WORDS = re.compile(rb"\S*\\[0-7n]\S*|<\d+:\S*|[A-Za-z0-9+/=:]{24,}\S*")

Listener = Callable[[bytes], None]


class Console:
    """Everyone may read its log, but only the holder of the latest `claim` may type."""

    def __init__(self, board: str, config: SerialConfig, log: ConsoleLog, state: BoardState) -> None:
        self.board, self.config, self.log, self.state = board, config, log, state
        self.byte_time = 10 / config.baud + config.char_delay
        self.pause = 0.02 + 20 * self.byte_time
        """Longer than the gaps within one piece of output, which a USB adapter makes."""
        self.changed = threading.Condition()
        """Held while the reader hands over bytes, and notified afterwards."""
        self.owner: Claim | None = None
        self.opened_at = time.monotonic()
        self.heard_at = 0.0
        self.losses = 0
        """How often the port has vanished."""
        self.private = False
        """While a password may be echoed, only the kernel's lines are kept."""
        self._heard = self._line = self._shown = b""
        self._turned_away = 0
        """How often in a row a console server has hung up at once."""
        self._port: Port | None = open_port(board, config)
        self._closed = threading.Event()
        self._reader = threading.Thread(target=self._read, name=f"console of {board}", daemon=True)
        self._reader.start()

    @property
    def plugged_in(self) -> bool:
        return self._port is not None

    def close(self) -> None:
        self._closed.set()
        self._reader.join(15)

    def claim(self, listener: Listener | None = None) -> Claim:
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

    @property
    def line(self) -> str:
        """The one that the cursor is in."""
        return visible(self._line).rpartition("\n")[2]

    def forget_line(self) -> None:
        """A prompt means nothing once its program has ended, or the board has restarted."""
        with self.changed:
            self.take_text(b"\n" if self._line else b"")

    def stays_quiet(self, seconds: float) -> bool:
        """Wait until nothing has come for so long. False if something comes first."""
        heard_at = self.heard_at
        time.sleep(max(heard_at + seconds - time.monotonic(), 0))
        return self.heard_at == heard_at

    def last_text(self) -> str:
        return last_lines(self._shown.decode(errors="replace") + self._line.decode(errors="replace"))

    def unplugged(self) -> LinkLost:
        if not is_on_a_server(self.config):
            return LinkLost(f"serial port {self.config.port} has gone", "check the adapter's cable", board=self.board)
        cause = f"serial port {self.config.port} has gone: its server hung up. It last sent:\n{self.last_text()}"
        return LinkLost(cause, "check the console server, and the adapter on it", board=self.board)

    def check_not_in_use(self) -> None:
        """Waiting for a boot, or a power cycle, would not free a port that a console server keeps for another."""
        if self._turned_away > 2 and _IN_USE.search(said := last_lines(self.last_text(), 1).strip()):
            cause = f"the console server at {self.config.port} turns hil away: {said}"
            raise LabError(cause, "close the other connection to that port", board=self.board)

    def take_text(self, data: bytes) -> None:
        if not data:
            return
        self._heard, self.heard_at = (self._heard + data)[-_KEPT_BYTES:], time.monotonic()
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
        if b"login:" in self._heard[-len(data) - 5 :] or NAME_PROMPT.search(visible(self._line[-200:])):
            self.state.note(Event.LOGIN_PROMPT)

    def _read(self) -> None:
        connected_at = time.monotonic()
        while not self._closed.is_set():
            if not self._port:
                self._closed.wait(_REOPEN_PAUSE)
                with suppress(HilError):  # the name is resolved anew: the adapter may have another number now
                    self._port, connected_at = open_port(self.board, self.config), time.monotonic()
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
                    at_once = time.monotonic() < connected_at + _TURNED_AWAY_WITHIN
                    self._turned_away = self._turned_away + 1 if at_once else 0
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

    def take(self, timeout: float) -> bytes:
        """What has come since the last `type` or `take`, as soon as there is any."""
        with self.console.changed:
            heard, self.console._heard = self.console.hear(bool, timeout), b""
            return heard

    def release(self) -> None:
        with self.console.changed:
            if self.console.owner is self:
                self.console.owner = None
