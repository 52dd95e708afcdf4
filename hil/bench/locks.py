"""Keep two runs on one host off the same board. The kernel drops a lock when its holder dies."""

import fcntl
import getpass
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash

from hil.bench.places import Place, coordinator_of
from hil.board.real import RealBoard
from hil.clock import Clock
from hil.errors import LabError
from hil.text import clean
from hil.transport.ssh_route import route

# Not TMPDIR, which differs between the users and the CI jobs that must see each other.
LOCK_FOLDER = Path("/tmp")


def _ways_in(boards: list[RealBoard]) -> dict[str, str]:
    """Boards are told apart by where they are, since two files may name them differently."""
    ways = {}
    for name, board in ((each.name, each.config) for each in boards):
        if board.labgrid:
            ways[f"{coordinator_of(board.labgrid)} {board.labgrid.place}"] = name
        if board.ssh:
            first, *rest = route(board.ssh)
            host = first.host
            with suppress(OSError, UnicodeError):
                host = socket.gethostbyname(host)
            ways[" ".join([f"{host}:{first.port}", *map(str, rest)])] = name
        if board.serial:
            port = board.serial.port
            ways[port if "://" in port else os.path.realpath(port)] = name
            ways[port] = name  # a by-id name stays when the adapter's number changes
    return ways


class BenchLock:
    def __init__(self, boards: list[RealBoard], timeout: float) -> None:
        self._ways, self._timeout = _ways_in(boards), timeout
        self._places = {board: Place(board.name, board.config.labgrid) for board in boards if board.config.labgrid}
        self._reserved: list[Place] = []
        self._held: list[int] = []
        self.holder = ""

    def try_acquire(self) -> bool:
        """All of the boards or none, so that two runs never wait for each other."""
        if self._held:
            return True
        note = (
            f"process {os.getpid()} of {getpass.getuser()} ({Path(sys.argv[0]).name}), since {time.strftime('%F %T')}"
        )
        for way, board in sorted(self._ways.items()):
            self._held.append(file := _open(LOCK_FOLDER / f"hil-{xxhash.xxh64_hexdigest(way.encode())}.lock"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.holder = f"{board} is in use by {clean(os.pread(file, 200, 0).decode(errors='replace').strip())}"
                self.release()
                return False
            os.pwrite(file, note.ljust(200).encode(), 0)
        try:
            return self._reserve_places()
        except BaseException:
            self.release()
            raise

    def _reserve_places(self) -> bool:
        for board, place in self._places.items():
            if holder := place.try_acquire():
                self.holder = holder
                self.release()
                return False
            self._reserved.append(place)
            board.config = place.complete(board.config)
        return True

    def acquire(self, notify: Callable[[str], object]) -> None:
        if self.try_acquire():
            return
        notify(f"{self.holder}; waiting up to {self._timeout:g} s")
        if not Clock().wait_until(self.try_acquire, self._timeout):
            raise LabError(self.holder, "wait for that run, end it, or raise the bench's lock_timeout")

    def release(self) -> None:
        while self._reserved:
            self._reserved.pop().release()
        while self._held:
            os.close(self._held.pop())


def _open(path: Path) -> int:
    try:
        # Linux refuses O_CREAT on another user's file in /tmp, even when it exists.
        with suppress(FileExistsError):
            os.fchmod(created := os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL), 0o666)
            return created
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except OSError as error:
        raise LabError(f"cannot open the lock file {path}: {error.strerror}", "remove it") from error
