"""The simulator for real C programs: an SDK to build them against, and a simulation to run them in."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hil.bench.api import Api
from hil.bench.simulated import SimBench
from hil.board.process import Process, Signal
from hil.clock import Clock
from hil.config.schema import SdkConfig
from hil.log import Log
from hil.sim.native.sdk import write_sdk
from hil.sim.native.server import Server
from hil.toolchain import Toolchain

SOCKET, BOARD = "HIL_SIM_SOCKET", "HIL_SIM_BOARD"


class NativeSimulation:
    def __init__(self, api: Api, settings: Mapping[str, int]) -> None:
        self._api, self._settings = api, settings

    def write_sdk(self, out: Path, cc: str) -> None:
        with self._api.sim_bench(self._settings) as bench:
            toolchain = Toolchain(SdkConfig(cc=cc), Path.cwd())
            write_sdk(out, toolchain, bench.abi, self._api.native_sdk(), bench.files, bench.tree)

    @contextmanager
    def serving(self, path: str | None = None) -> Iterator[Serving]:
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as short,  # a socket's path has about 100 bytes at most
            self._api.sim_bench(self._settings) as bench,
            socket.create_server(path := path or f"{short}/socket", family=socket.AF_UNIX) as listener,
        ):
            try:
                yield Serving(
                    bench,
                    Server(listener, bench.sim_boards, bench.virtual_clock, self._api.serve_natively(bench)),
                    path,
                )
            finally:
                os.unlink(path)


class Serving:
    def __init__(self, bench: SimBench, server: Server, path: str) -> None:
        self.bench, self.server, self.path, self.clock = bench, server, path, _ServingClock(server)

    def start(self, program: Path, folder: Path, sdk: Path, board: str | None) -> Process:
        return _Program(program, folder, environment_for(self.path, sdk, board), self.clock)


class _ServingClock(Clock):
    """The simulation runs while anything waits."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def sleep(self, seconds: float) -> None:
        deadline = self.now() + seconds
        self._server.serve_until(lambda: self.now() >= deadline)


class _Program(Process):
    def __init__(self, program: Path, folder: Path, environment: Mapping[str, str], clock: Clock) -> None:
        super().__init__("the simulator", program.name, Log(), clock)
        self._child = subprocess.Popen(
            [program],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
        assert self._child.stdout
        self._pipe, self.pid = self._child.stdout, self._child.pid
        os.set_blocking(self._pipe.fileno(), False)

    def _signal(self, name: Signal) -> None:
        self._child.send_signal(signal.Signals[f"SIG{name}"])

    def _refresh(self) -> None:
        status = self._child.poll()
        self.printed(self._pipe.read() or b"")
        if status is not None:
            self._pipe.close()
            self.exited(as_a_shell_gives_it(status))


def environment_for(path: str, sdk: Path | None, board: str | None) -> dict[str, str]:
    environment = os.environ | {SOCKET: path} | ({BOARD: board} if board else {})
    if sdk:
        folders = filter(None, [f"{sdk.absolute()}/lib", os.environ.get("LD_LIBRARY_PATH")])
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
    return environment


def as_a_shell_gives_it(status: int) -> int:
    return 128 - status if status < 0 else status
