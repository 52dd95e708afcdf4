"""Commands and files over a console at 115200 baud, quiet and noisy."""

import logging
import random
import shutil
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import hil
from tools.benchmark.peers import labgrid_serial
from tools.benchmark.table import heading, in_turn, row, seconds, timed_row
from tools.rig import Rig, running_rig

SIZE, LINE_RATE = 65536, 11520
# Debian's rz refuses the absolute path that labgrid gives it.
_LRZ = r"""printf '#!/bin/sh\nexec rz -U "$@"\n' >/tmp/lrz; chmod +x /tmp/lrz; export PATH=/tmp:$PATH"""
PATIENCE = 45  # seconds for a tool's noisy commands: labgrid waits 30 for each prompt that it loses


def measure(sdk: Path, _scratch: Path) -> None:
    heading("Serial")
    logging.disable(logging.CRITICAL)
    program = Path(shutil.which("ls") or "").read_bytes()[:SIZE]
    with running_rig("--lrzsz") as rig:  # hil has the RC, and labgrid the EP, which is its like
        bench = rig.bench(sdk)
        del bench["boards"]["ep0"]
        with (
            hil.connect(rig.write(bench), via="serial") as opened,
            labgrid_serial(rig.boards["ep0"]["serial"]) as labgrid,
        ):
            rc = opened.rc
            labgrid.console.sendline(_LRZ)  # its run() uses a subshell
            labgrid.console.expect(labgrid.prompt)
            timed_row(
                "one command",
                in_turn({"hil": lambda: rc.run("echo hi"), "labgrid": lambda: labgrid.run("echo hi")}, 5, 8),
                ("labgrid", 4),
            )
            for label, data, wanted in (("random", random.randbytes(SIZE), 90), ("of /bin/ls", program, 200)):
                ours = _share(lambda data=data: rc.write("/data/x", data))
                theirs = _share(lambda data=data: labgrid.put_bytes(data, "/data/x"))
                assert {(rig.folder / board / "data/x").read_bytes() for board in ("rc", "ep0")} == {data}
                row(
                    f"upload 64 KiB, {label}",
                    f"{ours:.0f}% of the line's rate",
                    f"labgrid {theirs:.0f}%",
                    f"{wanted}%",
                    ours >= wanted,
                )
            rig("noise", "--corrupt", 0.0005, "--board", "rc")
            rates = []
            for _ in range(10):
                data = random.randbytes(SIZE)
                rate = _share(lambda data=data: rc.write("/data/x", data))
                rates += [rate] * ((rig.folder / "rc/data/x").read_bytes() == data)
            ours = statistics.median(rates)
            row(
                "the same, 1 byte in 2000 damaged",
                f"{len(rates)} of 10 arrive, at {ours:.0f}%",
                "",
                "all, at 50%",
                len(rates) == 10 and ours >= 50,
            )
            for label, noise in (
                ("1 byte in 2000 damaged", ("--corrupt", 0.0005)),
                ("5 kernel lines a second", ("--corrupt", 0, "--printk", 5)),
            ):
                _noisy_commands(rig, label, noise, lambda text: rc.run(text).stdout.splitlines(), labgrid)


def _share(upload: Callable[..., object]) -> float:
    return 100 * SIZE / LINE_RATE / seconds(upload)


def _noisy_commands(
    rig: Rig, label: str, noise: tuple[object, ...], run: Callable[[str], list[str]], labgrid: Any
) -> None:
    def count(execute: Callable[[str], list[str]]) -> tuple[int, int, int]:
        answers, tried, deadline = [], 0, time.monotonic() + PATIENCE
        for number in takewhile(lambda _: time.monotonic() < deadline, range(300)):
            tried += 1
            with suppress(Exception):
                answers.append(
                    execute(f"seq {number} {number + 9}") == [str(each) for each in range(number, number + 10)]
                )
        return answers.count(False), tried - len(answers), tried

    rig("noise", *noise)
    ours, theirs = count(run), count(lambda text: list(labgrid.run(text, timeout=0.5)[0]))
    row(
        f"300 commands, {label}",
        "{} wrong, {} raised, of {}".format(*ours),
        "labgrid {} wrong, {} raised, of {}".format(*theirs),
        "none",
        ours == (0, 0, 300),
    )
