"""An ordered byte stream over a console that loses bytes, damages them and prints between them.

A frame holds its number, the number expected next, a bitmap of the later frames received, up to 256 bytes
and a CRC-32. The CRC starts from a key that differs for each session and direction, so that neither old
frames nor an echo count. On the line, the top bit of every byte is inverted, so that text in a payload
never looks like the kernel's. Line ends, Ctrl-C and XON/XOFF are escaped, so that frames which reach a shell
run nothing. A console keeps order, so a frame is resent as soon as a later one is known to have arrived.

No I/O here: the caller owns the port and the clock. hil/c/link.c is the other end.
"""

import re
import struct
import zlib
from dataclasses import dataclass

PAYLOAD = 256
WINDOW = 16
ACKNOWLEDGE_DELAY = 0.01  # long enough for an answer to carry the acknowledgement
ROUND_TRIP = 0.05

FLAG = b"\x1e"
_HEAD = struct.Struct("<BBH")
_INVERT = bytes(byte ^ 0x80 for byte in range(256))
_RESERVED = re.compile(rb"[\x1e\x1f\r\n\x03\x11\x13]")
_ESCAPED = re.compile(rb"\x1f(.)", re.DOTALL)
_DELIMITER = re.compile(rb"([\x1e\n])")
_STAMPED = re.compile(rb"\[ *\d+\.\d+\] [^\x1e]*")
_PRINTABLE = bytes(range(0x20, 0x7F)) + b"\t\r"
_MOST_HELD = 4096


@dataclass
class _Sent:
    payload: bytes
    order: int
    lost: bool = False


class Link:
    def __init__(self, key: int, byte_time: float, *, host: bool = True) -> None:
        self._send_key, self._receive_key = (key, key ^ 0xFFFFFFFF)[:: 1 if host else -1]
        self._byte_time = byte_time
        self._unsent = bytearray()
        self._sent: dict[int, _Sent] = {}  # oldest first
        self._received: dict[int, bytes] = {}
        self._oldest = self._next = self._expected = self._order = self._retries = 0
        self._retry_at = 0.0
        self._acknowledge_at: float | None = None
        self._held = b""
        self.heard_at: float | None = None
        """When the last intact frame came."""

    def send(self, data: bytes) -> None:
        """Queue bytes, and keep them until the peer has them."""
        self._unsent += data

    @property
    def waits_for(self) -> tuple[int | None, int | None]:
        """The oldest frame that the peer lacks, and the one that is missing here while later ones have come."""
        return self._oldest if self._sent else None, self._expected if self._received else None

    def receive(self, data: bytes, now: float) -> tuple[bytes, list[bytes]]:
        """Return the peer's bytes that this completes, and the lines that the console printed."""
        stream, lines = bytearray(), []
        for piece in _DELIMITER.split(data):
            if piece == FLAG:
                if not self._accept(self._held, now, stream) and (stamped := _STAMPED.search(self._held)):
                    lines.append(stamped[0])
                self._held = b""
            elif piece == b"\n":
                # Cutting the line out mends the frame that it landed in.
                stamped = _STAMPED.search(self._held)
                cut = stamped.start() if stamped else len(self._held.rstrip(_PRINTABLE))
                self._held, line = self._held[:cut], self._held[cut:]
                if line.endswith(b"\r") or len(line) > 8:
                    lines.append(line)
            else:
                self._held = (self._held + piece)[-_MOST_HELD:]
        return bytes(stream), lines

    def outgoing(self, now: float) -> bytes:
        """Return the bytes due on the line."""
        frames = []
        overdue = bool(self._sent) and now >= self._retry_at
        for number, sent in self._sent.items():
            if sent.lost or (overdue and number == self._oldest):
                frames.append(self._frame(number, sent.payload))
            if sent.lost:  # after a mere timeout, the first copy may yet be the one that arrives
                self._order += 1
                sent.order, sent.lost = self._order, False
        if overdue:
            self._retries += 1
            self._restart_timer(now)
        while self._unsent and self._next - self._oldest < WINDOW:
            self._order += 1
            payload = bytes(self._unsent[:PAYLOAD])
            del self._unsent[:PAYLOAD]
            self._sent[self._next] = _Sent(payload, self._order)
            if self._next == self._oldest:
                self._restart_timer(now)
            frames.append(self._frame(self._next, payload))
            self._next += 1
        if self._acknowledge_at is not None and now >= self._acknowledge_at:
            frames.append(self._frame(0, b""))
        return b"".join(frames)

    def _restart_timer(self, now: float) -> None:
        size = len(self._sent[self._oldest].payload) if self._oldest in self._sent else 0
        self._retry_at = now + (ROUND_TRIP + 2 * size * self._byte_time) * 2 ** min(self._retries, 3)

    def _frame(self, number: int, payload: bytes) -> bytes:
        self._acknowledge_at = None
        later = sum(1 << (received - self._expected) for received in self._received)
        body = _HEAD.pack(number % 256, self._expected % 256, later) + payload
        body += zlib.crc32(body, self._send_key).to_bytes(4, "little")
        return FLAG + _RESERVED.sub(lambda found: bytes((0x1F, found[0][0] ^ 0x40)), body.translate(_INVERT)) + FLAG

    def _accept(self, escaped: bytes, now: float, stream: bytearray) -> bool:
        if len(escaped) < _HEAD.size + 4:
            return False
        frame = _ESCAPED.sub(lambda found: bytes((found[1][0] ^ 0x40,)), escaped).translate(_INVERT)
        body, crc = frame[:-4], int.from_bytes(frame[-4:], "little")
        if len(body) < _HEAD.size or zlib.crc32(body, self._receive_key) != crc:
            return False
        self.heard_at = now
        number, expected, later = _HEAD.unpack_from(body)
        self._note_arrivals(self._oldest + (expected - self._oldest) % 256, later, now)
        if payload := body[_HEAD.size :]:
            if self._acknowledge_at is None:
                self._acknowledge_at = now + ACKNOWLEDGE_DELAY
            if (ahead := (number - self._expected) % 256) < WINDOW:
                self._received[self._expected + ahead] = payload
        while self._expected in self._received:
            stream += self._received.pop(self._expected)
            self._expected += 1
        return True

    def _note_arrivals(self, expected: int, later: int, now: float) -> None:
        if expected > self._next:
            return
        arrived = [number for number in self._sent if number < expected or later >> (number - expected) & 1]
        self._oldest = expected
        if arrived:
            latest = max([self._sent.pop(number).order for number in arrived])
            for sent in self._sent.values():
                sent.lost |= sent.order < latest
            self._retries = 0
            self._restart_timer(now)
