"""Messages between the host and the programs on a board. hil/c/wire.h describes the format."""

from collections.abc import Sequence

Message = tuple[int, list[int], bytes]
"""An operation, its numbers and its blob."""


def _put_number(to: bytearray, number: int) -> None:
    while number > 127:
        to.append(number & 127 | 128)
        number >>= 7
    to.append(number)


def encode(op: int, numbers: Sequence[int] = (), blob: bytes = b"") -> bytes:
    head = bytearray((op, len(numbers)))
    for number in numbers:
        _put_number(head, number)
    length = bytearray()
    _put_number(length, len(head) + len(blob))
    return b"".join((length, head, blob))


class Decoder:
    """Bytes in, messages out, however the bytes were split."""

    def __init__(self) -> None:
        self._held = b""

    def feed(self, data: bytes) -> list[Message]:
        data = self._held + data
        messages: list[Message] = []
        start = 0
        while start < len(data):
            try:
                length, at = _take_number(data, start)
            except IndexError:
                break
            end = at + length
            if end > len(data):
                break
            op, count, numbers = data[at], data[at + 1], []
            at += 2
            for _ in range(count):
                number, at = _take_number(data, at)
                numbers.append(number)
            messages.append((op, numbers, data[at:end]))
            start = end
        self._held = data[start:]
        return messages


def _take_number(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number |= (byte & 127) << shift
        shift += 7
        at += 1
    return number | byte << shift, at + 1
