"""results.json. Later releases must keep reading this format, so every field beyond the first few has a default."""

from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from hil.errors import ConfigError

Outcome = Literal["passed", "failed", "error", "skipped"]
OUTCOMES: tuple[Outcome, ...] = ("passed", "failed", "error", "skipped")
RESULTS_FILE = "results.json"


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Measured(Record):
    name: str
    value: float
    unit: str
    low: float | None = None
    high: float | None = None


class Cited(Record):
    section: str
    kind: str
    text: str
    untestable: str = ""


class Attempt(Record):
    """One go at one test."""

    id: str
    outcome: Outcome
    requirements: list[str] = []
    duration: float = 0
    message: str = ""
    attempt: int = 1
    bench: str = ""
    """Where it ran, if several benches shared the run."""
    cause: str = ""
    """The same for failures that look alike."""
    known: str = ""
    """The reason, if this is a listed known failure."""
    observations: dict[str, str] = {}
    measurements: list[Measured] = []
    codes: list[str] = []
    calls: list[str] = []
    """The last calls, unless it passed."""
    logs: dict[str, str] = {}
    """What the boards logged meanwhile, unless it passed."""

    @property
    def area(self) -> str:
        return area_of(self.id)


def area_of(test_id: str) -> str:
    folder, _, file = test_id.partition("::")[0].rpartition("/")
    return f"{folder}/{file.removeprefix('test_').removesuffix('.py')}".lstrip("/")


class Run(Record):
    format: Literal[1]
    target: Literal["simulator", "boards"]
    bench: str
    complete: bool
    """False until every selected test has an outcome."""
    why_simulated: str = ""
    problem: str = ""
    """What was wrong with the command line, the configuration or the collection."""
    hil_version: str = ""
    api: str = ""
    api_version: str = ""
    via: str = ""
    started: str = ""
    duration: float = 0
    seed: int = 0
    identity: dict[str, str] = {}
    selected: list[str] = []
    requirements: dict[str, Cited] = {}
    codes: dict[str, str] = {}
    """Each documented return code, and how a lab can get to see it."""
    tests: list[Attempt]

    @property
    def title(self) -> str:
        return f"SIMULATED {self.bench}" if self.target == "simulator" else self.bench

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(attempt.outcome for attempt in self.tests)

    @property
    def exit_code(self) -> int:
        """An interrupted run's 130 aside."""
        if any(attempt.outcome == "failed" and not attempt.known for attempt in self.tests):
            return 1
        counts = self.counts
        if self.problem:
            return 2
        return 3 if counts["error"] else 0 if counts["passed"] or counts["failed"] else 2

    @property
    def verdict(self) -> str:
        words = {0: "PASSED", 1: "FAILED", 2: "NOTHING TESTED", 3: "LAB TROUBLE"}
        if self.exit_code in (0, 2) and not self.complete and (self.tests or not self.problem):
            return "INCOMPLETE"
        return "WRONG SET-UP" if self.exit_code == 2 and self.problem else words[self.exit_code]

    @property
    def totals(self) -> str:
        return (
            ", ".join(f"{count} {outcome}" for outcome in OUTCOMES if (count := self.counts[outcome])) or "no test ran"
        )

    def by_test(self) -> dict[str, list[Attempt]]:
        attempts: dict[str, list[Attempt]] = {}
        for attempt in self.tests:
            attempts.setdefault(attempt.id, []).append(attempt)
        return attempts

    def by_cause(self, *outcomes: Outcome) -> list[list[Attempt]]:
        """The largest group first."""
        groups: dict[tuple[str, str], list[Attempt]] = {}
        for attempt in self.tests:
            if attempt.outcome in outcomes:
                groups.setdefault((attempt.outcome, attempt.cause or attempt.message), []).append(attempt)
        return sorted(groups.values(), key=lambda group: (outcomes.index(group[0].outcome), -len(group)))


def deciding(attempts: list[Attempt]) -> Attempt:
    """The attempt that stands for a test: a failure is never hidden by a later pass."""
    return next((attempt for attempt in attempts if attempt.outcome == "failed"), attempts[-1])


def parse_run(text: bytes | str, source: object) -> Run:
    try:
        return Run.model_validate_json(text)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        if first["loc"] == ("format",) and first["type"] != "missing":
            raise ConfigError(f"{source} comes from a later release of hil", "upgrade hil") from None
        where = ".".join(map(str, first["loc"]))
        raise ConfigError(f"{source} is not a results file: {where} {first['msg']}", "name a run's folder") from None


def read_run(path: Path) -> Run:
    """From a run's folder, or its results.json."""
    file = path / RESULTS_FILE if path.is_dir() else path
    try:
        return parse_run(file.read_bytes(), file)
    except OSError as error:
        inner = ", ".join(str(found.parent) for found in sorted(path.glob(f"*/{RESULTS_FILE}"))[-5:])
        raise ConfigError(
            f"cannot read {file}: {error.strerror}", f"name a run's folder: {inner}".rstrip(": ")
        ) from None
