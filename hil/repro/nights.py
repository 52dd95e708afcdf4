"""A reproducer for each of a night's new causes of failure, each made by a process of its own."""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hil.repro.folder import README
from hil.repro.trials import SOURCE
from hil.results.html import Reproducer
from hil.results.model import Run, deciding

FOLDER = "reproducers"
_CLEAN_UP_TIME = 120


def make_for_night(
    folder: Path, run: Run, tests: Sequence[str], boards: Path | None, deadline: float
) -> dict[str, Reproducer]:
    """`folder` is the run's. A failure that took a kernel down is not brought about again unasked."""
    attempts = [deciding(run.by_test()[test]) for test in tests]
    made = {}
    for number, attempt in enumerate((each for each in attempts if each.calls and "kernel" not in each.kinds), 1):
        out, left = folder / FOLDER / str(number), deadline - time.monotonic()
        # Shrinking stops early enough for what has been found by then to be written.
        options = [f"--out={out}", f"--minutes={left / 60 / 3}", *([f"--boards={boards}"] if boards else [])]
        said = _run([sys.executable, "-P", "-m", "hil", "repro", str(folder), attempt.id, *options], left)
        if (out / README).exists():
            shows_it = (out / SOURCE).exists()
            remark = "" if shows_it else said.partition("No program: ")[2].partition("\n")[0]
            made[attempt.id] = Reproducer(folder=f"{FOLDER}/{number}", has_program=shows_it, remark=remark)
        else:
            made[attempt.id] = Reproducer(remark=said.rpartition("hil: ")[2].partition("\n")[0])
    return made


def _run(command: list[str], timeout: float) -> str:
    if timeout <= 0:
        return "the night's time for reproducers had run out"
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        try:
            return child.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            return "the night's time for reproducers ran out"
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=_CLEAN_UP_TIME)
            child.kill()
