"""Prove the suites: each seeded fault must fail a test that cites its requirement; no lawful variation may fail."""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from hil.bench.api import all_apis, find_api
from hil.cli import main as hil
from hil.results.model import read_run

Job = tuple[str, str, str | None]
"""A suite, a mutant, and the requirement that it breaks."""


def complaint(job: Job) -> str | None:
    suite, name, breaks = job
    with tempfile.TemporaryDirectory() as out, open(os.devnull, "w") as silence:
        os.dup2(silence.fileno(), 1)
        hil(["run", suite, "--fault", name, "--out", out, *(["--requirement", breaks, "--", "-x"] if breaks else [])])
        run = read_run(Path(out))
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
    options = parser.parse_args()
    apis = [find_api(name) for name in options.suites] or all_apis()
    jobs = [
        (api.name, mutant.name, mutant.breaks)
        for api in apis
        for mutant in api.mutants()
        if options.only in mutant.name
    ]
    for module in ("hil.cli.run", "allure_pytest.plugin", "hypothesis.stateful"):
        importlib.import_module(module)  # once, for every child
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        complaints = pool.map(complaint, jobs, chunksize=1)
    for text in filter(None, complaints):
        print(text)
    for api in apis:
        mine = [(breaks, text) for (suite, _, breaks), text in zip(jobs, complaints, strict=True) if suite == api.name]
        faults, lawful = ([text for breaks, text in mine if bool(breaks) is kind] for kind in (True, False))
        print(
            f"{api.name}: {faults.count(None)} of {len(faults)} faults caught,"
            f" {lawful.count(None)} of {len(lawful)} lawful variations passed"
        )
    return 1 if any(complaints) or not jobs else 0


if __name__ == "__main__":
    sys.exit(main())
