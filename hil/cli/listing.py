"""`hil list`."""

import contextlib
import io
from argparse import Namespace
from dataclasses import replace

import pytest

from hil.bench.api import Api, all_apis, find_api
from hil.cli.run import request_of
from hil.config.load import load_lab
from hil.errors import ConfigError
from hil.fixtures.selection import cited_ids, result_id
from hil.run_request import RunRequest
from hil.runner import in_process
from hil.text import clean


class _Collector:
    def __init__(self) -> None:
        self.tests: dict[str, list[str]] = {}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.tests = {result_id(item): cited_ids(item) for item in session.items}


def collect(request: RunRequest) -> dict[str, list[str]]:
    """Each test's id, and the requirements that it cites."""
    collector, printed = _Collector(), io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        result = in_process.run(replace(request, pytest_arguments=("--collect-only", "-qqq")), collector)
    if result.exit_code:
        raise ConfigError(printed.getvalue().strip().removeprefix("Exit: ") or "no test was found")
    return collector.tests


def tests_by_requirement(tests: dict[str, list[str]]) -> dict[str, list[str]]:
    """Without the cases of each test."""
    found: dict[str, dict[str, None]] = {}
    for test, cited in tests.items():
        for name in cited:
            found.setdefault(name, {})[test.partition("[")[0]] = None
    return {name: list(each) for name, each in found.items()}


def show(options: Namespace) -> int:
    if options.kind == "benches":
        for name, bench in load_lab(options.boards).benches.items():
            print(clean(f"{name}  {bench.api}  {', '.join(bench.boards)}"))
        return 0
    if options.boards:
        load_lab(options.boards)
    if options.kind is None:
        for test, cited in collect(request_of(options)).items():
            print(clean(f"{test}  {' '.join(cited)}".strip()))
        return 0
    apis = [find_api(name.partition("/")[0].lower()) for name in options.suites] or all_apis()
    if options.kind == "requirements":
        _show_requirements(apis)
    for api in apis:
        for name, how in api.codes.items() if options.kind == "codes" else ():
            print(f"{name:22}{how}")
        for mutant in api.mutants() if options.kind == "faults" else ():
            print(f"{mutant.name:40}{api.name:11}{f'breaks {mutant.breaks}' if mutant.breaks else 'lawful'}")
    return 0


def _show_requirements(apis: list[Api]) -> None:
    tests = tests_by_requirement(collect(RunRequest(tuple(api.name for api in apis), soak=True)))
    for requirement in (requirement for api in apis for requirement in api.catalogue.values()):
        print(str(requirement) + f" Since version {requirement.since}." * bool(requirement.since))
        for line in tests.get(requirement.id) or [f"no test: {requirement.untestable}"]:
            print(f"    {line}")
