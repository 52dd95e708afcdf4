"""`hil certify`."""

import json
import shutil
import time
from argparse import Namespace
from datetime import date
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hil.bench.choose import tell
from hil.bench.identity import SIMULATED_KEY, bench_identity
from hil.bench.suite_identity import suite_identity
from hil.certificate.package import CLAIM, MAX_CONTENT, open_package, write_package
from hil.certificate.release import find_release
from hil.certificate.signing import fingerprint, read_private_key
from hil.certificate.verdict import Claim, Finding, assess, release_of
from hil.cli import INTERRUPTED
from hil.cli.board import one_bench
from hil.cli.pytest_runner import run_pytest, targets
from hil.cli.run import as_arguments
from hil.cli.verify import describe
from hil.errors import ConfigError
from hil.fixtures.selection import suite_id
from hil.results.folder import LOGS
from hil.results.html import render, report_html
from hil.results.junit import junit_xml
from hil.results.known import Listed, read_listed
from hil.results.model import RESULTS_FILE, Run, deciding, parse_run, read_run

KEPT_LOG = 8 * 2**20  # the end of each, so that a chatty board cannot make a package too large to verify


class _Sitting:
    """The results and logs so far, over however many runs."""

    def __init__(self) -> None:
        self.run: Run | None = None
        self.logs: dict[str, bytes] = {}

    def take_package(self, path: Path) -> None:
        with open_package(path) as package:
            self.run = parse_run(package.read(RESULTS_FILE), path)
            self.logs = {name: package.read(name, MAX_CONTENT) for name in package.names if name.startswith(f"{LOGS}/")}

    def take_folder(self, folder: Path) -> None:
        later = read_run(folder)
        for path in sorted((folder / LOGS).glob("*.log")):
            name = f"{LOGS}/{path.name}"
            self.logs[name] = (self.logs.get(name, b"") + path.read_bytes())[-KEPT_LOG:]
        if not self.run:
            self.run = later if later.selected else None
            return
        self.check_identity(later.identity, partly=True)
        earlier = self.run.by_test()
        for attempt in later.tests:
            attempt.attempt += len(earlier.get(attempt.id, ()))
        self.run.tests += later.tests
        self.run.identity |= later.identity
        self.run.duration += later.duration
        self.run.complete = set(self.run.selected) <= set(self.run.by_test())

    def check_identity(self, now: dict[str, str], *, partly: bool = False) -> None:
        """A run that never reached the boards knows only part of it."""
        then = self.run.identity if self.run and self.decided() else {}
        names = now.keys() & then.keys() if partly or not then else now.keys() | then.keys()
        if changed := sorted(name for name in names if now.get(name) != then.get(name)):
            raise ConfigError(
                f"cannot resume: the identity has changed ({', '.join(changed)})", "certify afresh, without --resume"
            )

    def decided(self) -> set[str]:
        tests = self.run.by_test() if self.run else {}
        return {test for test, attempts in tests.items() if deciding(attempts).outcome in ("passed", "failed")}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        decided = self.decided()
        items[:] = [item for item in items if suite_id(item) not in decided]


def certify(options: Namespace) -> int:
    out: Path = options.out
    key, waivers = options.key and read_private_key(options.key), read_listed(options.waivers)
    sitting, work = _Sitting(), out.with_name(f"{out.name}.unfinished")
    if out.is_dir():
        raise ConfigError(f"{out} is a folder", "name a file, such as certificate.zip")
    if options.resume:
        _resume(sitting, out, work)
    api = _check_bench(options, sitting)
    if not options.resume and out.exists():
        tell(f"The earlier package is now {out.rename(out.with_stem(f'{out.stem}.earlier-{time.time_ns()}'))}")
    status = 0
    if not sitting.run or set(sitting.run.selected) - sitting.decided():
        if sitting.run:  # so that the folder holds only what the package does not
            _pack(sitting, options, key, waivers)
        options.out = work
        status = run_pytest(targets([api]), as_arguments(options, "hil-"), sitting)
        options.out = out
        if status == 2 and not ((work / RESULTS_FILE).exists() and read_run(work).tests):
            return status
        sitting.take_folder(work)
    if not sitting.run:
        return status
    finding = _pack(sitting, options, key, waivers)
    shutil.rmtree(work, ignore_errors=True)
    print(
        f"\n{describe(finding)}\nWrote {out}{'' if key else ', unsigned'}: {finding.verdict}"
        + ". Go on with --resume." * (finding.verdict == "incomplete")
    )
    return INTERRUPTED if status == INTERRUPTED else 1 if finding.failed else 3 if finding.open else 0


def _resume(sitting: _Sitting, out: Path, work: Path) -> None:
    if out.exists():
        sitting.take_package(out)
    if (work / RESULTS_FILE).exists():  # left by a run that was killed
        sitting.take_folder(work)
    if not sitting.run:
        raise ConfigError(f"there is nothing to resume in {out}", "leave out --resume")


def _check_bench(options: Namespace, sitting: _Sitting) -> str:
    """Returns its API. All that would make the run pointless is found out here, before it."""
    with one_bench(options) as bench:
        options.bench, api, identity = [bench.name], bench.api, suite_identity(bench.api)
        if not api.has_suite or not find_release(api, identity.get(f"suite {api.name}", "")):
            raise ConfigError(f"the {api.name} suite is not that of a release", "certify with an unmodified hil")
        if sitting.run and (sitting.run.bench, sitting.run.api_version) != (bench.name, bench.api_version):
            raise ConfigError(
                f"cannot resume: that was bench {sitting.run.bench}, version {sitting.run.api_version}",
                "leave out --resume",
            )
        bench.check_files()
        bench.lock.acquire(tell)
        bench.connect()
        identity |= bench_identity(bench, with_api=True)
    if SIMULATED_KEY in identity:
        raise ConfigError(f"a simulation cannot be certified: {identity[SIMULATED_KEY]}", "use the vendor's SDK")
    sitting.check_identity(identity)
    return api.name


def _pack(sitting: _Sitting, options: Namespace, key: Ed25519PrivateKey | None, waivers: Listed) -> Finding:
    run = sitting.run
    assert run
    finding = assess(run, waivers, today := date.today())
    claim = Claim(format=1, verdict=finding.verdict, issued=today, waivers=waivers)
    signer = key and fingerprint(key.public_key())
    texts = {
        "certificate.html": render(
            "certificate.html", run, claim=claim, finding=finding, release=release_of(run), signer=signer
        ),
        CLAIM: claim.model_dump_json(indent=1),
        RESULTS_FILE: run.model_dump_json(indent=1),
        "identity.json": json.dumps(run.identity, indent=1),
        "junit.xml": junit_xml(run),
        "report.html": report_html(run),
    }
    write_package(options.out, {name: text.encode() for name, text in texts.items()} | sitting.logs, key)
    return finding
