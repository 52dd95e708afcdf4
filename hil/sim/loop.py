"""What hil/c/loop.c does on a board, in a simulated process."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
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


class _NotAsExpected(Exception):
    pass


class SimLoop:
    """Each kind of step is a method, which takes the step's numbers and its blob."""

    def __init__(
        self,
        process: SimProcess,
        loop: Loop,
        call: Callable[[int, int, Sequence[int]], int | Blocked],
        load: Callable[[int, int, str, int], int],
    ) -> None:
        self._process, self._memory, self._loop = process, process.memory, loop
        self._call_library, self._load_file = call, load
        self._results = [function.result for _, function in sorted(process.memory.abi.functions.items())]
        self._order = process.memory.abi.byteorder
        self._steps: list[Message] = []
        self.turn = self.step = self._value = 0
        self._in_calls = 0.0

    def run(self, address: int, size: int, _count: int, rounds: int, most_time: int) -> tuple[int, bytes] | None:
        """The last value and the report, as a board gives them. None if a call hangs."""
        methods: dict[int, Callable[[list[int], bytes], None]] = {
            Op.CALL: self._call,
            Op.EXPECT: self._expect,
            Op.PASS: self._pass,
            Op.COMPUTE: self._compute,
            Op.PEEK: self._peek,
            Op.POKE: self._poke,
            Op.WRITE: self._write,
            Op.FILL: self._fill,
            Op.LOAD: self._load,
            Op.SUM: self._sum,
            Op.ERRNO: self._errno,
        }
        self._steps = Decoder().feed(self._memory.read(address, size))
        steps = [(at, methods[op], numbers, blob) for at, (op, numbers, blob) in enumerate(self._steps)]
        clock, times = self._process.clock, Counter[int]()
        begun = clock.now()
        try:
            for self.turn in range(2, rounds + 1):
                self._in_calls = 0
                for self.step, take, numbers, blob in steps:
                    take(numbers, blob)
                times[round(self._in_calls * 1e9)] += 1
                if most_time and (clock.now() - begun) * 1e9 > most_time:
                    break
        except _NotAsExpected:
            return self._value, encode(Op.REPLY, (self.turn, self.step))
        except _Stuck:
            return None
        return 0, b"".join(encode(Op.REPLY, each) for each in ((self.turn, len(steps)), *sorted(times.items())))

    def _call(self, numbers: list[int], _blob: bytes) -> None:
        clock, kind = self._process.clock, self._results[stub := numbers[CALL_STUB]]
        begun = clock.now()
        if isinstance(result := self._call_library(self._loop.lane, stub, numbers[CALL_ARGUMENTS:]), Blocked):
            returned: list[int] = []
            result.on_return = lambda value: returned.append(to_number(kind, value))
            if not clock.wait_until(lambda: returned, self._loop.timeout):
                raise _Stuck
            result = returned[0]
        if (seconds := clock.now() - begun) > self._loop.timeout:
            raise _Stuck
        self._in_calls += seconds
        self._loop.signs_of_life += 1
        self._value = result and widened(kind, from_number(kind, result) or 0)

    def _expect(self, numbers: list[int], _blob: bytes) -> None:
        likeness, first = numbers
        if self._value == first:
            return
        if likeness == Likeness.SAME_NULLNESS and self._value and first:
            return
        if likeness != Likeness.SAME_SIGN or self._value >> 63 != first >> 63:
            raise _NotAsExpected

    def _pass(self, numbers: list[int], _blob: bytes) -> None:
        step, position, offset = numbers
        self._steps[step][1][position] = self._value + offset & NUMBER_BITS

    def _compute(self, numbers: list[int], _blob: bytes) -> None:
        self._value = compute(list(OPERATORS)[numbers[0]], *numbers[1:])

    def _peek(self, numbers: list[int], _blob: bytes) -> None:
        address, size, is_signed = numbers
        self._value = (
            int.from_bytes(self._memory.read(address, size), self._order, signed=bool(is_signed)) & NUMBER_BITS
        )

    def _poke(self, numbers: list[int], _blob: bytes) -> None:
        address, size, value = numbers
        self._memory.write(address, (value & (1 << 8 * size) - 1).to_bytes(size, self._order))

    def _write(self, numbers: list[int], blob: bytes) -> None:
        self._memory.write(numbers[0], blob)

    def _fill(self, numbers: list[int], blob: bytes) -> None:
        self._memory.write(numbers[0], _filling(blob, *numbers[1:]))

    def _load(self, numbers: list[int], blob: bytes) -> None:
        self._value = self._load_file(numbers[0], numbers[1], blob.decode(), numbers[2])

    def _sum(self, numbers: list[int], _blob: bytes) -> None:
        self._value = xxhash.xxh64_intdigest(self._memory.read(*numbers))

    def _errno(self, _numbers: list[int], _blob: bytes) -> None:
        self._value = 0  # a simulated library sets none


@lru_cache(maxsize=32)
def _filling(blob: bytes, size: int, *lengths: int) -> bytes:
    parts = (blob[end - length : end] for length, end in zip(lengths, accumulate(lengths), strict=True))
    return Pattern(tuple(parts)).take(size)
