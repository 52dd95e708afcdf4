"""What an inference must give: the golden file, or else whatever the same input gave before."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import xxhash

from hil.agent.base import Agent
from hil.agent.claims import Claim, Compares, Holds, claiming
from hil.agent.memory import JUNK, Range
from hil.agent.traced import Data, ref, source_of, traced
from hil.bench.base import Bench
from hil.bench.model import Model
from hil.errors import Unsupported, WrongData

_JUNK_BYTE = JUNK.take(1)
_SHOWN_BYTES = 16


@dataclass(frozen=True)
class Outputs:
    """What one item gave: checksums, and the bytes too if the model compares by tolerance."""

    checksums: list[int]
    contents: list[bytes] | None


class Taken:
    """The outputs of one item, as they are on the board now."""

    def __init__(self, agent: Agent, model: Model, ranges: Sequence[Range], item: int | None) -> None:
        if model.config.compare and agent.heap.is_frozen:
            raise Unsupported(f"repeat compares exactly, and the model '{model.name}' is compared by tolerance")
        self.agent, self.model, self.ranges, self._item = agent, model, ranges, item
        self.outputs = Outputs(agent.checksums(ranges), agent.read_many(ranges) if model.config.compare else None)

    def expect(self, expected: Outputs, source: str) -> None:
        for index, (got, wanted) in enumerate(zip(self.outputs.checksums, expected.checksums, strict=True)):
            if got == wanted:
                continue
            if self.outputs.contents and expected.contents:
                self.expect_near(index, self.outputs.contents[index], expected.contents[index], source)
            else:
                difference = f"(checksum {got:016x}, not {wanted:016x})"
                raise self.failure(index, f"differs from {source} {difference}", Compares(ref(got), "==", ref(wanted)))

    def expect_near(self, index: int, got: bytes, wanted: bytes, source: str) -> None:
        if difference := self.model.mismatch(index, got, wanted):
            raise self.failure(index, f"differs from {source} {difference}", self.model.claim(index, got, wanted))

    def expect_written(self) -> None:
        for index, ((address, size), got) in enumerate(zip(self.ranges, self.outputs.checksums, strict=True)):
            if got == xxhash.xxh64_intdigest(blank := _JUNK_BYTE * size) and (look := source_of(got)):
                raise self.failure(index, "was not written", Holds(ref(address), blank, look, is_negated=True))

    def failure(self, index: int, complaint: str, claim: Claim | None) -> WrongData:
        where = f"output {index}" if self._item is None else f"output {index} of item {self._item}"
        return claiming(WrongData(f"{where} of model '{self.model.name}' {complaint}"), claim)


class Oracle:
    """One for each test. Only for a model's own input does it remember what earlier tests got."""

    def __init__(self, bench: Bench) -> None:
        self._first: dict[tuple[str, int, int], Outputs] = {}
        self._first_of_the_run: dict[tuple[str, int, int], Outputs] = bench.state.setdefault("first outputs", {})
        self._padded: set[tuple[int, int]] = bench.state.setdefault("padded outputs", set())
        """Pairs of checksums, of a golden output and of one that differs from it only in its padding."""

    def forget(self) -> None:
        self._first.clear()

    def expect_right(self, taken: Taken, subnet_id: int, variant: int) -> None:
        is_own_input = (subnet_id, variant) == (0, 0)
        if is_own_input and taken.model.config.golden:
            self.expect_golden(taken)
            return
        taken.expect_written()
        known = self._first_of_the_run if is_own_input else self._first
        first = known.setdefault((taken.model.name, subnet_id, variant), taken.outputs)
        if first is not taken.outputs:
            taken.expect(first, "an earlier inference on the same input")

    def expect_golden(self, taken: Taken) -> None:
        golden, sizes = taken.model.golden_file.read_bytes(), [size for _, size in taken.ranges]
        require_fitting_file(taken.model, "golden", len(golden), sum(sizes))
        for index, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
            wanted, got = golden[end - size : end], taken.outputs.checksums[index]
            checksum = xxhash.xxh64_intdigest(wanted)
            if got != checksum and (pair := (checksum, int(got))) not in self._padded:
                _expect_all_but_padding(taken, index, wanted)
                self._padded.add(pair)


def _expect_all_but_padding(taken: Taken, index: int, wanted: bytes) -> None:
    """A golden file comes from outputs that were zero before. Padding, which nothing writes, holds junk here."""
    (address, size), source = taken.ranges[index], "its golden file"
    seen = taken.outputs.contents[index] if taken.outputs.contents else taken.agent.peek(int(address), size)
    unpadded = bytearray(memoryview(seen))
    for found in re.finditer(re.escape(_JUNK_BYTE), unpadded[:]):
        if not wanted[found.start()]:
            unpadded[found.start()] = 0
    if look := source_of(seen):
        taken.expect_near(index, traced(Data, unpadded, look), wanted, source)
    elif wrong := [at for at in range(size) if unpadded[at] != wanted[at]][:1]:
        start, sure = (0, wanted) if unpadded == seen else _without_zeros(wanted, unpadded)
        look = source_of(taken.outputs.checksums[index])
        shown = slice(wrong[0], wrong[0] + _SHOWN_BYTES)
        difference = f"from byte {wrong[0]} of {size}: expected {wanted[shown].hex(' ')}, got {seen[shown].hex(' ')}"
        claim = Holds(ref(address + start), sure, look) if look and sure else None
        raise taken.failure(index, f"differs from {source} {difference}", claim)


def _without_zeros(wanted: bytes, got: bytearray) -> tuple[int, bytes]:
    """The first stretch that is wrong and cannot be padding: where it starts, and what it must hold."""
    stretches = (found for found in re.finditer(rb"[^\0]+", wanted) if got[found.start() : found.end()] != found[0])
    return next(((found.start(), found[0]) for found in stretches), (0, b""))


def require_fitting_file(model: Model, kind: str, found: int, needed: int) -> None:
    if found < needed or (found > needed and kind == "golden"):
        raise WrongData(
            f"the {kind} file of model '{model.name}' has {found} bytes, "
            f"but the library describes tensors of {needed} bytes in all"
        )
