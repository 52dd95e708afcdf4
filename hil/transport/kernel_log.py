"""What a board's console prints, and what that says of its kernel."""

import re
import time
from dataclasses import dataclass

from hil.log import Log

_CRASH = re.compile(
    r"Kernel panic|Internal error: |Oops(:| -|\[#)|Unable to handle kernel"
    r"|kernel BUG at|\bBUG: |general protection fault"
)
_LOADER = re.compile(r"^U-Boot (SPL )?\d|stop autoboot")
_KERNEL_START = re.compile(r"Starting kernel|Booting Linux|\] Linux version \d|^Linux version \d")
_LOADER_PATIENCE = 15.0  # a key pressed sooner could stop the boot


@dataclass(frozen=True)
class KernelEvent:
    crashed: bool
    """A panic, oops or BUG; otherwise a boot."""
    line: str
    at: float
    position: int
    """In the log."""


class KernelLog(Log):
    def __init__(self) -> None:
        super().__init__()
        self.events: list[KernelEvent] = []
        self.went_down_at = 0.0
        """When the kernel last panicked or restarted."""
        self.printed_at = 0.0
        self._loader_seen_at: float | None = None

    @property
    def in_boot_loader(self) -> bool:
        return self._loader_seen_at is not None and time.monotonic() < self._loader_seen_at + _LOADER_PATIENCE

    def printed(self, raw: bytes) -> None:
        line = raw.decode(errors="replace").replace("\r", "")
        if not line.strip():
            return
        self.printed_at = now = time.monotonic()
        crashed, loader, started = _CRASH.search(line), _LOADER.search(line), _KERNEL_START.search(line)
        if crashed or loader or started:
            self.events.append(KernelEvent(bool(crashed), line, now, self.count))
        if loader or started:
            self._loader_seen_at = now if loader else None
        if loader or started or "Kernel panic" in line:
            self.went_down_at = now
        self.write(line)
