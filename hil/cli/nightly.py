"""`hil nightly`."""

import os
from argparse import Namespace
from datetime import date
from pathlib import Path

from hil.cli.side_by_side import run_each, worst
from hil.config.load import load_lab
from hil.errors import ConfigError
from hil.results.compare import Changes
from hil.results.digest import as_markdown, as_text
from hil.results.folder import new_folder
from hil.results.history import History
from hil.results.html import Night, write_report
from hil.results.known import Listed, read_listed
from hil.results.model import RESULTS_FILE, Run, read_run
from hil.storage import write_text

KNOWN_FAILURES = "known-failures.yaml"


def nightly(options: Namespace) -> int:
    lab = load_lab(options.boards)
    if not (benches := list(dict.fromkeys(options.bench or lab.benches))):
        raise ConfigError(
            f"{lab.document.path} lists no bench, and a nightly run is never simulated", "`hil init` writes an example"
        )
    for name in set(benches) - set(lab.benches):
        lab.take(name)
    history = History(options.history)
    if not options.known_failures and (history.folder / KNOWN_FAILURES).exists():
        options.known_failures = history.folder / KNOWN_FAILURES
    known = read_listed(options.known_failures and Path(options.known_failures))
    for folder in history.abandoned():
        _add(history, folder, known)
    night = new_folder(None, history.folder / "runs")
    folders = {name: night / name for name in benches}
    running = {name: history.expect(folder) for name, folder in folders.items()}
    options.rerun_failures = True
    statuses = run_each(options, folders, running)
    added = [
        _add(history, folder, known) if (folder / RESULTS_FILE).exists() else _not_started(name)
        for name, folder in folders.items()
    ]
    for descriptor in running.values():
        os.close(descriptor)
    for path in (night / "summary.md", history.folder / "latest.md"):
        write_text(path, f"# hil nightly, {date.today()}\n\n" + "\n".join(as_markdown(*each) for each in added))
    print(*(f"\n{as_text(*each)}" for each in added), f"\nSummary: {night / 'summary.md'}", sep="")
    if options.prune_logs is not None:
        print(f"Removed the logs of {history.prune_logs(options.prune_logs)} older runs.")
    return worst(statuses.values())


def _add(history: History, folder: Path, known: Listed) -> tuple[Run, Changes]:
    changes, trends = history.add(folder, run := read_run(folder))
    for entry in known.tests:
        if entry.expires < date.today():
            changes.add("notes", entry.test, f"its entry as a known failure expired on {entry.expires}")
    if run.problem:
        changes.add("notes", "the run was not made as asked", run.problem)
    write_report(folder, run, Night(changes=changes, trends=trends))
    return run, changes


def _not_started(bench: str) -> tuple[Run, Changes]:
    run = Run(format=1, target="boards", bench=bench, complete=False, problem="it did not start", tests=[])
    return run, Changes(entries={"notes": [(bench, f"the run did not start; `hil doctor --bench {bench}` says why")]})
