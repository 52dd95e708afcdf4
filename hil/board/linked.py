"""The link to a real board, over SSH or its console: logging in, and what goes over it."""

import os
import posixpath
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote

import xxhash

from hil.board import listed
from hil.board.base import Board, Place, Source
from hil.board.diagnose import why_it_does_not_start
from hil.board.hub import Hub
from hil.board.hub_session import HubProcess, HubSession
from hil.board.hub_start import start_hub
from hil.board.process import Process
from hil.board.session import Session
from hil.board.shell_session import ShellSession
from hil.board.transfer import local_tree
from hil.clock import Clock
from hil.config.schema import BoardConfig
from hil.config.written import as_written, without_values
from hil.errors import CommandTimeout, ConfigError, KernelPanic, LabError, LinkLost, Stuck, Unsupported
from hil.log import Log
from hil.text import last_lines, mask
from hil.transport.base import GRACE, Completed, Overdue, Shell
from hil.transport.board_state import BoardState, Event, State
from hil.transport.console import Console
from hil.transport.console_login import LoaderCheck
from hil.transport.kernel_log import ConsoleLog, KernelLog
from hil.transport.loader import Loader
from hil.transport.marks import end_earlier_runs, new_tag
lazy from hil.transport.console_shell import ConsoleShell
lazy from hil.transport.ssh import SshShell

_IDLE = 0.25
_SHUTDOWN_TIME = 10.0  # during which a login may fail in any way


class _SameBoot(LinkLost):
    """A board that was told to reboot, or was switched off, still answers."""


