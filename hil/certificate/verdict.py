"""From a run and a must-pass list to a verdict. Issuing and verifying both use this."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from hil.bench.api import find_api
from hil.bench.identity import SIMULATED_KEY
from hil.certificate.release import Release, find_release
from hil.errors import HilError
from hil.registry import api_entries
from hil.results.known import Listed
from hil.results.model import Record, Run, deciding, is_decided
from hil.verdict.judge import clean_attempts_owed
from hil.verdict.parties import Party


class Refused(HilError):
    """The results or the package cannot be trusted."""

    party = Party.PRODUCT


class Claim(Record):
    """certificate.json."""

    format: Literal[1]
    verdict: str
    issued: date
    waivers: Listed


@dataclass
class Finding:
    """Tests, each with a reason."""

    passed: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    waived: dict[str, str] = field(default_factory=dict)
    open: dict[str, str] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)
    blamed: set[Party] = field(default_factory=set)
    """For what failed or is open."""
    notes: list[str] = field(default_factory=list)

    def leave_open(self, test: str, reason: str, blame: Party = Party.LAB) -> None:
        self.open[test] = reason
        self.blamed.add(blame)

    @property
    def conformant(self) -> bool:
        return not self.failed and not self.open

    @property
    def verdict(self) -> str:
        if not self.conformant:
            return "not conformant" if self.failed else "incomplete"
        return "conformant with waivers" if self.waived else "conformant"


def release_of(run: Run) -> Release:
    if run.target != "boards" or run.why_simulated or SIMULATED_KEY in run.identity:
        raise Refused("the run was simulated, and a simulation cannot be certified")
    if run.api not in api_entries() or not find_api(run.api).has_suite:
        raise Refused(f"the API '{run.api}' is not installed here", "install the package that provides it")
    release = find_release(find_api(run.api), run.identity.get(f"suite {run.api}", ""))
    if not release or not release.came_with(run.hil_version) or run.api_version not in release.conditional:
        raise Refused(
            f"the suite is not the one that hil {run.hil_version} was released with",
            "use an unmodified hil; for a package from a later release, upgrade",
        )
    return release


def assess(run: Run, waivers: Listed, day: date) -> Finding:
    release, finding, attempts = release_of(run), Finding(), run.by_test()
    _check_selection(run, release)
    required = set(release.tests) - set(release.conditional[run.api_version])
    for test in run.selected:
        made = attempts.get(test, [])
        if not made and run.complete:
            raise Refused(f"the result of {test} is missing")
        numbered = [attempt.attempt for attempt in made] == list(range(1, len(made) + 1))
        if not numbered or any(is_decided(made[:count]) for count in range(1, len(made))):
            raise Refused(f"the result of {test} is repeated, or one of its attempts is missing")
        last = deciding(made) if made else None
        if not last:
            finding.leave_open(test, "the run ended before it")
        elif last.outcome == "failed" and (reason := waivers.reason(last, day)):
            finding.waived[test] = reason
        elif last.outcome == "failed":
            finding.failed[test] = last.cause
            finding.blamed.add(Party.PRODUCT)
        elif last.outcome != "error" and (owed := clean_attempts_owed(made)):
            finding.leave_open(test, f"a board died in it, so it needs {owed} more clean attempts")
        elif last.outcome == "passed":
            finding.passed[test] = ""
        elif last.outcome == "error" or test in required:
            finding.leave_open(test, last.message.partition("\n")[0], last.blame or Party.LAB)
        else:
            finding.not_run[test] = last.message.partition("\n")[0]
    finding.notes = [f"the waiver {note}" for note in waivers.unused(run, day)]
    return finding


def _check_selection(run: Run, release: Release) -> None:
    selected = set(run.selected)
    if unknown := [attempt.id for attempt in run.tests if attempt.id not in selected]:
        raise Refused(f"there is a result for {unknown[0]}, which is not on the list")
    if len(selected) != len(run.selected) or not selected >= set(release.tests):
        raise Refused("the tests that were run are not those of the must-pass list")
    models = {name.removeprefix("model ") for name in run.identity if name.startswith("model ")} - set(release.models)
    extra = Counter(test.partition("[")[0] for test in selected - set(release.tests))
    if set(extra) - set(release.per_model) or (
        models and any(extra[test] != len(models) for test in release.per_model)
    ):
        raise Refused("the tests that were run do not match the bench's models")
