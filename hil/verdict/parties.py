"""Who can be at fault, and the exit code that follows."""

from collections.abc import Collection
from enum import StrEnum

INTERRUPTED = 130


class Party(StrEnum):
    PRODUCT = "product"
    SETUP = "setup"
    """boards.yaml, the command line, the SDK's files or a missing tool."""
    TEST = "test"
    """The test's own code."""
    LAB = "lab"


_EXIT_CODES = {Party.PRODUCT: 1, Party.SETUP: 2, Party.TEST: 2, Party.LAB: 3}


def exit_code(blamed: Collection[Party], *, interrupted: bool = False) -> int:
    """The first of 1, 2 and 3 that occurred."""
    if interrupted:
        return INTERRUPTED
    return min((_EXIT_CODES[party] for party in blamed), default=0)


def combined(codes: Collection[int]) -> int:
    """Of several runs. One that was killed gave no verdict, which is lab trouble."""
    parties = {code: party for party, code in _EXIT_CODES.items()}
    return exit_code({parties.get(code, Party.LAB) for code in codes if code}, interrupted=INTERRUPTED in codes)
