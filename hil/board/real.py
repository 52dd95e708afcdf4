"""A real board, over SSH or its console."""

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
from hil.config.schema import BoardConfig
from hil.errors import CommandTimeout, ConfigError, LabError, LinkLost, Unsupported
from hil.text import last_lines, mask
from hil.transport.base import GRACE, Completed, Overdue, Shell
from hil.transport.console import Console
from hil.transport.kernel_log import KernelLog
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
        self.console_log = KernelLog()
        self.boot_id: str | None = None
        self.connections = 0
        self.switched_at = 0.0
        """When hil last switched its power."""
        self.reconnects_itself = True
        """Off during a test, where a link that came back would hide that it had gone."""
        self._hub, self._folder = hub, folder
        self._session: Session | None = None
        self._connecting = threading.RLock()

    @property
    def via(self) -> str:
        return self._via or ("ssh" if self.config.ssh else "serial")

    @property
    def heard_at(self) -> float:
        return self._session.heard_at if self._session else 0

    def do_without_hub(self) -> None:
        """Use the shell alone, as a bench with no SDK does."""
        self._hub = None

    def open_console(self) -> None:
        if self.config.serial and not self.console:
            self.console = Console(self.name, self.config.serial, self.console_log)

    def connect(self, patience: float | None = None) -> None:
        """Log in afresh. With `patience`, a board that is away is waited for that long."""
        deadline = time.monotonic() + (patience or self.config.connect_timeout)
        with self._connecting:
            while True:
                self.disconnect()
                try:
                    self._session = self._log_in(max(deadline - time.monotonic(), 1))
                    break
                except LinkLost:
                    if not patience or time.monotonic() > deadline:
                        raise
                    time.sleep(0.2)
            rebooted = self.boot_id not in (None, self._session.boot_id)
            self.boot_id, self.connections = self._session.boot_id, self.connections + 1
            self.log.write(f"connected over {self.via}{', after a reboot' * rebooted}; boot id {self.boot_id}")

    def disconnect(self) -> None:
        if self._session:
            self._session.close()
        self.processes.clear()

    def close(self) -> None:
        self.reconnects_itself = False
        try:
            self.disconnect()
        finally:
            if self.console:
                self.console.close()
            self.log.close()
            self.console_log.close()

    def run_setup(self) -> None:
        """Run each `setup:` command that has not succeeded since the board booted."""
        for index, command in enumerate(self.config.setup):
            done_file = quote(f"{self.workdir}/.setup-{xxhash.xxh32_hexdigest(f'{index} {command}'.encode())}")
            # Through a file, so that a daemon that it starts is not tied to this connection.
            script = (
                f'f={done_file};[ "$(cat "$f" 2>/dev/null)" = "{self.boot_id}" ]&&exit;mkdir -p {quote(self.workdir)}\n'
                f'sh -c {quote(command)} >"$f.log" 2>&1&&echo {self.boot_id} >"$f"&&exit;s=$?;tail "$f.log";exit $s'
            )
            self.log.write(f"setup: {command}")
            if (done := self._run(script, SETUP_TIMEOUT, Place("", {}), lasting=True)).returncode:
                raise failed_command(self.name, mask(command), done, "correct the board's setup")

    def power(self, action: Literal["on", "off", "cycle"]) -> None:
        if not (power := self.config.power):
            raise Unsupported("no power commands are listed", "add power: {on: ..., off: ...}", board=self.name)
        self.log.write(f"power {action}")
        self.switched_at = time.monotonic()
        if action != "on":
            run_on_host(power.off, self._folder, "power-off", self.name)
            if self._session:
                self._session.abandon()
        if action == "cycle":
            time.sleep(power.off_time)
        if action != "off":
            run_on_host(power.on, self._folder, "power-on", self.name)

    def check(self) -> float:
        """Ask for a sign of life on the present connection. Returns the longest time that it stood still."""
        if not self._session or self._session.lost:
            raise LinkLost("the connection was lost", "check its power and cables", board=self.name)
        return self._session.check(self.config.silence_timeout)

    def start_with_channel(self, command: str, name: str) -> HubProcess:
        if not isinstance(session := self._live(), HubSession):
            raise Unsupported("C calls need the SDK", "add sdk: to the bench", board=self.name)
        self.processes.append(process := session.start(command, name, channel=True))
        return process

    def checksum(self, path: str) -> str:
        """Of a file on the board, labelled with its kind: the fastest that this connection offers."""
        return self._live().checksum(path)

    def explain_failed_start(self, local: Path, remote: str, output: str) -> LabError | None:
        return why_it_does_not_start(self.name, self.run, local, remote, self.config.run_prefix, output)

    def _live(self, timeout: float = 60) -> Session:
        """The session, renewed first if the board went away while idle: a sent command is never repeated."""
        session, begun = self._session, time.monotonic()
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
                self.connect(min(timeout + GRACE, self.config.connect_timeout) if session else None)
                self.run_setup()
        assert self._session
        return self._session

    def _run(self, command: str, timeout: float, place: Place, *, lasting: bool = False) -> Completed:
        session = self._live(timeout)
        try:
            return session.run(place.around(command), timeout, lasting=lasting)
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
        try:
            session = (
                self._start_hub(shell, hub, tag) if hub else ShellSession(self.name, shell, tag, self.workdir, self.log)
            )
            session.run(end_earlier_runs(tag), 60, lasting=True)
        except BaseException:
            with suppress(LabError):
                shell.close()
            raise
        return session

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
                unknown = LabError(cause, "check sdk.cc and the board's run_prefix", board=self.name)
                raise why_it_does_not_start(self.name, run, hub, path, prefix, output) or unknown
        since = time.monotonic()
        hub_end = Hub(self.name, pipe, self.config.silence_timeout, lambda: self.console_log.went_down_at > since)
        return HubSession(hub_end, self.log)
