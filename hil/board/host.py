"""Commands from boards.yaml that run on the host: power, faults and installs."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hil.config.written import as_written, without_values
from hil.errors import LabError
from hil.text import last_lines

TIMEOUT = 120
_KEPT_OUTPUT = 2**20


class HostCommandFailed(LabError):
    status: int | None = None
    """None if it was killed."""


def run_on_host(
    command: str,
    folder: Path,
    purpose: str,
    board: str = "",
    timeout: float = TIMEOUT,
    variables: Mapping[str, str] = {},
    stop: threading.Event | None = None,
) -> str:
    """Returns the end of its output. It is killed when `stop` is set."""
    # A file, not a pipe: the command may leave a daemon holding its output. The command itself goes by
    # the environment, because it may hold a password.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["sh", "-c", 'eval "$HIL_COMMAND"'],
            cwd=folder,
            env={**os.environ, **variables, "HIL_COMMAND": command},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        deadline, status = time.monotonic() + timeout, None
        try:
            while status is None and time.monotonic() < deadline and not (stop and stop.is_set()):
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(0.05)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output.seek(max(os.fstat(output.fileno()).st_size - _KEPT_OUTPUT, 0))
        printed = output.read().decode(errors="replace")
    if status == 0:
        return printed
    problem = f"did not end within {timeout:g} s" if status is None else f"exited with status {status}"
    cause = f"the {purpose} command `{as_written(command)}` {problem}:\n{last_lines(without_values(printed, command))}"
    failure = HostCommandFailed(cause, "try it by hand", board=board)
    failure.status = status
    raise failure
