"""The host's end of the hub, which runs every process on a board over one pipe. See hil/c/hub.c."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import get_args

from hil.board.process import Signal
from hil.errors import ConfigError, LabError, LinkAbandoned, LinkLost
from hil.transport.base import GRACE, Pipe, Sink
from hil.transport.board_state import BoardState, Event
from hil.transport.kernel_log import KernelLog
from hil.transport.packing import Packing
from hil.transport.wire import Decoder, Message, encode

START, INPUT, SIGNAL, PING, QUIT, HELLO, STARTED, OUTPUT, EXITED, PONG, IDLE, PACKED, KERNEL = range(13)
_VERSION = 2  # as in hil/c/hub.c
COMMAND, LASTING_COMMAND, BACKGROUND, WITH_CHANNEL, HELPER = range(5)
_SLICE = 0.25
_PING_AFTER = 1.0
_SLOWEST_CLOCK = 0.98  # of a sound board, against the host's


class Job:
    """One process. With a channel, it also exchanges messages with the host."""

    def __init__(
        self, hub: Hub, number: int, stdout: Sink, stderr: Sink, on_exit: Callable[[int], None] | None
    ) -> None:
        self.hub, self.number = hub, number
        self.pid: int | None = None
        self.status: int | None = None
        self.refusal = ""
        self.inbox: deque[Message] = deque()
        self.on_exit = on_exit
        decoder = Decoder()
        self.sinks: tuple[Sink, ...] = (stdout, stderr, lambda data: self.inbox.extend(decoder.feed(data)))

    def send(self, messages: bytes) -> None:
        self.hub.send(encode(INPUT, (self.number,), messages))

    def receive(self, timeout: float) -> Message | None:
        """None if the time ran out, or the process ended."""
        if not self.inbox:
            self.wait(self._has_news, timeout)
        return self.inbox.popleft() if self.inbox else None

    def wait(self, condition: Callable[[], object], timeout: float) -> bool:
        met = self.hub.wait(lambda: condition() or self.refusal, timeout)
        if self.refusal:
            raise LabError(f"cannot start a process: {self.refusal}", "check the board's memory", board=self.hub.board)
        return met

    def signal(self, name: Signal) -> None:
        self.hub.send(encode(SIGNAL, (self.number, get_args(Signal).index(name))))

    def _has_news(self) -> bool:
        return bool(self.inbox) or self.status is not None


class Hub:
    """Has no thread: whoever waits reads the pipe for everyone. Once the link is lost, it stays lost."""

    def __init__(self, board: str, pipe: Pipe, silence: float, state: BoardState, kernel_log: KernelLog) -> None:
        self.board, self.pipe = board, pipe
        self.boot_id: str | None = None
        self.lost: LinkLost | None = None
        self.heard_at = self._pinged_at = time.monotonic()
        self.forwards_kernel_log = False
        self.line_time = 0.0
        """The seconds for which what it has heard has kept a slow line busy."""
        self._silence, self._state, self._kernel_log = silence, state, kernel_log
        self._jobs: dict[int, Job] = {}
        self._numbers = itertools.count(1)
        self._packing = Packing()
        self._decoder = Decoder()
        self._usual_command = ""
        self._last_pong: tuple[int, float] | None = None
        self._doubt: tuple[int, float] | None = None
        """The ping that asks whether the board has really gone down, and when it was sent."""
        self._pings = self._pongs = self._longest_stall = 0
        self._reading, self._sending = threading.Lock(), threading.Lock()
        self._news = threading.Condition()
        if not self.wait(lambda: self.boot_id is not None, silence):
            raise self.lose("it does not answer")

    def start(
        self, kind: int, command: str, stdout: Sink, stderr: Sink, on_exit: Callable[[int], None] | None = None
    ) -> Job:
        job = Job(self, next(self._numbers), stdout, stderr, on_exit)
        self._jobs[job.number] = job
        if kind == WITH_CHANNEL:  # an empty command means the same as last time
            command, self._usual_command = "" if command == self._usual_command else command, command
        self.send(encode(START, (job.number, kind), command.encode(errors="surrogateescape")))
        return job

    def send(self, messages: bytes) -> None:
        with self._sending:
            if self.lost:
                raise self.lost.with_traceback(None)
            try:
                self.pipe.send(messages)
            except LinkLost as error:
                self.lost = error
                raise
            except BaseException:  # an interrupt: half a message may have gone, and nothing can follow it
                self.lost = LinkAbandoned("a message was interrupted", board=self.board)
                self.pipe.close()
                raise

    def wait(self, condition: Callable[[], object], timeout: float) -> bool:
        """False if the time ran out. Raises LinkLost if the board fell silent first."""
        begun = now = time.monotonic()
        while not condition():
            if self.lost:
                raise self.lost.with_traceback(None)
            if (left := begun + timeout - now) <= 0:
                return False
            if self._reading.acquire(blocking=False):
                try:
                    if not condition():
                        self._read(min(left, _SLICE), begun)
                finally:
                    self._reading.release()
                    with self._news:
                        self._news.notify_all()
            else:  # the thread that is reading may be the one to meet the condition
                with self._news:
                    if self._reading.locked() and not condition():
                        self._news.wait(min(left, _SLICE))
            now = time.monotonic()
        return True

    def sync(self, timeout: float | None = None) -> None:
        """Return once the board has answered, and so has sent all that it had to say before."""
        number = self.ping()
        while not self.wait(lambda: self._pongs >= number, timeout or self._silence):
            self.confirm_alive()  # on a slow line, the answer may be queued behind other output

    def confirm_alive(self) -> None:
        """After a request that needed an answer within GRACE: raise LinkLost if nothing came at all."""
        if time.monotonic() - self.heard_at >= GRACE:
            raise self.lose("it does not answer")

    def ping(self) -> int:
        self._pings, self._pinged_at = self._pings + 1, time.monotonic()
        self.send(encode(PING, (self._pings,)))
        return self._pings

    def take_longest_stall(self, timeout: float) -> float:
        """The longest time, in seconds, for which the board stood still since this was last asked."""
        try:
            self.sync(timeout)
        except LinkLost:
            with self._reading, suppress(LinkLost):  # its last words may tell of a crash
                while data := self.pipe.receive(0):
                    self._dispatch(self._decoder.feed(data))
            raise
        stall, self._longest_stall = self._longest_stall, 0
        return stall / 1000

    def close(self) -> None:
        """The hub kills its processes as it goes, and does the same unasked if the link is lost."""
        try:
            with suppress(LinkLost):
                self.send(encode(QUIT))
                self.wait(lambda: False, GRACE)  # its farewell ends the wait
        finally:
            self.lose("the connection is closed")

    def _read(self, timeout: float, waiting_since: float) -> None:
        try:
            data = self.pipe.receive(timeout)
        except LinkLost as error:
            self.lost = error
            return
        if data:
            self.heard_at, self.line_time = time.monotonic(), self.line_time + len(data) * self.pipe.byte_time
            self._dispatch(self._decoder.feed(data))
            return
        self.heard_at = max(self.heard_at, self.pipe.heard_at or 0)
        now = time.monotonic()
        quiet = now - max(self.heard_at, waiting_since)
        if self._state.is_up:
            self._doubt = None
        elif not self._doubt:  # its console says that it has gone down, but a program can say so too
            self._doubt = (self.ping(), now)
        if self._doubt and now > self._doubt[1] + GRACE:
            self.lose("its kernel has panicked or restarted")
        elif quiet > self._silence:
            self.lose(f"it has been silent for {self._silence:g} s")
        elif min(quiet, now - self._pinged_at) > min(_PING_AFTER, self._silence / 4):
            self.ping()

    def _dispatch(self, messages: list[Message]) -> None:
        for op, numbers, blob in messages:
            if op == OUTPUT:
                self._jobs[numbers[0]].sinks[numbers[1]](blob)
            elif op == EXITED:
                job = self._jobs.pop(numbers[0])
                job.status = numbers[1]
                if job.on_exit:
                    job.on_exit(job.status)
            elif op == STARTED:
                job = self._jobs[numbers[0]]
                job.pid, job.refusal = numbers[1], blob.decode(errors="replace")
            elif op == PONG:
                self._take_pong(*numbers)
            elif op == KERNEL:
                self._kernel_log.overflowed |= not blob
                self._kernel_log.logged(blob)
            elif op == PACKED:
                self._dispatch(Decoder().feed(self._packing.unpack(blob)))
            elif op == HELLO:
                if numbers[1:] != [_VERSION]:
                    raise ConfigError("sdk.prebuilt comes from an earlier hil", "run `hil agent --out FOLDER` again")
                self.boot_id, self.forwards_kernel_log = blob.decode(), bool(numbers[0])
            elif op == QUIT:
                self.lose("hil's hub on the board has ended", self.pipe.remedy)

    def _take_pong(self, number: int, stall: int, board_clock: int) -> None:
        """In milliseconds. A board that is halted, as by a debugger, notices no stall: its clock stops too."""
        if self._last_pong and number == self._pings:
            board_clock_then, heard_at = self._last_pong
            missed = _SLOWEST_CLOCK * (self._pinged_at - heard_at) * 1000 - (board_clock - board_clock_then)
            stall = max(stall, int(missed))
        self._pongs, self._longest_stall = number, max(self._longest_stall, stall)
        if number == self._pings:
            self._last_pong = (board_clock, time.monotonic())
        if self._doubt and number >= self._doubt[0]:
            self._doubt = None
            self._state.note(Event.ANSWERED)

    def lose(self, sign: str, remedy: str = "check its power and cables") -> LinkLost:
        self.pipe.close()
        self.lost = self.lost or LinkLost(f"lost the board: {sign}", remedy, board=self.board)
        return self.lost
