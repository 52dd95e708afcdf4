"""A real board, over SSH or its console."""

import itertools
import os
import posixpath
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Literal

import xxhash

from hil.board.base import Board, Executable, Place, Source, failed_command
from hil.board.diagnose import why_it_does_not_start
from hil.board.host import run_on_host
from hil.board.hub import Hub
from hil.board.hub_session import HubProcess, HubSession
from hil.board.process import Process
from hil.board.session import Session
from hil.board.shell_files import ShellFiles
from hil.board.shell_session import ShellSession
from hil.board.transfer import local_tree
from hil.clock import Clock
from hil.config.schema import BoardConfig
from hil.config.written import as_written, without_values
from hil.errors import CommandTimeout, ConfigError, KernelPanic, LabError, LinkLost, Unsupported
from hil.log import Log
from hil.text import last_lines, mask
from hil.transport.base import GRACE, Completed, Overdue, Shell
from hil.transport.board_state import BoardState, Event, State
from hil.transport.console import Console
from hil.transport.kernel_log import ConsoleLog, KernelLog
from hil.transport.marks import end_earlier_runs, new_tag

SETUP_TIMEOUT = 600
_IDLE = 0.25


class RealBoard(Board):
    def __init__(
        self, name: str, config: BoardConfig, via: str | None, hub: Callable[[], Path] | None, folder: Path
    ) -> None:
        """`hub` builds the hub, if the bench has an SDK. Commands for the host run in `folder`."""
        super().__init__(name, config)
        self._via = via
        self.console: Console | None = None
        self.state = BoardState()
        self.console_log, self.kernel_log = ConsoleLog(self.state), KernelLog()
        self.boot_id: str | None = None
        self.connections = 0
        self.switched_at = 0.0
        self.switched = False
        """Whether `power` has been called since hil last logged in."""
        self.reconnects_itself = True
        """Off during a test, where a link that came back would hide that it had gone."""
        self._hub, self._folder = hub, folder
        self._session: Session | None = None
        self._connecting = threading.RLock()

    @property
    def via(self) -> str:
        return self._via or ("ssh" if self.config.ssh else "serial")

    @property
    def forwards_kernel_log(self) -> bool:
        return bool(self._session and self._session.forwards_kernel_log)

    def do_without_hub(self) -> None:
        """Use the shell alone, as a bench with no SDK does."""
        self._hub = None

    def open_console(self) -> None:
        if self.config.serial and not self.console:
            self.console = Console(self.name, self.config.serial, self.console_log, self.state)

    def await_console(self, timeout: float) -> None:
        """Raises LinkLost if the board has a serial port that does not come within the time."""

        def is_there() -> bool:
            with suppress(LinkLost):
                self.open_console()
            return bool(self.console and self.console.plugged_in)

        if self.config.serial and not Clock().wait_until(is_there, timeout):
            self.open_console()
            assert self.console
            raise self.console.unplugged()

    def connect(self, patience: float = 0, on_wait: Callable[[], object] = lambda: None) -> None:
        """Log in afresh. A board that is away is waited for so long, and one that is seen to boot for longer."""
        begun, config, state = time.monotonic(), self.config, self.state
        with self._connecting:
            self.disconnect()
            for tries in itertools.count():
                try:
                    session = self._log_in(min(config.connect_timeout, patience or config.connect_timeout))
                    break
                except LinkLost as error:
                    if state.last_seen(Event.PANICKED) > begun:
                        raise self._panic() from error
                    deadline = begun + max(patience, config.boot_timeout if state.is_starting else 0)
                    if (booted_at := state.last_seen(Event.LOGIN_PROMPT)) > begun:  # waiting longer cures nothing
                        deadline = min(deadline, booted_at + config.connect_timeout)
                    if time.monotonic() > deadline:
                        raise
                    if tries == 0:
                        on_wait()
                    time.sleep(0.2)
            rebooted = self.boot_id not in (None, session.boot_id)
            self._session, self.boot_id, self.switched = session, session.boot_id, False
            self.connections += 1
            self.deployed.clear()
            self.log.write(f"connected over {self.via}{', after a reboot' if rebooted else ''}; boot id {self.boot_id}")

    def boot_id_on_console(self, timeout: float) -> str | None:
        """Log in there just to ask. For a board that is otherwise reached over SSH."""
        from hil.transport.console_shell import ConsoleShell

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

    def run_listed(self, command: str, remedy: str, then: str = ":") -> None:
        """Run a command from boards.yaml, which must succeed. What its variables hold is shown nowhere."""
        self.log.write(f"$ {as_written(command)}")
        # Its output goes to a file, so that a daemon that it starts is not tied to this connection.
        script = (
            f'mkdir -p {quote(self.workdir)};log={quote(self.workdir)}/.listed-$$;(umask 77;:>"$log")\n'
            f'(eval {quote(command)}) >"$log" 2>&1&&{then};status=$?;tail "$log";rm -f "$log";exit $status'
        )
        try:
            done = self._live().run_unseen(script, SETUP_TIMEOUT)
        except Overdue:
            cause = f"`{as_written(command)}` did not end within {SETUP_TIMEOUT} s, and was killed"
            raise CommandTimeout(cause, remedy, board=self.name) from None
        if done.returncode:
            printed = without_values(done.stdout + done.stderr, command).encode()
            raise failed_command(self.name, as_written(command), Completed(done.returncode, printed, b""), remedy)

    def power(self, action: Literal["on", "off", "cycle"]) -> None:
        if not (power := self.config.power):
            raise Unsupported("no power commands are listed", "add power: {on: ..., off: ...}", board=self.name)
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
            with suppress(LinkLost):
                self.check()  # what it has yet to tell would go with the power
        self.switched, self.switched_at = True, time.monotonic()
        # The state changes first: a command that fails may have acted, and a board may speak before one has ended.
        if action == "off":
            self.state.note(Event.SWITCHED_OFF)
            if self._session:
                self._session.abandon()
            while self.processes:
                self.processes.pop().lost_its_power()
            run_on_host(power.off, self._folder, "power-off", self.name)
            return
        self.state.note(Event.SWITCHED_ON)
        try:
            run_on_host(power.on, self._folder, "power-on", self.name)
        except BaseException:
            self.state.note(Event.SWITCHED_OFF)
            raise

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
        if self.switched and self.state.current is not State.OFF:
            self.connect(self.config.boot_timeout)
            self.run_setup()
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
        hub = self._hub() if self._hub else None
        shell, tag = self._open_shell(timeout), new_tag(self.workdir)
        self.state.note(Event.ANSWERED)
        try:
            session = (
                self._start_hub(shell, hub, tag) if hub else ShellSession(self.name, shell, tag, self.workdir, self.log)
            )
            session.run(end_earlier_runs(tag), 60, lasting=True)
        except BaseException:
            with suppress(LabError):
                shell.close()
            self.state.note(Event.LINK_LOST)
            raise
        return session

    def _panic(self) -> KernelPanic:
        assert self.console
        self.console.wait_until_quiet(0.2, 2)
        return KernelPanic(f"the kernel of {self.name} panicked while booting:\n{self.console.last_text()}")

    def _open_shell(self, timeout: float) -> Shell:
        if not self.config.has_login:
            raise Unsupported("this board has no login", "give it ssh or serial", board=self.name)
        if self.via == "ssh" and self.config.ssh:
            from hil.transport.ssh import SshShell

            with suppress(LabError):  # a run insists on it; a script may do without
                self.open_console()
            return SshShell(self.name, self.config, self.config.ssh, timeout)
        self.open_console()
        if self.via == "serial" and self.console:
            from hil.transport.console_shell import ConsoleShell

            return ConsoleShell(self.console, self.config, timeout)
        raise ConfigError(f"has no {self.via} entry", "add one, or leave out --via", board=self.name)

    def _start_hub(self, shell: Shell, hub: Path, tag: str) -> HubSession:
        # Named by content and moved into place only when verified, so one that exists is right.
        path, prefix = (f"{self.workdir}/hub-{xxhash.xxh32_hexdigest(hub.read_bytes())}", self.config.run_prefix)
        if not (pipe := shell.open_hub(path, prefix, tag)):

            def run(command: str) -> Completed:
                return shell.execute(command, 60, tag)

            packed = self.via == "serial" and run("command -v gunzip").returncode == 0
            ShellFiles(self.name, shell.execute, tag).upload(Executable(hub.read_bytes()), path, packed=packed)
            if not (pipe := shell.open_hub(path, prefix, tag)):
                output = run(f"{prefix} {quote(path)} 2>&1").stdout
                cause = f"hil's hub does not run:\n{last_lines(output)}"
                unknown = ConfigError(cause, "check sdk.cc and the board's run_prefix", board=self.name)
                raise why_it_does_not_start(self.name, run, hub, path, prefix, output) or unknown
        return HubSession(Hub(self.name, pipe, self.config.silence_timeout, self.state, self.kernel_log), self.log)
