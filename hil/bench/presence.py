"""Whether a bench's boards are there now, and whether this machine has ever reached them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hil.bench.locks import key_of, port_if_free
from hil.bench.places import coordinator_answers
from hil.board.real import RealBoard
from hil.config.load import Lab
from hil.config.schema import SerialConfig
from hil.errors import HilError
from hil.storage import state_folder
from hil.transport import port, ssh_route

TIMEOUT = 2.0


def remember(lab: Lab, bench: str) -> None:
    """That this machine has reached the bench."""
    with suppress(OSError):
        for mark in _marks(lab, bench):
            mark.parent.mkdir(exist_ok=True)
            mark.touch()


def was_reached(lab: Lab, bench: str) -> bool:
    with suppress(OSError):
        return any(mark.exists() for mark in _marks(lab, bench))
    return False


def probe(lab: Lab) -> dict[str, list[bool]]:
    """For each bench, whether each board that has a way in is there. All are tried at once."""
    found: set[tuple[str, str]] = set()
    errors: list[Exception] = []
    probes: list[tuple[tuple[str, str], Callable[[float], bool]]] = []
    for name, bench in lab.benches.items():
        for board_name, board in bench.boards.items():
            at = ("benches", name, "boards", board_name)
            if board.labgrid:
                probes.append(((name, board_name), partial(coordinator_answers, board.labgrid)))
            if board.serial and (*at, "serial", "port") not in lab.unset:
                probes.append(((name, board_name), partial(_port_is_there, board.serial)))
            if board.ssh and not {(*at, "ssh", "host"), (*at, "ssh", "port")} & lab.unset.keys():
                probes.append(((name, board_name), partial(ssh_route.answers, board.ssh)))

    def ask(board: tuple[str, str], is_there: Callable[[float], bool]) -> None:
        try:
            if board not in found and is_there(TIMEOUT):
                found.add(board)
        except HilError as error:
            errors.append(error)

    threads = [(board, threading.Thread(target=ask, args=(board, each), daemon=True)) for board, each in probes]
    for _, thread in threads:
        thread.start()
    deadline = time.monotonic() + TIMEOUT + 1  # a name lookup has no timeout of its own
    for key, thread in threads:
        if key not in found:
            thread.join(max(deadline - time.monotonic(), 0))
    if errors:
        raise errors[0]
    return {
        name: [(name, board_name) in found for board_name, board in bench.boards.items() if board.has_login]
        for name, bench in lab.benches.items()
    }


def shows_itself(board: RealBoard) -> bool:
    """As `probe`, for a board of a bench that is locked and has been tried."""
    return bool(board.console or (board.config.ssh and ssh_route.answers(board.config.ssh, TIMEOUT)))


def _port_is_there(serial: SerialConfig, timeout: float) -> bool:
    if serial.is_a_device:
        return port.exists(serial, timeout)
    with port_if_free(serial.port) as is_free:  # a console server may drop its client for a newcomer
        return not is_free or port.exists(serial, timeout)


def _marks(lab: Lab, bench: str) -> list[Path]:
    """By its file and name, which outlast an unset variable; and by its addresses, which outlast a new checkout."""
    names = [f"{lab.document.path.resolve()} {bench}"]
    for board in lab.benches[bench].boards.values():
        if board.ssh:
            names.append(f"{board.ssh.host} {board.ssh.port or 22} {board.ssh.jump}")
        if board.serial:
            names.append(board.serial.port)
        if board.labgrid:
            names.append(f"{board.labgrid.coordinator} {board.labgrid.place}")
    return [state_folder() / "reached" / key_of(name) for name in names]
