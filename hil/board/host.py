"""Commands from boards.yaml that run on the host: power and faults."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

from hil.config.written import as_written, without_values
from hil.errors import LabError
from hil.text import last_lines

TIMEOUT = 120


def run_on_host(command: str, folder: Path, purpose: str, board: str = "") -> None:
    # A file, not a pipe: the command may leave a daemon holding its output. The command itself goes by
    # the environment, because it may hold a password.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["sh", "-c", 'eval "$HIL_COMMAND"'],
            cwd=folder,
            env=os.environ | {"HIL_COMMAND": command},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            problem = f"exited with status {status}" if (status := process.wait(TIMEOUT)) else ""
        except subprocess.TimeoutExpired:
            problem = f"did not end within {TIMEOUT} s"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if problem:
            output.seek(0)
            printed = last_lines(without_values(output.read().decode(errors="replace"), command))
            cause = f"the {purpose} command `{as_written(command)}` {problem}:\n{printed}"
            raise LabError(cause, "try it by hand", board=board)
