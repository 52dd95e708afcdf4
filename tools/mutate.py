"""Prove the suites: every seeded fault fails a test, every test is failed by one, and no lawful variation fails."""

import argparse
import sys
from multiprocessing.pool import Pool
from pathlib import Path

from hil.bench.api import Api, all_apis, find_api
from hil.results.model import Attempt, Run
from hil.sim.mutant import Mutant
from tools import reproduce
from tools.fault_table import FaultTable
from tools.learn import Learner
from tools.seeded_runs import run_cases, run_suite, verdicts, workers


def _details(attempts: list[Attempt]) -> str:
    return "".join(f"\n  {attempt.outcome} {attempt.id}: {attempt.message}" for attempt in attempts[:3])


def wrongly_failed(name: str, run: Run) -> str | None:
    if run.exit_code == 0 and run.complete:
        return None
    bad = [attempt for attempt in run.tests if attempt.outcome in ("failed", "error")]
    return f"WRONGLY FAILED {name}: {run.totals} {run.problem}{_details(bad)}"


def wrongly_skipped(variation: Mutant, run: Run, sound: Run) -> str | None:
    skipped_anyway = verdicts(sound, "skipped")
    skips = [
        attempt
        for case, attempt in verdicts(run, "skipped").items()
        if case not in skipped_anyway and not (variation.may_skip and variation.may_skip in attempt.message)
    ]
    return f"WRONGLY SKIPPED {variation.name}: {len(skips)} cases{_details(skips)}" if skips else None


def check_variations(pool: Pool, api: Api, sound: Run, only: str, every: int) -> bool:
    variations = [mutant for mutant in api.mutants() if not mutant.breaks and only in mutant.name]
    variations = variations[::every] if api.name == "cascade" else variations
    runs = pool.starmap(run_suite, [(api.name, variation.name) for variation in variations], chunksize=1)
    complaints = [
        complaint
        for variation, run in zip(variations, runs, strict=True)
        if (complaint := wrongly_failed(variation.name, run) or wrongly_skipped(variation, run, sound))
    ]
    passed = len(variations) - len(complaints)
    print(*complaints, f"{api.name}: {passed} of {len(variations)} lawful variations passed", sep="\n", flush=True)
    return not complaints


def check_faults(pool: Pool, table: FaultTable) -> bool:
    """Takes from the table what turns out to be untrue, and then asks it for its gaps."""
    jobs, complaints = [(fault, cases) for fault in table.faults if (cases := table.cases_of(fault))], []
    for (fault, cases), run in zip(jobs, pool.starmap(run_cases, jobs, chunksize=1), strict=True):
        for case in sorted(set(cases) - set(verdicts(run, "failed"))):
            table.pairs.remove((fault, case))
            complaints.append(
                f"NO LONGER FAILED {case}: by {fault} {run.problem}{_details(run.by_test().get(case, []))}"
            )
    complaints += table.gaps()
    if complaints:
        print(*complaints, sep="\n")
        print(
            f"To fix: run `python -m tools.mutate {table.suite} --learn`, and commit tools/failed_by."
            " What that still names needs a stricter test, or a new fault."
        )
    caught = len(table.faults) - len(table.uncaught_faults())
    failed = len(table.cites) - len(table.unfailed_cases())
    cases_failed = f", {failed} of {len(table.cites)} cases failed by one" if table.is_whole else ""
    print(f"{table.suite}: {caught} of {len(table.faults)} faults caught{cases_failed}", flush=True)
    return not complaints


def check_reproducers(pool: Pool, table: FaultTable, every: int, keep: Path | None) -> bool:
    """A sample leaves out the heartbeats, whose programs run in real time and need an idle machine."""
    faults = table.faults[::every]
    if every > 1:
        faults = [fault for fault in faults if not table.breaks[fault].startswith("CAS-HB-")]
    jobs = [(fault, cases, keep) for fault in faults if (cases := table.citing(fault))]
    programs = [made for made in pool.starmap(_reproduce_first_failure, jobs, chunksize=1) if made]
    return not programs or reproduce.report(programs, is_sample=every > 1 or not table.is_whole)


def _reproduce_first_failure(fault: str, cases: list[str], keep: Path | None) -> reproduce.Result | None:
    """The failure that a user meets first, which need not be a listed one."""
    run = run_cases(fault, cases, "-x")
    failure = next(iter(verdicts(run, "failed").values()), None)
    return reproduce.reproduce(fault, run, failure, keep) if failure else None


def prove(pool: Pool, api: Api, options: argparse.Namespace) -> bool:
    sound = pool.apply(run_suite, (api.name, None))
    if complaint := wrongly_failed(f"{api.name} with no fault", sound):  # such a test would seem to catch every fault
        print(complaint)
        return False
    table = FaultTable(api, sound, options.only)
    if options.learn:
        Learner(table, pool).learn()
    results = [check_faults(pool, table), check_variations(pool, api, sound, options.only, options.vary)]
    if api.name == "cascade" and options.reproduce > 0:
        results.append(check_reproducers(pool, table, options.reproduce, options.keep))
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--only", default="", metavar="TEXT", help="only mutants with this in their name")
    parser.add_argument(
        "--learn", action="store_true", help="first find what tools/failed_by lacks, and write it there"
    )
    parser.add_argument(
        "--reproduce", type=int, default=1, metavar="N", help="a C program of every N-th Cascade fault; 0 for none"
    )
    parser.add_argument("--vary", type=int, default=1, metavar="N", help="only every N-th Cascade variation")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to keep those programs")
    options = parser.parse_args()
    apis = [find_api(name) for name in options.suites] or all_apis()
    apis = [api for api in apis if any(options.only in mutant.name for mutant in api.mutants())]
    if not apis:
        parser.error(f"no mutant has '{options.only}' in its name")
    with workers() as pool:
        results = [prove(pool, api, options) for api in apis]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
