"""Find out what has happened to real boards since they were last asked, and report it as facts."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from shlex import quote

from hil.bench.witness import Witness
from hil.board.parallel import on_each
from hil.board.real import RealBoard
from hil.errors import HilError, KernelPanic, LabError, LinkAbandoned, LinkLost
from hil.transport.kernel_log import Sighting
from hil.verdict.facts import Fate, KernelEvent, KernelTrouble, Lost, OutOfMemory, Stalled, Switched

_CONSOLE_LOGIN_TIME = 4.0
_KILLED = 137
_WITH_A_TRACE = (KernelTrouble.DAMAGE, KernelTrouble.WARNING)
# Prints what the kernel has logged since the last time. If its buffer has wrapped, the old copy is no prefix.
_NEW_KERNEL_LINES = """dmesg -r >"$log.new" 2>/dev/null && grep -q '^<[0-9]*>' "$log.new" || exit 1
if [ -e "$log" ]; then
  size=$(wc -c <"$log")
  if head -c $size "$log.new" | cmp -s - "$log"; then tail -c +$((size + 1)) "$log.new"
  else grep -vxFf "$log" "$log.new"; fi
fi
mv "$log.new" "$log\""""


class BoardWatch:
    def __init__(self, board: RealBoard, witness: Witness) -> None:
        self.board, self._witness, self._report = board, witness, witness.report
        board.console_log.on_sighting = self._sound_alarm
        self.reads_kernel_log = False
        self.uptime = 0.0
        """In seconds, when the watch started."""
        self.loss: Lost | None = None
        self._sound_at = time.monotonic()
        self._port_losses = self._available_memory = 0
        self._has_dmesg = False
        self._boot_id: str | None = None
        self._seen: set[tuple[str, str]] = set()

    def start(self) -> None:
        """Once hil has logged in. Of what its kernel has said until now, only a panic counts."""
        board = self.board
        status = board.run("cat /proc/uptime /proc/meminfo").stdout
        free = re.search(r"MemAvailable: *(\d+)", status) or re.search(r"MemFree: *(\d+)", status)
        self._available_memory, self.uptime = int(free[1]) if free else 0, float((status.split() or ["inf"])[0])
        self._has_dmesg = self._read_dmesg(first=f'mkdir -p {quote(board.workdir)};rm -f "${{log%-*}}"*')
        self.reads_kernel_log = self._has_dmesg or board.forwards_kernel_log
        board.check()
        self._seen = {(sighting.stamp, sighting.line) for sighting in board.kernel_log.take_sightings()}
        self.report_boot()
        self._port_losses = board.console.losses if board.console else 0
        self.loss, self._boot_id, self._sound_at = None, board.boot_id, time.monotonic()
        board.before_going_down = self.look

    def report_boot(self) -> None:
        for sighting in self.board.console_log.take_sightings():
            self._report_sighting(replace(sighting, booting=True), from_kernel=True)

    def begin_attempt(self) -> None:
        self._sound_at = time.monotonic()

    @property
    def has_started(self) -> bool:
        return self._boot_id is not None

    @property
    def has_rebooted(self) -> bool:
        return self._boot_id not in (None, self.board.boot_id)

    def look(self) -> float:
        """Returns the longest stall. Asked after passes too: a lost EP also gives the error that a test hopes for."""
        board, asked_at = self.board, time.monotonic()
        if board.switched_at > self._sound_at:
            self._report(Switched(board.name))
            self._port_losses = board.console.losses if board.console else 0  # an adapter may share its power
        stall = self._ask()
        if board.console and board.console_log.has_sightings:
            board.console.wait_until_quiet(0.2, 2)  # for the rest of the trace
            stall = max(stall, self._ask())  # and for the same lines in the kernel's log
        self._report(Stalled(board.name, stall, at=self._sound_at))
        self.report_kernel()
        self._sound_at = asked_at
        return stall

    def _ask(self) -> float:
        board = self.board
        if self.loss or board.switched:
            return 0
        try:
            stall = board.check()
            if self._has_dmesg and not board.forwards_kernel_log:
                self._read_dmesg()
            if board.console and (board.console.losses != self._port_losses or not board.console.plugged_in):
                raise board.console.unplugged()
        except LabError as error:
            fate = Fate.LINK_ONLY if isinstance(error, LinkAbandoned) else Fate.UNKNOWN
            self.loss = Lost(board.name, str(error), fate, at=self._sound_at)
            self._report(self.loss)
            return 0
        return stall

    def diagnose(self) -> None:
        """Of a board that was lost: was it only the link? That can take as long as a boot."""
        if not self.loss or self.loss.fate is not Fate.UNKNOWN:
            return
        board, boot_id = self.board, self.board.boot_id
        try:
            self.rejoin()
            fate = Fate.LINK_ONLY if board.boot_id == boot_id else Fate.RESTARTED
            if fate is Fate.LINK_ONLY and self._has_dmesg:
                self._read_dmesg()  # what the lost link could not bring
        except (HilError, KernelPanic) as error:
            fate = self._fate_without_a_login(boot_id, error)
        self.loss = replace(self.loss, fate=fate)
        self._report(self.loss)
        self.report_kernel()

    def rejoin(self, *, patient: bool = True) -> None:
        """Log in again if the connection has gone, and wait for a console that was unplugged."""
        board, config = self.board, self.board.config
        try:
            board.check()
        except LinkLost:
            # Where nothing else can be done for the board, allow for a watchdog's reboot.
            may_boot = board.switched or not config.power
            board.connect((config.boot_timeout if may_boot else config.connect_timeout) if patient else 0)
        board.await_console(config.connect_timeout if patient else 0)

    def report_kernel(self, *, has_asked: bool = True) -> None:
        """A line on the console is a program's if the kernel's own log, read to its end, does not have it."""
        board, log = self.board, self.board.kernel_log
        for sighting in log.take_sightings():
            self._report_sighting(sighting, from_kernel=True)
        log_is_whole = has_asked and self.reads_kernel_log and not (self.loss or board.switched or log.overflowed)
        for sighting in board.console_log.take_sightings():
            is_a_programs = (log_is_whole and not sighting.booting) or sighting.line in log.from_programs
            if self._looks_like_the_kernel(sighting):
                self._report_sighting(sighting, from_kernel=not is_a_programs)
        log.overflowed = False

    def _looks_like_the_kernel(self, sighting: Sighting) -> bool:
        if self.loss and sighting.trouble is KernelTrouble.PANIC:
            return True
        # What a program writes into the kernel's log gets a stamp too, and a lost board cannot be asked who wrote it.
        needs_a_trace = self.loss and self.reads_kernel_log and sighting.trouble in _WITH_A_TRACE
        return sighting.has_trace or (bool(sighting.stamp) and not needs_a_trace)

    def _sound_alarm(self, sighting: Sighting) -> None:
        if sighting.trouble and sighting.stamp:
            self._witness.alarm(KernelEvent(self.board.name, sighting.trouble, sighting.line, booting=sighting.booting))

    def _report_sighting(self, sighting: Sighting, *, from_kernel: bool) -> None:
        # The console, the hub and dmesg may each bring the same line. Only a stamp tells it from a new one.
        may_be_new = not sighting.stamp and from_kernel and not self.board.forwards_kernel_log
        if (sighting.stamp, sighting.line) in self._seen and not may_be_new:
            return
        if from_kernel:
            self._seen |= {(sighting.stamp, sighting.line), ("", sighting.line)}
        name = self.board.name
        if sighting.trouble:
            trace = "\n".join(sighting.trace)
            event = KernelEvent(name, sighting.trouble, sighting.line, trace, from_kernel, sighting.booting)
            self._report(replace(event, at=sighting.at))
        elif from_kernel and not sighting.booting and (victim := sighting.victim):
            pid, program, size = victim
            was_a_command = any(status == _KILLED and at > self._sound_at for at, status in self.board.commands)
            self._report(
                OutOfMemory(name, program, pid, size, self._available_memory, was_a_command, at=self._sound_at)
            )

    def _fate_without_a_login(self, boot_id: str | None, error: Exception) -> Fate:
        board = self.board
        if isinstance(error, KernelPanic) or board.state.is_starting:
            return Fate.RESTARTED
        if board.state.is_up or not isinstance(error, LinkLost):  # it answers, if only with a refusal
            return Fate.LINK_ONLY if board.boot_id == boot_id else Fate.RESTARTED
        if board.console and not board.console.plugged_in and board.via == "serial":
            return Fate.LINK_ONLY
        if board.console and board.via == "ssh":
            with suppress(LabError):
                return Fate.LINK_ONLY if board.boot_id_on_console(_CONSOLE_LOGIN_TIME) == boot_id else Fate.RESTARTED
        return Fate.SILENT

    def _read_dmesg(self, first: str = ":") -> bool:
        """Returns whether the board lets hil read it."""
        log = self.board.path(f".dmesg-{(self.board.boot_id or '')[:8]}")  # what a new boot has said does not count
        done = self.board.run_unlogged(f"log={quote(log)};{first}\n{_NEW_KERNEL_LINES}")
        self.board.kernel_log.logged(done.stdout_bytes)
        return done.returncode == 0


def look_at(watches: Sequence[BoardWatch]) -> float:
    """Returns the longest stall of any board."""
    stalls = [0.0]
    on_each(watches, lambda watch: stalls.append(watch.look()))
    return max(stalls)
