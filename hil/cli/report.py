"""`hil report` and `hil compare`."""

from argparse import Namespace
from pathlib import Path

from hil.results.compare import compare_runs
from hil.results.digest import as_markdown, as_text
from hil.results.model import RESULTS_FILE, read_run
lazy from hil.results.allure_report import build_allure
lazy from hil.results.folder import write_derived_files


def compare(options: Namespace) -> int:
    before, after = read_run(options.before), read_run(options.after)
    changes = compare_runs(before, after)
    print((as_markdown if options.markdown else as_text)(after, changes), end="")
    return 1 if {"new_failures", "flaky"} & changes.entries.keys() else 0


def report(options: Namespace) -> int:
    given: Path = options.run.parent if options.run.name == RESULTS_FILE else options.run
    inner = [] if (given / RESULTS_FILE).exists() else sorted(path.parent for path in given.glob(f"*/{RESULTS_FILE}"))
    for folder in inner or [given]:
        write_derived_files(folder, run := read_run(folder))
        print(f"{run.title}: {folder / 'report.html'}")
        if options.allure:
            print(f"{run.title}: {build_allure(folder, run, options.history or _history_near(given))}")
    return 0


def _history_near(given: Path) -> Path:
    """The nightly history or hil-results folder that the run is in; or else the folder around it."""
    above = given.absolute().parents
    return next(
        (folder for folder in above if folder.name == "hil-results" or (folder / "history.sqlite").exists()), above[0]
    )
