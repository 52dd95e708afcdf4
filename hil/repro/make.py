"""From a run's folder and a test's id to the folder for the firmware's developer."""

import os
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from hil.config.build import Build
from hil.errors import ConfigError, LabError
from hil.registry import api_entries
from hil.repro.folder import README, write_folder
from hil.repro.replay import Outcome, Replay
from hil.repro.trials import SOURCE
from hil.results.model import Attempt, Run, deciding
from hil.run_request import Rounds, RunRequest
from hil.runner import in_process
from hil.text import did_you_mean
from hil.verdict.parties import Party

ROUNDS = 5
"""How often a test is run, for a failure that comes only now and then."""


def failed_attempt(run: Run, test: str) -> Attempt:
    """`test` is an id, or a part of one that only one failed test has."""
    failed = {name: found for name, each in run.by_test().items() if (found := deciding(each)).outcome == "failed"}
    matches = [test] if test in run.by_test() else [name for name in failed if test in name]
    if len(matches) > 1:
        raise ConfigError(f"'{test}' is in the ids of {len(matches)} failed tests", f"name one, such as {matches[0]}")
    if not matches or matches[0] not in failed:
        remedy = did_you_mean(test, list(failed)) if failed else "name a run that has a failed test"
        raise ConfigError(f"no test '{test}' has failed in that run", remedy)
    return failed[matches[0]]


def make_reproducer(
    run: Run, attempt: Attempt, given: RunRequest, out: Path, seconds: float, good: Path | None = None
) -> Outcome:
    """`given` holds what the command line says of the bench. `good` has sound copies of the deployed libraries."""
    if good and not (run.via and good.is_dir()):
        raise ConfigError(f"--good needs a folder, and a run on boards; {good} or that run is not one", "leave it out")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} is not an empty folder", "name a new one with --out")
    out.mkdir(parents=True, exist_ok=True)
    replay = Replay(attempt.id, attempt.cause, good, time.monotonic() + seconds)
    # The replay's own report would name a folder that is about to go.
    with (
        tempfile.TemporaryDirectory(prefix="hil-replay-") as results,
        open(os.devnull, "w") as nowhere,
        redirect_stdout(nowhere),
    ):
        again = in_process.run(replace(_request(run, attempt, given), out=Path(results)), replay).run
    if not again or again.problem:
        kind = LabError if again and again.problem_blame is Party.LAB else ConfigError
        raise kind(f"cannot run {attempt.id} again: {again.problem if again else 'see above'}")
    if again.interrupted:
        raise KeyboardInterrupt
    outcome = replay.outcome or _without_a_failure(again, attempt)
    write_folder(out, outcome, again, good)
    return outcome


def describe(outcome: Outcome, out: Path) -> str:
    if not outcome.trial:
        return f"No program: {outcome.missing}\nWhat is known is in {out / README}"
    tally = f"in {outcome.trial.failed_runs} of {outcome.trial.runs} runs"
    return f"Reproduced {tally}: {out / SOURCE}, {outcome.trial.program.lines} lines. See {out / README}"


def _request(run: Run, attempt: Attempt, given: RunRequest) -> RunRequest:
    request = RunRequest((_file_of(attempt.id),), seed=run.seed, soak=True, rounds=Rounds(ROUNDS, restarts_first=False))
    if not run.via:
        return replace(request, sim=True, fault=run.fault or None, sim_setting=tuple(run.sim_settings), rounds=None)
    build = given.build or (Path(run.build_folder) if run.build_folder else None)
    if build and not given.build and (not build.is_dir() or Build(build).stamp() != run.build_stamp):
        raise ConfigError(f"{build} no longer holds the build of that run", "name its folder with --build")
    via = given.via or (run.via if run.via in ("ssh", "serial") else None)
    return replace(
        request, boards=given.boards, bench=given.bench or (attempt.bench or run.bench,), via=via, build=build
    )


def _file_of(test: str) -> str:
    """A test of the user's own has its id from where the run was started, or from a folder above that."""
    file = test.partition("::")[0]
    if file.partition("/")[0] in api_entries():
        return file
    if not (found := [path for folder in (Path.cwd(), *Path.cwd().parents) if (path := folder / file).is_file()]):
        raise ConfigError(f"there is no {file} here", "run this in the folder in which that run was started")
    return str(found[0])


def _without_a_failure(again: Run, attempt: Attempt) -> Outcome:
    if trouble := next((each for each in again.tests if each.outcome == "error"), None):
        if trouble.party is Party.TEST and "TypeError" in trouble.message:  # which it did not have in the run itself
            advice = "the test seems to hand a result to a function that hil cannot watch; write int(n) or float(x)"
            return Outcome(attempt, missing=f"{advice}:\n{trouble.message}")
        kind = LabError if trouble.party is Party.LAB else ConfigError
        raise kind(f"cannot run {attempt.id} again: {trouble.message}")
    return Outcome(attempt, missing=f"run by itself, the test did not fail again ({again.totals})")
