"""A real board: its link, and the ways to restart it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import get_args

from hil.board import listed
from hil.board.base import PowerAction, failed_command
from hil.board.host import run_on_host
from hil.board.linked import LinkedBoard
from hil.config.schema import BoardConfig
from hil.errors import LinkLost
from hil.transport.board_state import Event

_REBOOT = "sync;PATH=$PATH:/sbin:/usr/sbin;reboot"


class RealBoard(LinkedBoard):
    def __init__(
        self, name: str, config: BoardConfig, via: str | None, hub: Callable[[], Path] | None, folder: Path
    ) -> None:
        """Commands for the host run in `folder`."""
        super().__init__(name, config, via, hub)
        self.before_going_down: Callable[[], object] = lambda: None
        self._folder = folder

    def reboot(self) -> None:
        if self.config.power:
            self.flush_to_disk()
            self.power("cycle")
        else:
            self.ask_to_reboot()
        if self.config.has_login:
            self._live()

    def flush_to_disk(self) -> None:
        if self.state.is_up:
            with suppress(LinkLost):
                self.run_unlogged("sync")

    def ask_to_reboot(self) -> None:
        """It does not wait for the board to come back."""
        if self.loader:
            loader, self.loader = self.loader, None
            self.switched, self.switched_at = True, time.monotonic()
            loader.reset()
            return
        self._live()
        self.log.write("reboot")
        with self.rebooting():
            if 0 < (done := self._live().run(_REBOOT, listed.TIMEOUT, lasting=True)).returncode < 128:
                raise failed_command(self.name, "reboot", done, "log in as root, or give the board power commands")

    @contextmanager
    def rebooting(self) -> Iterator[None]:
        """Around a command that reboots the board, and so may never return."""
        self._hear_it_out()
        self.check()
        asked_at = time.monotonic()
        with suppress(LinkLost):
            yield
        self._ending_boot = self.boot_id
        with self.console.changed if self.console else nullcontext():  # the hub's last words must not undo this
            if max(map(self.state.last_seen, (Event.LOADER_SPOKE, Event.KERNEL_STARTED))) < asked_at:
                self.state.note(Event.REBOOTED)
            self._let_go(asked_at)

    def power(self, action: PowerAction) -> None:
        if action not in get_args(PowerAction):
            raise ValueError(f"power takes 'on', 'off' or 'cycle', not {action!r}")
        if not (power := self.config.power):
            raise self._has_no_power()
        if action == "cycle":
            try:
                self.power("off")
                time.sleep(power.off_time)
            finally:
                self.power("on")
            return
        self.log.write(f"power {action}")
        if self.state.is_up:
            if action == "on":
                run_on_host(power.on, self._folder, "power-on", self.name)
                return
            self._hear_it_out()
        # The state changes first: a command that fails may have acted, and a board may speak before one has ended.
        self.state.note(Event.SWITCHED_OFF if action == "off" else Event.SWITCHED_ON)
        if action == "off":
            self._ending_boot = self.boot_id
        self.loader = None
        self._let_go(time.monotonic())
        try:
            run_on_host(power.off if action == "off" else power.on, self._folder, f"power-{action}", self.name)
        except BaseException:
            self.state.note(Event.SWITCHED_OFF)
            raise

    def _hear_it_out(self) -> None:
        """What it has yet to tell would go down with it."""
        with suppress(LinkLost):
            self.check()
            self.before_going_down()

    def _let_go(self, at: float) -> None:
        self.on_event(f"restart {self.name}, or switch it")
        self.switched, self.switched_at = True, at
        self.restarts += 1
        self.deployed.clear()
        if self._session:
            self._session.abandon()
        while self.processes:
            self.processes.pop().lost_its_power()
        if self.console and self.state.last_seen(Event.LOADER_SPOKE) < at:
            self.console.forget_line()
