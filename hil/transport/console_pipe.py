"""The hub's messages over a console: compressed, then framed."""

import time

from hil.errors import LinkLost
from hil.transport.board_state import Event
from hil.transport.console import Console
from hil.transport.link import PAYLOAD, Link
from hil.transport.packing import Packing
from hil.transport.wire import encode

PACKED = 11  # as in hil/c/jobs.h
_TOO_SHORT_TO_PACK = 12
_NEEDS_OF_THE_LINE = "the line must carry all 8 bits, with no flow control or escape key"


class ConsolePipe:
    chunk = 65536
    window = 2
    remedy = f"check the board; {_NEEDS_OF_THE_LINE}"

    def __init__(self, console: Console, key: int) -> None:
        self._console, self._losses = console, console.losses
        self.byte_time = 1.1 * console.byte_time
        self._link = Link(key, console.byte_time)
        self._packing, self._arrived = Packing(), bytearray()
        self._waiting: dict[tuple[int, int], set[int]] = {}
        """For each way and frame that is overdue: the seconds in which other frames came whole."""
        with console.changed:
            self.claim = console.claim(self._take)

    @property
    def heard_at(self) -> float | None:
        return self._link.heard_at

    def send(self, messages: bytes) -> None:
        if len(messages) > _TOO_SHORT_TO_PACK:
            messages = encode(PACKED, (), self._packing.pack(messages))
        with self._console.changed:
            self._check()
            self._link.send(messages)
            self._transmit()

    def receive(self, timeout: float) -> bytes:
        with self._console.changed:
            self._console.changed.wait_for(lambda: self._arrived or self._console.losses != self._losses, timeout)
            if not self._arrived:
                self._check()
            arrived = bytes(self._arrived)
            self._arrived.clear()
            return arrived

    def close(self) -> None:
        self.claim.release()

    def _check(self) -> None:
        if self._console.losses != self._losses:
            raise self._console.unplugged()
        self.claim.check()
        if any(len(seconds) > 15 + 30 * PAYLOAD * self._console.byte_time for seconds in self._waiting.values()):
            raise LinkLost(
                f"the line to {self._console.config.port} carries some data, but damages the same bytes each time",
                f"{_NEEDS_OF_THE_LINE}; write telnet:// for a telnet port, and socket:// for a raw one",
                board=self._console.board,
            )

    def _take(self, data: bytes) -> None:
        if data:
            heard_at = self._link.heard_at
            stream, lines = self._link.receive(data, time.monotonic())
            self._arrived += stream
            if self._link.heard_at != heard_at:  # so whatever said that it had gone down was a program
                self._console.state.note(Event.ANSWERED)
                self._note_overdue_frames()
            for line in lines:
                if not line.startswith(b"#\\n"):  # the echo of the line that started the hub
                    self._console.log.printed(line)
        self._transmit()

    def _note_overdue_frames(self) -> None:
        overdue = [(way, frame) for way, frame in enumerate(self._link.waits_for) if frame is not None]
        self._waiting = {each: self._waiting.get(each, set()) | {int(time.monotonic())} for each in overdue}

    def _transmit(self) -> None:
        # Once the kernel has gone down, a boot loader may be listening, and any byte would stop it.
        if self._console.state.is_up and (due := self._link.outgoing(time.monotonic())):
            self.claim.write(due)
