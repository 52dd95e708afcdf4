"""Restart a bench's boards. The EPs come first, because the RC finds its cards only as it boots."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from hil.board.parallel import on_each
from hil.board.real import RealBoard
from hil.errors import LabError


def restart(boards: Sequence[RealBoard], await_role: Callable[[str], object]) -> None:
    """By its power where a board has that, else by `reboot`. `await_role` waits for the EPs, and then for the RC."""
    switchable = [board for board in boards if board.config.power]
    with ExitStack() as however_it_ends:
        however_it_ends.callback(switch_on, switchable)
        for board in switchable:
            board.power("off")
        time.sleep(max((board.config.power.off_time for board in boards if board.config.power), default=0))
        for role in ("ep", "rc"):
            for board in switchable:
                if board.role == role:
                    board.power("on")
            on_each([each for each in boards if each.role == role and each not in switchable], RealBoard.ask_to_reboot)
            await_role(role)


def restart_and_log_in(boards: Sequence[RealBoard]) -> None:
    """A card with neither a login nor a power switch is left as it is."""

    def log_in(role: str) -> None:
        waited_for = [board for board in boards if board.role == role and board.config.has_login]
        on_each(waited_for, lambda board: board.connect(board.config.boot_timeout))

    restart([board for board in boards if board.config.power or board.config.has_login], log_in)


def switch_on(boards: Sequence[RealBoard]) -> None:
    """Each that hil or a test has left off, EPs first. One that fails does not keep the others off."""
    for board in sorted(boards, key=lambda board: board.role):
        if board.is_off:
            with suppress(LabError):
                board.power("on")
