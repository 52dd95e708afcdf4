"""Prove the suites: each seeded fault must fail a test that cites its requirement; no lawful variation may fail."""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hil.bench.api import all_apis, find_api
from hil.cli import main as hil
from hil.results.model import Run, read_run
from hil.sim.mutant import Mutant
from tools import reproduce


@dataclass(frozen=True)
class Job:
    suite: str
    name: str
    breaks: str | None
    """The requirement that a fault breaks."""
    reproduce: bool
    keep: Path | None


def attend(job: Job) -> tuple[str | None, reproduce.Result | None]:
    with tempfile.TemporaryDirectory() as out, open(os.devnull, "w") as silence:
        os.dup2(silence.fileno(), 1)
        chosen = ["--requirement", job.breaks, "--", "-x"] if job.breaks else []
        hil(["run", job.suite, "--fault", job.name, "--out", out, *chosen])
        run = read_run(Path(out))
    failure = next((attempt for attempt in run.tests if attempt.outcome == "failed"), None)
    made = reproduce.reproduce(job.name, run, failure, job.keep) if job.reproduce and failure else None
    return complaint(job.name, job.breaks, run), made


def complaint(name: str, breaks: str | None, run: Run) -> str | None:
    bad = [attempt for attempt in run.tests if attempt.outcome in ("failed", "error")]
    if breaks and any(attempt.outcome == "failed" and breaks in attempt.requirements for attempt in bad):
        return None
    if not breaks and run.exit_code == 0 and run.complete:
        return None
    details = "".join(f"\n  {attempt.outcome} {attempt.id}: {attempt.message}" for attempt in bad[:3])
    return (
        f"{'MISSED' if breaks else 'WRONGLY FAILED'} {name} ({breaks or 'lawful'}): {run.totals} {run.problem}{details}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--only", default="", metavar="TEXT", help="only mutants with this in their name")
    parser.add_argument(
        "--reproduce", type=int, default=1, metavar="N", help="a C program of every N-th Cascade fault; 0 for none"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to keep those programs")
    options = parser.parse_args()
    apis = [find_api(name) for name in options.suites] or all_apis()
    jobs = [
        Job(api.name, mutant.name, mutant.breaks, _is_sampled(api.name, mutant, at, options.reproduce), options.keep)
        for api in apis
        for at, mutant in enumerate(api.mutants())
        if options.only in mutant.name
    ]
    for module in ("hil.cli.run", "allure_pytest.plugin", "hypothesis.stateful"):
        importlib.import_module(module)  # once, for every child
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        results = pool.map(attend, jobs, chunksize=1)
    complaints, programs = [text for text, _ in results], [made for _, made in results if made]
    for text in filter(None, complaints):
        print(text)
    for api in apis:
        mine = [(job.breaks, text) for job, text in zip(jobs, complaints, strict=True) if job.suite == api.name]
        faults, lawful = ([text for breaks, text in mine if bool(breaks) is kind] for kind in (True, False))
        print(
            f"{api.name}: {faults.count(None)} of {len(faults)} faults caught,"
            f" {lawful.count(None)} of {len(lawful)} lawful variations passed"
        )
    is_sample = options.reproduce != 1 or bool(options.only)
    are_programs_good = not programs or reproduce.report(programs, is_sample=is_sample)
    return 1 if any(complaints) or not jobs or not are_programs_good else 0


def _is_sampled(suite: str, mutant: Mutant, position: int, every: int) -> bool:
    """A sample leaves out the heartbeats, whose programs run in real time and need an idle machine."""
    is_timed = (mutant.breaks or "").startswith("CAS-HB-")
    return suite == "cascade" and (every == 1 or (every > 1 and position % every == 0 and not is_timed))


if __name__ == "__main__":
    sys.exit(main())
