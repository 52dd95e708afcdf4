"""Build an Allure 2 report, and carry each bench's trend from run to run."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from hil.errors import ConfigError
from hil.results.folder import ALLURE
from hil.results.model import Run
from hil.text import last_lines

_TIMEOUT = 1800
_INSTALL = "install Java and Allure 2: npm install -g allure-commandline@2"


def build_allure(folder: Path, run: Run, history: Path) -> Path:
    results, out = folder / ALLURE, folder / "allure-report"
    if run.tests and not any(results.glob("*-result.json")):  # Allure would make an empty report, and exit 0
        raise ConfigError(f"{results} holds no results", "its logs may have been pruned; use report.html")
    command = [*_allure(), "generate", str(results), "--single-file", "--clean", "-o", str(out), "--name", run.title]
    kept = history / "allure-history" / Path(run.title).name
    # A run joins the trend once, however often its report is built.
    first_time = not (results / "history").exists()
    if first_time and kept.is_dir():
        shutil.copytree(kept, results / "history")
    done = _run(command)
    if done.returncode or not (out / "index.html").exists():
        if first_time:
            shutil.rmtree(results / "history", ignore_errors=True)
        raise ConfigError(f"Allure failed:\n{last_lines(done.stdout)}", _INSTALL)
    if first_time:
        (results / "history").mkdir(exist_ok=True)
        shutil.copytree(out / "history", kept, dirs_exist_ok=True)
    return out / "index.html"


def _allure() -> list[str]:
    """Allure 3 installs a command of the same name, whose analytics cannot be turned off."""
    for command in (["allure"], ["node_modules/.bin/allure"], ["npx", "--yes", "allure-commandline@2"]):
        with suppress(OSError):
            if re.search(r"(?m)^2\.\d+\.", _run([*command, "--version"]).stdout):  # among notices from npm and Java
                return command
    raise ConfigError("Allure 2 was not found, or does not run", _INSTALL)


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            env=os.environ | {"ALLURE_NO_ANALYTICS": "true"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{command[0]} did not end within {_TIMEOUT} s", _INSTALL) from None
