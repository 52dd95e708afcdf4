"""What hil/c/loop.c does on a board, in a simulated process."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate

import xxhash

from hil.agent.loop import Loop
from hil.agent.pattern import Pattern
from hil.agent.protocol import CALL_ARGUMENTS, CALL_STUB, NUMBER_BITS, OPERATORS, Likeness, Op, compute
from hil.agent.scalars import from_number, to_number, widened
from hil.sim.process import Blocked, SimProcess
from hil.transport.wire import Decoder, Message, encode


class _Stuck(Exception):
    """A call did not return."""


class SimLoop:
    def __init__(
        self,
        process: SimProcess,
        loop: Loop,
        call: Callable[[int, int, Sequence[int]], int | Blocked],
        load: Callable[[int, int, str, int], int],
    ) -> None:
        self._process, self._memory, self._loop, self._call, self._load = process, process.memory, loop, call, load
        self._results = [function.result for _, function in sorted(process.memory.abi.functions.items())]
        self.turn = self.step = self._value = 0
        self._in_calls = 0.0

    def run(self, address: int, size: int, _count: int, rounds: int, most_time: int) -> tuple[int, bytes] | None:
        """The last value and the report, as a board gives them. None if a call hangs."""
        steps, times = Decoder().feed(self._memory.read(address, size)), Counter[int]()
        clock = self._process.clock
        begun = clock.now()
        try:
            for self.turn in range(2, rounds + 1):
                self._in_calls = 0
                for self.step in range(len(steps)):
                    if not self._take(steps, *steps[self.step]):
                        return self._value, encode(Op.REPLY, (self.turn, self.step))
                times[round(self._in_calls * 1e9)] += 1
                if most_time and (clock.now() - begun) * 1e9 > most_time:
                    break
        except _Stuck:
            return None
        return 0, b"".join(encode(Op.REPLY, each) for each in ((self.turn, len(steps)), *sorted(times.items())))

    def _take(self, steps: list[Message], op: int, numbers: list[int], blob: bytes) -> bool:
        memory, order = self._memory, self._memory.abi.byteorder
        if op == Op.CALL:
            self._value = self._make_call(numbers[CALL_STUB], numbers[CALL_ARGUMENTS:])
        elif op == Op.EXPECT:
            likeness, first = numbers
            essence = {Likeness.SAME_NULLNESS: bool, Likeness.SAME_SIGN: lambda value: value >> 63}.get(likeness, int)  # type: ignore[call-overload]
            return bool(essence(self._value) == essence(first))
        elif op == Op.PASS:
            steps[numbers[0]][1][numbers[1]] = self._value + numbers[2] & NUMBER_BITS
        elif op == Op.COMPUTE:
            self._value = compute(list(OPERATORS)[numbers[0]], *numbers[1:])
        elif op == Op.PEEK:
            self._value = int.from_bytes(memory.read(*numbers[:2]), order, signed=bool(numbers[2])) & NUMBER_BITS
        elif op == Op.POKE:
            memory.write(numbers[0], (numbers[2] & (1 << 8 * numbers[1]) - 1).to_bytes(numbers[1], order))
        elif op == Op.WRITE:
            memory.write(numbers[0], blob)
        elif op == Op.FILL:
            parts = (blob[end - size : end] for size, end in zip(numbers[2:], accumulate(numbers[2:]), strict=True))
            memory.write(numbers[0], Pattern(tuple(parts)).take(numbers[1]))
        elif op == Op.LOAD:
            self._value = self._load(numbers[0], numbers[1], blob.decode(), numbers[2])
        else:  # a simulated library sets no errno
            self._value = xxhash.xxh64_intdigest(memory.read(*numbers)) if op == Op.SUM else 0
        return True

    def _make_call(self, stub: int, arguments: list[int]) -> int:
        clock, kind, returned = self._process.clock, self._results[stub], list[int]()
        begun = clock.now()
        if isinstance(result := self._call(self._loop.lane, stub, arguments), Blocked):
            result.on_return = lambda value: returned.append(to_number(kind, value))
            if not clock.wait_until(lambda: returned, self._loop.timeout):
                raise _Stuck
            result = returned[0]
        if (seconds := clock.now() - begun) > self._loop.timeout:
            raise _Stuck
        self._in_calls += seconds
        self._loop.signs_of_life += 1
        return widened(kind, from_number(kind, result) or 0)
