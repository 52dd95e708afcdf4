"""What changed between an earlier state of a bench and a run."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from statistics import median

from hil.results.model import Attempt, Record, Run, deciding
from hil.verdict.parties import Party

_VERDICTS = ("passed", "failed")
_LEAST_MARGIN = 0.25  # of the usual value, so that a few steady nights do not make noise look like news

TITLES = {
    "new_failures": "New failures",
    "flaky": "Flaky (failed, then passed; not a pass)",
    "reproducers": "C programs that show them",
    "still_failing": "Still failing",
    "known": "Known failures",
    "fixed": "Fixed",
    "no_verdict": "No verdict (lab trouble)",
    "test_errors": "No verdict (the test or the set-up is wrong)",
    "stopped": "Stopped running",
    "behaviours": "Recorded behaviours that changed",
    "outliers": "Outside the earlier spread",
    "identity": "What changed in the identity",
    "notes": "Notes",
}


class Changes(Record):
    """Each entry is a subject and a remark."""

    against: str = ""
    """Empty if there was nothing to compare with."""
    entries: dict[str, list[tuple[str, str]]] = {}
    new_causes: dict[str, str] = {}
    """A test for each cause of failure that the earlier run did not have."""

    def add(self, kind: str, subject: str, remark: str = "") -> None:
        self.entries.setdefault(kind, []).append((subject, remark))

    @property
    def sections(self) -> list[tuple[str, list[tuple[str, str]]]]:
        return [(title, self.entries[kind]) for kind, title in TITLES.items() if kind in self.entries]


def standing(run: Run) -> dict[str, Attempt]:
    return {test: deciding(attempts) for test, attempts in run.by_test().items()}


def figures(run: Run) -> dict[str, float]:
    """Latencies and throughputs, by name and unit. What has bounds of its own is judged by its test."""
    unbounded = (
        each for attempt in run.tests for each in attempt.measurements if each.low is None and each.high is None
    )
    return {f"{each.name} ({each.unit})": each.value for each in unbounded}


def compare(
    before: Mapping[str, Attempt],
    identity: Mapping[str, str],
    spread: Mapping[str, Sequence[float]],
    run: Run,
    against: str,
    expected: Container[str],
) -> Changes:
    """`expected` holds the tests of `before` that this run was asked for too."""
    changes, tests, troubles = Changes(against=against), run.by_test(), Counter[tuple[str, str]]()
    old_causes = {attempt.cause for attempt in before.values() if attempt.outcome == "failed"}
    for test, attempts in tests.items():
        now, earlier = deciding(attempts), before.get(test)
        if now.outcome == "failed" and not now.known and now.cause not in old_causes:
            changes.new_causes.setdefault(now.cause, test)
        if now.outcome == "error":
            troubles["no_verdict" if now.party is Party.LAB else "test_errors", now.cause] += 1
        elif kind := _kind(earlier, now, attempts):
            changes.add(kind, test, now.known or now.cause or now.message.partition("\n")[0])
        if earlier and earlier.outcome == now.outcome == "passed":
            for topic in dict.fromkeys([*earlier.observations, *now.observations]):
                if (old := earlier.observations.get(topic)) != (new := now.observations.get(topic)):
                    changes.add("behaviours", f"{test}: {topic}", f"{old or 'not recorded'} -> {new or 'not recorded'}")
    for (kind, cause), count in troubles.items():
        changes.add(kind, f"{count} test{'s' * (count > 1)}", cause)
    for test, earlier in before.items() if run.complete else ():
        if earlier.outcome in _VERDICTS and test in expected and test not in tests:
            changes.add("stopped", test, "it was not selected, or no longer exists")
    for name, value in figures(run).items():
        if values := spread.get(name):
            margin = max((max(values) - min(values)) / 2, _LEAST_MARGIN * median(values))
            if not min(values) - margin <= value <= max(values) + margin:
                changes.add("outliers", name, f"{value:.4g}; earlier {min(values):.4g} to {max(values):.4g}")
    for name in dict.fromkeys([*identity, *run.identity]) if identity and reached_the_bench(run) else ():
        if (old := identity.get(name)) != (new := run.identity.get(name)):
            changes.add("identity", name, f"{short(old or 'absent')} -> {short(new or 'absent')}")
    return changes


def compare_runs(before: Run, after: Run) -> Changes:
    spread = {name: [value] for name, value in figures(before).items()} if before.target == after.target else {}
    return compare(
        standing(before),
        before.identity,
        spread,
        after,
        f"{before.title}{before.of_build} of {before.started}",
        before.by_test(),
    )


def reached_the_bench(run: Run) -> bool:
    """Otherwise its identity is only half known."""
    return any(attempt.outcome in _VERDICTS for attempt in run.tests)


def short(value: str) -> str:
    return value[:19] if value.startswith("sha256:") else value


def _kind(earlier: Attempt | None, now: Attempt, attempts: list[Attempt]) -> str | None:
    was = earlier.outcome if earlier else None
    if now.outcome == "failed":
        if any(attempt.outcome == "passed" for attempt in attempts):
            return "flaky"
        return "known" if now.known else "still_failing" if was == "failed" else "new_failures"
    if now.outcome == "skipped":
        return "stopped" if was in _VERDICTS else None
    return "fixed" if was == "failed" else None
