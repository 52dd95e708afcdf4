"""Who is blamed when a build that hil has just installed does not boot. docs/builds.md gives this as a table."""

from enum import Enum, auto

from hil.verdict.parties import Party


class BootFailure(Enum):
    PANIC = auto()
    REJECTED = auto()
    """The boot loader is back at its prompt."""
    SILENCE = auto()


class LastGoodBuild(Enum):
    """What became of the last build that booted on this bench."""

    BOOTS = auto()
    DOES_NOT_BOOT = auto()
    CANNOT_BE_PUT_BACK = auto()
    UNKNOWN = auto()
    """There is none, so nothing shows that the install's steps are right."""


def blame_for(failure: BootFailure, last_good: LastGoodBuild) -> Party:
    if last_good is LastGoodBuild.BOOTS:
        return Party.PRODUCT
    if last_good is LastGoodBuild.DOES_NOT_BOOT:
        return Party.LAB
    is_damaged = failure is BootFailure.REJECTED and last_good is LastGoodBuild.CANNOT_BE_PUT_BACK
    return Party.PRODUCT if failure is BootFailure.PANIC or is_damaged else Party.LAB