class LinkedBoard(Board):
    def __init__(self, name: str, config: BoardConfig, via: str | None, hub: Callable[[], Path] | None) -> None:
        """`hub` builds the hub, if the bench has an SDK."""
        super().__init__(name, config)
        self._via = via
        self.console: Console | None = None
        self.state = BoardState()
        self.console_log, self.kernel_log = ConsoleLog(self.state, config.loader.countdown), KernelLog()
        self.loader: Loader | None = None
        """Set while hil holds the board in its boot loader."""
        self.boot_id: str | None = None
        self.connections = 0
        self.switched_at = 0.0
        self.switched = False
        """Whether it has been switched, or told to reboot, since hil last logged in."""
        self.reconnects_itself = True
        """Off during a test, where a link that came back would hide that it had gone."""
        self.uses_hub = True
        """If not, the next login uses the shell alone, as a bench with no SDK does."""
        self.is_reflashed = False
        """While hil installs a build, which may bring a new host key."""
        self._hub = hub
        self._ending_boot: str | None = None
        """The id of the boot that a reboot, or its power switch, should have ended."""
        self._logged_in_at = 0.0
        self._session: Session | None = None
        self._connecting = threading.RLock()

    @property
    def via(self) -> str:
        return self._via or ("ssh" if self.config.ssh else "serial")

    @property
    def is_off(self) -> bool:
        return self.state.current is State.OFF

    @property
    def loader_at_prompt(self) -> Loader | None:
        return self.loader if self.loader and self.loader.is_at_prompt else None

    @property
    def forwards_kernel_log(self) -> bool:
        return bool(self._session and self._session.forwards_kernel_log)

    def open_console(self) -> None:
        if self.config.serial and not self.console:
            self.console = Console(self.name, self.config.serial, self.console_log, self.state)
        if self.console:
            self.console.check_not_in_use()

    def await_console(self, timeout: float, *, may_be_off: bool = False) -> None:
        """Raises LinkLost if its serial port does not come within the time, unless that `may_be_off` with the board."""

        def is_there() -> bool:
            with suppress(LinkLost):
                self.open_console()
            return bool(self.console and self.console.plugged_in)

        if self.config.serial and not Clock().wait_until(is_there, timeout) and not may_be_off:
            self.open_console()
            assert self.console
            raise self.console.unplugged()

    def reach(self, patience: float = 0) -> None:
        """Log in, unless the present connection works. By default, a board that hil can switch is not waited for."""
        with suppress(LinkLost):
            if not self.switched:
                self.check()
                return
        self.connect(patience or (self.config.connect_timeout if self.config.power else self.config.boot_timeout))

    def connect(self, patience: float = 0, on_wait: Callable[[], object] = lambda: None) -> None:
        """Log in afresh. A board that is away is waited for so long, and one that is seen to boot for longer."""
        with self._connecting:
            self.disconnect()
            if loader := self.loader_at_prompt:
                loader.boot()
            self.loader = None
            if self.config.loader.skip_countdown and self.switched:
                self._skip_countdown()
            session = self._await_login(patience, on_wait)
            rebooted = self.boot_id not in (None, session.boot_id)
            self._session, self.boot_id, self.switched, self._ending_boot = session, session.boot_id, False, None
            self.connections += 1
            self.deployed.clear()
            self.log.write(f"connected over {self.via}{', after a reboot' if rebooted else ''}; boot id {self.boot_id}")

    def _skip_countdown(self) -> None:
        with suppress(LinkLost):  # it is too late, or the wait for the login will tell what is wrong
            if self.console and self.state.current in (State.GOING_DOWN, State.BOOT_LOADER):
                loader = Loader(self.console.claim(), self.config.loader)
                loader.stop_countdown(self.switched_at, self.config.connect_timeout)
                loader.boot()

    def _await_login(self, patience: float, on_wait: Callable[[], object]) -> Session:
        begun, config, state = time.monotonic(), self.config, self.state
        has_waited, loader_check = False, LoaderCheck(config.loader)
        while True:
            try:
                return self._log_in(min(config.connect_timeout, patience or config.connect_timeout))
            except LabError as error:
                self.check_no_panic(self.switched_at if self.switched else begun)
                is_going_down = self._ending_boot and time.monotonic() < self.switched_at + _SHUTDOWN_TIME
                if isinstance(error, Stuck) or not (isinstance(error, LinkLost) or is_going_down):
                    raise
                if self.console and self.via == "ssh":
                    loader_check.boot_it_if_it_waits(self.console)
                deadline = begun + max(patience, config.boot_timeout if state.is_starting else 0)
                if (booted_at := state.last_seen(Event.LOGIN_PROMPT)) > begun:  # waiting longer cures nothing
                    deadline = min(deadline, booted_at + config.connect_timeout)
                # A shutdown may take long, but a switch acts at once.
                is_overdue = time.monotonic() > deadline or (self._was_switched_off and not is_going_down)
                if isinstance(error, _SameBoot) and is_overdue:
                    raise LabError(error.cause, error.remedy, board=self.name) from None
                if time.monotonic() > deadline:
                    raise
            if not has_waited:
                on_wait()
            has_waited = True
            time.sleep(0.05 if self.console else 0.2)

    def check_no_panic(self, since: float | None = None) -> None:
        """By default, since it was last switched or told to reboot."""
        if self.console and self.state.last_seen(Event.PANICKED) > (self.switched_at if since is None else since):
            self.console.wait_until_quiet(0.2, 2)
            shown, panic = self.console.last_text(), self.console_log.last_panic
            text = shown if panic in shown else f"{last_lines(panic)}\n    ...\n{shown}"
            raise KernelPanic(f"the kernel of {self.name} panicked while booting:\n{text}", self.name)

    def boot_id_on_console(self, timeout: float) -> str | None:
        """Log in there just to ask. For a board that is otherwise reached over SSH."""
        self.open_console()
        assert self.console
        shell = ConsoleShell(self.console, self.config, timeout)
        shell.close()
        return shell.boot_id

    def disconnect(self) -> None:
        if self._session:
            self._session.close()
        self.state.note(Event.LINK_LOST)
        self.processes.clear()

    def close(self) -> None:
        self.reconnects_itself = False
        try:
            self.disconnect()
        finally:
            if self.console:
                self.console.close()
            for log in self.logs.values():
                log.close()

    @property
    def logs(self) -> dict[str, Log]:
        logs = {self.name: self.log, f"{self.name}.kernel": self.kernel_log}
        has_console = self.config.serial or self.config.labgrid  # a place tells only once it is reserved
        return logs | ({f"{self.name}.console": self.console_log} if has_console else {})

    def run_setup(self) -> None:
        """Run each `setup:` command that has not succeeded since the board booted."""
        for index, command in enumerate(self.config.setup):
            done_file = quote(f"{self.workdir}/.setup-{xxhash.xxh32_hexdigest(f'{index} {command}'.encode())}")
            if self.run_unlogged(f'[ "$(cat {done_file})" = "{self.boot_id}" ]').returncode:
                self.run_listed(command, "correct the board's setup", then=f"echo {self.boot_id} >{done_file}")

    def run_unlogged(self, command: str) -> Completed:
        """For hil's own questions, which would crowd the log and pass for the test's last command."""
        return self._run(command, 60, Place("", {}))

    def run_listed(self, command: str, remedy: str, then: str = ":") -> str:
        """Run a command from boards.yaml, which must succeed. Returns the end of its output."""
        listed.require_success(self.name, command, done := self.try_listed(command, then=then), remedy)
        return without_values(done.stdout, command)

    def try_listed(self, command: str, timeout: float = listed.TIMEOUT, then: str = ":") -> Completed:
        self.log.write(f"$ {as_written(command)}")
        return listed.run_in(self._live(), self.name, self.workdir, command, timeout, then)

    def check(self) -> float:
        """Ask for a sign of life on the present connection. Returns the longest time that it stalled."""
        asked_at = time.monotonic()
        try:
            if not self._session:
                raise LinkLost("hil has not logged in", "check its power and cables", board=self.name)
            stall = self._session.check(self.config.silence_timeout)
        except LinkLost:
            self.state.note(Event.LINK_LOST)
            raise
        if self.state.since < asked_at:
            self.state.note(Event.ANSWERED)
        return stall

    def start_with_channel(self, command: str, name: str) -> HubProcess:
        if not isinstance(session := self._live(), HubSession):
            raise Unsupported("C calls need the SDK", "add sdk: to the bench", board=self.name)
        self.processes.append(process := session.start(command, name, channel=True))
        return process

    def checksum(self, path: str) -> str:
        """Of a file on the board, labelled with its kind: the fastest that this connection offers."""
        return self._live().checksum(path)

    def explain_failed_start(self, local: Path, remote: str, output: str) -> ConfigError | None:
        return why_it_does_not_start(self.name, self.run, local, remote, self.config.run_prefix, output)

    def _live(self, timeout: float = 60) -> Session:
        """The session, renewed first if the board went away while idle: a sent command is never repeated."""
        session, begun = self._session, time.monotonic()
        if self.switched and not self.is_off:
            self.connect(self.config.boot_timeout)
            self.run_setup()
            self.after_restart()
            assert self._session
            return self._session
        if session and not (self.reconnects_itself and (session.lost or begun - session.heard_at > _IDLE)):
            return session
        with self._connecting:
            if session and not session.lost:
                try:
                    session.check(min(timeout + GRACE, self.config.silence_timeout))
                except LinkLost:
                    if time.monotonic() - begun >= min(timeout, self.config.silence_timeout):
                        raise
            if not self._session or self._session.lost:
                self.connect(min(timeout + GRACE, self.config.connect_timeout) if session else 0)
                self.run_setup()
        assert self._session
        return self._session

    def _run(self, command: str, timeout: float, place: Place) -> Completed:
        session = self._live(timeout)
        try:
            return session.run(place.around(command), timeout)
        except Overdue as overdue:
            printed = last_lines(overdue.output.decode(errors="replace"))
            cause = f"`{mask(command)[:200]}` did not end within {timeout:g} s, and was killed. It printed:\n{printed}"
            raise CommandTimeout(cause, "give it a longer timeout, or use start()", board=self.name) from None

    def _start(self, command: str, name: str, place: Place) -> Process:
        return self._live().start(place.around(command), name)

    def _put(self, files: Sequence[tuple[Source, str]]) -> int:
        return self._live().upload(files)

    def _get(self, remote: str, local: Path) -> int:
        if not self._live().is_folder(remote):
            return self._live().download([(local / posixpath.basename(remote) if local.is_dir() else local, remote)])
        folders, files = (
            self.run(["find", "-L", remote, "-type", kind, "-print0"], check=True).stdout_bytes for kind in "df"
        )
        for folder in local_tree(remote, folders, local):
            folder.mkdir(parents=True, exist_ok=True)
        names = [os.fsdecode(name) for name in files.split(b"\0") if name]
        return self._live().download(list(zip(local_tree(remote, files, local), names, strict=True)))

    def _log_in(self, timeout: float) -> Session:
        hub = self._hub() if self._hub and self.uses_hub else None
        shell, tag = self._open_shell(timeout), new_tag(self.workdir)
        self.state.note(Event.ANSWERED)
        try:
            session: Session
            if hub:
                started = start_hub(self.name, self.config, shell, hub, tag, on_console=self.via == "serial")
                session = HubSession(
                    Hub(self.name, started, self.config.silence_timeout, self.state, self.kernel_log), self.log
                )
            else:
                session = ShellSession(self.name, shell, tag, self.workdir, self.log)
            if session.boot_id == self._ending_boot:
                session.abandon()
                self.state.note(Event.REBOOTED)
                raise self._has_not_restarted()
            if self.state.last_seen(Event.KERNEL_STARTED) <= self._logged_in_at:  # nothing outlives a boot
                session.run(end_earlier_runs(tag), 60, lasting=True)
        except BaseException:
            with suppress(LabError):
                shell.close()
            self.state.note(Event.LINK_LOST)
            raise
        self._logged_in_at = time.monotonic()
        return session

    @property
    def _was_switched_off(self) -> bool:
        """Since hil last logged in."""
        return self.state.last_seen(Event.SWITCHED_OFF) > self._logged_in_at

    def _has_not_restarted(self) -> _SameBoot:
        if self._was_switched_off:
            cause = "its power commands have not restarted it: it still has the same boot id"
            return _SameBoot(cause, "check that they switch this board, and that off_time is enough", board=self.name)
        remedy = "check the command that should restart it" if self.config.power else "give it power commands"
        return _SameBoot("it was told to reboot, and has not", remedy, board=self.name)

    def _open_shell(self, timeout: float) -> Shell:
        if not self.config.has_login:
            raise Unsupported("this board has no login", "give it ssh or serial", board=self.name)
        if self.via == "ssh" and self.config.ssh:
            with suppress(LabError):  # a run insists on it; a script may do without
                self.open_console()
            return SshShell(self.name, self.config, self.config.ssh, timeout, is_reflashed=self.is_reflashed)
        self.open_console()
        if self.via == "serial" and self.console:
            return ConsoleShell(self.console, self.config, timeout)
        raise ConfigError(f"has no {self.via} entry", "add one, or leave out --via", board=self.name)
