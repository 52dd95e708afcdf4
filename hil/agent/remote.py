"""The agent on a real board."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from hil.agent import stubs
from hil.agent.abi import Abi, Function
from hil.agent.backtrace import Stacks, Symbols
from hil.agent.base import Agent
from hil.agent.channel import CHUNK, Channel, Reply
from hil.agent.journal import CallContext
from hil.agent.memory import Range
from hil.agent.operations import Call
from hil.agent.pattern import Pattern
from hil.agent.pending import Awaited, Running
from hil.agent.protocol import Op
from hil.board.hub_session import HubProcess
from hil.errors import ConfigError, LabError
from hil.transport.wire import Decoder, Message

_FAULTS = {128 + signal.SIGSEGV, 128 + signal.SIGBUS}
_NO_BACKTRACE = (
    "\n  There is no backtrace, so it may have been a thread of the library's own: one that has run out of stack, or"
    " blocks signals."
)
_RESERVE = 256 * 1024
_SMALL_OUTPUT = 256  # beyond this, reading only what is needed is cheaper on a console
_MOST_EXCUSED = 10  # deadlines, or a call that prints without end would never be given up
_STACKS_TIME = 4.0  # of silence


class RemoteAgent(Agent):
    def __init__(
        self, abi: Abi, process: HubProcess, context: CallContext, symbols: Symbols, deploy: Callable[[str, int], str]
    ) -> None:
        """`deploy` builds C source as the n-th extra library of a process, and returns its path on the board."""
        super().__init__(abi, process, context)
        self._job, self._deploy = process.job, deploy
        self._channel = Channel(process.job, self._take)
        self._stacks = Stacks(symbols)
        self._missing: dict[int, str] = {}
        self._addresses: dict[int, int] = {}
        self._table, self._table_lock = stubs.Table(abi), threading.Lock()
        self._strays: dict[int, float] = {}
        """When each callback that is running on a thread of the library's began."""
        self._in_stray_callbacks = 0.0
        self._listener: threading.Thread | None = None

    def await_greeting(self) -> None:
        """Before anything else. Raises Crashed if the process does not get as far as `main`."""
        _, (start, size, error), missing = self._reply(self._channel.greeting)
        if error:
            raise self._no_thread(error)
        self.heap.start_with(start, start + size)
        self._missing = {index: why.decode(errors="replace") for _, (index,), why in Decoder().feed(missing)}

    def function_addresses(self) -> dict[str, int]:
        """Where the loader has bound each function."""
        replies = {name: self._channel.ask(Op.TARGET, (index,)) for name, index in self._indexes.items()}
        return {name: self._reply(reply)[1][0] for name, reply in replies.items()}

    def exit(self) -> None:
        self.process.asked_to_end = True
        self._channel.tell(Op.EXIT, ())
        self._channel.flush()
        if not self.process.ended_within(timeout := self.context.call_timeout):
            raise self.give_up(f"the process on {self.process.board} did not exit within {timeout:g} s")

    def wait_for(self, running: Awaited, timeout: float) -> bool:
        """A loop's progress starts the time afresh. What hil and the test use up does not count, within reason."""
        begun, signs, excused = time.monotonic(), running.signs_of_life, self._time_of_others()

        def has_news() -> object:
            return running.done or running.callbacks or running.signs_of_life != signs

        def time_left() -> float:
            return begun + timeout + min(self._time_of_others() - excused, _MOST_EXCUSED * timeout) - time.monotonic()

        while not running.done:
            self._wait(has_news, time_left())
            if running.callbacks:
                called_at = time.monotonic()
                try:
                    self._serve_callback(running.callbacks.popleft())
                except BaseException:
                    self._is_failure_told = True
                    raise
                begun += time.monotonic() - called_at
            elif running.signs_of_life != signs:
                begun, signs = time.monotonic(), running.signs_of_life
            if not running.done and time_left() <= 0:
                return False
        return True

    def _time_of_others(self) -> float:
        """So far: for which a slow line was busy, and callbacks on the library's own threads ran."""
        now = time.monotonic()
        return (
            self._job.hub.line_time
            + self._in_stray_callbacks
            + sum(now - begun for begun in self._strays.copy().values())
        )

    def describe_end(self) -> str:
        described, has_faulted = super().describe_end(), self.process.returncode in _FAULTS
        return described + (self._stacks.describe_crash() or _NO_BACKTRACE * has_faulted)

    def _write(self, address: int, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            if self._channel.write(address + start, data[start : start + CHUNK]) >= CHUNK:
                self._ask_for_checksums(
                    [(address, 0)]
                )()  # paces a long write, so that it eats no later call's deadline

    def _read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        output, data = self.caller.output, self.caller.output_data
        if output and data and all(0 <= start - output.address <= len(data) - size for start, size in ranges):
            return [data[start - output.address :][:size] for start, size in ranges]
        asked = [
            [self._channel.ask(Op.READ, (start + at, min(CHUNK, size - at))) for at in range(0, size, CHUNK)]
            for start, size in ranges
        ]
        return [b"".join([self._reply(piece)[2] for piece in pieces]) for pieces in asked]

    def bytes_at(self, address: int, limit: int) -> bytes:
        text = bytearray()
        while (wanted := min(CHUNK, limit - len(text))) > 0:
            text += (piece := self._reply(self._channel.ask(Op.TEXT, (address + len(text), wanted, bool(text))))[2])
            if len(piece) < wanted:
                break
        return bytes(text)

    def _fill(self, address: int, size: int, pattern: Pattern | None) -> None:
        parts = pattern.parts if pattern else ()
        self._channel.tell(Op.FILL, (address, size, *map(len, parts)), b"".join(parts))

    def _ask_to_load(self, address: int, size: int, path: str, offset: int) -> Callable[[], int]:
        reply = self._channel.ask(Op.LOAD, (address, size, offset), path.encode())

        def await_count() -> int:
            copied, error = self._reply(reply, size)[1]
            if error:
                raise LabError(f"cannot read {path}: {os.strerror(error)}", board=self.process.board)
            return copied

        return await_count

    def _ask_for_checksums(self, ranges: Sequence[Range]) -> Callable[[], list[int]]:
        asked = [(self._channel.ask(Op.SUM, each), each[1]) for each in ranges]
        return lambda: [self._reply(reply, size)[1][0] for reply, size in asked]

    def _reserve(self, size: int) -> tuple[int, int]:
        size = max(size, _RESERVE)
        is_possible = size < 1 << 8 * self.abi.pointer_size - 1
        if not (start := is_possible and self._reply(self._channel.ask(Op.RESERVE, (size,)))[1][0]):
            raise MemoryError(f"{self.process.board} cannot allocate {size:,} bytes")
        return start, start + size

    def _why_missing(self, function: str) -> str | None:
        return self._missing.get(self._indexes[function])

    def _address_of(self, stub: int) -> int:
        if stub not in self._addresses:
            self._addresses[stub] = self._reply(self._channel.ask(Op.TARGET, (stub,)))[1][0]
        return self._addresses[stub]

    def _stub_for(self, signature: Function) -> tuple[int, int]:
        with self._table_lock:
            if not self._table.caller(signature):
                self._extend(signature, 0)
            found = self._table.caller(signature)
        assert found
        return found

    def _new_callback(self, signature: Function) -> int:
        with self._table_lock:
            if not self._table.has_callback(signature):
                self._extend(signature, stubs.MORE_CALLBACKS)
            stub = self._table.take_callback(signature)
            if not self._listener:
                self._listener = threading.Thread(target=self._listen, name="hil callbacks", daemon=True)
                self._listener.start()
        return self._address_of(stub)

    def _extend(self, signature: Function, callbacks: int) -> None:
        with self.context.journal.muted():
            path = self._deploy(stubs.extension(signature, callbacks), self._table.extensions)
        if problem := self._reply(self._channel.ask(Op.OPEN, (), path.encode()))[2]:
            cause = f"cannot load more stubs: {problem.decode(errors='replace')}"
            raise ConfigError(cause, "leave -static out of sdk.cflags", board=self.process.board)
        self._table.extend(signature, callbacks)

    def _invoke(
        self, ticket: int, running: Running, stub: int, target: int, numbers: Sequence[int], *, is_loop: bool
    ) -> None:
        caller = self.caller
        while self._ended_lanes:
            with suppress(IndexError):  # another thread has taken it
                self._channel.tell(Op.ANSWER, (0, self._ended_lanes.popleft()))
        at = caller.output
        output = (at.address, at.size) if at and at.size <= _SMALL_OUTPUT and not (running.check or is_loop) else (0, 0)
        head = (ticket, running.lane, running.holds, caller.errno, *output, stub, target)
        self._channel.tell(Op.REPEAT if is_loop else Op.CALL, (*head, *numbers))
        if running.lane != caller.lane:
            self._channel.tell(Op.ANSWER, (0, running.lane))
        if not caller.holds_back:
            self._channel.flush()

    def _reply(self, reply: Reply, size: int = 0) -> Message:
        """`size` is how many bytes the board has to work through."""
        if not self.wait_for(reply, self.context.call_timeout + size / 2**20):
            raise self.give_up(f"the process on {self.process.board} stopped answering after {self._last_call}")
        return reply.message

    def _wait(self, condition: Callable[[], object], timeout: float) -> None:
        def has_news() -> object:
            has_ended = self._job.status is not None  # first, so that all that it said before is then taken in
            self._channel.take_in()
            return has_ended or self._failure or condition()

        self._channel.flush()
        if not self._job.wait(has_news, timeout):
            self._job.hub.sync()  # only a board that answers makes it the call's fault; and it may bring the result
            has_news()
        self.context.journal.end_of_work()
        self._judge_queued()
        if self._failure or (self._job.status is not None and not condition()):
            raise self.ended()

    def _take(self, message: Message) -> None:
        """On whichever thread is reading, so it runs none of the test's code."""
        op, numbers, blob = message
        if op == Op.RETURNED:
            running = self._pending.pop(numbers[0])
            running.errno, running.output = numbers[3], blob
            running.arrive(numbers[1], numbers[2] / 1e6)
        elif op == Op.CALLBACK:
            if (outer := self._pending.get(numbers[1])) and outer.callbacks is not None:
                outer.callbacks.append(numbers)
            else:
                threading.Thread(target=self._serve_stray_callback, args=(numbers,), daemon=True).start()
        elif op == Op.PROGRESS:
            self._pending[numbers[0]].signs_of_life += 1
        elif op == Op.NO_THREAD:
            self._failure = self._no_thread(numbers[1])
        else:
            self._stacks.take(message)

    def _serve_callback(self, numbers: Sequence[int]) -> None:
        lane, _, address, errno, *arguments = numbers
        result, errno = self._answer_callback(address, arguments, lane, errno)
        self._channel.tell(Op.ANSWER, (result, lane, errno))
        self._channel.flush()

    def _serve_stray_callback(self, numbers: Sequence[int]) -> None:
        self._strays[numbers[0]] = time.monotonic()
        with suppress(BaseException):  # the test gets it from its next call
            self._serve_callback(numbers)
        self._in_stray_callbacks += time.monotonic() - self._strays[numbers[0]]
        del self._strays[numbers[0]]

    def _listen(self) -> None:
        """For callbacks from the library's own threads, which may come while the test waits for something else."""
        with suppress(LabError):
            while not self.process.ended:
                self._job.wait(lambda: self._channel.take_in() or self.process.ended, 0.2)  # type: ignore[func-returns-value]

    def _describe_threads(self) -> str:
        with suppress(LabError):
            self._channel.tell(Op.STACKS, ())
            self._channel.flush()
            while not self._stacks.is_complete and self._job.wait(lambda: self._job.inbox, _STACKS_TIME):
                self._channel.take_in()
        return self._stacks.describe_all(self._name_the_call)

    def _name_the_call(self, ticket: int, turn: int, step: int) -> str:
        running = self._pending.get(ticket)
        return running.where(turn, step)[1] if running else ""

    def _where_it_ended(self) -> tuple[Call | None, str]:
        self._channel.take_in()
        if not (thread := self._stacks.crashed):
            return super()._where_it_ended()
        if running := self._pending.get(thread.ticket):
            return self._crashed_in(running, thread.turn, thread.step)
        calls = [each.where(0, 0) for each in list(self._pending.values())]
        if not calls:
            return super()._where_it_ended()
        return calls[0][0], f"in another thread, during {', '.join(text for _, text in calls)}"

    def _no_thread(self, error: int) -> LabError:
        return LabError(f"cannot start a thread: {os.strerror(error)}", board=self.process.board)
