"""Bring a bench back after a board was lost: reconnect if that is enough, else power-cycle."""

import time
from collections.abc import Callable

from hil.bench.real import RealBench, on_each
from hil.board.real import RealBoard
from hil.errors import LinkLost


def recover(bench: RealBench, notify: Callable[[str], object], *, crashed: bool) -> bool:
    """Returns whether a board had to boot. Raises LabError if the bench stays down."""
    before = {board.name: board.boot_id for board in bench.reachable}
    switchable = [board for board in bench.real_boards.values() if board.config.power]
    bench.reset()
    bench.state.clear()
    bench.forget_deployment()

    def rebooted() -> list[RealBoard]:
        return [board for board in bench.reachable if before[board.name] not in (None, board.boot_id)]

    needs_power = crashed and bool(switchable)
    if not needs_power:
        notify("reconnecting")
        try:
            on_each(bench.reachable, _reconnect)
        except LinkLost as error:
            if not bench.real_boards[error.board].config.power:
                raise
            needs_power = True
    # The RC finds its cards only as it boots.
    if needs_power or (bench.rc in switchable and any(board.role == "ep" for board in rebooted())):
        notify("power-cycling the bench")
        _power_cycle(bench, switchable)
    on_each(bench.reachable, RealBoard.run_setup)
    return bool(rebooted())


def _reconnect(board: RealBoard) -> None:
    try:
        board.check()
        _await_console(board, time.monotonic() + board.config.connect_timeout)
    except LinkLost:
        booting = any(not event.crashed for event in board.console_log.events)
        patience = board.config.connect_timeout if board.connections else min(board.config.connect_timeout, 3)
        # Where nothing else can be done for a board that was there, allow for a watchdog's reboot.
        if booting or (board.connections and not board.config.power):
            patience = board.config.boot_timeout
        _await_login(board, patience)


def _power_cycle(bench: RealBench, switchable: list[RealBoard]) -> None:
    for board in switchable:
        board.power("off")
    time.sleep(max(board.config.power.off_time for board in switchable if board.config.power))
    for role in ("ep", "rc"):
        for board in switchable:
            if board.role == role:
                board.power("on")
        on_each([board for board in bench.reachable if board.role == role], _await_boot)


def _await_boot(board: RealBoard) -> None:
    if not board.config.power:
        _reconnect(board)
        return
    if board.console and board.via == "serial":  # a key pressed before it has said anything could stop the boot
        quiet_until = time.monotonic() + min(board.config.boot_timeout / 2, 10)
        while board.console_log.went_down_at < board.switched_at and time.monotonic() < quiet_until:
            time.sleep(0.05)
    _await_login(board, board.config.boot_timeout)


def _await_login(board: RealBoard, patience: float) -> None:
    begun = time.monotonic()
    while True:
        try:
            board.connect(min(board.config.connect_timeout, patience))
            _await_console(board, begun + patience)
            return
        except LinkLost:
            # Once the console shows that it has booted, waiting longer cures nothing.
            booted_at = board.console.prompted_at if board.console else 0
            if time.monotonic() > (
                min(begun + patience, booted_at + board.config.connect_timeout)
                if booted_at > begun
                else begun + patience
            ):
                raise


def _await_console(board: RealBoard, deadline: float) -> None:
    board.open_console()
    while board.console and not board.console.plugged_in:
        if time.monotonic() > deadline:
            raise board.console.unplugged()
        time.sleep(0.05)
