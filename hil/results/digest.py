"""A run and its changes in a few lines: for a terminal, and as Markdown for mail or a CI page."""

import re
from textwrap import indent

from hil.results.compare import Changes
from hil.results.model import Run
from hil.text import printable

_LISTED = 40


def as_text(run: Run, changes: Changes) -> str:
    lines = [f"{run.title}{run.of_build}: {_verdict(run)}, {run.totals}", _basis(run, changes)]
    if run.build_failed:
        lines += ["", run.problem]
    for title, entries in changes.sections:
        lines += [
            "",
            f"{title}:",
            *(f"  {subject}{': ' * bool(remark)}{remark}" for subject, remark in entries[:_LISTED]),
        ]
        lines += [f"  and {len(entries) - _LISTED} more"] * (len(entries) > _LISTED)
    return printable("\n".join(lines)) + "\n"


def as_markdown(run: Run, changes: Changes) -> str:
    lines = [
        f"## {_literal(run.title + run.of_build)}: {_verdict(run)}",
        "",
        f"{run.totals}. {_literal(_basis(run, changes))}",
    ]
    if run.build_failed:
        lines += ["", indent(run.problem, "    ")]
    for title, entries in changes.sections:
        lines += [
            "",
            f"### {title}",
            "",
            *(f"- {_code(subject)} {_literal(remark)}".rstrip() for subject, remark in entries[:_LISTED]),
        ]
        lines += [f"- and {len(entries) - _LISTED} more"] * (len(entries) > _LISTED)
    return printable("\n".join(lines)) + "\n"


def _verdict(run: Run) -> str:
    return f"{run.verdict}, interrupted" if run.interrupted else run.verdict


def _basis(run: Run, changes: Changes) -> str:
    if run.build_failed:
        return "The build does not boot."
    if not changes.against:
        return "There is no earlier run to compare with."
    return f"Compared with {changes.against}{'.' if changes.entries else ': nothing has changed.'}"


def _literal(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>&|~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _code(text: str) -> str:
    return "`" + " ".join(text.replace("`", "'").split()) + "`"
