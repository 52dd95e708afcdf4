"""The agent's primitives on a simulated process."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import xxhash

from hil.agent.base import Agent, Crashed, PendingCall, to_number
from hil.agent.journal import CallContext
from hil.agent.pattern import Pattern
from hil.agent.stubs import callback_number
from hil.agent.view import View
from hil.errors import Hung, LabError
from hil.sim.memory import PAGE, Fault
from hil.sim.process import Blocked, SimProcess

Result = TypeVar("Result")


class SimAgent(Agent):
    def __init__(self, process: SimProcess, context: CallContext) -> None:
        super().__init__(process.memory.abi, process, context)
        self._process, self._memory = process, process.memory
        self._names = list(self._indexes)

    def write(self, address: int, data: bytes) -> None:
        self._inside(self._memory.write, address, data)

    def read(self, address: int, size: int) -> bytes:
        return self._inside(self._memory.read, address, size)

    def read_many(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        return self._inside(lambda: [self._memory.read(address, size) for address, size in ranges])

    def fill(self, address: int, size: int, pattern: Pattern | None = None) -> None:
        self.write(address, pattern.take(size) if pattern else bytes(size))

    def load(self, address: int, size: int, path: str, offset: int = 0) -> int:
        if path not in self._process.host.files:
            raise LabError(f"cannot read {path}: No such file or directory", board=self._process.board)
        self.write(address, data := self._process.host.files[path][offset : offset + size])
        return len(data)

    def checksums(self, ranges: Sequence[tuple[int, int]]) -> list[int]:
        return [xxhash.xxh64_intdigest(data) for data in self.read_many(ranges)]

    def exit(self) -> None:
        self._process.asked_to_end = True
        self._process.exit(0)

    def _reserve(self, size: int) -> tuple[int, int]:
        start = self._memory.allocate(size := max(size, 16 * PAGE))
        return start, start + size

    def _is_linked(self, index: int) -> bool:
        return getattr(self._process.library, self._names[index], None) is not None

    def _invoke(self, ticket: int, index: int, numbers: list[int], on_thread: bool, outputs: list[View]) -> None:
        name, clock = self._names[index], self._process.clock
        begun = clock.now()

        def finish(number: int) -> None:
            self._pending.pop(ticket).finish(number, clock.now() - begun)

        def call_back(position: int, arguments: list[int]) -> int:
            return self._answer_callback(callback_number(index, position), arguments)

        result = self._inside(self._process.call, name, numbers, call_back)
        if isinstance(result, Blocked):
            result.on_return = lambda value: finish(to_number(self.abi.functions[name].result, value))
        else:
            finish(result)

    def _await(self, call: PendingCall, timeout: float) -> bool:
        self._process.clock.wait_until(lambda: call.done or not self._process.alive, timeout)
        if not call.done and self._process.returncode is not None:
            raise Crashed(self.describe_end())
        return call.done

    def _inside(self, action: Callable[..., Result], *arguments: object) -> Result:
        process = self._process
        if process.running:
            try:
                return action(*arguments)
            except Fault as fault:
                process.exit(128 + fault.signal)
        if process.returncode is None:
            raise Hung(f"the process on {process.board} is paused")
        raise Crashed(self.describe_end())
