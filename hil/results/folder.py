"""A run's folder. results.json is valid, and holds every finished test, at every moment of the run."""

import os
import tempfile
import time
from pathlib import Path

from hil.errors import ConfigError, LabError
from hil.results.allure import write_run_files
from hil.results.junit import junit_xml
from hil.results.model import RESULTS_FILE, Attempt, Run
from hil.storage import is_lack_of_space, replacing, write_text
lazy from hil.results.html import write_report

DEFAULT_PARENT = Path("hil-results")
ALLURE, LOGS = "allure-results", "logs"
_END = b"\n]}\n"
_RUN_FILES = (
    *(RESULTS_FILE, "junit.xml", "report.html", "night.json", "allure-report", f"{ALLURE}/history"),
    *(f"{ALLURE}/{name}" for name in ("*-result.json", "*-container.json", "*-attachment*", "environment.properties")),
)


def new_folder(out: Path | None, parent: Path = DEFAULT_PARENT) -> Path:
    """`out`, or else a folder of this run's own, named after the time."""
    try:
        if out:
            out.mkdir(parents=True, exist_ok=True)
            _set_aside_earlier_run(out)
            tempfile.TemporaryFile(dir=out).close()
            return out.absolute()
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
        folder.chmod(parent.stat().st_mode & 0o777)
        return folder.absolute()
    except OSError as error:
        raise (LabError if is_lack_of_space(error) else ConfigError)(
            f"cannot write to {out or parent}: {error.strerror}", "choose another folder with --out"
        ) from None


def _set_aside_earlier_run(folder: Path) -> None:
    """Left in place, its Allure results would count as this run's. Nothing is deleted."""
    if earlier := [path for pattern in _RUN_FILES for path in folder.glob(pattern)]:
        aside = new_folder(None, folder / "earlier")
        for path in earlier:
            (target := aside / path.relative_to(folder)).parent.mkdir(exist_ok=True)
            path.rename(target)


class RunWriter:
    def __init__(self, folder: Path, run: Run) -> None:
        self.folder, self.run, self._path = folder, run, folder / RESULTS_FILE
        self._positions: dict[tuple[str, int], int] = {}
        self.save()

    def save(self) -> None:
        """With `tests` last and one attempt a line, so that `add` need only write at the end."""
        head = self.run.model_dump_json(exclude={"tests"}, indent=1).removesuffix("}").rstrip()
        entries = [_entry(attempt, position) for position, attempt in enumerate(self.run.tests)]
        content = f'{head},\n "tests": ['.encode() + b"".join(entries)
        with replacing(self._path) as partial:
            partial.write_bytes(content + _END)
        self._end = len(content)
        self._last_start = self._end - len(entries[-1]) if entries else self._end

    def add(self, attempt: Attempt) -> None:
        """It replaces an earlier version of the same attempt."""
        tests = self.run.tests
        position = self._positions.setdefault((attempt.id, attempt.attempt), len(tests))
        is_new = position == len(tests)
        tests[position : position + 1] = [attempt]
        if position < len(tests) - 1:
            self.save()
            return
        start, entry = self._end if is_new else self._last_start, _entry(attempt, position)
        with open(self._path, "r+b") as file:
            # Spaces first: if the disk is full, the file then stays as valid as it was.
            size = file.seek(0, os.SEEK_END)
            file.write(b" " * (start + len(entry) + len(_END) - size))
            file.seek(start)
            file.write((entry + _END).ljust(size - start))
        self._last_start, self._end = start, start + len(entry)

    def finish(self) -> None:
        self.save()
        write_derived_files(self.folder, self.run)


def write_derived_files(folder: Path, run: Run) -> None:
    """All that follows from results.json."""
    write_text(folder / "junit.xml", junit_xml(run))
    write_run_files(folder / ALLURE, run)
    write_report(folder, run)


def _entry(attempt: Attempt, position: int) -> bytes:
    always = {"id", "outcome", "requirements", "duration", "message", "attempt"}
    line = attempt.model_dump_json(include=always | {name for name, value in attempt if value})
    return f"{',' if position else ''}\n{line}".encode()
