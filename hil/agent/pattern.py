"""Test data that a board can make from a few bytes, so that a slow link need not carry it."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

_PERIODS = (17, 19, 23, 29, 31)  # together they repeat after 6.6 million bytes


@dataclass(frozen=True)
class Pattern:
    """The XOR of several repeating parts."""

    parts: tuple[bytes, ...]

    @classmethod
    def solid(cls, byte: int) -> Pattern:
        return cls((bytes([byte]),))

    @classmethod
    def noise(cls, seed: object) -> Pattern:
        """Only the first part depends on the seed, so the others cost a compressed link next to nothing."""
        first, *others = _PERIODS
        return cls((_random_bytes(seed, first), *(_random_bytes("", period) for period in others)))

    @lru_cache(maxsize=16)  # noqa: B019 - a pattern is a few bytes
    def take(self, size: int) -> bytes:
        first, *others = self.parts or (b"\0",)
        repeated = (first * (size // len(first) + 1))[:size]
        if not others:
            return repeated
        return (int.from_bytes(repeated) ^ int.from_bytes(Pattern(tuple(others)).take(size))).to_bytes(size)


def _random_bytes(seed: object, count: int) -> bytes:
    return hashlib.shake_128(f"{seed} {count}".encode()).digest(count)
