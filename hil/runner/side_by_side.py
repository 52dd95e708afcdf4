"""Make several runs at once, each in a process of its own. Such a process runs this module."""

import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

from hil.command import run_command
from hil.errors import ConfigError
from hil.results.model import read_run
from hil.run_request import RunRequest
from hil.runner.in_process import RunResult, run
from hil.verdict.parties import INTERRUPTED, combined

_CLEAN_UP_TIME = 180


def run_each(
    requests: Mapping[str, RunRequest], inherited: Mapping[str, int] = {}, *, errors_only: bool = False
) -> dict[str, RunResult]:
    """Each request names its `out`. `inherited` holds a descriptor for its process to keep open.

    With `errors_only`, just their standard error is shown, which tells what is being done to the bench.
    """
    children: dict[str, subprocess.Popen[bytes]] = {}
    echoes = []
    try:
        for name, request in requests.items():
            children[name] = _start(request, [inherited[name]] if name in inherited else [], errors_only)
            echoes.append(threading.Thread(target=_echo, args=(name, children[name]), daemon=True))
            echoes[-1].start()
        statuses = {name: child.wait() for name, child in children.items()}
    except KeyboardInterrupt:
        _end(list(children.values()))
        statuses = dict.fromkeys(requests, INTERRUPTED)
    for echo in echoes:
        echo.join(5)
    return {name: _result(request, statuses[name]) for name, request in requests.items()}


def _start(request: RunRequest, descriptors: list[int], errors_only: bool) -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL if errors_only else subprocess.PIPE,
        stderr=subprocess.PIPE if errors_only else subprocess.STDOUT,
        pass_fds=descriptors,
    )
    assert child.stdin
    with child.stdin:
        pickle.dump(request, child.stdin)
    return child


def _end(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.send_signal(signal.SIGTERM)
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(_CLEAN_UP_TIME)
        child.kill()


def _echo(name: str, child: subprocess.Popen[bytes]) -> None:
    for line in child.stdout or child.stderr or ():
        if line.strip():
            print(f"[{name}] {line.decode(errors='replace')}", end="", flush=True)


def _result(request: RunRequest, status: int) -> RunResult:
    assert request.out
    with suppress(ConfigError):
        # Both count: its process may have died, or have been unable to write its results.
        written = read_run(request.out)
        return RunResult(combined([status, written.exit_code]), written)
    return RunResult(status)


if __name__ == "__main__":
    sys.exit(run_command(lambda: run(pickle.load(sys.stdin.buffer)).exit_code, outlives_its_reader=True))
