"""Pick the bench for a run, or fall back to the simulator."""

import os
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from hil.bench.api import find_api
from hil.bench.base import Bench
from hil.config.load import Lab, load_lab
from hil.config.schema import DEFAULT_API
from hil.errors import ConfigError, LabError

if TYPE_CHECKING:
    from hil.bench.real import RealBench

PRESENCE_TIMEOUT = 2.0


@dataclass(frozen=True)
class Request:
    boards: str | os.PathLike[str] | None = None
    bench: str | None = None
    via: str | None = None
    sim: bool | None = None
    """None falls back to the simulator if no board is present."""


def choose(request: Request) -> "RealBench | str":
    """A bench, not yet connected; or why the simulator is to be used."""
    if request.via not in (None, "ssh", "serial"):
        raise ConfigError(f"via is '{request.via}'", "use ssh or serial")
    if request.sim:
        if request.bench or request.via:
            raise ConfigError("--sim cannot go with --bench or --via", "leave one out")
        if request.boards:
            load_lab(request.boards)  # a wrong file is an error all the same
        return "it was asked for with --sim"
    lab = load_lab(request.boards)
    may_fall_back = request.sim is None and not request.via
    if not request.bench and not lab.benches:
        reason = (
            f"{lab.document.path} lists no bench"
            if lab.document.lines or lab.document.path.exists()
            else "there is no boards.yaml here"
        )
        if may_fall_back:
            return reason
        raise ConfigError(reason, "`hil init` writes an example; --boards names another file")
    from hil.bench.real import RealBench

    if request.bench or (len(lab.benches) == 1 and not may_fall_back):
        return RealBench(lab, request.bench or next(iter(lab.benches)), request.via)
    presence = _presence(lab)
    candidates = [name for name, boards in presence.items() if all(boards)]
    if not (candidates := candidates or [name for name, boards in presence.items() if any(boards)]):
        reason = f"no board of {', '.join(lab.benches)} is present"
        if lab.unset:
            reason += f" ({', '.join(sorted(set(lab.unset.values())))} not set)"
        if may_fall_back:
            return reason
        raise LabError(reason, "check their power and cables; `hil doctor` tells more")
    for name in candidates:
        if len(candidates) > 1 and (bench := RealBench(lab, name, request.via)).lock.try_acquire():
            return bench
    return RealBench(lab, candidates[0], request.via)


def open_bench(request: Request) -> Bench:
    chosen = choose(request)
    if isinstance(chosen, str):
        listed = load_lab(request.boards).benches.values()
        simulated = find_api(next((bench.api for bench in listed), DEFAULT_API)).sim_bench()
        simulated.why_simulated = chosen
        tell(f"SIMULATED: {chosen}")
        return simulated
    try:
        chosen.lock.acquire(tell)
        chosen.connect()
    except BaseException:
        chosen.close()
        raise
    return chosen


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _presence(lab: Lab) -> dict[str, list[bool]]:
    """For each bench, whether each board that has a way in is there. All are tried at once."""
    from hil.bench.places import coordinator_answers
    from hil.transport import port, ssh_route

    found: set[tuple[str, str]] = set()
    errors: list[Exception] = []
    probes = []
    for name, bench in lab.benches.items():
        for board_name, board in bench.boards.items():
            at = ("benches", name, "boards", board_name)
            if board.labgrid:
                probes.append(((name, board_name), partial(coordinator_answers, board.labgrid)))
            if board.serial and (*at, "serial", "port") not in lab.unset:
                probes.append(((name, board_name), partial(port.exists, board.serial)))
            if board.ssh and not {(*at, "ssh", "host"), (*at, "ssh", "port")} & lab.unset.keys():
                probes.append(((name, board_name), partial(ssh_route.answers, board.ssh)))

    def ask(board: tuple[str, str], probe: partial[bool]) -> None:
        try:
            if board not in found and probe(PRESENCE_TIMEOUT):
                found.add(board)
        except ConfigError as error:
            errors.append(error)

    threads = [(board, threading.Thread(target=ask, args=(board, probe), daemon=True)) for board, probe in probes]
    for _, thread in threads:
        thread.start()
    deadline = time.monotonic() + PRESENCE_TIMEOUT + 1  # a name lookup has no timeout of its own
    for key, thread in threads:
        if key not in found:
            thread.join(max(deadline - time.monotonic(), 0))
    if errors:
        raise errors[0]
    return {
        name: [(name, board_name) in found for board_name, board in bench.boards.items() if board.has_login]
        for name, bench in lab.benches.items()
    }
