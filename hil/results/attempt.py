"""What results.json keeps of one attempt."""

import re
from collections.abc import Mapping
from dataclasses import asdict

from hil.bench.base import Bench
from hil.results.model import Attempt, Measured
from hil.text import clean
from hil.verdict.facts import KernelEvent
from hil.verdict.judge import Ruling

SHOWN_CALLS, SHOWN_LOG, LONGEST_CAUSE = 30, 12_000, 500
_PARTICULARS = re.compile(
    r"\(.*\)|^ *expected:.*|\b[0-9a-f]{2}( [0-9a-f]{2})+|(0x)?[0-9a-f]{8,}|\b\d+(\.\d+)?\b|'[^']*'", re.MULTILINE
)
_LAST_CALLED = re.compile(r"(?m)^(?: \+ +(?:where|and) .* = |  after: )\W*([A-Za-z_]\w*)\)?\(")


def attempt_record(
    ruling: Ruling, bench: Bench | None, log_marks: Mapping[str, int], heading: str = "", footing: str = ""
) -> Attempt:
    """All but which test it was. `log_marks` say where each of the bench's logs stood when it began."""
    text = clean(ruling.message)
    record = Attempt(
        id="",
        outcome=ruling.outcome,
        message="\n".join(filter(None, (clean(heading), text, clean(footing)))),
        blame=ruling.blame,
        also_blamed=list(ruling.also_blamed),
        failures=[clean(failure) for failure in ruling.failures],
        kinds=list(ruling.kinds),
        died=ruling.died,
        cause=_cause(text, ruling) if ruling.blame else "",
    )
    if not bench:
        return record
    journal = bench.journal
    record.observations = {clean(topic): clean(seen) for topic, seen in journal.observations.items()}
    for fact in bench.witness.evidence().facts:
        if isinstance(fact, KernelEvent) and not fact.from_kernel:
            record.observations[f"on the console of {fact.board}, but not from its kernel"] = clean(fact.line)
    record.coverage = {clean(topic): clean(extent) for topic, extent in journal.coverage.items()}
    record.measurements = [Measured(**asdict(measurement)) for measurement in journal.measurements]
    record.codes = sorted(journal.codes)
    if ruling.blame:
        record.calls = [
            clean(f"{call.board}: {call} -> {call.result or '(no result)'}")
            for call in journal.latest_calls()[-SHOWN_CALLS:]
        ]
        logs = {name: bench.logs[name].since(mark)[-SHOWN_LOG:] for name, mark in log_marks.items()}
        record.logs = {name: text for name, text in logs.items() if text}
    return record


def _cause(text: str, ruling: Ruling) -> str:
    first, *rest = text.split("\n")
    if ruling.outcome == "failed":
        first = _PARTICULARS.sub(
            "", "\n".join([first, *(line for line in rest[:2] if line.lstrip().startswith("got:"))])
        )
        if first.startswith("assert") and (called := _LAST_CALLED.search(text)):  # or all plain asserts would be alike
            first += f" after {called[1]}"
    return " ".join(first.split())[:LONGEST_CAUSE]
