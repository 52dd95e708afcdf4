"""The inputs and outputs of one inference, in one buffer, with guard bytes around each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import xxhash

from hil.agent.claims import Claim, Compares, Holds, claiming
from hil.agent.pattern import Pattern
from hil.agent.traced import ref, source_of
from hil.apis.cascade.memory import Buffer
from hil.bench.model import Model
from hil.errors import Unsupported, WrongData

PAGE = 4096  # each tensor starts on one, which meets any alignment that the example's packing would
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
class Outputs:
    """What one item gave: checksums, and the bytes too if the model compares by tolerance."""

    checksums: list[int]
    contents: list[bytes] | None


class Tensors:
    def __init__(
        self, allocate: Callable[[int], Buffer], model: Model, subnet_id: int, subnet: Subnet, batch: int, room: int
    ) -> None:
        """`room` is extra space behind each output, for positions."""
        subnet = Subnet(tuple(map(int, subnet.inputs)), tuple(map(int, subnet.outputs)))
        self.model, self.subnet_id, self.subnet, self.batch, self._room = (model, subnet_id, subnet, batch, room)
        sizes = subnet.inputs * batch + subnet.outputs * batch
        *starts, end = accumulate((size + room + -(size + room) % PAGE + PAGE for size in sizes), initial=PAGE)
        self.spans: list[Span] = list(zip(starts, sizes, strict=True))
        """In the order of astArrayTensors: the inputs of every item, then the outputs of every item."""
        self.buffer = allocate(end)
        self._agent, self._base = self.buffer.agent, self.buffer.virtual
        self._agent.fill(self._base, end, _GUARD)

    def inputs(self, item: int = 0) -> list[Span]:
        count = len(self.subnet.inputs)
        return self.spans[item * count :][:count]

    def outputs(self, item: int = 0, moved: Sequence[int] = ()) -> list[Span]:
        """`moved` holds an offset for each output."""
        count = len(self.subnet.outputs)
        spans = self.spans[self.batch * len(self.subnet.inputs) + item * count :][:count]
        return [(start + by, size) for (start, size), by in zip(spans, moved or [0] * count, strict=True)]

    def load(self, *variants: int, from_file: bool = True) -> None:
        """Set each item's inputs, and clear its outputs.

        Variant 0 is the model's input file, or zeros where it has none. The others differ from it in
        one low bit of each tensor, which keeps real inputs, such as token ids, valid.
        """
        self.buffer.check()
        from_file &= self.subnet_id == 0 and self.model.config.input is not None
        if from_file:
            self._check_size(self.model.input_file.stat().st_size, sum(self.subnet.inputs), "input")
        for item, variant in enumerate(variants or [0] * self.batch):
            offset = 0
            for start, size in self.inputs(item):
                if from_file:
                    self._agent.load(self._base + start, size, self.model.input_path, offset)
                else:
                    self._agent.fill(self._base + start, size)
                if variant:
                    at = self._base + start + 4 * (variant - 1) % size
                    self._agent.write(at, bytes([self._agent.peek(at, 1)[0] ^ 1]))
                offset += size
        self.clear_outputs()

    def clear_outputs(self) -> None:
        self.buffer.check()
        for item in range(self.batch):
            for start, size in self.outputs(item):
                self._agent.fill(self._base + start, size + self._room)
        self.buffer.flush()

    def result(self, item: int = 0, moved: Sequence[int] = ()) -> Outputs:
        self.buffer.flush()
        ranges = [(self._base + start, size) for start, size in self.outputs(item, moved)]
        if not self.model.config.compare:
            return Outputs(self._agent.checksums(ranges), None)
        if self._agent.heap.is_frozen:
            raise Unsupported(f"repeat compares exactly, and the model '{self.model.name}' is compared by tolerance")
        return Outputs(self._agent.checksums(ranges), self._agent.read_many(ranges))

    def expect(self, expected: Outputs, source: str, item: int = 0, moved: Sequence[int] = ()) -> None:
        """Fail unless an item's outputs match, under the model's rule."""
        got = self.result(item, moved)
        for index, (start, _) in enumerate(self.outputs(item, moved)):
            if got.checksums[index] == expected.checksums[index]:
                continue
            difference: str | None = f"(checksum {got.checksums[index]:016x}, not {expected.checksums[index]:016x})"
            if got.contents and expected.contents:
                difference = self.model.mismatch(index, got.contents[index], expected.contents[index])
            elif expected.contents:
                difference = self._agent.difference(self._base + start, expected.contents[index])
            if difference:
                where = f"output {index}" + f" of item {item}" * (self.batch > 1)
                failure = WrongData(f"{where} of model '{self.model.name}' differs from {source} {difference}")
                raise claiming(failure, self._claim(index, self._base + start, got, expected))

    def _claim(self, index: int, address: int, got: Outputs, expected: Outputs) -> Claim | None:
        if got.contents and expected.contents:
            return self.model.claim(index, got.contents[index], expected.contents[index])
        if expected.contents and (look := source_of(got.checksums[index])):
            return Holds(ref(address), expected.contents[index], look)
        return Compares(ref(got.checksums[index]), "==", ref(expected.checksums[index]))

    def expect_golden(self, item: int = 0, moved: Sequence[int] = ()) -> None:
        golden = self.model.golden_file.read_bytes()
        self._check_size(len(golden), sum(self.subnet.outputs), "golden")
        ends = accumulate(self.subnet.outputs)
        contents = [golden[end - size : end] for end, size in zip(ends, self.subnet.outputs, strict=True)]
        self.expect(
            Outputs([xxhash.xxh64_intdigest(data) for data in contents], contents), "its golden file", item, moved
        )

    def surroundings(self, moved: Sequence[int] = ()) -> dict[Span, int]:
        """A checksum of every stretch of the buffer that is not an output."""
        self.buffer.flush()
        outputs = [span for item in range(self.batch) for span in self.outputs(item, moved)]
        starts = [0, *(start + size for start, size in outputs)]
        ends = [*(start for start, _ in outputs), self.buffer.size]
        gaps = [(start, end - start) for start, end in zip(starts, ends, strict=True)]
        return dict(zip(gaps, self._agent.checksums([(self._base + start, size) for start, size in gaps]), strict=True))

    def _check_size(self, found: int, needed: int, kind: str) -> None:
        if found < needed or (found > needed and kind == "golden"):
            raise WrongData(
                f"the {kind} file of model '{self.model.name}' has {found} bytes, "
                f"but the library describes tensors of {needed} bytes in all"
            )
