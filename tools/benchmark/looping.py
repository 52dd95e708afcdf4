"""`repeat` against the same loop in C."""

import subprocess
from pathlib import Path
from typing import Any

import hil
from tools.benchmark.table import heading, in_turn, timed_row
from tools.rig import running_rig

ROUNDS = 50_000
_LIBRARY = """#include <time.h>
static long long now(void) {
    struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000000LL + t.tv_nsec; }
int work(int nanoseconds) { long long end = now() + nanoseconds; while (now() < end) continue; return 0; }
"""
_PROGRAM = f"""#include "work.h"
int main(void) {{ for (int i = 0; i < {ROUNDS}; i++) if (work(10000)) return 1; return 0; }}
"""


def measure(_sdk: Path, scratch: Path) -> None:
    heading("Loops on the board")
    for name, text in {"work.h": "int work(int nanoseconds);\n", "work.c": _LIBRARY, "loop.c": _PROGRAM}.items():
        (scratch / name).write_text(text)
    for command in ("gcc -O2 -shared -fPIC work.c -o libwork.so", "gcc -O2 loop.c -o loop -L. -lwork"):
        subprocess.run(command.split(), cwd=scratch, check=True)
    sdk = {"cc": "gcc", "include": str(scratch), "lib": str(scratch), "deploy": str(scratch / "libwork.so")}
    sdk |= {"headers": "work.h", "libs": "work", "functions": "work"}
    with running_rig("--eps", 0) as rig:
        for via in ("ssh", "serial"):
            with (
                hil.connect(rig.write(rig.bench(None) | {"sdk": sdk}), via=via) as bench,
                bench.api.session(bench) as capi,
            ):
                bench.rc.put(scratch / "loop", "loop")
                _compare(via, capi, bench.rc)


def _compare(via: str, capi: Any, rc: Any) -> None:
    """Both are timed on the host, from asking to hearing back."""

    def repeat() -> None:
        with capi.repeat(ROUNDS):
            capi.work(10_000)

    times = in_turn({"hil": repeat, "C": lambda: rc.run(rc.program(rc.path("loop")), check=True)}, 7)
    timed_row(f"{ROUNDS:,} calls of 10 microseconds, over {via.replace('ssh', 'SSH')}", times, ("C", 0.8))
