"""Hardware-in-the-loop tests for C APIs on embedded boards."""

from os import PathLike

from hil.errors import CommandTimeout, ConfigError, LabError, LinkLost, ProductFailure, Unsupported, WrongData
lazy from hil.bench.base import Bench  # pytest imports this module at every start
lazy from hil.bench.choose import Wanted, open_bench

__version__ = "0.4.0"
__all__ = [
    "CommandTimeout",
    "ConfigError",
    "LabError",
    "LinkLost",
    "ProductFailure",
    "Unsupported",
    "WrongData",
    "connect",
]


def connect(
    boards: str | PathLike[str] | None = None,
    bench: str | None = None,
    via: str | None = None,
    build: str | PathLike[str] | None = None,
) -> Bench:
    """Lock a bench, install `build` if one is given, and log in to its boards. Use the result as a context manager.

    With no `bench`, `via` or `build`, on a machine that has never reached a listed bench and reaches none now, the
    result is simulated: see `Bench.simulated`.
    """
    return open_bench(Wanted(boards, bench, via, build=build))
