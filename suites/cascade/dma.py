"""A transfer whose effect on every byte, near and far, is known beforehand."""

import random
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from hil.agent.operations import Call
from hil.agent.pattern import Pattern
from hil.agent.view import View
from hil.apis.cascade import Cascade, CascadeError, Channel
from hil.apis.cascade.binding import Node, RemoteBuffer
from hil.bench.model import Model
from hil.errors import ProductFailure, Unsupported
from hil.suites.cascade.checks import QUEUES

DIRECTIONS = ("set", "get")
PAGE = 4096
_MOST_USED = 2**20  # of a larger buffer


class Move(NamedTuple):
    """A node, as offsets into its source and its destination."""

    source: int
    destination: int
    size: int


class Transfer:
    """The buffer is loaded and read back with one plain node, so an error common to both ways still shows."""

    def __init__(self, cascade: Cascade, channel: Channel, direction: str, remote: RemoteBuffer, ep: int = 0) -> None:
        self.cascade, self.channel, self.ep, self.remote = cascade, channel, ep, remote
        self.to_ep, self.size = direction == "set", min(int(remote.size), _MOST_USED)
        self.function = "SetRemoteInputBuf" if self.to_ep else "GetRemoteInputBuf"
        # The local side, with a guard page at each end, and then a copy of the far side.
        self._copy_at = 2 * PAGE + self.size + -self.size % PAGE
        self._memory = cascade.allocate(self._copy_at + self.size)
        self._round = 0
        cascade.agent.assume(remote.size)
        self.renew()

    @classmethod
    def open(cls, cascade: Cascade, model: Model, direction: str) -> Self:
        cascade.require_version_1_1("a transfer")
        channel = cascade.open(model, **QUEUES)
        return cls(cascade, channel, direction, max(cascade.remote_inputs(channel.id), key=lambda buffer: buffer.size))

    def renew(self) -> None:
        """Put new, different data on both sides."""
        self._round += 1
        content = self._memory.fill(Pattern.noise((self.remote.address, self.channel.id, self.ep, self._round)))
        self._near, self._far = bytearray(content[: self._copy_at]), bytearray(content[self._copy_at :])
        self.cascade.set_remote(self.channel.id, [Node(self._copy, self.remote.address, self.size)], self.ep)

    def node(self, move: Move) -> Node:
        source, destination = (self._memory.physical + PAGE, self.remote.address)[:: 1 if self.to_ep else -1]
        return Node(source + move.source, destination + move.destination, move.size)

    def linklist(self, moves: Sequence[Move], count: int | None = None) -> View:
        return self.cascade.linklist([self.node(move) for move in moves], count)

    def send(self, linklist: View | None, *, channel_id: int | None = None, ep: int | None = None) -> Call:
        number = self.channel.id if channel_id is None else channel_id
        return self.cascade.call(self.function, number, self.ep if ep is None else ep, linklist)

    def run(self, moves: Sequence[Move]) -> Call:
        call = self.send(self.linklist(moves))
        self.expect(moves, call)
        return call

    def expect(self, moves: Sequence[Move] = (), call: Call | None = None) -> None:
        """Fail unless exactly these moves happened, in this order."""
        near = memoryview(self._near)[PAGE:]
        source, destination = (near, memoryview(self._far))[:: 1 if self.to_ep else -1]
        for start, to, size in moves:
            destination[to : to + size] = source[start : start + size]
        cascade, after = self.cascade, f" after {call}" if call else ""
        self._memory.agent.fill(self._memory.virtual + self._copy_at, self.size)
        self._memory.expect(bytes(self._near), f"local memory (the transfer's area starts at byte {PAGE}){after}")
        cascade.get_remote(self.channel.id, [Node(self.remote.address, self._copy, self.size)], self.ep)
        self._memory.expect(bytes(self._far), f"the EP's buffer, as read back{after},", self._copy_at)

    def unit(self, wanted: int = 256) -> int:
        """The smallest size and alignment, from `wanted` up, that the library takes. The document gives none."""
        unit = wanted
        while unit > 1 and 4 * unit > self.size:
            unit //= 2
        while 2 * unit <= self.size and unit <= PAGE:
            with suppress(CascadeError):
                self.run([Move(unit, unit, unit)])
                return unit
            unit *= 2
        if unit > PAGE:
            raise ProductFailure(f"{self.function} refuses every part of a buffer, even a whole page")
        raise Unsupported("the EP's buffers are too small to move in parts", "use a main model with larger tensors")

    def scatter(self, count: int) -> list[Move]:
        """Nodes in no order, with gaps between them where there is room. The last one is always on its own."""
        roomy = 1 << max(self.size // (2 * count), 1).bit_length() - 1
        unit = self.unit(min(roomy, 256))
        places = range(0, self.size - unit + 1, 2 * unit if unit <= roomy else unit)
        shuffle = random.Random(count).sample
        pairs = list(
            zip(shuffle(places, min(count, len(places))), shuffle(places, min(count, len(places))), strict=True)
        )
        pairs = (pairs[:-1] * count)[: count - 1] + pairs[-1:]
        self.renew()
        return [Move(source, destination, unit) for source, destination in pairs]

    @property
    def _copy(self) -> int:
        return self._memory.physical + self._copy_at
