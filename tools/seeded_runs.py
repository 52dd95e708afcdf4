"""Run tests on a changed simulator, each run in a process of its own."""

import importlib
import multiprocessing
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.pool import Pool
from pathlib import Path

import pytest

from hil.bench.api import all_apis
from hil.fixtures.selection import result_id
from hil.results.model import Attempt, Run, deciding, read_run
from hil.run_request import RunRequest
from hil.runner import in_process
from hil.verdict.judge import Outcome

_PRELOADED = (
    *("allure_pytest.plugin", "hypothesis.stateful"),
    *("hil.fixtures.allure_output", "hil.fixtures.secrets", "hil.fixtures.session", "hil.results.html"),
)


def workers() -> Pool:
    """What every run needs is loaded before the fork. A run leaves its test modules behind, so no process makes two."""
    for module in _PRELOADED:
        importlib.import_module(module)
    for api in all_apis():
        api.mutants()
    return multiprocessing.get_context("fork").Pool(maxtasksperchild=1)


@dataclass
class _Only:
    """Unlike an id on pytest's command line, this lets a mutant's settings take a case away."""

    cases: Sequence[str]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if result_id(item) in self.cases]


def run_suite(suite: str, mutant: str | None, *arguments: str) -> Run:
    """`arguments` are pytest's."""
    return _run((suite,), mutant, arguments)


def run_cases(mutant: str, cases: Sequence[str], *arguments: str) -> Run:
    """Only their files are collected."""
    files = sorted({case.partition("::")[0] for case in cases})
    return _run(files, mutant, arguments, _Only(cases))


def _run(tests: Sequence[str], mutant: str | None, arguments: Sequence[str], *plugins: object) -> Run:
    with tempfile.TemporaryDirectory() as out, open(os.devnull, "w") as silence:
        os.dup2(silence.fileno(), 1)
        in_process.run(RunRequest(tuple(tests), tuple(arguments), sim=True, fault=mutant, out=Path(out)), *plugins)
        return read_run(Path(out))


def verdicts(run: Run, outcome: Outcome) -> dict[str, Attempt]:
    """The cases with this outcome, in the order of the run."""
    decided = {case: deciding(attempts) for case, attempts in run.by_test().items()}
    return {case: attempt for case, attempt in decided.items() if attempt.outcome == outcome}
