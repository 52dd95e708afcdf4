"""Tell a leak from pools and caches, which fill up once: only a leak grows in every lot of the same work."""

from collections.abc import Callable
from itertools import pairwise

import pytest

from hil.apis.cascade import Cascade
from hil.apis.cascade.library import Library
from hil.board.base import HEAP

HEAP_LOTS, HEAP_ROUNDS, HEAP_TIME = 4, 500, 120.0
"""Two lots decide for all but the heap, which must go on growing for so many lots, and so many rounds or seconds."""
_UNKNOWN = 2**31

Amounts = dict[tuple[str, str], int]
"""By resource and board."""


def expect_no_leak(cascade: Cascade, work: Callable[[], int], libraries: list[Library] | None = None) -> None:
    """`work` does one lot, and returns how many rounds that was."""
    if libraries is None:
        libraries = [cascade, *(service.library for service in cascade.services.all[:1] if service.library)]
    free = dict.fromkeys(libraries, _UNKNOWN)

    def held() -> Amounts:
        amounts: Amounts = {}
        for library in libraries:
            largest = library.largest_block(free[library])
            free[library] = largest if free[library] == _UNKNOWN else free[library]
            with cascade.bench.journal.muted():  # a reproducer has no need of these commands
                counts = library.board.holdings(library.process) | {"bytes of device memory": -largest}
            amounts |= {(what, library.board.name): count for what, count in counts.items()}
        return amounts

    clock, history = cascade.bench.clock, [held()]
    begun, rounds = clock.now(), work()
    history.append(held())
    rounds = min(rounds, work())

    def only_heap_grows() -> bool:
        history[2:] = [held()]
        return all(what == HEAP for what, _ in _growing(history, rounds))

    if clock.wait_until(only_heap_grows, 2):  # an EP may release things late
        while _growing(history, rounds) and (
            (lots := len(history) - 1) < HEAP_LOTS or (lots * rounds < HEAP_ROUNDS and clock.now() < begun + HEAP_TIME)
        ):
            work()
            history.append(held())
    if growing := _growing(history, rounds):
        taken = "; ".join(f"{least} more {what} on {board}" for (what, board), least in growing.items())
        pytest.fail(f"each of {len(history) - 1} lots of {rounds} rounds took at least {taken}")


def _growing(history: list[Amounts], rounds: int) -> Amounts:
    """The smallest step of whatever has grown markedly in every lot."""
    steps = {
        key: min(after.get(key, 0) - before.get(key, 0) for before, after in pairwise(history)) for key in history[0]
    }
    heap_step, other_step = min(max(rounds, 32), 1024), max(rounds // 4, 1)
    return {key: step for key, step in steps.items() if step >= (heap_step if key[0] == HEAP else other_step)}
