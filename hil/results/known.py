"""Known failures and waivers: a list of tests, each with a reason and an expiry."""

from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from hil.config.document import read_document
from hil.config.schema import Section, one_or_more
from hil.config.validate import validate
from hil.results.model import Attempt, Run
from hil.verdict.judge import FailureKind


class Entry(Section):
    test: Annotated[str, Field(min_length=1)]
    """A test's id. Without its [...] part, it covers every case of the test."""
    reason: Annotated[str, Field(min_length=1)]
    expires: date
    """The last day on which it holds."""
    covers: Annotated[tuple[FailureKind, ...], BeforeValidator(one_or_more)] = ()
    """Which of a crash, a hang and a kernel failure it covers besides wrong answers."""
    text: str = ""
    """What the failure's message must contain."""

    def names(self, test: str) -> bool:
        return self.test in (test, test.partition("[")[0])

    def matches(self, attempt: Attempt) -> bool:
        # A crash brings wrong codes with it. Wrong answers alone, as of two subtests, are failures each by itself.
        has_text = [self.text in failure for failure in attempt.failures or [attempt.message]]
        is_its_kind = set(attempt.kinds) <= set(self.covers) and (any if attempt.kinds else all)(has_text)
        return attempt.outcome == "failed" and self.names(attempt.id) and is_its_kind


class Listed(Section):
    tests: tuple[Entry, ...] = ()

    def reason(self, attempt: Attempt, today: date | None = None) -> str:
        """Why this attempt's failure is accepted, or nothing."""
        valid = (entry for entry in self.tests if entry.matches(attempt) and entry.expires >= (today or date.today()))
        return next((f"{entry.reason} (until {entry.expires})" for entry in valid), "")

    def unused(self, run: Run, today: date) -> list[str]:
        """A remark on each entry that covers no failure of the run."""
        remarks = []
        for entry in self.tests:
            attempts = [attempt for attempt in run.tests if entry.names(attempt.id)]
            if entry.expires < today:
                remarks.append(f"{entry.test} expired on {entry.expires}")
            elif not attempts:
                remarks.append(f"{entry.test} matches nothing: no test of that name ran")
            elif not any(map(entry.matches, attempts)):
                failed = any(attempt.outcome == "failed" for attempt in attempts)
                why = "failed in another way" if failed else "did not fail"
                remarks.append(f"{entry.test} matches nothing: the test {why}")
        return remarks


def read_listed(path: Path | None) -> Listed:
    if path is None:
        return Listed()
    document = read_document(path)
    if isinstance(document.data, list):  # the list by itself will do
        document.lines = {("tests", *location): line for location, line in document.lines.items()}
        document.data = {"tests": document.data}
    return validate(Listed, document.data or {}, document)
