"""Bring a bench's boards back: reconnect if that is enough, else power-cycle."""

from collections.abc import Callable, Sequence

from hil.bench.restart import restart
from hil.bench.watch import BoardWatch
from hil.board.parallel import on_each
from hil.board.real import RealBoard
from hil.errors import KernelPanic, LinkLost
from hil.verdict.facts import Fate


def revive(
    boards: Sequence[RealBoard], watches: Sequence[BoardWatch], notify: Callable[[str], object], *, power_cycle: bool
) -> None:
    """`watches` are of the boards that have a login. Raises LabError or KernelPanic if the bench stays down."""
    switchable = [board for board in boards if board.config.power]
    power_cycle |= any(board.is_off for board in switchable)
    if not (power_cycle and switchable):
        notify("reconnecting")
        power_cycle = _reconnect(watches)
    if power_cycle and switchable:
        notify("power-cycling the bench")
        restart(
            switchable, lambda role: on_each([each for each in watches if each.board.role == role], BoardWatch.rejoin)
        )


def _reconnect(watches: Sequence[BoardWatch]) -> bool:
    """Returns whether the bench needs a power cycle."""
    down: list[BoardWatch] = []

    def rejoin(watch: BoardWatch) -> None:
        was_waited_for = watch.loss is not None and watch.loss.fate is not Fate.UNKNOWN
        if was_waited_for and watch.board.config.power and not watch.board.state.is_up:
            down.append(watch)
            return
        try:
            watch.rejoin(patient=not was_waited_for)
        except LinkLost, KernelPanic:
            if not watch.board.config.power:
                raise
            down.append(watch)

    on_each(watches, rejoin)
    # The RC finds its cards only as it boots.
    rc_has_power = any(watch.board.role == "rc" and watch.board.config.power for watch in watches)
    return bool(down) or (rc_has_power and any(watch.board.role == "ep" and watch.has_rebooted for watch in watches))
