"""After a test: was the bench sound, and if not, is the product or the lab to blame?"""

from contextlib import suppress

from hil.bench.real import RealBench, on_each
from hil.board.real import RealBoard
from hil.errors import LabError, LinkLost, ProductFailure
from hil.text import last_lines

STALL_LIMIT = 1.0
"""A board that stood still for longer can have caused a timeout that was not the product's."""
_RESET_TIME = 3.0  # a board that boots later than this after its last sign of life was off meanwhile


class KernelFailure(ProductFailure):
    """A panic, an oops or a reboot."""


class Stalled(LabError):
    """A board stood still for a while, and came back."""


class Health:
    def __init__(self, bench: RealBench) -> None:
        self._bench = bench
        self._losses: dict[str, int] = {}

    def forget(self) -> None:
        """Start afresh, after a recovery."""
        for board in self._bench.reachable:
            board.console_log.events.clear()
            self._losses[board.name] = board.console.losses if board.console else 0

    def look(self, *, failed: bool) -> Exception | None:
        """Asked after passes too: a lost EP also makes a call return the error that a test hoped for."""
        boards, stalls = self._bench.reachable, [self._bench.longest_stall]
        lost: dict[str, Exception] = {}

        def ask(board: RealBoard) -> None:
            try:
                if board.connections:
                    stalls.append(board.check())
                if board.console and (
                    board.console.losses != self._losses.get(board.name, 0) or not board.console.plugged_in
                ):
                    raise board.console.unplugged()
            except LinkLost as error:
                lost[board.name] = error

        on_each(boards, ask)
        self._bench.longest_stall = max(stalls)
        troubles = [failure for board in boards if (failure := _kernel_failure(board))]
        troubles += [lost[board.name] for board in boards if board.name in lost]
        if failed and (stall := self._bench.longest_stall) > STALL_LIMIT:
            troubles.append(
                Stalled(f"a board stood still for {stall:.1f} s during the test", "check what else it runs")
            )
        return troubles[0] if troubles else None


def _kernel_failure(board: RealBoard) -> Exception | None:
    if not (events := board.console_log.events) or not board.console:
        return None
    with suppress(LabError):
        board.console.wait_until_quiet(0.2, 2)
    trace = last_lines("\n".join(board.console_log.since(events[0].position).splitlines()[:40]), 40)
    if any(event.crashed for event in events):
        return KernelFailure(f"the kernel of {board.name} crashed:\n{trace}")
    if not board.connections or board.switched_at > board.heard_at:
        return None
    if events[0].at - board.heard_at < _RESET_TIME:
        return KernelFailure(f"{board.name} rebooted:\n{trace}")
    return LinkLost("it fell silent, and booted later", "check its power", board=board.name)
