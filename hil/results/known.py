"""Known failures and waivers: a list of tests, each with a reason and an expiry."""

from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import Field

from hil.config.document import read_document
from hil.config.schema import Section
from hil.config.validate import validate
from hil.results.model import Attempt


class Entry(Section):
    test: Annotated[str, Field(min_length=1)]
    """A test's id. Without its [...] part, it covers every case of the test."""
    reason: Annotated[str, Field(min_length=1)]
    expires: date
    """The last day on which it holds."""

    def covers(self, test: str) -> bool:
        return self.test in (test, test.partition("[")[0])


class Listed(Section):
    tests: tuple[Entry, ...] = ()

    def reason(self, attempt: Attempt, today: date | None = None) -> str:
        """Why this failure is accepted, or nothing."""
        valid = (entry for entry in self.tests if entry.covers(attempt.id) and entry.expires >= (today or date.today()))
        return next((f"{entry.reason} (until {entry.expires})" for entry in valid), "")


def read_listed(path: Path | None) -> Listed:
    if path is None:
        return Listed()
    document = read_document(path)
    if isinstance(document.data, list):  # the list by itself will do
        document.lines = {("tests", *location): line for location, line in document.lines.items()}
        document.data = {"tests": document.data}
    return validate(Listed, document.data or {}, document)
