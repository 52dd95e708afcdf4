"""What a board's kernel says: on its console, among programs' text, and in its own log, which names each source."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from hil.log import Log
from hil.transport.board_state import BoardState, Event
from hil.verdict.facts import KernelTrouble

_TRACE_LINES = 40
_MOST_SIGHTINGS = 1000
# Each matches from the start of a message. Those that begin with .* follow the name of a device or a subsystem.
_TROUBLES = {
    KernelTrouble.PANIC: r"Kernel panic - not syncing",
    KernelTrouble.DAMAGE: (
        r"Internal error: |Oops(:| -|\[#)|(CPU \d+ )?Unable to handle kernel|Unhandled kernel unaligned access"
        r"|kernel BUG at|Kernel bug detected|BUG: |general protection fault|invalid opcode: |SError Interrupt on CPU"
        r"|((NMI )?watchdog: )?(BUG: soft lockup|(CPU\d+: )?Watchdog detected hard LOCKUP)"
        r"|INFO: task .* blocked (in I/O wait )?for more than|(rcu: )?INFO: rcu\w* (self-)?detected (expedited )?stall"
        r"|list_(add|del) (corruption|double add)|refcount_t: "
        r"|.*(Unhandled context fault|Unexpected global fault|DMAR: \[DMA (Read|Write)|AMD-Vi: Event logged \[IO_PAGE"
        r"|arm-smmu-v3 .*event:? .*received)"
    ),
    KernelTrouble.LINK_ERROR: (
        r".*(severity=Uncorrect\w+ \(Fatal\)|AER: (Multiple )?Uncorrect\w+ \(Fatal\)|DPC: ERR_FATAL detected)"
    ),
    KernelTrouble.WARNING: (
        r"WARNING: (CPU: \d+|at \S|\S+:\d+ at |(possible|suspicious|inconsistent|bad unlock|held lock|lock held) )"
    ),
}
_PATTERNS = {trouble: re.compile(pattern) for trouble, pattern in _TROUBLES.items()}
_KILLED_FOR_MEMORY = re.compile(r"Killed process (\d+) \((.*)\),? (?:UID \d+, )?total-vm:")
_TRACE_MARK = re.compile(r"Call [Tt]race:|Backtrace:|Modules linked in:|PC is at |RIP: |cut here|end trace")
_STAMP = re.compile(r"\[ *\d+\.\d+\] ?(\[ *[TC]\d+\] ?)?")
_KMSG_RECORD = re.compile(r"(\d+),\d+,(\d+),[^;]*;(.*)")
_DMESG_RECORD = re.compile(r"<(\d+)>(.*)")
_LOADER = r"^U-Boot (SPL |TPL )?\d|(stop|abort) autoboot|Autoboot(ing)? in \d|\x08\x08\x08 ?\d+ "
_OTHER_COUNTDOWN = re.compile(r"(?i)(?=.*\b(any key|abort|boot script))(?=.*\b\d[\d.]* sec)")
_KERNEL_START = re.compile(r"^(Starting kernel ?(\.\.\.|@|$)|Booting Linux|Linux version \d)")


@dataclass
class Sighting:
    """A line that tells of trouble, with the lines that followed it."""

    trouble: KernelTrouble | None
    """None for a process that was killed for memory."""
    line: str
    stamp: str
    booting: bool
    at: float = field(default_factory=time.monotonic)
    trace: list[str] = field(default_factory=list)

    @property
    def has_trace(self) -> bool:
        return any(_TRACE_MARK.search(line) for line in self.trace)

    @property
    def victim(self) -> tuple[int, str, int] | None:
        """Of a kill for memory: the process's id, its name, and the KiB that it held."""
        if not (found := _KILLED_FOR_MEMORY.search(self.line)):
            return None
        return int(found[1]), found[2], sum(map(int, re.findall(r"-rss:(\d+)kB", self.line)))


