"""`hil sim sdk` and `hil sim exec`."""

import os
import socket
import subprocess
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path

from hil.bench.api import find_api
from hil.bench.base import tell
from hil.bench.native import SOCKET, NativeSimulation, Serving, as_a_shell_gives_it, environment_for
from hil.config.schema import DEFAULT_API
from hil.errors import ConfigError
from hil.fixtures.simulation import changed_simulator
from hil.text import did_you_mean


def sdk(options: Namespace) -> int:
    api, out = find_api(options.api or DEFAULT_API), options.out.absolute()
    stamp = out / "SIMULATED"
    if out.exists() and any(out.iterdir()) and not stamp.exists():  # it could be the vendor's SDK
        raise ConfigError(f"{out} is not empty", "name a new folder")
    with changed_simulator(options.fault, options.sim_setting or ()) as settings:
        out.mkdir(parents=True, exist_ok=True)
        stamp.write_text(
            f"A simulated {api.title}, from `hil sim sdk`. Run programs with `hil sim exec --api {api.name}`.\n"
        )
        NativeSimulation(api, settings).write_sdk(out, options.cc)
    print(f"Wrote a SIMULATED SDK to {options.out}. Run programs with: hil sim exec --api {api.name} -- PROGRAM")
    return 0


def execute(options: Namespace) -> int:
    """Joins the simulation at the socket, or else starts one, which lasts until its last program has ended."""
    if not options.rest:
        raise ConfigError("no program was given", "for example: hil sim exec -- ./ipu_client -m MODEL -i INPUT")
    with ExitStack() as stack:
        path, server = options.socket or os.environ.get(SOCKET), None
        path = path and os.path.abspath(path)
        if not (path and _answers(path)):
            serving = _start_serving(options, path, stack)
            path, server = serving.path, serving.server
        environment = environment_for(path, options.sdk, options.board)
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
    return as_a_shell_gives_it(status)


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.connect(path)
        return True
    return False


def _start_serving(options: Namespace, path: str | None, stack: ExitStack) -> Serving:
    settings = stack.enter_context(changed_simulator(options.fault, options.sim_setting or ()))
    if path and Path(path).is_socket():  # left by a simulation that was killed
        os.unlink(path)
    serving = stack.enter_context(NativeSimulation(find_api(options.api or DEFAULT_API), settings).serving(path))
    if options.board not in (None, *(boards := list(serving.bench.boards))):
        raise ConfigError(f"the simulator has no board '{options.board}'", did_you_mean(options.board, boards))
    return serving
