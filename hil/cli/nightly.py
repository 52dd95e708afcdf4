"""`hil nightly`."""

import os
from argparse import ArgumentError, ArgumentParser, Namespace
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from textwrap import indent

from hil.bench.base import tell
from hil.cli.run import request_of
from hil.config.load import load_lab
from hil.errors import ConfigError, HilError
from hil.results.compare import Changes
from hil.results.digest import as_markdown, as_text
from hil.results.folder import new_folder
from hil.results.history import History
from hil.results.html import Night, write_report
from hil.results.known import read_listed
from hil.results.model import Run, read_run
from hil.run_request import RunRequest
from hil.runner.in_process import paths_of
from hil.runner.side_by_side import run_each
from hil.storage import write_text
from hil.text import clean, printable
from hil.verdict.parties import Party, combined, exit_code

KNOWN_FAILURES = "known-failures.yaml"


def nightly(options: Namespace) -> int:
    """cron mails latest.md whatever happens, so it never holds an earlier night's verdict."""
    latest = options.history / "latest.md"
    _replace_summary(latest, "## NOT FINISHED\n\nThis night's run is still going, or was killed.\n")
    try:
        return _run_the_night(request_of(options), History(options.history), latest, options.prune_logs)
    except (HilError, OSError, KeyboardInterrupt) as error:
        _replace_summary(latest, f"## ENDED EARLY\n\n{indent(clean(str(error)) or 'It was interrupted.', '    ')}\n")
        raise


def note_wrong_command_line(argv: list[str]) -> None:
    parser = ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--history", type=Path)
    with suppress(ArgumentError, OSError):
        if (history := parser.parse_known_args(argv)[0].history) and (history / "latest.md").exists():
            _replace_summary(history / "latest.md", "## ENDED EARLY\n\nThe command line of `hil nightly` is wrong.\n")


def _run_the_night(request: RunRequest, history: History, latest: Path, prune_after: int | None) -> int:
    lab = load_lab(request.boards, request.build)
    if not (benches := request.bench or tuple(lab.benches)):
        raise ConfigError(
            f"{lab.document.path} lists no bench, and a nightly run is never simulated", "`hil init` writes an example"
        )
    for name in set(benches) - set(lab.benches):
        lab.take(name)
    if not request.known_failures and (history.folder / KNOWN_FAILURES).exists():
        request = replace(request, known_failures=history.folder / KNOWN_FAILURES)
    read_listed(request.known_failures)  # a wrong file or name is told once, and in the summary
    paths_of(request.tests)
    notes = _take_up_abandoned_runs(history)
    night = new_folder(None, history.folder / "runs")
    with ExitStack() as stack:
        running = {name: history.expect(night / name) for name in benches}
        for descriptor in running.values():
            stack.callback(os.close, descriptor)
        requests = {name: replace(request, bench=(name,), out=night / name, rerun_failures=True) for name in benches}
        results = run_each(requests, running)
        added, codes = [], [result.exit_code for result in results.values()]
        for name, result in results.items():
            try:
                added.append(_add(history, night / name, result.run, notes) if result.run else _not_started(name))
            except (HilError, OSError) as error:  # the verdict must be told all the same; the next night adds the run
                assert result.run
                added.append((result.run, Changes(entries={"notes": [("not added to the history", str(error))]})))
                codes.append(exit_code({getattr(error, "party", Party.LAB)}))
            if not result.run and not result.exit_code:
                codes.append(exit_code({Party.SETUP}))
    summary = "\n".join(as_markdown(*each) for each in added)
    print(*(f"\n{as_text(*each)}" for each in added), printable(f"\nSummary: {night / 'summary.md'}"), sep="")
    for path in (latest, night / "summary.md"):
        try:
            _replace_summary(path, summary)
        except OSError as error:
            tell(f"cannot write {path}: {error.strerror}")
            codes.append(exit_code({Party.LAB}))
    if prune_after is not None:
        print(f"Removed the logs of {history.prune_logs(prune_after)} older runs.")
    return combined(codes)


def _take_up_abandoned_runs(history: History) -> list[str]:
    """Returns a note for each that cannot be read."""
    notes = []
    for folder in history.abandoned():
        try:
            run = read_run(folder)
        except ConfigError as damage:
            notes.append(f"an earlier night is left out of the history: {damage.cause}")
            history.give_up_on(folder)
        else:
            _add(history, folder, run, [])
    return notes


def _add(history: History, folder: Path, run: Run, notes: list[str]) -> tuple[Run, Changes]:
    changes, trends = history.add(folder, run)
    for note in (*notes, *run.notes):
        changes.add("notes", run.bench, note)
    if run.problem and not run.build_failed:
        changes.add("notes", "the run was not made as asked", run.problem)
    write_report(folder, run, Night(changes=changes, trends=trends))
    return run, changes


def _not_started(bench: str) -> tuple[Run, Changes]:
    run = Run(format=1, target="boards", bench=bench, complete=False, problem="it did not start", tests=[])
    return run, Changes(entries={"notes": [(bench, f"the run did not start; `hil doctor --bench {bench}` says why")]})


def _replace_summary(path: Path, body: str) -> None:
    text = f"# hil nightly, {date.today()}\n\n{body}"
    try:
        write_text(path, text)
    except OSError:  # on a full disk, the old file's room may be all that there is
        path.write_text(text, encoding="utf-8")
