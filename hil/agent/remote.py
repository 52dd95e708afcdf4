"""The agent on a real board. Requests that need no answer wait, and go with the next one that does."""

import os
import time
from collections import deque
from collections.abc import Sequence

from hil.agent.abi import Abi
from hil.agent.base import Agent, Crashed, PendingCall
from hil.agent.journal import CallContext
from hil.agent.pattern import Pattern
from hil.agent.view import View, address_of, type_of
from hil.board.hub_session import HubProcess
from hil.errors import LabError
from hil.transport.wire import Message, encode

REPLY, RESERVE, WRITE, FILL, LOAD, READ, SUM, CALL, CALL_ON_THREAD, RETURNED, CALLBACK, ANSWER, EXIT = range(13)
_CHUNK = 32768
_SMALL_OUTPUT = 64  # fetched with the call's result: cheaper than another round trip, even on a console
_RESERVE = 256 * 1024


class RemoteAgent(Agent):
    def __init__(self, abi: Abi, process: HubProcess, context: CallContext) -> None:
        super().__init__(abi, process, context)
        self._job = process.job
        self._unsent = bytearray()
        self._run_address, self._run = 0, bytearray()  # neighbouring writes, joined
        self._replies: deque[Message] = deque()
        self._prefetching: deque[int] = deque()
        self._prefetched: dict[int, bytes] = {}
        self._missing: set[int] = set()
        self._stubs_address = 0

    def await_greeting(self) -> None:
        """Before anything else. Raises Crashed if the process does not get as far as `main`."""
        (start, size, self._stubs_address), missing = self._reply()[1:]
        self._next, self._end = start + -start % 16, start + size
        self._missing = {int.from_bytes(missing[at : at + 2], "little") for at in range(0, len(missing), 2)}

    def function_addresses(self) -> dict[str, int]:
        """Where the loader has bound each function. See HilStub in hil/c/agent.h."""
        size = self.abi.pointer_size
        targets = self.read_many([(self._stubs_address + (2 * at + 1) * size, size) for at in self._indexes.values()])
        addresses = (int.from_bytes(target, self.abi.byteorder) for target in targets)
        return dict(zip(self._indexes, addresses, strict=True))

    def write(self, address: int, data: bytes) -> None:
        self._prefetched.clear()
        for start in range(0, len(data), _CHUNK):
            if address + start != self._run_address + len(self._run):
                self._end_run()
                self._run_address = address + start
            self._run += data[start : start + _CHUNK]
            if len(self._run) + len(self._unsent) >= _CHUNK:
                self.checksum(address, 0)  # paces a long write, so that it eats no later call's deadline

    def read_many(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        found = [self._recall(address, size) for address, size in ranges]
        pieces = [
            (index, address + start, min(_CHUNK, size - start))
            for index, (address, size) in enumerate(ranges)
            if found[index] is None
            for start in range(0, size, _CHUNK)
        ]
        for _, address, size in pieces:
            self._request(READ, (address, size))
        parts: list[list[bytes]] = [[data or b""] for data in found]
        for index, _, _ in pieces:
            parts[index].append(self._reply()[2])
        return [b"".join(part) for part in parts]

    def fill(self, address: int, size: int, pattern: Pattern | None = None) -> None:
        self._prefetched.clear()
        parts = pattern.parts if pattern else ()
        self._request(FILL, (address, size, *map(len, parts)), b"".join(parts))

    def load(self, address: int, size: int, path: str, offset: int = 0) -> int:
        self._prefetched.clear()
        self._request(LOAD, (address, size, offset), path.encode())
        copied, error = self._reply(self.context.call_timeout + size / 2**20)[1]
        if error:
            raise LabError(f"cannot read {path}: {os.strerror(error)}", board=self.process.board)
        return copied

    def checksums(self, ranges: Sequence[tuple[int, int]]) -> list[int]:
        for address, size in ranges:
            self._request(SUM, (address, size))
        return [self._reply(self.context.call_timeout + size / 2**20)[1][0] for _, size in ranges]

    def exit(self) -> None:
        self.process.asked_to_end = True
        self._request(EXIT, ())
        self._flush()
        if not self.process.ended_within(self.context.call_timeout):
            raise self.give_up(
                f"the process on {self.process.board} did not exit within {self.context.call_timeout:g} s"
            )

    def _reserve(self, size: int) -> tuple[int, int]:
        size = max(size + 16, _RESERVE)
        self._request(RESERVE, (size,))
        if not (start := self._reply()[1][0]):
            raise MemoryError(f"{self.process.board} cannot allocate {size:,} bytes")
        return start + -start % 16, start + size

    def _has_returned(self, ticket: int) -> bool:
        return any(op == RETURNED and numbers[0] == ticket for op, numbers, _ in self._job.inbox)

    def _is_linked(self, index: int) -> bool:
        return index not in self._missing

    def _invoke(self, ticket: int, index: int, numbers: list[int], on_thread: bool, outputs: list[View]) -> None:
        self._prefetched.clear()
        self._request(CALL_ON_THREAD if on_thread else CALL, (ticket, index, *numbers))
        if not self._holding and not any(call.on_thread for call in self._pending.values()):
            for view in outputs:
                if 0 < (size := type_of(view).size) <= _SMALL_OUTPUT:
                    self._request(READ, (address_of(view), size))
                    self._prefetching.append(address_of(view))
        if not self._holding:
            self._flush()

    def _await(self, call: PendingCall, timeout: float) -> bool:
        self._flush()
        deadline = time.monotonic() + timeout
        while not call.done or self._prefetching:
            if not self._handle_one(deadline - time.monotonic()):
                # Only a board that answers makes it the call's fault; and its answer may bring the result.
                self._job.hub.sync()
                while self._handle_one(0):
                    pass
                break
        return call.done

    def _recall(self, address: int, size: int) -> bytes | None:
        for start, data in self._prefetched.items():
            if start <= address and address + size <= start + len(data):
                return data[address - start :][:size]
        return None

    def _end_run(self) -> None:
        if self._run:
            self._unsent += encode(WRITE, (self._run_address,), bytes(self._run))
            self._run.clear()

    def _request(self, op: int, numbers: Sequence[int], blob: bytes = b"") -> None:
        self._end_run()
        self._unsent += encode(op, numbers, blob)

    def _flush(self) -> None:
        for start in range(0, len(self._unsent), 4 * _CHUNK):
            self._job.send(bytes(self._unsent[start : start + 4 * _CHUNK]))
        self._unsent.clear()

    def _reply(self, timeout: float | None = None) -> Message:
        self._flush()
        while not self._replies:
            if not self._handle_one(timeout or self.context.call_timeout):
                self._job.hub.sync()
                if not self._handle_one(0):
                    raise self.give_up(f"the process on {self.process.board} stopped answering after {self._last_call}")
        return self._replies.popleft()

    def _handle_one(self, timeout: float) -> bool:
        if (message := self._job.receive(timeout)) is None:
            if self._job.status is not None:
                raise Crashed(self.describe_end())
            return False
        op, numbers, blob = message
        if op == RETURNED:
            if blob:
                raise LabError(f"cannot start a thread: {blob.decode(errors='replace')}", board=self.process.board)
            self._pending.pop(numbers[0]).finish(numbers[1], numbers[2] / 1e6)
        elif op == CALLBACK:
            self._request(ANSWER, (self._answer_callback(numbers[0], numbers[1:]),))
            self._flush()
        elif self._prefetching:
            self._prefetched[self._prefetching.popleft()] = blob
        else:
            self._replies.append(message)
        return True
