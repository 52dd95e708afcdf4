"""A real process as the simulation sees it: its memory and files are reached by asking it, during its calls."""

import socket
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hil.agent.abi import Abi
from hil.sim.board import SimBoard
from hil.sim.memory import Fault, ProcessMemory
from hil.sim.process import SimProcess
from hil.transport.wire import Decoder, Message, encode

HELLO, CALL, ANSWER, RETURN, READ, WRITE, ALLOCATE, RELEASE, READ_FILE, WRITE_FILE, PRINT, CALLBACK, RAISE = range(13)
_CHUNK, _CACHE_LINE, _LARGEST_FILE = 2**18, 64, 2**26
_ANSWER_TIMEOUT = 60


class Connection:
    def __init__(self, accepted: socket.socket) -> None:
        self.socket, self._decoder, self._messages = accepted, Decoder(), deque[Message]()
        accepted.settimeout(_ANSWER_TIMEOUT)
        self.pid = int.from_bytes(accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], "little")

    def tell(self, op: int, numbers: Sequence[int] = (), blob: bytes = b"") -> None:
        with suppress(OSError):  # the next answer that is needed shows that it has gone
            self.socket.sendall(encode(op, numbers, blob))

    def ask(self, op: int, numbers: Sequence[int] = (), blob: bytes = b"") -> Message:
        self.tell(op, numbers, blob)
        if (answer := self.receive()) is None:
            raise Fault
        return answer

    def receive(self) -> Message | None:
        with suppress(OSError):
            while not self._messages and (data := self.socket.recv(_CHUNK)):
                self._messages += self._decoder.feed(data)
        return self._messages.popleft() if self._messages else None


class RemoteMemory(ProcessMemory):
    def __init__(self, abi: Abi, connection: Connection) -> None:
        super().__init__(abi)
        self.connection = connection
        """Of the call in progress."""
        self._last_seen: dict[int, bytearray] = {}

    def read(self, address: int, size: int) -> bytes:
        return b"".join(
            self.connection.ask(READ, (address + at, min(_CHUNK, size - at)))[2] for at in range(0, size, _CHUNK)
        )

    def write(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), _CHUNK):
            self.connection.tell(WRITE, (address + at,), data[at : at + _CHUNK])

    def allocate(self, size: int, *, watched: bool = False) -> int:
        address = self.connection.ask(ALLOCATE, (max(size, 1),))[1][0]
        if watched:
            self._last_seen[address] = bytearray(size)
        return address

    def release(self, address: int) -> None:
        self._last_seen.pop(address, None)
        self.connection.tell(RELEASE, (address,))

    def take_written(self, address: int, size: int) -> list[tuple[int, int]]:
        """Only changes can be seen from here, so writing the value that was there goes unnoticed."""
        start = max(start for start in self._last_seen if start <= address)
        before, now = memoryview(self._last_seen[start])[address - start :][:size], self.read(address, size)
        written: list[tuple[int, int]] = []
        for at in range(0, size, _CACHE_LINE) if before != now else ():
            if before[at : at + _CACHE_LINE] != now[at : at + _CACHE_LINE]:
                low = written.pop()[0] if written and written[-1][1] == address + at else address + at
                written.append((low, address + min(at + _CACHE_LINE, size)))
        before[:] = now
        return written


class NativeProcess(SimProcess):
    def __init__(self, board: SimBoard, connection: Connection, *, placed: bool) -> None:
        self.remote = RemoteMemory(board.abi, connection)
        self.placed = placed
        """Whether its user chose its board."""
        super().__init__(board, f"process {connection.pid}", self.remote)
        self.pid = connection.pid

    @property
    def running(self) -> bool:
        with suppress(OSError):
            return self.alive and Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2][1:2] not in b"TtZ"
        return False

    def printed(self, data: bytes) -> None:
        self.remote.connection.tell(PRINT, (1,), data)

    def complain(self, line: str) -> None:
        self.remote.connection.tell(PRINT, (2,), line.encode() + b"\n")

    def read_file(self, path: str) -> bytes | None:
        content = bytearray()
        while len(content) < _LARGEST_FILE:
            _, (readable,), data = self.remote.connection.ask(READ_FILE, (len(content),), path.encode())
            if not data:
                return bytes(content) if readable else None
            content += data
        return bytes(content)

    def write_file(self, path: str, content: bytes) -> bool:
        return bool(self.remote.connection.ask(WRITE_FILE, (), path.encode() + b"\0" + content)[1][0])
