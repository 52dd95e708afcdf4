"""Heartbeat settings, and the silences on either side of their limit."""

from typing import NamedTuple

MISSED_SLACK = 2
"""Beats either way: silence starts anywhere in a period, and the last miss may or may not count."""
EARLY_TOLERANCE, LATE_TOLERANCE = 0.1, 0.3
"""Seconds on top, for scheduling."""


class Heartbeat(NamedTuple):
    threshold: int
    period_ms: int
    scale: int = 1
    """How many times slower than usual it is, for an RC that cannot beat faster."""

    def __str__(self) -> str:
        return f"{self.threshold}x{self.period_ms}ms"

    def slowed(self, scale: int) -> Heartbeat:
        return Heartbeat(self.threshold, self.period_ms * scale, scale)

    @property
    def config(self) -> dict[str, int]:
        return {
            "u32MaxWorkThread": 4,
            "u32HeartbeatTimeoutCountThreshold": self.threshold,
            "s32HeartbeatTimeoutMs": self.period_ms,
        }

    @property
    def period(self) -> float:
        return self.period_ms / 1000

    @property
    def limit(self) -> float:
        return self.threshold * self.period

    @property
    def longest_forgiven(self) -> float:
        """By every lawful EP."""
        return self.limit - MISSED_SLACK * self.period

    @property
    def short(self) -> float:
        """A silence that stays below that, even if it overruns a little."""
        return self.longest_forgiven - EARLY_TOLERANCE * self.scale

    @property
    def long(self) -> float:
        """A silence that no lawful EP forgives."""
        return self.limit + MISSED_SLACK * self.period + LATE_TOLERANCE


# Each of the last two differs from the first in one setting, and must forgive a silence that the first must not.
BRISK, MORE_BEATS, SLOWER_BEATS = Heartbeat(8, 100), Heartbeat(17, 100), Heartbeat(8, 250)
STRICT = Heartbeat(2, 100)
"""An idle RC that stays connected under this beats often enough for the others."""
RAPID = Heartbeat(400, 2)
"""The limit of BRISK, with so many beats that a count of 8 bits soon wraps."""
