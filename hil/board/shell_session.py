"""A session with nothing but the board's shell, for a bench with no `sdk:`."""

import itertools
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote

from hil.board.base import Source, failed_command
from hil.board.process import Process, Signal
from hil.board.shell_files import ShellFiles
from hil.board.transfer import cannot_fetch
from hil.clock import Clock
from hil.errors import LabError, LinkLost
from hil.log import Log
from hil.transport.base import DRAIN_TIME, FULL_WORKDIR_REMEDY, READ_BOOT_ID, Completed, Overdue, Shell, Sink
from hil.transport.marks import JOB_AND_SESSION, UNOWNED, signal_marked


class ShellProcess(Process):
    """Its output and status go to files, which the host polls."""

    def __init__(self, session: ShellSession, command: str, name: str, folder: str, mark: str, log: Log) -> None:
        super().__init__(session.board, name, log, Clock())
        self._session, self._mark, self._files, self._read = session, mark, quote(f"{folder}/{mark}"), 0
        self._ended_at: float | None = None
        self._has_reported_full_disk = False
        # The watcher bears no mark, so no signal meant for the command reaches it.
        # Output goes through a pipe, because `>/dev/stderr` would empty a file.
        done = session.run(
            f'f={self._files};mkdir -p {quote(folder)}&&:>"$f.log"||exit;{JOB_AND_SESSION}\n'
            "echo $(exec 3>&1 >/dev/null 2>&1\n"
            f"(HIL_JOB={mark}.${{job#*.}} sh -c {quote(command)} 2>&1 3>&-&\n"
            'echo $! >&3;exec 3>&-;wait $!;echo $?>"$f.rc"||:>"$f.cut")|\n'
            '(exec 3>&-;cat>"$f.log"||{ :>"$f.cut";cat;};:>"$f.end")&\n'
            'echo "watcher=$!" >&3)',
            60,
            lasting=True,
        )
        if done.returncode:
            raise failed_command(self.board, command, done, "set the board's workdir to a writable folder")
        pid, watcher = sorted(done.stdout.split())
        self.pid, self._watcher = int(pid), watcher.removeprefix("watcher=")

    def _signal(self, name: Signal) -> None:
        self._session.run(signal_marked(self._mark, name), 60, lasting=True)

    def _refresh(self) -> None:
        # The status is read first, so that the output is whole once the pipe has ended.
        is_drained = self._ended_at is not None and time.monotonic() > self._ended_at + DRAIN_TIME
        done = self._session.run(
            f'f={self._files};{{ [ -e "$f.end" ]&&echo end\n'
            f'grep . "$f.rc"||kill -0 {self._watcher}||grep . "$f.rc"||echo end 137\n'
            '[ -e "$f.cut" ]&&echo cut;} >&2 2>/dev/null\n'
            f'tail -c +{self._read + 1} "$f.log" 2>/dev/null',
            60,
        )
        self._read += len(done.stdout_bytes)
        self.printed(done.stdout_bytes)
        if status := re.search(r"\d+", done.stderr):
            self._ended_at = self._ended_at or time.monotonic()
            if is_drained or "end" in done.stderr:
                self.exited(int(status[0]))
        if "cut" in done.stderr and not self._has_reported_full_disk:
            self._has_reported_full_disk = True  # once, so that it can still be ended
            raise LabError(
                f"{self._session.workdir} is full, and has lost the output or the exit status of {self.name}",
                FULL_WORKDIR_REMEDY,
                board=self.board,
            )


class ShellSession:
    forwards_kernel_log = False

    def __init__(self, board: str, shell: Shell, tag: str, workdir: str, log: Log) -> None:
        self.board, self.workdir, self.lost, self.heard_at = board, workdir, False, time.monotonic()
        self._shell, self._tag, self._log = shell, tag, log
        self._folder = f"{workdir}/.processes"
        self._numbers = itertools.count()
        self._files = ShellFiles(board, self.execute, tag)
        self.boot_id = shell.boot_id or self.run(READ_BOOT_ID, 60).stdout.strip()

    def execute(
        self, command: str, timeout: float, tag: str, stdin: Iterable[bytes] = (), stdout: Sink | None = None
    ) -> Completed:
        if self.lost:
            raise LinkLost("the connection was lost", "check its power and cables", board=self.board)
        try:
            done = self._shell.execute(command, timeout, tag, stdin, stdout)
        except LinkLost:
            self.lost = True
            raise
        self.heard_at = time.monotonic()
        return done

    def run(self, command: str, timeout: float, *, lasting: bool = False) -> Completed:
        return self.execute(command, timeout, UNOWNED if lasting else self._tag)

    def run_unseen(self, command: str, timeout: float) -> Completed:
        return self.execute('eval "$(cat)"', timeout, UNOWNED, [command.encode(errors="surrogateescape")])

    def start(self, command: str, name: str) -> Process:
        return ShellProcess(self, command, name, self._folder, f"{self._tag}.p{next(self._numbers)}", self._log)

    def upload(self, files: Sequence[tuple[Source, str]]) -> int:
        return sum(self._files.upload(source, path) for source, path in files)

    def download(self, files: Sequence[tuple[Path, str]]) -> int:
        return sum(self._files.download(path, local) for local, path in files)

    def checksum(self, path: str) -> str:
        return self._files.checksum(path)

    def is_folder(self, path: str) -> bool:
        status = self.run(f'p={quote(path)};[ -d "$p" ]&&exit;[ -f "$p" ]&&exit 1;exit 2', 60).returncode
        if status == 2:
            raise cannot_fetch(self.board, path, "No such file or directory")
        return status == 0

    def check(self, timeout: float) -> float:
        with suppress(Overdue):  # it was killed, so the board answers
            self.run(":", timeout)
        return 0

    def abandon(self) -> None:
        self.lost = True
        self.close()

    def close(self) -> None:
        with suppress(LabError, Overdue):
            if not self.lost:
                self.run(f"rm -rf {quote(self._folder)}\n{signal_marked(self._tag)}", 10, lasting=True)
        with suppress(LabError):
            self._shell.close()
        self.lost = True
