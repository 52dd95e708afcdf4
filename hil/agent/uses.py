"""What a test does with the values that it gets. A loop on a board and a C program must do the same, or say so."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hil.agent.traced import Ref, Source

_NOT_THE_TEST = ("hil.agent.", "hil.repro.", "hil.sim.", "_pytest.")


class Line(NamedTuple):
    file: str
    number: int


class Comparison(NamedTuple):
    left: Ref | int
    operator: str
    right: Ref | int
    outcome: bool


Watcher = Callable[["Comparison | Source", Line | None], object]
"""A bare Source is a value that has left hil's sight, as through `int`. No line means that hil has let it go."""
watchers: list[Watcher] = []
"""Mostly empty, and then nothing is looked into."""


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    watchers.append(watcher)
    try:
        yield
    finally:
        watchers.remove(watcher)


def tell(use: Comparison | Source) -> None:
    """From a method of the value, for whoever has called that."""
    frame = inspect.currentframe()
    user = frame and frame.f_back and frame.f_back.f_back
    if user and watchers and not user.f_globals.get("__name__", "").startswith(_NOT_THE_TEST):
        watchers[0](use, Line(user.f_code.co_filename, user.f_lineno))


def let_go(source: Source | None) -> None:
    if source and watchers:
        watchers[0](source, None)
