"""The messages to and from one agent, for any number of threads. Those that need no answer wait for one that does."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from hil.agent.pending import Awaited
from hil.agent.protocol import Op
from hil.board.hub import Job
from hil.transport.wire import Message, encode

CHUNK = 32768


class Reply(Awaited):
    message: Message


class Channel:
    def __init__(self, job: Job, take: Callable[[Message], None]) -> None:
        """`take` gets every message that is no reply."""
        self._job, self._take = job, take
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._unsent = bytearray()
        self._run_address, self._run = 0, bytearray()  # neighbouring writes, joined
        self.greeting = Reply()
        self._awaited = deque([self.greeting])  # the agent replies in order

    def write(self, address: int, data: bytes) -> int:
        """Returns how many bytes are waiting to be sent."""
        with self._sending:
            if address != self._run_address + len(self._run):
                self._end_run()
                self._run_address = address
            self._run += data
            return len(self._run) + len(self._unsent)

    def tell(self, op: Op, numbers: Sequence[int], blob: bytes = b"") -> None:
        with self._sending:
            self._end_run()
            self._unsent += encode(op, numbers, blob)

    def ask(self, op: Op, numbers: Sequence[int], blob: bytes = b"") -> Reply:
        message = encode(op, numbers, blob)
        with self._sending:
            self._end_run()
            self._unsent += message
            self._awaited.append(reply := Reply())
        return reply

    def flush(self) -> None:
        with self._sending:
            self._end_run()
            unsent, self._unsent = self._unsent, bytearray()
            for start in range(0, len(unsent), 4 * CHUNK):
                self._job.send(bytes(unsent[start : start + 4 * CHUNK]))

    def take_in(self) -> None:
        with self._receiving:
            while self._job.inbox:
                if (message := self._job.inbox.popleft())[0] == Op.REPLY:
                    reply = self._awaited.popleft()
                    reply.message, reply.done = message, True
                else:
                    self._take(message)

    def _end_run(self) -> None:
        if self._run:
            self._unsent += encode(Op.WRITE, (self._run_address,), bytes(self._run))
            self._run.clear()
