"""Keep two runs on one host off the same board. The kernel drops a lock when its holder dies."""

import fcntl
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import xxhash

from hil.bench.places import Place, coordinator_of
from hil.board.real import RealBoard
from hil.clock import Clock
from hil.config.schema import BoardConfig
from hil.errors import LabError
from hil.storage import user_name
from hil.text import clean
from hil.transport.ssh_route import route

# Not TMPDIR, which differs between the users and the CI jobs that must see each other.
LOCK_FOLDER = Path("/tmp")
NOTE_FOLDER = Path("/var/tmp")  # shared too, and kept when the host restarts
_LONGEST_LOCK_FILE = 8192


def ways_in(board: BoardConfig) -> list[str]:
    """Boards are told apart by where they are, since two files may name them differently."""
    ways = []
    if board.labgrid:
        ways.append(f"{coordinator_of(board.labgrid)} {board.labgrid.place}")
    if board.ssh:
        first, *rest = route(board.ssh)
        ways.append(" ".join([_address(first.host, first.port), *map(str, rest)]))
    if board.serial:
        ways.append(_way_to_port(board.serial.port))
    return ways


def key_of(way: str) -> str:
    return xxhash.xxh64_hexdigest(way.encode())


def note_files(ways: Iterable[str], subject: str) -> list[Path]:
    """One for each way to a board, because another boards.yaml may list just one of them."""
    return [NOTE_FOLDER / f"hil-{key_of(way)}.{subject}" for way in ways]


def write_note(path: Path, text: str, *, make_folder: bool = False) -> None:
    """In place, because another user's file cannot be replaced."""
    try:
        if make_folder:
            path.parent.mkdir(exist_ok=True)
        with open(_open_shared(path), "w") as file:
            file.write(text)
            file.truncate()
            os.fsync(file)
    except OSError as error:
        raise LabError(f"cannot write {path}: {error.strerror}", "check the host's disk") from error


@contextmanager
def port_if_free(port: str) -> Iterator[bool]:
    """Whether no run holds this serial port. If none does, none can take it during the block."""
    file = _open_lock(_way_to_port(port))
    try:
        yield _try_lock(file)
    finally:
        os.close(file)


class BenchLock:
    def __init__(self, boards: list[RealBoard], timeout: float) -> None:
        self._ways = {way: board.name for board in boards for way in ways_in(board.config)}
        self._device_names = {
            board.config.serial.port: board.name
            for board in boards
            if board.config.serial and board.config.serial.is_a_device
        }
        self.timeout = timeout
        self._places = {board: Place(board.name, board.config.labgrid) for board in boards if board.config.labgrid}
        self._reserved: list[Place] = []
        self._held: list[int] = []
        self.holder = ""

    @property
    def is_held(self) -> bool:
        return bool(self._held)

    def try_acquire(self) -> bool:
        """All of the boards or none, so that two runs never wait for each other."""
        if self._held:
            return True
        wanted = {way: (board, "") for way, board in self._ways.items()}
        # A device may have several names, so it is locked as well as the name that this bench has for it.
        wanted |= {_way_to_device(name): (board, name) for name, board in self._device_names.items()}
        for way, (board, device_name) in sorted(wanted.items()):
            if holder := self._take(way, device_name):
                self.holder = f"{board} is in use by {holder}"
                self.release()
                return False
        try:
            return self._reserve_places()
        except BaseException:
            self.release()
            raise

    def _take(self, way: str, device_name: str) -> str | None:
        """Who holds it instead."""
        self._held.append(file := _open_lock(way))
        if _try_lock(file):
            me = f"process {os.getpid()} of {user_name()} ({Path(sys.argv[0]).name}), since {time.strftime('%F %T')}"
            with suppress(OSError):  # a full disk costs only the holder's name
                os.pwrite(file, os.fsencode(f"{me}\0{device_name}\0"), 0)
            return None
        holder, _, rest = os.fsdecode(os.pread(file, _LONGEST_LOCK_FILE, 0)).partition("\0")
        if (their_name := rest.partition("\0")[0]) and _way_to_device(their_name) != way:
            return None  # the holder's adapter was pulled out, and ours has been given its number
        return clean(holder.strip()) or "another run"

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
        if self.timeout:
            notify(f"{self.holder}; waiting up to {self.timeout:g} s")
        if not Clock().wait_until(self.try_acquire, self.timeout):
            raise LabError(self.holder, "wait for that run, end it, or raise the bench's lock_timeout")

    def release(self) -> None:
        while self._reserved:
            self._reserved.pop().release()
        while self._held:
            os.close(self._held.pop())


def _open_shared(path: Path) -> int:
    """A file that every user of this host can write."""
    # Linux refuses O_CREAT on another user's file in /tmp, even when it exists.
    with suppress(FileExistsError):
        os.fchmod(created := os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL), 0o666)
        return created
    return os.open(path, os.O_RDWR | os.O_NOFOLLOW)


def _open_lock(way: str) -> int:
    path = LOCK_FOLDER / f"hil-{key_of(way)}.lock"
    try:
        return _open_shared(path)
    except OSError as error:
        raise LabError(f"cannot open the lock file {path}: {error.strerror}", "remove it") from error


def _try_lock(file: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _way_to_device(name: str) -> str:
    return f"device {os.path.realpath(name)}"


def _way_to_port(port: str) -> str:
    with suppress(ValueError):
        if (url := urlsplit(port)).hostname and url.port:
            return _address(url.hostname, url.port)
    return port


def _address(host: str, port: int) -> str:
    with suppress(OSError, UnicodeError):
        host = socket.gethostbyname(host)
    return f"{host}:{port}"
