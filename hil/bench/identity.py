"""What exactly a run tested."""

import posixpath
import re

from hil.agent.base import Crashed
from hil.bench.real import RealBench
from hil.board.base import SIMULATOR_MARK
from hil.board.real import RealBoard
from hil.storage import file_hash

SIMULATED_KEY = "simulated"


def bench_identity(bench: RealBench, *, with_api: bool) -> dict[str, str]:
    """Without the API, nothing is built or deployed for it."""
    identity = {f"{board.name} kernel": board.run("uname -srvm").stdout.strip() for board in bench.reachable}
    if not with_api:
        return identity
    identity |= {f"program {name}": file_hash(path) for name, path in bench.config.programs.items()}
    for name, model in bench.config.models.items():
        files = {"model": model.file, "input of model": model.input, "golden of model": model.golden}
        identity |= {f"{kind} {name}": file_hash(path) for kind, path in files.items() if path}
        if model.on_board:
            identity[f"model {name}"] = bench.real_boards[bench.rc.name].checksum(model.on_board)
    if bench.toolchain and bench.api.interface(bench.config):
        identity |= {f"deployed {path.name}": file_hash(path) for path in bench.toolchain.sdk.deploy if path.is_file()}
        identity |= {f"header {name}": digest for name, digest in bench.build.header_hashes.items()}
        for board in bench.reachable:
            if board.role == "rc" or board.config.service != "external":
                identity |= _loaded_libraries(bench, board)
    identity |= _files(bench.real_boards[bench.rc.name], "file", bench.api.product_files(bench))
    return identity


def _loaded_libraries(bench: RealBench, board: RealBoard) -> dict[str, str]:
    try:
        process = bench.agent(board, "identity").process
    except Crashed:  # the tests will say so
        return {}
    with process:
        maps = board.run(f"cat /proc/{process.pid}/maps").stdout
    paths = sorted(set(re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)))
    return _files(board, "library", paths)


def _files(board: RealBoard, kind: str, paths: list[str]) -> dict[str, str]:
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
