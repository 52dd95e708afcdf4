"""The simulator's network: each class's weights are a seven-segment digit, and the scores are a softmax."""

import math
import operator
import zlib
from functools import cache

from hil.apis.nnie.binding import ONE

SIDE, CLASSES = 28, 10
_MAGIC = b"HILSIMWK"
_LIT = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")
_BARS = {  # left, top, right, bottom
    "a": (8, 3, 20, 6),
    "b": (19, 5, 22, 14),
    "c": (19, 14, 22, 23),
    "d": (8, 22, 20, 25),
    "e": (6, 14, 9, 23),
    "f": (6, 5, 9, 14),
    "g": (8, 12, 20, 15),
}


@cache
def picture(digit: int) -> bytes:
    bars = [_BARS[name] for name in _LIT[digit]]
    return bytes(
        255 * any(x0 <= x < x1 and y0 <= y < y1 for x0, y0, x1, y1 in bars) for y in range(SIDE) for x in range(SIDE)
    )


def model_file(segments: int) -> bytes:
    """A second segment is one that takes boxes."""
    body = bytes([segments]) + b"".join(map(picture, range(CLASSES)))
    return _MAGIC + zlib.crc32(body).to_bytes(4) + body


def parse(content: bytes) -> tuple[int, bytes] | None:
    """The number of segments, and the weights."""
    intact = content[:12] == _MAGIC + zlib.crc32(content[12:]).to_bytes(4)
    return (content[12], content[13:]) if intact else None


@cache
def scores(weights: bytes, image: bytes) -> tuple[int, ...]:
    """In fixed point. The nearer the image is to a class's weights, the higher its score."""
    rows = [weights[at : at + len(image)] for at in range(0, len(weights), len(image))]
    nearness = [-sum(map(abs, map(operator.sub, row, image, strict=False))) / 4000 for row in rows]
    powers = [math.exp(value - max(nearness)) for value in nearness]
    return tuple(round(ONE * power / sum(powers)) for power in powers)
