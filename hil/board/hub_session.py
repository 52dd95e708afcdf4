"""A session through the hub: one round trip a command, and processes that end with the link."""

from collections.abc import Sequence
from pathlib import Path

from hil.board.base import Source
from hil.board.hub import BACKGROUND, COMMAND, LASTING_COMMAND, WITH_CHANNEL, Hub
from hil.board.hub_files import Helper
from hil.board.process import Process, Signal
from hil.clock import Clock
from hil.errors import LinkLost
from hil.log import Log
from hil.transport.base import GRACE, MAX_OUTPUT, Completed, Overdue, too_much_output


class HubProcess(Process):
    def __init__(self, hub: Hub, kind: int, command: str, name: str, log: Log) -> None:
        super().__init__(hub.board, name, log, Clock())
        self.job = hub.start(kind, command, self.printed, self.printed, self.exited)

    @property
    def pid(self) -> int:  # type: ignore[override]
        self.job.wait(lambda: self.job.pid is not None, 60)
        return self.job.pid or 0

    def _signal(self, name: Signal) -> None:
        self.job.signal(name)
        if name != "KILL":  # which is always followed by a wait
            self.job.hub.sync()

    def ended_within(self, timeout: float) -> bool:
        if not self.job.wait(lambda: self._status is not None, timeout):
            self._refresh()  # raises if it is the board that is silent
        return self._status is not None

    def _pause_for(self, seconds: float) -> float:
        with Helper(self.job.hub) as helper:
            return helper.pause(self.pid, seconds)

    def _refresh(self) -> None:
        self.job.hub.sync()


class HubSession:
    def __init__(self, hub: Hub, log: Log) -> None:
        self._hub, self._log = hub, log
        self.boot_id, self.forwards_kernel_log = hub.boot_id or "", hub.forwards_kernel_log

    @property
    def lost(self) -> bool:
        return self._hub.lost is not None

    @property
    def heard_at(self) -> float:
        return self._hub.heard_at

    def run(self, command: str, timeout: float, *, lasting: bool = False) -> Completed:
        out, err = bytearray(), bytearray()
        job = self._hub.start(LASTING_COMMAND if lasting else COMMAND, command, out.extend, err.extend)
        try:
            if not job.wait(lambda: job.status is not None or len(out) + len(err) > MAX_OUTPUT, timeout):
                raise Overdue(bytes(out[-8000:] + err[-8000:]))
            if job.status is None:
                raise too_much_output(self._hub.board)
        except LinkLost:
            raise
        except BaseException:
            job.sinks = (len, len, len)
            job.signal("KILL")
            if not job.wait(lambda: job.status is not None, GRACE):
                self._hub.confirm_alive()
            raise
        return Completed(job.status, bytes(out), bytes(err))

    def run_unseen(self, command: str, timeout: float) -> Completed:
        return self.run(command, timeout, lasting=True)

    def start(self, command: str, name: str, *, channel: bool = False) -> HubProcess:
        return HubProcess(self._hub, WITH_CHANNEL if channel else BACKGROUND, command, name, self._log)

    def upload(self, files: Sequence[tuple[Source, str]]) -> int:
        with Helper(self._hub) as helper:
            return helper.upload(files)

    def download(self, files: Sequence[tuple[Path, str]]) -> int:
        with Helper(self._hub) as helper:
            return helper.download(files)

    def checksum(self, path: str) -> str:
        with Helper(self._hub) as helper:
            return f"xxh64:{helper.checksum(path):016x}"

    def is_folder(self, path: str) -> bool:
        with Helper(self._hub) as helper:
            return helper.size(path) is None

    def check(self, timeout: float) -> float:
        return self._hub.take_longest_stall(timeout)

    def abandon(self) -> None:
        remedy = "its earlier processes are gone; after `reboot()`, a test's binding has new ones"
        self._hub.lose("it was switched or restarted", remedy)

    def close(self) -> None:
        self._hub.close()
