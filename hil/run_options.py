"""The options of `hil run`. pytest takes the same ones, with --hil- in front."""

import os
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any


def _folder(text: str) -> Path:
    """Links are followed once, so that every bench gets the same build even if `latest` moves on."""
    if not text:  # as from a variable that is not set; Path would take it for the current folder
        raise ArgumentTypeError("it is empty; name the build's folder")
    return Path(os.path.realpath(text))


BENCH_OPTIONS: dict[str, dict[str, Any]] = {
    "boards": {"metavar": "FILE", "type": Path, "help": "the benches (default: boards.yaml)"},
    "bench": {
        "action": "append",
        "metavar": "NAME",
        "help": "the bench to use (default: the first that is present and free)",
    },
    "via": {"choices": ["ssh", "serial"], "help": "the way to the boards (default: SSH where a board has it)"},
}
RUN_OPTIONS: dict[str, dict[str, Any]] = BENCH_OPTIONS | {
    "build": {"metavar": "DIR", "type": _folder, "help": "install this build first, unless the boards have it"},
    "sim": {"action": "store_true", "help": "use the simulator, even if boards are present"},
    "no-sim": {"action": "store_true", "help": "never fall back to the simulator"},
    "out": {"metavar": "DIR", "type": Path, "help": "where the results go (default: a new folder in hil-results)"},
    "requirement": {"action": "append", "metavar": "ID", "help": "only tests of the requirements whose ids start so"},
    "soak": {"action": "store_true", "help": "also run the long endurance tests"},
    "shuffle": {"action": "store_true", "help": "run the tests in random order"},
    "seed": {
        "type": int,
        "metavar": "N",
        "help": "for the order and for random call sequences (default: 0 on the simulator, else new)",
    },
    "rerun-failures": {
        "action": "store_true",
        "help": "give a failed test a second attempt, to tell flaky from steady",
    },
    "known-failures": {
        "metavar": "FILE",
        "type": Path,
        "help": "failures that do not make the run fail, each with a reason and an expiry",
    },
    "fault": {
        "metavar": "NAME",
        "help": "seed the simulator with a firmware fault or variation: see `hil list --faults`",
    },
    "sim-setting": {"action": "append", "metavar": "NAME=N", "help": "change a limit of the simulator"},
}
