"""`hil sim sdk` and `hil sim exec`."""

import os
import socket
import subprocess
import tempfile
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path

from hil.bench.api import find_api
from hil.bench.base import tell
from hil.config.schema import DEFAULT_API, SdkConfig
from hil.errors import ConfigError
from hil.sim.native.sdk import write_sdk
from hil.sim.native.server import Server
from hil.text import did_you_mean
from hil.toolchain import Toolchain

SOCKET, BOARD = "HIL_SIM_SOCKET", "HIL_SIM_BOARD"


def sdk(options: Namespace) -> int:
    api, out = find_api(options.api or DEFAULT_API), options.out.absolute()
    stamp = out / "SIMULATED"
    if out.exists() and any(out.iterdir()) and not stamp.exists():  # it could be the vendor's SDK
        raise ConfigError(f"{out} is not empty", "name a new folder")
    out.mkdir(parents=True, exist_ok=True)
    stamp.write_text(
        f"A simulated {api.title}, from `hil sim sdk`. Run programs with `hil sim exec --api {api.name}`.\n"
    )
    with api.sim_bench() as bench:
        write_sdk(
            out, Toolchain(SdkConfig(cc=options.cc), Path.cwd()), bench.abi, api.native_sdk(), bench.files, bench.tree
        )
    print(f"Wrote a SIMULATED SDK to {options.out}. Run programs with: hil sim exec --api {api.name} -- PROGRAM")
    return 0


def execute(options: Namespace) -> int:
    """Joins the simulation at the socket, or else starts one, which lasts until its last program has ended."""
    if not options.rest:
        raise ConfigError("no program was given", "for example: hil sim exec -- ./ipu_client -m MODEL -i INPUT")
    with ExitStack() as stack:
        path = (
            options.socket
            or os.environ.get(SOCKET)
            or f"{stack.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/socket"
        )
        server = None if _answers(str(path)) else _start_server(options, os.path.abspath(path), stack)
        environment = os.environ | {SOCKET: os.path.abspath(path)} | ({BOARD: options.board} if options.board else {})
        if options.sdk:
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(
                filter(None, [f"{options.sdk.absolute()}/lib", os.environ.get("LD_LIBRARY_PATH")])
            )
        tell("SIMULATED: this program runs against hil's simulator")
        program = subprocess.Popen(options.rest, env=environment)
        try:
            if server:
                server.serve_until(lambda: program.poll() is not None and not (options.socket and server.processes))
            status = program.wait()
        finally:
            program.terminate()
            with suppress(subprocess.TimeoutExpired):
                program.wait(10)
            program.kill()
    return 128 - status if status < 0 else status


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.connect(path)
        return True
    return False


def _start_server(options: Namespace, path: str, stack: ExitStack) -> Server:
    api = find_api(options.api or DEFAULT_API)
    bench = stack.enter_context(api.sim_bench())
    if options.board not in (None, *bench.boards):
        raise ConfigError(
            f"the simulator has no board '{options.board}'", did_you_mean(options.board, list(bench.boards))
        )
    if Path(path).is_socket():  # left by a simulation that was killed
        os.unlink(path)
    listener = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
    stack.callback(os.unlink, path)
    return Server(listener, bench.sim_boards, bench.virtual_clock, api.serve_natively(bench))
