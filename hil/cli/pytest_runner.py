"""Run pytest in this process, untouched by the user's pytest settings and plugins."""

import gc
import os
from pathlib import Path

import pytest

from hil.bench.api import all_apis, find_api
from hil.errors import ConfigError
from hil.registry import api_entries

PACKAGE = Path(__file__).parent.parent
_UNUSED_PLUGINS = ("doctest", "pastebin", "unittest", "unraisableexception", "threadexception")


class _Command:
    """Tells the plugin that the terminal is hil's."""

    __name__ = "hil-command"

    def pytest_collection_finish(self) -> None:
        gc.freeze()  # what is loaded by now lives to the end, so later collections need not walk it


def targets(names: list[str]) -> list[str]:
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


def run_pytest(paths: list[str], arguments: list[str], *plugins: object) -> int:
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
    status = pytest.main(
        [*fixed, *loaded, *quiet, "--no-summary", "--no-header", *arguments, *paths], [_Command(), *plugins]
    )
    return 2 if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.NO_TESTS_COLLECTED) else int(status)
