"""`hil nightly`."""

import os
import time
from argparse import ArgumentError, ArgumentParser, Namespace
from collections.abc import Mapping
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
lazy from hil.repro.nights import make_for_night

KNOWN_FAILURES = "known-failures.yaml"


def nightly(options: Namespace) -> int:
    """cron mails latest.md whatever happens, so it never holds an earlier night's verdict."""
    latest = options.history / "latest.md"
    _replace_summary(latest, "## NOT FINISHED\n\nThis night's run is still going, or was killed.\n")
    try:
        return _run_the_night(request_of(options), History(options.history), latest, options)
    except (HilError, OSError, KeyboardInterrupt) as error:
        _replace_summary(latest, f"## ENDED EARLY\n\n{indent(clean(str(error)) or 'It was interrupted.', '    ')}\n")
        raise


def note_wrong_command_line(argv: list[str]) -> None:
    parser = ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--history", type=Path)
    with suppress(ArgumentError, OSError):
        if (history := parser.parse_known_args(argv)[0].history) and (history / "latest.md").exists():
            _replace_summary(history / "latest.md", "## ENDED EARLY\n\nThe command line of `hil nightly` is wrong.\n")


def _run_the_night(request: RunRequest, history: History, latest: Path, options: Namespace) -> int:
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
        added: dict[str, tuple[Run, Night]] = {}
        codes = [result.exit_code for result in results.values()]
        for name, result in results.items():
            try:
                added[name] = _add(history, night / name, result.run, notes) if result.run else _not_started(name)
            except (HilError, OSError) as error:  # the verdict must be told all the same; the next night adds the run
                assert result.run
                added[name] = (result.run, _only_a_note("not added to the history", str(error)))
                codes.append(exit_code({getattr(error, "party", Party.LAB)}))
            if not result.run and not result.exit_code:
                codes.append(exit_code({Party.SETUP}))
    codes += _write_summary(added, latest, night)  # first, so that the verdict does not wait for the programs
    if options.repro_minutes and any(each.changes.new_causes for _, each in added.values()):
        _add_reproducers(added, night, request.boards, time.monotonic() + 60 * options.repro_minutes)
        codes += _write_summary(added, latest, night)
    texts = (f"\n{as_text(run, each.changes)}" for run, each in added.values())
    print(*texts, printable(f"\nSummary: {night / 'summary.md'}"), sep="")
    if options.prune_logs is not None:
        print(f"Removed the logs of {history.prune_logs(options.prune_logs)} older runs.")
    return combined(codes)


def _write_summary(added: Mapping[str, tuple[Run, Night]], latest: Path, night: Path) -> list[int]:
    """Returns an exit code for each file that cannot be written."""
    summary, codes = "\n".join(as_markdown(run, each.changes) for run, each in added.values()), []
    for path in (latest, night / "summary.md"):
        try:
            _replace_summary(path, summary)
        except OSError as error:
            tell(f"cannot write {path}: {error.strerror}")
            codes.append(exit_code({Party.LAB}))
    return codes


def _add_reproducers(added: Mapping[str, tuple[Run, Night]], night: Path, boards: Path | None, deadline: float) -> None:
    """Nothing that happens here changes the night's verdict."""
    with suppress(KeyboardInterrupt, OSError):
        for name, (run, each) in added.items():
            each.reproducers = make_for_night(
                night / name, run, list(each.changes.new_causes.values()), boards, deadline
            )
            for test, made in each.reproducers.items():
                remark = str(night / name / made.folder) if made.has_program else f"none: {made.remark}"
                each.changes.add("reproducers", test, remark)
            if each.reproducers:
                write_report(night / name, run, each)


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


def _add(history: History, folder: Path, run: Run, notes: list[str]) -> tuple[Run, Night]:
    changes, trends = history.add(folder, run)
    for note in (*notes, *run.notes):
        changes.add("notes", run.bench, note)
    if run.problem and not run.build_failed:
        changes.add("notes", "the run was not made as asked", run.problem)
    write_report(folder, run, night := Night(changes=changes, trends=trends))
    return run, night


def _not_started(bench: str) -> tuple[Run, Night]:
    run = Run(format=1, target="boards", bench=bench, complete=False, problem="it did not start", tests=[])
    return run, _only_a_note(bench, f"the run did not start; `hil doctor --bench {bench}` says why")


def _only_a_note(subject: str, remark: str) -> Night:
    return Night(changes=Changes(entries={"notes": [(subject, remark)]}))


def _replace_summary(path: Path, body: str) -> None:
    text = f"# hil nightly, {date.today()}\n\n{body}"
    try:
        write_text(path, text)
    except OSError:  # on a full disk, the old file's room may be all that there is
        path.write_text(text, encoding="utf-8")
