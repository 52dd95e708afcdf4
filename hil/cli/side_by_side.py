"""Run several benches at once, each in a `hil run` of its own."""

import signal
import subprocess
import sys
import threading
from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path

from hil.cli import INTERRUPTED
from hil.cli.run import as_arguments

_CLEAN_UP_TIME = 60


def worst(statuses: Iterable[int]) -> int:
    """A run that was killed gave no verdict, which is lab trouble."""
    order = (INTERRUPTED, 1, 2, 3, 0)
    return min((status if status in order else 3 for status in statuses), key=order.index)


def run_each(options: Namespace, folders: Mapping[str, Path], inherited: Mapping[str, int] = {}) -> dict[str, int]:
    """Each bench's exit code. `inherited` holds a descriptor for its process to keep open."""
    children, echoes = {}, []
    for bench, folder in folders.items():
        arguments = as_arguments(Namespace(**vars(options) | {"bench": bench, "out": folder}), "")
        children[bench] = child = subprocess.Popen(
            [sys.executable, "-P", "-m", "hil", "run", *options.suites, *arguments, "--", *options.rest],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            pass_fds=[inherited[bench]] if bench in inherited else [],
        )
        echoes.append(threading.Thread(target=_echo, args=(bench, child), daemon=True))
        echoes[-1].start()
    try:
        statuses = {bench: child.wait() for bench, child in children.items()}
    except KeyboardInterrupt:
        for child in children.values():
            child.send_signal(signal.SIGTERM)
        for child in children.values():
            child.wait(_CLEAN_UP_TIME)
        statuses = dict.fromkeys(children, INTERRUPTED)
    for echo in echoes:
        echo.join(5)
    return statuses


def _echo(bench: str, child: "subprocess.Popen[str]") -> None:
    for line in child.stdout or ():
        if line.strip():
            print(f"[{bench}] {line}", end="", flush=True)
