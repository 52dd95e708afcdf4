"""The simulator for real C programs: an SDK to build them against, and a simulation to run them in."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hil.bench.api import Api
from hil.config.schema import SdkConfig
from hil.sim.native.sdk import write_sdk
from hil.sim.native.server import Server
from hil.toolchain import Toolchain

SOCKET = "HIL_SIM_SOCKET"


class NativeSimulation:
    def __init__(self, api: Api, settings: Mapping[str, int]) -> None:
        self._api, self._settings = api, settings

    def write_sdk(self, out: Path, cc: str) -> None:
        with self._api.sim_bench(self._settings) as bench:
            toolchain = Toolchain(SdkConfig(cc=cc), Path.cwd())
            write_sdk(out, toolchain, bench.abi, self._api.native_sdk(), bench.files, bench.tree)

    @contextmanager
    def serving(self, path: str) -> Iterator[Server]:
        with (
            self._api.sim_bench(self._settings) as bench,
            socket.create_server(path, family=socket.AF_UNIX) as listener,
        ):
            try:
                yield Server(listener, bench.sim_boards, bench.virtual_clock, self._api.serve_natively(bench))
            finally:
                os.unlink(path)

    def run(self, command: list[str], folder: Path, sdk: Path, timeout: float) -> tuple[int | None, str]:
        """In a simulation of its own. Returns its status, or None if it had to be ended, and its output."""
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as short,  # a socket's path has about 100 bytes at most
            self.serving(f"{short}/socket") as server,
            open(f"{short}/output", "w+", errors="replace") as output,
        ):
            environment, deadline = environment_for(f"{short}/socket", sdk), time.monotonic() + timeout
            program = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            try:
                server.serve_until(lambda: program.poll() is not None or time.monotonic() > deadline)
                status = program.poll()
            finally:
                program.kill()
                program.wait()
            output.seek(0)
            return None if status is None else as_a_shell_gives_it(status), output.read()


def environment_for(path: str, sdk: Path | None) -> dict[str, str]:
    environment = os.environ | {SOCKET: path}
    if sdk:
        folders = filter(None, [f"{sdk.absolute()}/lib", os.environ.get("LD_LIBRARY_PATH")])
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
    return environment


def as_a_shell_gives_it(status: int) -> int:
    return 128 - status if status < 0 else status
