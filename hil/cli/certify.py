"""`hil certify`."""

import shutil
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hil.bench.api import find_api
from hil.bench.base import tell
from hil.bench.suite_identity import suite_identity
from hil.certificate.issue import issue, logs_in_folder, read_package
from hil.certificate.release import find_release
from hil.certificate.signing import read_private_key
from hil.certificate.verdict import Refused
from hil.cli.board import one_bench
from hil.cli.run import request_of
from hil.cli.verify import describe
from hil.errors import ConfigError
from hil.results.known import read_listed
from hil.results.model import RESULTS_FILE, Run, read_run
from hil.runner import in_process
from hil.verdict.parties import Party, exit_code


def certify(options: Namespace) -> int:
    out: Path = options.out
    key, waivers = options.key and read_private_key(options.key), read_listed(options.waivers)
    work = out.with_name(f"{out.name}.unfinished")
    if out.is_dir():
        raise ConfigError(f"{out} is a folder", "name a file, such as certificate.zip")
    run, logs = _what_there_is(out, work) if options.resume else (None, {})
    bench, api = _check_bench(options, run)
    if run:  # first, so that a kill at any later moment loses nothing
        _set_aside_another_package(out, run)
        issue(out, run, logs, key, waivers)
    _set_aside(work, keep=not run)
    interrupted, blamed = False, set[Party]()
    if not run or run.undecided():
        request = replace(request_of(options), tests=(api,), bench=(bench,), out=work, certifying=True, resumes=run)
        result = in_process.run(request)
        if not result.run or not _has_news(result.run, run):
            print(f"No test got a verdict, so {out} is {'unchanged' if out.exists() else 'not written'}.")
            return result.exit_code
        run, logs, interrupted = result.run, logs_in_folder(work, logs), result.run.interrupted
        blamed = {run.problem_blame} if run.problem else blamed
    _set_aside_another_package(out, run)
    finding = issue(out, run, logs, key, waivers)
    shutil.rmtree(work, ignore_errors=True)
    advice = ". Go on with --resume." if finding.verdict == "incomplete" else ""
    print(f"\n{describe(finding, run)}\nWrote {out}{'' if key else ', unsigned'}: {finding.verdict}{advice}")
    return exit_code(blamed | finding.blamed, interrupted=interrupted)


def _what_there_is(out: Path, work: Path) -> tuple[Run, dict[str, bytes]]:
    """A folder that a killed run has left holds every attempt, and only the logs since the package."""
    packed, logs = read_package(out) if out.exists() else (None, {})
    if (work / RESULTS_FILE).exists() and (run := read_run(work)).selected:
        is_the_same_run = packed is not None and packed.started == run.started
        if is_the_same_run or _has_news(run, None):
            return run, logs_in_folder(work, logs if is_the_same_run else {})
    if not packed:
        raise ConfigError(f"there is nothing to resume in {out}", "leave out --resume")
    return packed, logs


def _check_bench(options: Namespace, earlier: Run | None) -> tuple[str, str]:
    """Returns the names of the bench and its API."""
    with one_bench(options) as bench:
        api = find_api(bench.api.name)
    suite = suite_identity(api)
    if not api.has_suite or not find_release(api, suite[f"suite {api.name}"]):
        raise ConfigError(f"the {api.name} suite is not that of a release", "certify with an unmodified hil")
    if earlier and (earlier.bench, earlier.api_version) != (bench.name, bench.api_version):
        raise ConfigError(
            f"cannot resume: that was bench {earlier.bench}, version {earlier.api_version}", "leave out --resume"
        )
    if earlier and bench.build and earlier.build != bench.build.name:
        raise ConfigError(f"cannot resume: that was {earlier.build or 'another build'}", "leave out --resume")
    if earlier and not suite.items() <= earlier.identity.items():
        raise ConfigError("cannot resume: that was another release of hil", "leave out --resume")
    return bench.name, api.name


def _has_news(run: Run, earlier: Run | None) -> bool:
    """False if it never got as far as testing: the set-up was wrong, or a first run's bench did not come up."""
    if earlier:
        return len(run.tests) > len(earlier.tests)
    return any(attempt.outcome in ("passed", "failed") or attempt.died for attempt in run.tests)


def _set_aside_another_package(out: Path, run: Run) -> None:
    with suppress(Refused):
        if not out.exists() or read_package(out)[0].started == run.started:
            return
    tell(f"The earlier package is now {out.rename(out.with_stem(f'{out.stem}.earlier-{time.time_ns()}'))}")


def _set_aside(work: Path, *, keep: bool) -> None:
    if keep and work.exists():
        tell(f"An unfinished run is now in {work.rename(work.with_name(f'{work.name}-{time.time_ns()}'))}")
    shutil.rmtree(work, ignore_errors=True)
