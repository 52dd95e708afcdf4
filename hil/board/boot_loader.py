"""Restart a board into its boot loader."""

import threading
import time
from collections.abc import Callable

from hil.board.parallel import on_each
from hil.board.real import RealBoard
from hil.errors import KernelPanic, LinkLost, StuckInLoader
from hil.transport.board_state import Event
from hil.transport.loader import Loader


def enter_loader(board: RealBoard) -> Loader:
    """The board keeps the result as its `loader`, until it restarts or hil logs in."""
    board.await_console(board.config.connect_timeout if not board.config.power else 0, may_be_off=True)
    restart = _way_to_restart(board)
    since, gave_up = time.monotonic(), threading.Event()

    def restart_it() -> None:
        try:
            restart()
        except BaseException:
            gave_up.set()
            raise

    def stop_it() -> None:
        deadline = since + board.config.boot_timeout
        while board.state.last_seen(Event.LOADER_SPOKE) < since and board.state.last_seen(Event.KERNEL_STARTED) < since:
            if gave_up.wait(0.005):
                return
            if time.monotonic() > deadline:
                break
            if not board.console:  # its adapter has power only while the board has
                board.await_console(0.2, may_be_off=True)
        board.await_console(0)
        assert board.console
        found.append(loader := Loader(board.console.claim(), board.config.loader))
        loader.stop_countdown(since, board.config.boot_timeout)

    found: list[Loader] = []
    # At once, because the command that restarts a board may return only after the countdown.
    on_each([restart_it, stop_it], lambda job: job())
    board.loader = found[0]
    return found[0]


def _way_to_restart(board: RealBoard) -> Callable[[], object]:
    """Does all that comes before the restart itself."""
    if power := board.config.power:
        board.power("off")
        time.sleep(power.off_time)
        return lambda: board.power("on")
    try:
        board.reach()
    except StuckInLoader:
        assert board.console
        Loader(board.console.claim(), board.config.loader).reset()
        board.switched, board.switched_at = True, time.monotonic()
        return lambda: None
    except KernelPanic as panic:
        raise LinkLost(str(panic), "restart it by hand, or give it power commands", board=board.name) from panic
    return board.ask_to_reboot
