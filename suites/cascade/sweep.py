"""The linklists of the sweep: sizes, offsets and totals around every edge, and nodes in every relation."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, batched, pairwise, product

from hil.suites.cascade.dma import PAGE, Move

Linklist = list[Move]
_LINE = 64
"""A cache line, and the widest burst that a DMA engine is likely to have."""
_SMALL_SIZES = 2 * _LINE + 2
_FIRST_PAGES, _LATER_PAGES = 4, 3
_EVERY_COUNT_UP_TO = 21


@dataclass(frozen=True)
class Side:
    """Where nodes start, or where they go."""

    size: int
    address: int

    def edges(self) -> list[int]:
        """Offsets of each power of two, from its start and in the address space."""
        aligned = [-self.address % 2**bits for bits in range(6, 33)]
        return sorted({at for at in (*powers_up_to(self.size, _LINE), *aligned) if 0 < at < self.size})


def powers_up_to(most: int, least: int = 1) -> list[int]:
    return [2**bits for bits in range(most.bit_length()) if 2**bits >= least]


class Sweep:
    def __init__(self, source: Side, destination: Side, grain: int, most_nodes: int, seed: object) -> None:
        """Every offset and size is a multiple of `grain`, the finest that the library takes."""
        self._source, self._destination, self._grain, self._most_nodes = source, destination, grain, most_nodes
        self._largest = self._down(min(source.size, destination.size))
        self._random = random.Random(str(seed))

    def ends(self) -> Iterator[Linklist]:
        """Enough to show that a buffer is where and as large as it is said to be."""
        yield [Move(0, 0, self._largest)]
        size = max(self._down(self._random.randint(1, max(self._largest // 3, 1))), self._grain)
        last = Move(self._down(self._source.size - size), self._down(self._destination.size - size), size)
        yield [last, self._node(0, size)][: self._most_nodes if 2 * size <= self._largest else 1]

    def small_sizes(self) -> Iterator[Linklist]:
        """Each size up to two cache lines, and each pair of alignments within 16 bytes."""
        wishes = [(size, size, self._random.randrange(_LINE)) for size in range(1, _SMALL_SIZES)]
        wishes += [(self._random.randint(1, _LINE + 16), *pair) for pair in product(range(16), range(16))]
        return self._packed(wishes, _LINE)

    def edge_sizes(self) -> Iterator[Linklist]:
        """Each with both ends aligned, with one, and with neither."""
        odd = self._grain * self._random.choice((1, 3, 5, 7))
        alignments = ((0, 0), (odd, 0), (0, odd), (odd, odd + self._grain))
        sizes = self._around(self._largest, _LINE)
        return self._packed([(size, *pair) for size in sizes for pair in alignments], _LINE)

    def edge_offsets(self) -> Iterator[Linklist]:
        """Nodes that end at an edge, start at it or straddle it, on either side."""
        grain, wide = self._grain, self._down(_LINE // 2 - 1) or self._grain
        shapes = [(wide, wide), (0, wide), (grain, 2 * grain), (wide, 2 * wide), (-grain, wide), (grain, wide)]
        for before, size in shapes:
            starts = [at - before for at in (*self._destination.edges(), self._down(self._destination.size))]
            yield from self._in_lists(self._node(at, size) for at in starts if self._fits(self._destination, at, size))
            starts = [at - before for at in (*self._source.edges(), self._down(self._source.size))]
            starts = [at for at in starts if self._fits(self._source, at, size)]
            places = range(0, self._destination.size - size + 1, size + grain)
            for some in batched(starts, len(places) or 1, strict=False):
                yield from self._in_lists(map(Move, some, places, [size] * len(some), strict=False))

    def totals(self) -> Iterator[Linklist]:
        for total in self._around(self._largest, _LINE):
            count = self._random.choice((2, 3, 5, self._most_nodes))
            yield self._related(self._split(total, count), *self._random.choices((True, False), k=2))

    def relations(self) -> Iterator[Linklist]:
        """Each side is adjacent or not, and rising or falling; the nodes are of one size or of many."""
        total = self._down(self._largest * 3 // 4)
        for source_is_adjacent, destination_is_adjacent, source_falls, destination_falls, is_even in product(
            (True, False), repeat=5
        ):
            count = self._random.randint(2, 5)
            sizes = self._even(total, count) if is_even else self._split(total, count)
            sources = self._places(self._source, sizes, is_adjacent=source_is_adjacent, falls=source_falls)
            destinations = self._places(
                self._destination, sizes, is_adjacent=destination_is_adjacent, falls=destination_falls
            )
            yield list(map(Move, sources, destinations, sizes, strict=True))
        nodes = self._related(self._even(total, 6), True, True)
        yield self._random.sample(nodes, len(nodes))
        yield [node._replace(source=nodes[0].source) for node in nodes]

    def counts(self) -> Iterator[Linklist]:
        most = self._most_nodes
        near_edges = [edge + step for edge in (*powers_up_to(most), most) for step in (-1, 0, 1)]
        for count in sorted({*range(1, _EVERY_COUNT_UP_TO), *near_edges} & {*range(1, most + 1)}):
            total = self._random.randint(self._largest // 4, self._largest * 3 // 4)
            yield self._related(self._split(total, count), *self._random.choices((True, False), k=2))

    def heavy_lists(self) -> Iterator[Linklist]:
        """Many large nodes, with totals beyond the buffer's size. They overlap, but the start of each stays visible."""
        step = max(self._grain, 16)
        size = self._down(self._largest - step * self._most_nodes)
        if size < self._largest // 2:
            size = self._down(self._largest // 2)
        most = min(self._most_nodes, (self._largest - size) // step + 1) * size
        for total in [*self._around(most, self._largest + 1, pages=False), most] if size else ():
            sizes = [size] * (total // size) + [total % size] * bool(total % size)
            yield [self._node(at * step, each) for at, each in enumerate(sizes)]

    def scattered(self, count: int) -> Linklist:
        sizes = self._split(self._random.randint(self._largest // 8, self._largest // 2), count)
        return self._random.sample(nodes := self._related(sizes, False, False), len(nodes))

    def _around(self, most: int, least: int, *, pages: bool = True) -> list[int]:
        """Each power of two, some multiples of a page, and the largest size; with their neighbours."""
        multiples = range(PAGE, most + 1, PAGE) if pages else range(0)
        later = self._random.sample(multiples, min(len(multiples), _LATER_PAGES))
        edges = (*powers_up_to(most, least), *multiples[:_FIRST_PAGES], *later, *[most] * pages)
        sizes = {self._down(edge) + step for edge in edges for step in (-self._grain, 0, self._grain)}
        return sorted(size for size in sizes if 0 < size <= most)

    def _packed(self, wishes: Iterable[tuple[int, int, int]], alignment: int) -> Iterator[Linklist]:
        """A wish is a size, and how far behind an aligned place its source and its destination lie."""
        nodes, end = Linklist(), 0
        alignment = max(alignment, self._grain)
        for size, source_past, destination_past in dict.fromkeys(tuple(map(self._down, each)) for each in wishes):
            if not size or destination_past + size > self._destination.size or source_past + size > self._source.size:
                continue
            start = end + -end % alignment + destination_past
            if start + size > self._destination.size or len(nodes) == self._most_nodes:
                yield self._random.sample(nodes, len(nodes))
                nodes, start = [], destination_past
            source = self._random.randrange(source_past, self._source.size - size + 1, alignment)
            nodes.append(Move(source, start, size))
            end = start + size + 1
        if nodes:
            yield nodes

    def _in_lists(self, nodes: Iterable[Move]) -> Iterator[Linklist]:
        """A new list begins where a node would overlap the one before. They come in rising order."""
        current = Linklist()
        for node in nodes:
            if current and (len(current) == self._most_nodes or node.destination < sum(current[-1][1:])):
                yield current
                current = []
            current.append(node)
        if current:
            yield current

    def _related(self, sizes: Sequence[int], source_is_adjacent: bool, destination_is_adjacent: bool) -> Linklist:
        sources = self._places(self._source, sizes, is_adjacent=source_is_adjacent)
        destinations = self._places(self._destination, sizes, is_adjacent=destination_is_adjacent)
        return list(map(Move, sources, destinations, sizes, strict=True))

    def _places(self, side: Side, sizes: Sequence[int], *, is_adjacent: bool, falls: bool = False) -> list[int]:
        if falls:
            return self._places(side, sizes[::-1], is_adjacent=is_adjacent)[::-1]
        spare = range(0, side.size - sum(sizes) + 1, self._grain)
        shifts = sorted(self._random.choices(spare, k=len(sizes)))
        shifts = [self._random.choice(spare)] * len(sizes) if is_adjacent else shifts
        return [start + shift for start, shift in zip(accumulate(sizes, initial=0), shifts, strict=False)]

    def _split(self, total: int, count: int) -> list[int]:
        """Into as many sizes as the grain and the library allow."""
        total = max(self._down(total), self._grain)
        inner = range(self._grain, total, self._grain)
        cuts = sorted(self._random.sample(inner, min(count - 1, self._most_nodes - 1, len(inner))))
        return [high - low for low, high in pairwise([0, *cuts, total])]

    def _even(self, total: int, count: int) -> list[int]:
        count = max(min(count, self._most_nodes, total // self._grain), 1)
        return [max(self._down(total // count), self._grain)] * count

    def _node(self, destination: int, size: int) -> Move:
        return Move(self._random.randrange(0, self._source.size - size + 1, self._grain), destination, size)

    def _fits(self, side: Side, start: int, size: int) -> bool:
        return start >= 0 and start + size <= side.size and size <= self._largest and not start % self._grain

    def _down(self, number: int) -> int:
        return number - number % self._grain


def overlaps(nodes: Linklist) -> bool:
    rising = sorted(nodes, key=lambda node: node.destination)
    return any(one.destination + one.size > other.destination for one, other in pairwise(rising))
