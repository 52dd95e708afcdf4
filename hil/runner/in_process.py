"""Run pytest in this process, untouched by the user's pytest settings and plugins."""

import gc
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from hil.bench.api import all_apis, find_api
from hil.errors import ConfigError
from hil.fixtures import workers
from hil.fixtures.activation import COMMAND, SESSION
from hil.registry import api_entries
from hil.results.model import Run
from hil.run_request import RunRequest
from hil.verdict.parties import Party, exit_code

PACKAGE = Path(__file__).parent.parent
_UNUSED_PLUGINS = ("doctest", "pastebin", "unraisableexception", "threadexception")


@dataclass(frozen=True)
class RunResult:
    exit_code: int
    run: Run | None = None
    """None if it did not get as far as making its folder."""


class _Command:
    """Hands the request to hil's plugin, and takes the result from it."""

    __name__ = COMMAND

    def __init__(self, request: RunRequest) -> None:
        self.request = request
        self.result: RunResult | None = None

    def pytest_collection_finish(self) -> None:
        gc.freeze()  # what is loaded by now lives to the end, so later collections need not walk it

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        if SESSION in config.stash and (recorder := config.stash[SESSION].recorder):
            self.result = RunResult(recorder.run.exit_code, recorder.run)


def paths_of(names: Sequence[str]) -> list[str]:
    """Where pytest finds these suites, test ids and paths."""
    if not names:  # by their parents, so that a bench can leave out the suites of other APIs
        return list(
            dict.fromkeys(
                str(api.suite.parent if api.suite.is_relative_to(PACKAGE) else api.suite) for api in all_apis()
            )
        )
    found = []
    for name in names:
        file, separator, test = name.partition("::")
        suite, _, inside = file.partition("/")
        if suite.lower() not in api_entries() and os.path.exists(file):
            path = Path(file).absolute()
        elif not (api := find_api(suite.lower())).has_suite:
            raise ConfigError(f"{api.name} has no suite of its own", "name the file or folder of your tests")
        elif not (path := api.suite / inside).exists():
            raise ConfigError(f"the suite {suite} has no {inside}", f"`hil list {suite}` shows its tests")
        found.append(f"{path}{separator}{test}")
    return found


def run(request: RunRequest, *plugins: object) -> RunResult:
    """Several benches share the tests."""
    paths, arguments = paths_of(request.tests), request.pytest_arguments
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    outside = [Path(path.partition("::")[0]) for path in paths if not path.startswith(str(PACKAGE))]
    own = [path for path in outside if not any(path.is_relative_to(api.suite) for api in all_apis())]
    root = Path(os.path.commonpath([Path.cwd(), *own])) if own else PACKAGE
    quiet = [] if any(word.startswith(("-v", "--verbose", "--co")) for word in arguments) else ["-qq"]
    fixed = [
        "-c",
        os.devnull,
        f"--rootdir={root}",
        f"--confcutdir={root}",
        "--import-mode=importlib",
        "--strict-markers",
    ]
    loaded = ["--disable-plugin-autoload", "-p", "no:cacheprovider", "-p", "hil.fixtures", "-p", "allure_pytest.plugin"]
    loaded += [f"-pno:{name}" for name in _UNUSED_PLUGINS]
    loaded += workers.arguments_for(len(request.bench)) if len(request.bench) > 1 else []
    command = _Command(request)
    status = pytest.main(
        [*fixed, *loaded, *quiet, "--no-summary", "--no-header", *arguments, *paths], [command, *plugins]
    )
    is_misuse = status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.NO_TESTS_COLLECTED)
    return command.result or RunResult(exit_code({Party.SETUP}) if is_misuse else int(status))
