"""report.html: one file that asks nothing of the network."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
from pydantic import ValidationError

from hil.results.compare import Changes, short, standing
from hil.results.model import Attempt, Cited, Measured, Record, Run
from hil.storage import write_text

REPORT, NIGHT = "report.html", "night.json"
_MINOR = re.compile(r"^(header|deployed|input|golden) | library (ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)[.-])")


class Reproducer(Record):
    folder: str = ""
    """Within the run's. Empty if nothing was written."""
    has_program: bool = False
    remark: str = ""
    """Why it has none."""


class Night(Record):
    """What only a history knows about a run. Kept beside it, so that its report can be made again."""

    changes: Changes = Changes()
    trends: dict[str, list[float]] = {}
    reproducers: dict[str, Reproducer] = {}
    """By test."""


@dataclass(frozen=True)
class Row:
    """Of the requirement matrix."""

    id: str
    cited: Cited
    tests: list[Attempt]

    @property
    def status(self) -> str:
        outcomes = {test.outcome for test in self.tests}
        worst = next((outcome for outcome in ("failed", "error", "passed", "skipped") if outcome in outcomes), None)
        return worst or ("not testable" if self.cited.untestable else "not run")

    @property
    def tally(self) -> str:
        return ", ".join(
            f"{count} {outcome}" for outcome, count in Counter(test.outcome for test in self.tests).items()
        )


def matrix(run: Run) -> list[Row]:
    rows = {name: Row(name, cited, []) for name, cited in run.requirements.items()}
    for attempt in standing(run).values():
        for name in attempt.requirements:
            rows.setdefault(name, Row(name, Cited(section="", kind="", text=""), [])).tests.append(attempt)
    return list(rows.values())


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(
        loader=loader,
        bytecode_cache=jinja2.FileSystemBytecodeCache(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["short"] = short
    return environment


def render(template: str, run: Run, **values: object) -> str:
    return _templates().get_template(template).render(run=run, matrix=matrix(run), **values)


def report_html(run: Run, night: Night | None = None) -> str:
    measured = [each for attempt in run.tests for each in attempt.measurements]
    by_unit: dict[str, list[Measured]] = {}
    for each in measured:
        if each.low is None and each.high is None:
            by_unit.setdefault(each.unit, []).append(each)
    return render(
        "report.html",
        run,
        night=night or Night(),
        seen=Counter(code for attempt in run.tests for code in attempt.codes),
        bounded=[each for each in measured if each.low is not None or each.high is not None],
        by_unit=by_unit,
        headline=_headline(run.identity),
    )


def write_report(folder: Path, run: Run, night: Night | None = None) -> None:
    if night:
        write_text(folder / NIGHT, night.model_dump_json())
    elif (folder / NIGHT).exists():
        try:
            night = Night.model_validate_json((folder / NIGHT).read_bytes())
        except ValidationError:
            note = (NIGHT, "it is damaged, so this report lacks the comparison with earlier nights")
            night = Night(changes=Changes(entries={"notes": [note]}))
    write_text(folder / REPORT, report_html(run, night))


def _headline(identity: dict[str, str]) -> dict[str, str]:
    """What tells one firmware from another, each value once. The whole identity is further down."""
    first_with: dict[str, str] = {}
    for name, value in identity.items():
        if not _MINOR.search(name):
            first_with.setdefault(value, name)
    return {name: value for value, name in list(first_with.items())[:12]}
