"""Linklists of every size, offset, total and shape. See sweep.py."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

import pytest

from hil.apis.cascade import Cascade
from hil.bench.model import Model
from hil.suites.cascade.checks import QUEUES, runnable_models
from hil.suites.cascade.dma import DIRECTIONS, ROOM, USUAL_SIZE, Transfer, eps_of, no_buffers
from hil.suites.cascade.script import Script
from hil.suites.cascade.search import Step, play, step
from hil.suites.cascade.sweep import Linklist, Side, Sweep, overlaps
from hil.suites.cascade.volume import Effort, efforts

KINDS: list[Callable[[Sweep], Iterator[Linklist]]] = [
    Sweep.small_sizes,
    Sweep.edge_sizes,
    Sweep.edge_offsets,
    Sweep.totals,
    Sweep.relations,
    Sweep.counts,
    Sweep.heavy_lists,
]
LARGEST = 2**28
OPENING = [step(Script.create_device), step(Script.create_channel, 0, True)]


@dataclass(frozen=True)
class Buffer:
    model: Model
    ep: int
    index: int
    size: int


@dataclass(frozen=True)
class Survey:
    """What one buffer allows. The script's own process is likely to get the same addresses."""

    buffer: Buffer
    local: Side
    remote: Side
    grain: int
    unit: int
    """A library may refuse what is finer than this."""

    def steps(
        self, cascade: Cascade, direction: str, kinds: list[Callable[[Sweep], Iterator[Linklist]]], seed: object
    ) -> list[Step]:
        """The kinds take turns, so that a slow card gets some of each."""
        sides = (self.local, self.remote) if direction == "set" else (self.remote, self.local)
        sweep = Sweep(*sides, self.grain, cascade.max_nodes, (cascade.bench.seed, direction, seed))
        where = (self.buffer.ep, self.buffer.index, self.remote.size)
        return [
            step(Script.move, 0, where, direction, self.is_sure(nodes), list(map(tuple, nodes)))
            for nodes in chain.from_iterable(zip_longest(*(kind(sweep) for kind in kinds)))
            if nodes
        ]

    def is_sure(self, nodes: Linklist) -> bool:
        is_whole = nodes == [(0, 0, self.buffer.size)]
        return is_whole or not (overlaps(nodes) or any(number % self.unit for node in nodes for number in node))


def buffers_of(cascade: Cascade, model: Model) -> list[Buffer]:
    channel = cascade.open(model, **QUEUES)
    found = [
        Buffer(model, ep, index, int(remote.size))
        for ep in eps_of(cascade, model)
        for index, remote in enumerate(cascade.remote_inputs(channel.id, ep))
    ]
    cascade.destroy_channel(channel.id)
    cascade.destroy_device()
    return found


def survey(cascade: Cascade, buffer: Buffer, direction: str) -> Survey:
    """As much of the buffer as the RC has memory for."""
    application, most = cascade.another(), LARGEST
    channel = application.open(buffer.model, **QUEUES)
    remote = application.remote_inputs(channel.id, buffer.ep)[buffer.index]
    if buffer.size > USUAL_SIZE:
        most = max(min(most, (application.largest_block() // 3) & -USUAL_SIZE), USUAL_SIZE)
    transfer = Transfer(application, channel, direction, remote, buffer.ep, most=most)
    local, far = Side(transfer.size + ROOM, int(transfer.local_address)), Side(transfer.size, int(remote.address))
    grain = transfer.unit(1)
    found = Survey(buffer, local, far, grain, transfer.unit(max(grain, 256)))
    application.close()
    return found


@pytest.mark.requirement("CAS-DMA-013", "CAS-DMA-005")
@efforts()
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_any_linklist_moves_exactly_its_bytes(cascade: Cascade, direction: str, effort: Effort) -> None:
    """In the largest buffer of any listed model."""
    cascade.require_version_1_1("a transfer")
    if not (buffers := [each for model in runnable_models(cascade) for each in buffers_of(cascade, model)]):
        raise no_buffers(cascade)
    found = survey(cascade, max(buffers, key=lambda each: each.size), direction)
    steps = [each for turn in range(effort.times) for each in found.steps(cascade, direction, KINDS, turn)]

    played = play(cascade, found.buffer.model, OPENING, steps, 2 * effort.seconds)

    lists = [each.arguments[-1] for each in played.steps]
    sizes = {size for nodes in lists for _, _, size in nodes}
    cascade.bench.covered("linklists", f"{len(lists):,} of {len(steps):,}; {played.script.refused_lists:,} refused")
    cascade.bench.covered("nodes", f"{sum(map(len, lists)):,}, of {len(sizes):,} sizes in steps of {found.grain}")
    cascade.bench.covered("buffer", f"{found.remote.size:,} of {found.buffer.size:,} bytes, of {found.buffer.model}")
