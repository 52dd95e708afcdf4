"""Leaves operations out while the same failure stays."""

import time
from collections.abc import Callable, Sequence

from hil.agent.operations import Operation
from hil.repro.failure import NoProgram
from hil.repro.program import Program
from hil.repro.selection import Selection
from hil.repro.trials import Trial, Trials

_MOST_TRIALS = 40
_TRIES_OF_THE_WHOLE = 3  # for a failure that comes only now and then


def shortest(
    selection: Selection, write: Callable[[list[Operation]], Program], trials: Trials, deadline: float
) -> Trial:
    """Of the shortest program that was seen to fail, or else of the whole one, which then did not."""

    def program_with(spare: Sequence[Operation]) -> Program:
        return write(selection.with_these(spare))

    spare = selection.spare()
    if spare and (least := trials.run(program_with(()))).shows_the_failure:
        return least
    best = trials.run(program_with(spare))
    while not best.shows_the_failure and trials.count < _TRIES_OF_THE_WHOLE and time.monotonic() < deadline:
        best = trials.run(best.program)
    tried, size = {program_with(()).source}, (len(spare) + 1) // 2
    while best.shows_the_failure and size:
        start = 0
        while start < len(spare) and trials.count < _MOST_TRIALS and time.monotonic() < deadline:
            fewer = spare[:start] + spare[start + size :]
            trial = _try(program_with, fewer, best, tried, trials)
            if trial and trial.shows_the_failure:
                best, spare = trial, fewer
            else:
                start += size
        size //= 2
    return best


def _try(
    program_with: Callable[[Sequence[Operation]], Program],
    spare: Sequence[Operation],
    best: Trial,
    tried: set[str],
    trials: Trials,
) -> Trial | None:
    """A gap in a loop makes a program longer, and such a one is not worth a run."""
    try:
        program = program_with(spare)
        if program.source == best.program.source:
            return best
        if program.lines > best.program.lines or program.source in tried:
            return None
        tried.add(program.source)
        return trials.run(program)
    except NoProgram:
        return None
