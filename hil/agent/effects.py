"""What an API's calls do on sound firmware. Only with this can a call be left out of a reproducer.

Without it, a program that has lost the call which the firmware botches would fail on sound firmware too.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effect:
    """Of a call that succeeds. Each number is an argument, and stands for all that it leads to."""

    changes: tuple[int, ...] = ()
    joins: tuple[int, ...] = ()
    """These are one object from then on, as a buffer's physical address and its mapping are."""
    only_contents: bool = False
    """Whether it bears only on what a buffer holds, as a flush of the cache does."""