class _Messages(Log):
    def __init__(self) -> None:
        super().__init__()
        self._sightings: dict[str, Sighting] = {}
        self._tracing: list[Sighting] = []
        self.on_sighting: Callable[[Sighting], object] = lambda _: None

    @property
    def has_sightings(self) -> bool:
        return bool(self._sightings)

    def take_sightings(self) -> list[Sighting]:
        """Those since this was last asked."""
        taken, self._sightings = self._sightings, {}
        return list(taken.values())

    def _scan(self, message: str, stamp: str, *, booting: bool = False) -> KernelTrouble | None:
        # Without a stamp, nothing shows where the kernel's line begins: it may follow a prompt.
        find = re.Pattern.match if stamp else _after_a_prompt
        trouble = next((trouble for trouble, pattern in _PATTERNS.items() if find(pattern, message)), None)
        if trouble or _KILLED_FOR_MEMORY.search(message):
            # A flood of one warning must leave room for another.
            key = re.sub(r"CPU: ?\d+|PID: \d+", "", message)
            if key not in self._sightings and len(self._sightings) < _MOST_SIGHTINGS:
                self._sightings[key] = sighting = Sighting(trouble, message, stamp, booting)
                self._tracing.append(sighting)
                self.on_sighting(sighting)
        for sighting in self._tracing:
            sighting.trace.append(message)
        self._tracing = [sighting for sighting in self._tracing if len(sighting.trace) < _TRACE_LINES]
        return trouble


class ConsoleLog(_Messages):
    """It also moves the board's state, as the boot loader and the kernel announce themselves."""

    def __init__(self, state: BoardState, countdown: str | None = None) -> None:
        """`countdown` is text that the board's boot loader prints as it counts down, if that is not U-Boot's."""
        super().__init__()
        self._state = state
        self._loader = re.compile(f"{_LOADER}|{re.escape(countdown)}" if countdown else _LOADER)
        self.printed_at = 0.0
        self.last_panic = ""

    def printed(self, raw: bytes) -> None:
        line = raw.decode(errors="replace").replace("\r", "")
        if not line.strip():
            return
        self.printed_at = time.monotonic()
        self.write(line)
        message, stamp = _split_stamp(line)
        booting = self._state.is_starting or not self._state.last_seen(Event.ANSWERED)
        if self._scan(message, stamp, booting=booting) is KernelTrouble.PANIC:
            self.last_panic = message
            self._state.note(Event.PANICKED)
        elif _KERNEL_START.search(message):
            self._state.note(Event.KERNEL_STARTED)
        elif message.startswith(("reboot: Restarting system", "Restarting system")):
            self._state.note(Event.REBOOTED)
        else:
            self.is_printing(raw)

    def is_printing(self, raw: bytes) -> None:
        """A line that has not ended yet, as a boot loader's countdown has not."""
        line = raw.decode(errors="replace").lstrip("\r")
        if self._loader.search(line) or (not self._state.is_up and _OTHER_COUNTDOWN.match(line)):
            self._state.note(Event.LOADER_SPOKE)
            self._tracing.clear()


class KernelLog(_Messages):
    """The kernel's own log, as /dev/kmsg or `dmesg -r` gives it."""

    def __init__(self) -> None:
        super().__init__()
        self.overflowed = False
        """Whether the kernel dropped messages before they could be read."""
        self.from_programs: set[str] = set()
        """Lines that look like trouble, but that a program wrote into the log."""

    def logged(self, records: bytes) -> None:
        for record in records.decode(errors="replace").splitlines():
            if found := _KMSG_RECORD.fullmatch(record):
                seconds, microseconds = divmod(int(found[2]), 10**6)
                for line in found[3].split(r"\x0a"):
                    self._add(int(found[1]), f"[{seconds:5}.{microseconds:06}] {line}")
            elif found := _DMESG_RECORD.fullmatch(record):
                self._add(int(found[1]), found[2])

    def _add(self, priority: int, line: str) -> None:
        message, stamp = _split_stamp(line)
        if priority < 8:  # the kernel lets no program use its own facility, which is 0
            self.write(line)
            self._scan(message, stamp)
        elif any(pattern.match(message) for pattern in (*_PATTERNS.values(), _KILLED_FOR_MEMORY)):
            self.from_programs.add(message)


def _split_stamp(line: str) -> tuple[str, str]:
    """The message and its time stamp, if it has one."""
    found = _STAMP.search(line)
    return (line[found.end() :], found[0].strip()) if found else (line, "")


def _after_a_prompt(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    prompt = re.match(r"(.{0,80}?([#$]|login:) )?(<\d>)?", line)
    return pattern.match(line) or (pattern.match(line, prompt.end()) if prompt else None)
