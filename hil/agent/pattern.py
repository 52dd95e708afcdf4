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
        return cls(tuple(hashlib.shake_128(f"{seed} {period}".encode()).digest(period) for period in _PERIODS))

    @lru_cache(maxsize=8)  # noqa: B019 - a pattern is a few bytes
    def take(self, size: int) -> bytes:
        if len(self.parts) == 1:
            return (self.parts[0] * (size // len(self.parts[0]) + 1))[:size]
        mixed = 0
        for part in self.parts:
            mixed ^= int.from_bytes((part * (size // len(part) + 1))[:size])
        return mixed.to_bytes(size)
