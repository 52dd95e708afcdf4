"""What a test does with the values that it gets. A loop on a board and a C program must do the same, or say so."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hil.agent.printing import asker_of_text, caller_of_logging, is_only_printing
from hil.agent.source_lines import Line
lazy from hil.agent.traced import Ref, Source

_NOT_THE_TEST = ("hil.agent.", "hil.repro.", "hil.sim.", "_pytest.assertion", "_pytest._")
"""Of pytest, only the parts that explain a failure: `approx` works for the test."""


class Comparison(NamedTuple):
    left: Ref | int
    operator: str
    right: Ref | int
    outcome: bool


class Examined(NamedTuple):
    """The test has asked a question of a value, in a way that a board cannot: `text.startswith("2.")`."""

    source: Source
    bound: tuple[str, float, bool] | None = None
    """If the question compares it with a fixed real number: the operator, that number and the outcome."""


class Formatted(NamedTuple):
    """Into text, or into the plain number that `%d` and `hex` ask for. It matters unless only printed."""

    source: Source


type Use = Comparison | Examined | Source
"""A bare Source is a value that has left hil's sight, as through `int`."""
Watcher = Callable[[Use, Line | None], object]
"""There is no line if hil's own code has let the value go."""
watchers: list[Watcher] = []
"""Mostly empty, and then nothing is looked into."""


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    watchers.append(watcher)
    try:
        yield
    finally:
        watchers.remove(watcher)


def tell(use: Use | Formatted) -> None:
    """From a method of the value, for whoever has called that."""
    frame = inspect.currentframe()
    user = frame and frame.f_back and frame.f_back.f_back
    del frame  # or it would hold itself, and with that every object of its callers
    if not user or not watchers:
        return
    if isinstance(use, Formatted):
        user = asker_of_text(user)
    if user.f_globals.get("__name__", "").startswith(_NOT_THE_TEST):
        return
    caller = caller_of_logging(user)
    line = Line(caller.f_code.co_filename, caller.f_lineno)
    if isinstance(use, Examined | Formatted):
        use.source.is_unaccounted_for = False
    if not isinstance(use, Formatted):
        watchers[0](use, line)
    elif not is_only_printing(user):
        watchers[0](use.source, line)


def let_go(source: Source | None) -> None:
    if source and watchers:
        watchers[0](source, None)
