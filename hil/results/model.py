"""results.json. Later releases must keep reading this format, so every field beyond the first few has a default."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from hil.errors import ConfigError
from hil.verdict.judge import FailureKind, Outcome, clean_attempts_owed
from hil.verdict.parties import Party, exit_code

OUTCOMES: tuple[Outcome, ...] = ("passed", "failed", "error", "skipped")
RESULTS_FILE = "results.json"
BOOT_TEST = "hil::the build boots"
"""Stands for a build that does not boot, in the reports that know only tests."""
_HEADINGS = {
    Party.PRODUCT: "Product failure",
    Party.SETUP: "Wrong set-up",
    Party.TEST: "Test error",
    Party.LAB: "Lab trouble",
}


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


def _with_values(measurements: Any) -> Any:
    """Release 0.1.0 wrote null for an infinite value."""
    if not isinstance(measurements, list):
        return measurements
    return [each for each in measurements if not (isinstance(each, dict) and each.get("value", 0) is None)]


class Resume(Record):
    started: str
    after: int
    """How many attempts there were by then."""
    configuration: str = ""


class Attempt(Record):
    """One go at one test."""

    id: str
    outcome: Outcome
    requirements: list[str] = []
    duration: float = 0
    message: str = ""
    attempt: int = 1
    round: int = 0
    """From 1, in a run that goes through its tests several times."""
    bench: str = ""
    """Where it ran, if several benches shared the run."""
    blame: Party | None = None
    """Whose fault a failure or an error is. An error that names nobody is the lab's."""
    also_blamed: list[Party] = []
    """Mistakes of the test or the set-up besides. They count where a known failure does not."""
    failures: list[str] = []
    """The parts of the message that tell what the product did wrong."""
    kinds: list[FailureKind] = []
    died: bool = False
    """Whether a board died in it, with nothing to explain that."""
    cause: str = ""
    """The same for failures that look alike."""
    known: str = ""
    """The reason, if this is a listed known failure."""
    observations: dict[str, str] = {}
    coverage: dict[str, str] = {}
    """How far its searches and loops got."""
    measurements: Annotated[list[Measured], BeforeValidator(_with_values)] = []
    codes: list[str] = []
    calls: list[str] = []
    """The last calls, unless it passed."""
    logs: dict[str, str] = {}
    """What the boards logged meanwhile, unless it passed."""

    @property
    def area(self) -> str:
        return area_of(self.id)

    @property
    def party(self) -> Party | None:
        if self.outcome == "error":
            return self.blame or Party.LAB
        return Party.PRODUCT if self.outcome == "failed" else None

    @property
    def heading(self) -> str:
        return _HEADINGS[self.party] if self.party else self.outcome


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
    """What kept the run as a whole from being made as asked."""
    problem_blame: Party = Party.SETUP
    interrupted: bool = False
    notes: list[str] = []
    hil_version: str = ""
    api: str = ""
    api_version: str = ""
    via: str = ""
    build: str = ""
    """The name of the build's folder, if the build is known."""
    build_folder: str = ""
    """Its path, for `hil bisect`. A certificate leaves it out."""
    build_stamp: str = ""
    """Tells whether the folder still holds the same files."""
    started: str = ""
    duration: float = 0
    seed: int = 0
    fault: str = ""
    sim_settings: list[str] = []
    """As --fault and --sim-setting gave them."""
    identity: dict[str, str] = {}
    configuration: str = ""
    """Of a run for a certificate: the bench, as boards.yaml has it."""
    resumes: list[Resume] = []
    selection: str = ""
    """Equal for two runs that were asked for the same tests."""
    selected: list[str] = []
    requirements: dict[str, Cited] = {}
    codes: dict[str, str] = {}
    """Each documented return code, and how a lab can get to see it."""
    tests: list[Attempt]

    @property
    def title(self) -> str:
        return f"SIMULATED {self.bench}" if self.target == "simulator" else self.bench

    @property
    def of_build(self) -> str:
        """To follow the bench's name."""
        return f", build {self.build}" if self.build else ""

    @property
    def build_failed(self) -> bool:
        """Whether `problem` tells of a build that does not boot."""
        return bool(self.problem) and self.problem_blame is Party.PRODUCT

    @property
    def failed_boot(self) -> Attempt | None:
        """A build that does not boot, for reports that can show only tests."""
        return Attempt(id=BOOT_TEST, outcome="failed", message=self.problem) if self.build_failed else None

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(attempt.outcome for attempt in self.tests)

    @property
    def blamed(self) -> set[Party]:
        parties = {party for attempt in self.tests if (party := attempt.party) and not attempt.known}
        parties |= {party for attempt in self.tests if attempt.known for party in attempt.also_blamed}
        if self.problem:
            return parties | {self.problem_blame}
        if not self.complete:
            return parties or {Party.LAB}
        return parties if parties or self.counts["passed"] or self.counts["failed"] else {Party.SETUP}

    @property
    def exit_code(self) -> int:
        return exit_code(self.blamed, interrupted=self.interrupted)

    @property
    def verdict(self) -> str:
        blamed = self.blamed
        if Party.PRODUCT in blamed:
            return "FAILED"
        if blamed and not (self.problem or any(each.outcome == "error" or each.also_blamed for each in self.tests)):
            return "NOTHING TESTED" if self.complete else "INCOMPLETE"
        return next((_HEADINGS[party].upper() for party in Party if party in blamed), "PASSED")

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

    def repeated(self) -> dict[str, list[Attempt]]:
        return {test: attempts for test, attempts in self.by_test().items() if len(attempts) > 1}

    def undecided(self) -> set[str]:
        """The tests that a certificate has no verdict for yet."""
        attempts = self.by_test()
        return {test for test in self.selected if not is_decided(attempts.get(test, []))}

    def by_cause(self, *outcomes: Outcome) -> list[list[Attempt]]:
        """The largest group first."""
        groups: dict[tuple[str, str], list[Attempt]] = {}
        for attempt in self.tests:
            if attempt.outcome in outcomes:
                groups.setdefault((attempt.outcome, attempt.cause or attempt.message), []).append(attempt)
        return sorted(groups.values(), key=lambda group: (outcomes.index(group[0].outcome), -len(group)))


def deciding(attempts: Sequence[Attempt]) -> Attempt:
    """The attempt that stands for a test: a failure is hidden neither by a later pass nor by a known failure."""
    failures = [attempt for attempt in attempts if attempt.outcome == "failed"]
    return min(failures, key=lambda attempt: bool(attempt.known), default=attempts[-1])


def is_decided(attempts: Sequence[Attempt]) -> bool:
    """For a certificate."""
    outcome = deciding(attempts).outcome if attempts else None
    return outcome == "failed" or (outcome == "passed" and not clean_attempts_owed(attempts))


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
