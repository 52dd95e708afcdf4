"""The agent's primitives on a simulated process."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import xxhash

from hil.agent.abi import Function
from hil.agent.base import Agent
from hil.agent.journal import CallContext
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
        self._loop: tuple[Running, SimLoop] | None = None

    def exit(self) -> None:
        self._process.asked_to_end = True
        self._process.exit(0)

    def wait_for(self, running: Running, timeout: float) -> bool:
        self._process.clock.wait_until(lambda: running.done or not self._process.alive, timeout)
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

    def _load(self, address: int, size: int, path: str, offset: int) -> int:
        if path not in self._process.host.files:
            raise LabError(f"cannot read {path}: No such file or directory", board=self._process.board)
        self._write(address, data := self._process.host.files[path][offset : offset + size])
        return len(data)

    def _checksums(self, ranges: Sequence[Range]) -> list[int]:
        return [xxhash.xxh64_intdigest(data) for data in self._read_many(ranges)]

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
        clock = self._process.clock
        begun = clock.now()

        def finish(number: int) -> None:
            self._pending.pop(ticket).arrive(number, clock.now() - begun)

        if is_loop:
            self._loop = (running, loop := SimLoop(self._process, partial(self._call, running.lane), self._load))
            if outcome := self._inside(loop.run, *numbers, self.context.call_timeout):
                value, running.output = outcome
                finish(value)
        elif isinstance(result := self._inside(self._call, running.lane, stub, numbers), Blocked):
            result.on_return = lambda value: finish(to_number(self.abi.functions[self._names[stub]].result, value))
        else:
            finish(result)

    def _call(self, lane: int, stub: int, numbers: Sequence[int]) -> int | Blocked:
        def call_back(position: int, arguments: list[int]) -> int:
            return self._answer_callback(numbers[position], arguments, lane)[0]

        return self._process.call(self._names[stub], numbers, call_back)

    def _where_it_ended(self) -> tuple[Call | None, str]:
        if self._loop and not self._loop[0].done:
            return self._crashed_in(self._loop[0], self._loop[1].turn, self._loop[1].step)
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
