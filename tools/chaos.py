"""Break the lab at random moments of a run, and check that every verdict stays true. Run: python -m tools.chaos"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hil.clock import Clock
from hil.errors import ConfigError
from hil.results.model import Run, deciding, read_run
from tools.rig import Rig, build_sdk, running_rig

FAULTS = ("panic", "freeze", "unplug net", "unplug serial", "power off")
SELECTION = ("cascade/test_error_codes.py", "cascade/test_linklist.py", "cascade/test_channel.py")
TESTS_AT_LEAST, DEADLINE = 60, 300


def finished(out: Path) -> int:
    with suppress(ConfigError):
        return len(read_run(out).tests)
    return 0


def inject(rig: Rig, fault: str, board: str, chance: random.Random) -> None:
    command, *what = fault.split()
    rig(command, board, *what)
    if command == "unplug":  # someone notices, and plugs it in again
        time.sleep(chance.uniform(0.1, 3))
        rig("plug", board, *what)


def judge(fault: str, status: int, run: Run, leftovers: list[object]) -> list[str]:
    counts, expected_failures = run.counts, int(fault == "panic")
    unresolved = [test for test, attempts in run.by_test().items() if deciding(attempts).outcome == "error"]
    checks = {
        f"exit code {status}": status == (1 if expected_failures else 3),
        f"{counts['failed']} failed": counts["failed"] == expected_failures,
        f"{counts['error']} errors": bool(counts["error"]) != bool(expected_failures),
        f"no verdict for {unresolved[:3]}": run.complete and not unresolved,
        f"left running: {leftovers}": not leftovers,
    }
    wrong = [text for text, holds in checks.items() if not holds]
    return wrong + [
        f"{group[0].outcome} {group[0].id}: {group[0].message}" for group in run.by_cause("failed", "error") if wrong
    ]


def trial(sdk: Path, fault: str, seed: int) -> bool:
    chance = random.Random(f"{fault} {seed}")
    board, via = (chance.choice(["rc", "ep0"]), "ssh" if fault == "unplug net" else chance.choice(["ssh", "serial"]))
    after, delay = (
        chance.randrange(1, TESTS_AT_LEAST // (1 if via == "serial" else 2)),
        chance.uniform(0, 0.2 if via == "serial" else 0.03),
    )
    with running_rig("--baud", 921600) as rig:
        boards, out = (
            rig.write(rig.bench(sdk, power=True, silence_timeout=3, connect_timeout=10)),
            rig.folder.parent / "out",
        )
        command = [sys.executable, "-m", "hil", "run", *SELECTION, f"--boards={boards}", f"--via={via}", f"--out={out}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            try:
                Clock().wait_until(lambda: finished(out) >= after or run.poll() is not None, DEADLINE)
                time.sleep(delay)
                inject(rig, fault, board, chance)
                wrong = judge(fault, run.wait(DEADLINE), read_run(out), rig.leftovers())
            except subprocess.TimeoutExpired:
                wrong = ["the run hung"]
            finally:
                run.kill()
    print(f"{'WRONG' if wrong else 'ok':6}{fault} on {board} over {via}, seed {seed}", *wrong, sep="\n  ", flush=True)
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=4, help="moments for each kind of fault (default: 4)")
    parser.add_argument("--fault", choices=FAULTS, action="append")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    cases = [(fault, options.seed + number) for number in range(options.rounds) for fault in options.fault or FAULTS]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        sdk = build_sdk(Path(scratch))
        held = list(pool.map(lambda case: trial(sdk, *case), cases))
    print(f"chaos: {sum(held)} passed, {held.count(False)} failed")
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
