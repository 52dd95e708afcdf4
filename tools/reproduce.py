"""Prove `hil repro`: make a program of each seeded Cascade fault, and run it with the fault and without."""

import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hil.apis.cascade import API
from hil.apis.cascade.names import INTERFACE
from hil.apis.cascade.sim.driver_faults import DRIVER_FAULTS
from hil.fixtures.simulation import changed_simulator
from hil.repro.failure import NoProgram, needs_more_than_one_process
from hil.repro.make import make_reproducer
from hil.repro.program import Program
from hil.repro.stages import OnTheSimulator
from hil.repro.trials import Trial, Trials
from hil.results.model import Attempt, Run
from hil.run_request import RunRequest
from hil.suites.cascade.leaks import LEAK

LEAST_SHARE, MOST_LINES = 0.9, 60


@dataclass(frozen=True)
class Result:
    fault: str
    needs_only_the_rc: bool
    lines: int = 0
    """Of a program that hil has handed over."""
    problem: str = ""

    @property
    def is_right(self) -> bool:
        return bool(self.lines) and not self.problem


def reproduce(fault: str, run: Run, attempt: Attempt, keep: Path | None) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).absolute() / fault
        outcome = make_reproducer(run, attempt, RunRequest(), folder, 120)
        if not outcome.trial:
            needs_more = LEAK in attempt.message or needs_more_than_one_process(outcome.record)
            return Result(fault, not needs_more, problem=outcome.missing)
        faulty, sound = (_tried(outcome.trial.program, name, Path(scratch)) for name in (fault, None))
    is_right = faulty.status not in (0, 2, None) and sound.status == 0
    problem = f"its status is {faulty.status} with the fault, and {sound.status} without: {sound.output}"
    program = outcome.trial.program
    return Result(fault, not (program.services or program.steps), program.lines, "" if is_right else problem)


def _tried(program: Program, fault: str | None, scratch: Path) -> Trial:
    """Built afresh, as strict C99, against the headers of that firmware."""
    with changed_simulator(fault, ()) as settings:
        stage = OnTheSimulator(API, settings, INTERFACE, scratch / f"with-{fault}", "cc -std=c99")
        try:
            trial = Trials(stage).run(program)
        except NoProgram as refusal:
            return Trial(program, None, str(refusal))
    return trial if trial.program == program else Trial(program, None, "the compiler warns of it")


def report(results: Sequence[Result], *, is_sample: bool) -> bool:
    """Returns whether the targets are met. That for length is the median of all plain faults, which a sample's is not.

    A driver fault needs a history or a loop, so its program is longer.
    """
    possible = [each for each in results if each.needs_only_the_rc]
    right, wrong = (
        [each for each in possible if each.is_right],
        [each for each in results if each.lines and each.problem],
    )
    for each in results:
        if each.problem:
            kind = "CLAIMED WRONGLY" if each.lines else "no program" if each.needs_only_the_rc else "needs more"
            print(f"{kind} {each.fault}: {' '.join(each.problem.split())[:200]}")
    staged = sum(each.is_right for each in results) - len(right)
    longer = {fault.name for fault in DRIVER_FAULTS}
    median = statistics.median([each.lines for each in right if each.fault not in longer] or [0])
    print(
        f"reproducers: {len(right)} of the {len(possible)} faults that need only the RC's process are right both ways,"
        f" the plain ones with a median of {median:g} lines; {len(wrong)} claimed wrongly;"
        f" {staged} of the other {len(results) - len(possible)} have programs and steps that are right"
    )
    return not wrong and len(right) >= LEAST_SHARE * len(possible) and (is_sample or median < MOST_LINES)
