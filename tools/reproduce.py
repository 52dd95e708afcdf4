"""Prove `hil repro`: make a program of each seeded Cascade fault, and run it with the fault and without."""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hil.bench.api import find_api
from hil.bench.native import NativeSimulation
from hil.fixtures.simulation import changed_simulator
from hil.repro.failure import needs_more_than_one_process
from hil.repro.make import make_reproducer
from hil.results.model import Attempt, Run
from hil.run_request import RunRequest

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
            return Result(fault, not needs_more_than_one_process(outcome.record), problem=outcome.missing)
        (with_it, _), (without, said) = (_status(folder, name, Path(scratch)) for name in (fault, None))
    is_right = with_it not in (0, 2, None) and without == 0
    problem = "" if is_right else f"its status is {with_it} with the fault, and {without} without: {said}"
    return Result(fault, True, outcome.trial.program.lines, problem)


def _status(folder: Path, fault: str | None, scratch: Path) -> tuple[int | None, str]:
    """Built afresh, as strict C99, against the headers of that firmware."""
    sdk = scratch / f"sdk-{fault}"
    with changed_simulator(fault, ()) as settings:
        (simulation := NativeSimulation(find_api("cascade"), settings)).write_sdk(sdk, "cc")
        flags = ["-std=c99", "-Wall", "-Werror", f"-I{sdk}/include", f"-L{sdk}/lib", "-lmi_ipu", "-lmi_sys"]
        command = ["cc", "repro.c", "-o", os.fspath(sdk / "repro"), *flags]
        if (built := subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)).returncode:
            return None, built.stderr
        return simulation.run([os.fspath(sdk / "repro")], folder, sdk, 120)


def report(results: Sequence[Result]) -> bool:
    """Returns whether the targets are met."""
    possible = [each for each in results if each.needs_only_the_rc]
    right, wrong = (
        [each for each in possible if each.is_right],
        [each for each in results if each.lines and each.problem],
    )
    for each in results:
        if each.problem:
            kind = "CLAIMED WRONGLY" if each.lines else "no program" if each.needs_only_the_rc else "needs more"
            print(f"{kind} {each.fault}: {' '.join(each.problem.split())[:200]}")
    median = statistics.median(each.lines for each in right) if right else 0
    print(
        f"reproducers: {len(right)} of the {len(possible)} faults that need only the RC's process are right both ways,"
        f" with a median of {median:g} lines; {len(wrong)} claimed wrongly; {len(results) - len(possible)} need more"
    )
    return not wrong and len(right) >= LEAST_SHARE * len(possible) and median < MOST_LINES
