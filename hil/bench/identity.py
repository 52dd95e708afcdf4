"""What exactly a run tested."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from hil.board.base import SIMULATOR_MARK
from hil.config.schema import BenchConfig
from hil.storage import file_hash
from hil.text import clean
lazy from hil.board.real import RealBoard

SIMULATED_KEY = "simulated"


def of_boards(boards: Sequence[RealBoard], config: BenchConfig) -> dict[str, str]:
    identity = {f"{board.name} kernel": board.run("uname -srvm").stdout.strip() for board in boards}
    for board in boards:
        if board.config.version:
            printed = board.run_listed(board.config.version, "correct the board's version command")
            identity[f"{board.name} version"] = clean("; ".join(printed.strip().splitlines()))
    if config.kernel_log.ignore:
        identity["ignored kernel lines"] = " | ".join(config.kernel_log.ignore)
    return identity


def of_inputs(rc: RealBoard, config: BenchConfig, header_hashes: Mapping[str, str]) -> dict[str, str]:
    """The programs, models, headers and deployed libraries."""
    identity = {f"program {name}": file_hash(path) for name, path in config.programs.items()}
    for name, model in config.models.items():
        files = {"model": model.file, "input of model": model.input, "golden of model": model.golden}
        identity |= {f"{kind} {name}": file_hash(path) for kind, path in files.items() if path}
        if model.on_board:
            identity[f"model {name}"] = rc.checksum(model.on_board)
        if model.compare:
            identity[f"comparison of model {name}"] = str(model.compare)
    deployed = config.sdk.deploy if config.sdk else []
    identity |= {f"deployed {path.name}": file_hash(path) for path in deployed if path.is_file()}
    return identity | {f"header {name}": digest for name, digest in header_hashes.items()}


def of_files(board: RealBoard, kind: str, paths: list[str]) -> dict[str, str]:
    """A board without sha256sum gives another kind of checksum. A file from `hil sim sdk` labels the run."""
    if not paths:
        return {}
    sums = board.run(["sha256sum", *paths], timeout=600).stdout
    known = {path: f"sha256:{digest}" for digest, path in re.findall(r"^([0-9a-f]{64})  (.*)$", sums, re.MULTILINE)}
    identity = {
        f"{board.name} {kind} {posixpath.basename(path)}": known.get(path) or board.checksum(path) for path in paths
    }
    if marked := board.run(["grep", "-l", f"^{SIMULATOR_MARK}", *paths], timeout=600).stdout.splitlines():
        identity[SIMULATED_KEY] = f"{posixpath.basename(marked[0])} is part of hil's simulator"
    return identity


def differences(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))
