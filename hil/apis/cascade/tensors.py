"""The inputs and outputs of one inference, in one buffer, with guard bytes around each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hil.agent.memory import JUNK, Range
from hil.agent.pattern import Pattern
from hil.apis.cascade.memory import Buffer
from hil.apis.cascade.outputs import Oracle, Outputs, Taken, require_fitting_file
from hil.bench.model import Model

PAGE = 4096
_GUARD = Pattern.solid(0xC3)
Span = tuple[int, int]
"""An offset in the buffer, and a size."""


@dataclass(frozen=True)
class Subnet:
    """The aligned size of each tensor."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    counts: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """Of both, as the library gave them."""


@dataclass(frozen=True)
class Layout:
    """By default each tensor starts on a page, which meets any alignment that the example's packing would."""

    room: int = 0
    """Extra space behind each output, for positions."""
    shift: int = 0
    """How far behind the start of its page each tensor begins."""
    is_packed: bool = False
    """Back to back, as in the example client."""
    is_reversed: bool = False


class Tensors:
    def __init__(
        self,
        allocate: Callable[[int], Buffer],
        oracle: Oracle,
        model: Model,
        subnet_id: int,
        subnet: Subnet,
        batch: int,
        layout: Layout,
    ) -> None:
        self.subnet = subnet = Subnet(tuple(map(int, subnet.inputs)), tuple(map(int, subnet.outputs)))
        self.model, self.subnet_id, self.batch, self._oracle, self._room = model, subnet_id, batch, oracle, layout.room
        self.variants = [0] * batch
        self._is_cleared = self._is_cleared_in_a_loop = False
        sizes = subnet.inputs * batch + subnet.outputs * batch
        starts, end = _lay_out(sizes, len(subnet.inputs) * batch, layout)
        self.spans: list[Span] = list(zip(starts, sizes, strict=True))
        """In the order of astArrayTensors: the inputs of every item, then the outputs of every item."""
        self.buffer = allocate(end)
        self._agent, self._base = self.buffer.agent, self.buffer.virtual
        self._agent.fill(self._base, end, _GUARD)

    @property
    def takes_the_input_file(self) -> bool:
        return self.model.config.input is not None and self.subnet_id == 0

    def inputs(self, item: int = 0) -> list[Span]:
        count = len(self.subnet.inputs)
        return self.spans[item * count :][:count]

    def outputs(self, item: int = 0, moved: Mapping[int, int] = {}) -> list[Span]:
        """`moved` maps an output to its offset."""
        count = len(self.subnet.outputs)
        spans = self.spans[self.batch * len(self.subnet.inputs) + item * count :][:count]
        return [(start + moved.get(index, 0), size) for index, (start, size) in enumerate(spans)]

    def load(self, *variants: int, from_file: bool | None = None) -> None:
        """Set each item's inputs, and clear its outputs.

        Variant 0 is the model's input file for subnet 0, and else zeros. The others differ from it in
        one low bit of each tensor, which keeps real inputs, such as token ids, valid.
        """
        self.buffer.check()
        from_file = self.takes_the_input_file if from_file is None else from_file
        if from_file:
            require_fitting_file(self.model, "input", self.model.input_file.stat().st_size, sum(self.subnet.inputs))
        self.variants = list(variants) or [0] * self.batch
        loads = []
        for item, variant in enumerate(self.variants):
            offset = 0
            for start, size in self.inputs(item):
                if from_file:
                    loads.append(self._agent.ask_to_load(self._base + start, size, self.model.input_path, offset))
                else:
                    self._agent.fill(self._base + start, size)
                if variant:
                    at = 4 * (variant - 1) % size
                    usual = _byte_of(self.model.input_file, offset + at) if from_file else 0
                    self._agent.write(self._base + start + at, bytes([usual ^ 1]))
                offset += size
        for await_load in loads:
            await_load()
        self.clear_outputs()

    def clear_outputs(self, pattern: Pattern | None = JUNK) -> None:
        """With None, to zeros, as the example client does."""
        self.buffer.check()
        for item in range(self.batch):
            for start, size in self.outputs(item):
                self._agent.fill(self._base + start, size + self._room, pattern)
        self.buffer.flush()
        self._is_cleared, self._is_cleared_in_a_loop = True, self._agent.heap.is_frozen

    def use(self) -> None:
        """Before an inference. Outputs that one has written must not pass for the next one's, in a loop either."""
        if not self._is_cleared or (self._agent.heap.is_frozen and not self._is_cleared_in_a_loop):
            self.clear_outputs()
        self._is_cleared = False

    def result(self, item: int = 0, moved: Mapping[int, int] = {}) -> Outputs:
        return self._take(item, moved).outputs

    def expect(self, expected: Outputs, source: str, item: int = 0, moved: Mapping[int, int] = {}) -> None:
        """Fail unless an item's outputs match, under the model's rule."""
        self._take(item, moved).expect(expected, source)

    def expect_golden(self, item: int = 0, moved: Mapping[int, int] = {}) -> None:
        self._oracle.expect_golden(self._take(item, moved))

    def expect_right(self, moved: Mapping[int, int] = {}) -> None:
        """Fail unless every item has the outputs that are due for its input."""
        self.buffer.flush()
        for item, variant in enumerate(self.variants):
            self._oracle.expect_right(self._as_it_is(item, moved), self.subnet_id, variant)

    def surroundings(self, moved: Mapping[int, int] = {}) -> list[Range]:
        """Each stretch of the buffer that is not an output."""
        outputs = sorted(span for item in range(self.batch) for span in self.outputs(item, moved))
        starts = [0, *(start + size for start, size in outputs)]
        ends = [*(start for start, _ in outputs), self.buffer.size]
        return [
            (self._base + start, end - start)
            for start, end in zip(starts, ends, strict=True)
            if start < end <= self.buffer.size
        ]

    def _take(self, item: int, moved: Mapping[int, int]) -> Taken:
        self.buffer.flush()
        return self._as_it_is(item, moved)

    def _as_it_is(self, item: int, moved: Mapping[int, int]) -> Taken:
        ranges = [(self._base + start, size) for start, size in self.outputs(item, moved)]
        return Taken(self._agent, self.model, ranges, item if self.batch > 1 else None)


def _byte_of(path: Path, offset: int) -> int:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(1)[0]


def _lay_out(sizes: Sequence[int], inputs: int, layout: Layout) -> tuple[list[int], int]:
    """Where each tensor starts, and the size of the whole."""
    starts, end = [0] * len(sizes), PAGE
    for index in sorted(range(len(sizes)), reverse=layout.is_reversed):
        starts[index] = end + layout.shift
        end = starts[index] + sizes[index] + (layout.room if index >= inputs else 0)
        if not layout.is_packed:
            end += -end % PAGE + PAGE
    return starts, end + PAGE if layout.is_packed else end
