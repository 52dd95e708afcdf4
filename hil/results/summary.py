"""How a run ends on a terminal."""

from collections import Counter
from collections.abc import Iterator
from textwrap import indent

from hil.results.model import OUTCOMES, Run

_LISTED = 5


def problems(run: Run) -> Iterator[str]:
    """Failures and lab trouble, each cause once."""
    for first, *others in run.by_cause("failed", "error"):
        known = f" (known: {first.known})" if first.known else ""
        label = "FAILED" if first.outcome == "failed" else first.heading.upper()
        yield f"\n{label} {first.id}{known}\n{indent(first.message, '  ')}"
        if others:
            yield f"  The same cause in {len(others)} more:"
            yield from (f"    {attempt.id}" for attempt in others[:_LISTED])
            yield from [f"    and {len(others) - _LISTED} others"] * (len(others) > _LISTED)


def by_area(run: Run) -> Iterator[str]:
    areas: dict[str, Counter[str]] = {}
    for attempt in run.tests:
        areas.setdefault(attempt.area, Counter())[attempt.outcome] += 1
    if not areas:
        return
    width = max(map(len, areas))
    yield f"\n{'':{width}}" + "".join(f"{outcome:>9}" for outcome in OUTCOMES)
    for area, counts in sorted(areas.items()):
        yield (f"{area:{width}}" + "".join(f"{counts[outcome] or '':>9}" for outcome in OUTCOMES)).rstrip()
    if skipped := run.by_cause("skipped"):
        yield ""
        for group in skipped[: 2 * _LISTED]:
            yield f"Skipped {len(group)}: " + group[0].message.replace("\n  To fix:", ";")
        yield from ["More reasons are in the report."] * (len(skipped) > 2 * _LISTED)


def last_line(run: Run) -> str:
    where = (
        f"SIMULATED, because {run.why_simulated}" if run.target == "simulator" else f"Bench {run.bench}{run.of_build}"
    )
    return f"{where}. {'INTERRUPTED' if run.interrupted else run.verdict}: {run.totals} in {run.duration:.1f} s"
