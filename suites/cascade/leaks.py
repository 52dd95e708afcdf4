"""Tell a leak from pools and caches, which fill up once: only a leak grows in every lot of the same work."""

from collections.abc import Callable
from itertools import pairwise

from hil.apis.cascade import Cascade
from hil.apis.cascade.library import Library
from hil.board.base import ADDRESS_SPACE, HEAP
from hil.errors import WrongData

LOTS, ROUNDS, SECONDS = 4, 500, 120.0
"""A leak goes on growing for so many lots, and for so many rounds or seconds."""
LARGEST_POOL = 8 * 1024
"""KiB. Unless the time runs out first, a process's memory must also grow by more than a pool or a log would take."""
LEAK = "there is a leak"
MEMORY = (HEAP, ADDRESS_SPACE)

Amounts = dict[tuple[str, str], int]
"""By resource and board."""


def served_by_hil(cascade: Cascade) -> list[Library]:
    return [service.library for service in cascade.services.all if service.library]


def expect_no_leak(
    cascade: Cascade, work: Callable[[], int], libraries: list[Library] | None = None, *, least_lots: int = 2
) -> int:
    """`work` does one lot, and returns how many rounds that was. Returns how many there were in all."""
    watched = [cascade, *served_by_hil(cascade)] if libraries is None else libraries
    free, lots = cascade.bench.state.setdefault("largest blocks", {}), list[int]()

    def held() -> Amounts:
        amounts: Amounts = {}
        for library in watched:
            with cascade.bench.journal.muted():  # a reproducer has no need of these
                largest = free[library.board.name] = library.largest_block(free.get(library.board.name, 0))
                counts = library.board.holdings(library.process) | {"bytes of device memory": -largest}
            if HEAP in counts:  # hil's own objects are no leak of the library's
                counts[HEAP] -= library.agent.heap.taken // 1024
            if ADDRESS_SPACE in counts:
                counts[ADDRESS_SPACE] -= library.agent.heap.reserved // 1024
            amounts |= {(what, library.board.name): count for what, count in counts.items()}
        return amounts

    def growing() -> Amounts:
        return _growing(history, min(lots))

    def only_memory_grows() -> bool:
        history[-1] = held()
        return all(what in MEMORY for what, _ in growing())

    def is_too_early_to_tell() -> bool:
        may_be_a_pool = all(key[0] in MEMORY and history[-1][key] - history[0][key] < LARGEST_POOL for key in growing())
        return len(lots) < LOTS or ((sum(lots) < ROUNDS or may_be_a_pool) and clock.now() < begun + SECONDS)

    clock, history = cascade.bench.clock, [held()]
    begun = clock.now()
    while len(lots) < least_lots or (growing() and is_too_early_to_tell()):
        lots.append(work())
        history.append(held())
    if any(what not in MEMORY for what, _ in growing()):  # an EP may release things late
        clock.wait_until(only_memory_grows, cascade.bench.config.ready_timeout)
    if leaked := growing():
        taken = "; ".join(f"{least} more {what} on {board}" for (what, board), least in leaked.items())
        raise WrongData(f"{LEAK}: each of {len(lots)} lots of {min(lots)} rounds took at least {taken}")
    return sum(lots)


def _growing(history: list[Amounts], rounds: int) -> Amounts:
    """The smallest step of whatever has grown markedly in every lot."""
    steps = {
        key: min(after.get(key, 0) - before.get(key, 0) for before, after in pairwise(history)) for key in history[0]
    }
    if len(history) < 3:  # a first thread takes much of it
        steps = {key: step for key, step in steps.items() if key[0] != ADDRESS_SPACE}
    heap_step = min(max(rounds, 32), 1024)
    return {key: step for key, step in steps.items() if step >= (heap_step if key[0] in MEMORY else 1)}
