"""Leaves operations out while the same failure stays."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from hil.agent.claims import OneOf, Returns
from hil.agent.operations import Operation, Paused
from hil.bench.api import Api
from hil.repro.failure import Failure, NoProgram
from hil.repro.program import Program
from hil.repro.selection import Selection
from hil.repro.staging import has_several_threads, staged, what_else_was_done
from hil.repro.trials import Trial, Trials
from hil.text import last_lines

_MOST_TRIALS = 100
_RUNS, _TIMED_RUNS = 3, 8
_TRIES_OF_THE_WHOLE = 2  # for a failure that comes only now and then


def find_program(
    failure: Failure, api: Api, write: Callable[[Failure, list[Operation]], Program], trials: Trials, deadline: float
) -> Trial:
    """First with the RC's calls alone, unless sound firmware might need the rest; then with services and steps."""
    besides, claim = what_else_was_done(failure), failure.claim
    may_need_the_rest = not api.trouble_only_harms or (isinstance(claim, OneOf) and claim.needs_a_reason)
    if has_several_threads(failure):
        besides = "; ".join(filter(None, ["calls on several threads at once", besides]))
    asked = (each.line for each in failure.commands if each.has_output)
    if (command := next(asked, None)) and not trials.has_good_libraries:
        raise NoProgram(f"the test may rest on what `{command}` printed, which only --good lets hil rule out")
    trial = None
    for candidate in filter(None, [None if besides and may_need_the_rest else failure, staged(failure)]):
        trial = _fair_and_shortest(candidate, api, partial(write, candidate), trials, deadline)
        if trial.shows_the_failure:
            return _confirmed(trial, trials, candidate, deadline)
    if not trial:
        raise NoProgram(f"what the test expects rests on more than hil can write: {besides}")
    ending = "did not end" if trial.status is None else f"ended with status {trial.status}"
    lacking = f" The test also needs: {besides}." * bool(besides and not trial.program.services)
    printed = f"  It {ending}, and printed:\n{last_lines(trial.output, 4)}"
    raise NoProgram(f"a program of the test's calls does not show it.{lacking}\n{printed}")


def _confirmed(trial: Trial, trials: Trials, failure: Failure, deadline: float) -> Trial:
    """One that is timed may have failed only because the bench was busy, so it must fail every time."""
    is_timed = any(isinstance(each, Paused) for each in failure.operations)
    is_slow = isinstance(failure.claim, Returns) and failure.claim.hung
    outcomes = [True]
    while (
        len(outcomes) < (_TIMED_RUNS if is_timed else _RUNS)
        and not is_slow
        and (is_timed or time.monotonic() < deadline)
    ):
        outcomes.append(trials.run(trial.program).shows_the_failure)
        if is_timed and not outcomes[-1]:
            raise NoProgram("its pause is too near the firmware's limit for a program to show it every time")
    return replace(trial, runs=len(outcomes), failed_runs=sum(outcomes))


def _fair_and_shortest(
    failure: Failure, api: Api, write: Callable[[list[Operation]], Program], trials: Trials, deadline: float
) -> Trial:
    """Good libraries let hil do without the test's assumptions, unless they then fail the program too."""
    for is_checked in (True, False) if trials.has_good_libraries else (False,):
        if trial := _shortest(Selection(failure, api.effects, is_checked=is_checked), write, trials, deadline):
            return trial
    raise NoProgram("the program fails with the libraries of --good too, so the fault may be in none of them")


def _shortest(
    selection: Selection, write: Callable[[list[Operation]], Program], trials: Trials, deadline: float
) -> Trial | None:
    """Of the shortest program that was seen to fail, or else of the whole one. None if good libraries fail that too."""

    def program_with(spare: Sequence[Operation]) -> Program:
        return write(selection.with_these(spare))

    spare = selection.spare()
    if spare and (least := _try(program_with, (), None, set(), trials)):
        return least
    for _ in range(_TRIES_OF_THE_WHOLE):
        if (best := trials.run(program_with(spare))).shows_the_failure or time.monotonic() > deadline:
            break
    if best.shows_the_failure and trials.has_good_libraries and trials.run(best.program, is_good=True).status != 0:
        return None
    tried, size = set[str](), (len(spare) + 1) // 2
    while best.shows_the_failure and size:
        start = 0
        while start < len(spare) and trials.count < _MOST_TRIALS and time.monotonic() < deadline:
            fewer = spare[:start] + spare[start + size :]
            if fewer and (trial := _try(program_with, fewer, best, tried, trials)):
                best, spare = trial, fewer
            else:
                start += size
        size //= 2
    return best


def _try(
    program_with: Callable[[Sequence[Operation]], Program],
    spare: Sequence[Operation],
    best: Trial | None,
    tried: set[str],
    trials: Trials,
) -> Trial | None:
    """A gap in a loop makes a program longer, and such a one is not worth a run."""
    try:
        program = program_with(spare)
        if best and program.source == best.program.source:
            return best
        if (best and program.lines > best.program.lines) or program.source in tried:
            return None
        tried.add(program.source)
        return trials.tells_bad_from_good(program)
    except NoProgram:
        return None
