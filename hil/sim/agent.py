"""The agent's primitives on a simulated process."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import xxhash

from hil.agent.abi import Function
from hil.agent.base import Agent
from hil.agent.journal import CallContext
from hil.agent.loop import Loop
from hil.agent.memory import Range
from hil.agent.operations import Call
from hil.agent.pattern import Pattern
from hil.agent.pending import Running
from hil.agent.scalars import to_number
from hil.errors import Hung, LabError, Unsupported
from hil.sim.loop import SimLoop
from hil.sim.memory import PAGE, Fault
from hil.sim.process import Blocked, SimProcess


class SimAgent(Agent):
    def __init__(self, process: SimProcess, context: CallContext) -> None:
        super().__init__(process.memory.abi, process, context)
        self._process, self._memory = process, process.memory
        self._names = list(self._indexes)
        self._callback_addresses = itertools.count(PAGE)
        self._loops: dict[Running, SimLoop] = {}
        self._overtaken: dict[Running, tuple[float, Callable[[], None]]] = {}
        """Calls that ran to their end before anyone waited for them: how long each took, and what delivers it."""

    def exit(self) -> None:
        self._process.asked_to_end = True
        self._process.exit(0)

    def wait_for(self, running: Running, timeout: float) -> bool:
        if running in self._overtaken and self._overtaken[running][0] <= timeout:
            self._overtaken.pop(running)[1]()
        while running not in self._overtaken:
            signs = running.signs_of_life
            self._process.clock.wait_until(lambda: running.done or not self._process.alive, timeout)
            if running.done or running.signs_of_life == signs:
                break
        self._judge_queued()
        if not running.done and self._process.returncode is not None:
            raise self.ended()
        return running.done

    def _write(self, address: int, data: bytes) -> None:
        self._inside(self._memory.write, address, data)

    def _read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        return self._inside(lambda: [self._memory.read(address, size) for address, size in ranges])

    def bytes_at(self, address: int, limit: int) -> bytes:
        return self._inside(self._memory.bytes_at, address, limit)

    def _fill(self, address: int, size: int, pattern: Pattern | None) -> None:
        self._write(address, pattern.take(size) if pattern else bytes(size))

    def _ask_to_load(self, address: int, size: int, path: str, offset: int) -> Callable[[], int]:
        copied = self._load(address, size, path, offset)
        return lambda: copied

    def _load(self, address: int, size: int, path: str, offset: int) -> int:
        if path not in self._process.host.files:
            raise LabError(f"cannot read {path}: No such file or directory", board=self._process.board)
        self._write(address, data := self._process.host.files[path][offset : offset + size])
        return len(data)

    def _ask_for_checksums(self, ranges: Sequence[Range]) -> Callable[[], list[int]]:
        found = [xxhash.xxh64_intdigest(data) for data in self._read_many(ranges)]
        return lambda: found

    def _reserve(self, size: int) -> tuple[int, int]:
        start = self._memory.allocate(size := max(size, 16 * PAGE))
        return start, start + size

    def _why_missing(self, function: str) -> str | None:
        return "" if getattr(self._process.library, function, None) is None else None

    def _stub_for(self, signature: Function) -> tuple[int, int]:
        raise Unsupported("a simulated library's functions can be called only by name")

    def _address_of(self, stub: int) -> int:
        raise Unsupported("a simulated library's functions have no addresses")

    def _new_callback(self, signature: Function) -> int:
        return next(self._callback_addresses)

    def _invoke(
        self, ticket: int, running: Running, stub: int, target: int, numbers: Sequence[int], *, is_loop: bool
    ) -> None:
        clock, is_waited_for = self._process.clock, running.lane == self.caller.lane
        begun = clock.now()

        def deliver(number: int, seconds: float) -> None:
            self._pending.pop(ticket).arrive(number, seconds)

        def run() -> None:
            if isinstance(running, Loop):
                self._loops[running] = loop = SimLoop(self._process, running, self._call, self._load)
                if outcome := loop.run(*numbers):
                    value, running.output = outcome
                    del self._loops[running]
                    deliver(value, clock.now() - begun)
            elif isinstance(result := self._call(running.lane, stub, numbers), Blocked):
                kind = self.abi.functions[self._names[stub]].result
                result.on_return = lambda value: deliver(to_number(kind, value), clock.now() - begun)
            elif is_waited_for and (seconds := clock.now() - begun) > (
                self.context.call_timeout if running.check else 0
            ):
                self._overtaken[running] = (seconds, partial(deliver, result, seconds))
            else:
                deliver(result, clock.now() - begun)

        if is_waited_for:  # a thread would only cost time
            self._inside(run)
        else:
            self._inside(clock.spawn, self._process, partial(self._process.guarded, run))

    def _call(self, lane: int, stub: int, numbers: Sequence[int]) -> int | Blocked:
        def call_back(position: int, arguments: list[int]) -> int:
            return self._answer_callback(numbers[position], arguments, lane)[0]

        return self._process.call(self._names[stub], numbers, call_back)

    def _where_it_ended(self) -> tuple[Call | None, str]:
        if len(self._loops) == 1:
            [(running, loop)] = self._loops.items()
            return self._crashed_in(running, loop.turn, loop.step)
        return super()._where_it_ended()

    def _inside[Result](self, action: Callable[..., Result], *arguments: object) -> Result:
        process = self._process
        with process.clock.turn:
            if process.running:
                try:
                    return action(*arguments)
                except Fault as fault:
                    process.exit(128 + fault.signal)
        if process.returncode is None:
            raise Hung(f"the process on {process.board} is paused")
        raise self.ended()
