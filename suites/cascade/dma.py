"""A transfer whose effect on every byte, near and far, is known beforehand."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from typing import NamedTuple, Self

from hil.agent.operations import Call
from hil.agent.pattern import Pattern
from hil.agent.view import View
from hil.apis.cascade import Cascade, CascadeError, Channel
from hil.apis.cascade.answers import RemoteBuffer
from hil.apis.cascade.binding import Node
from hil.bench.model import Model
from hil.errors import ProductFailure, Unsupported
from hil.suites.cascade.checks import QUEUES, runnable_models

DIRECTIONS = ("set", "get")
PAGE = 4096
USUAL_SIZE = 2**20
"""Of a larger buffer, only the sweep uses more than this."""
ROOM = 2 * PAGE
"""By how much the local side is larger, so that the two sides of a node can lie anywhere in their pages."""


class Move(NamedTuple):
    """A node, as offsets into its source and its destination."""

    source: int
    destination: int
    size: int


def eps_of(cascade: Cascade, model: Model) -> range:
    return range(max(cascade.static_info(model).soc_count - 1, 1))


def no_buffers(cascade: Cascade) -> Unsupported:
    cascade.require_version_1_1("a transfer")
    return Unsupported("not applicable: the model has no remote input buffers", "use a main model that has some")


def largest_buffer(cascade: Cascade, channel: Channel) -> tuple[int, RemoteBuffer] | None:
    """Of the first EP that has any, with that EP's number."""
    for ep in eps_of(cascade, channel.model):
        if buffers := cascade.remote_inputs(channel.id, ep):
            return ep, max(buffers, key=lambda buffer: buffer.size)
    return None


def open_with_buffers(cascade: Cascade, model: Model) -> tuple[Channel, int, RemoteBuffer]:
    """A device and a channel for this model, or else for another that has remote buffers; and `largest_buffer`."""

    def candidates() -> Iterator[Model]:
        yield model
        yield from (each for each in runnable_models(cascade) if each != model)

    cascade.require_version_1_1("a transfer")
    for each in candidates():
        if found := largest_buffer(cascade, channel := cascade.open(each, **QUEUES)):
            return channel, *found
        cascade.destroy_channel(channel.id)
        cascade.destroy_device()
    raise no_buffers(cascade)


class Transfer:
    """The buffer is loaded and read back with one plain node, so an error common to both ways still shows."""

    def __init__(
        self,
        cascade: Cascade,
        channel: Channel,
        direction: str,
        remote: RemoteBuffer,
        ep: int = 0,
        *,
        most: int = USUAL_SIZE,
    ) -> None:
        self.cascade, self.channel, self.direction, self.remote, self.ep = cascade, channel, direction, remote, ep
        self.size = min(int(remote.size), most)
        # The local side, with a guard page at each end, and then a place for a copy of the far side.
        self._copy_at = PAGE + self.size + -self.size % PAGE + ROOM + PAGE
        self._memory = cascade.allocate(self._copy_at + self.size)
        self._round = 0
        cascade.agent.assume(remote.size)
        self.renew()

    @classmethod
    def open(cls, cascade: Cascade, model: Model, direction: str) -> Self:
        channel, ep, remote = open_with_buffers(cascade, model)
        return cls(cascade, channel, direction, remote, ep)

    @property
    def to_ep(self) -> bool:
        return self.direction == "set"

    @property
    def function(self) -> str:
        return "SetRemoteInputBuf" if self.to_ep else "GetRemoteInputBuf"

    @property
    def local_address(self) -> int:
        return self._memory.physical + PAGE

    def renew(self) -> None:
        """Put new, different data on both sides."""
        self._far = bytearray(self._refill()[self._copy_at :])
        self.cascade.set_remote(self.channel.id, [Node(self._copy, self.remote.address, self.size)], self.ep)
        self._clear_copy()

    def renew_locally(self) -> None:
        self._refill()
        self._clear_copy()

    def node(self, move: Move) -> Node:
        return self._node(move, self.local_address)

    def linklist(self, moves: Sequence[Move], count: int | None = None) -> View:
        return self.cascade.linklist([self.node(move) for move in moves], count)

    def send(self, linklist: View | None, *, channel_id: int | None = None, ep: int | None = None) -> Call:
        number = self.channel.id if channel_id is None else channel_id
        return self.cascade.call(self.function, number, self.ep if ep is None else ep, linklist)

    def run(self, moves: Sequence[Move]) -> Call:
        call = self.send(self.linklist(moves))
        self.expect(moves, call)
        return call

    def try_to_run(self, moves: Sequence[Move], topic: str) -> bool:
        """For a list on which the document is silent. Returns whether it was accepted."""
        with self.cascade.may_refuse(topic) as attempt:
            call = self.send(self.linklist(moves))
        if attempt.accepted:
            self.expect(moves, call)
        else:  # it may have been carried out in part
            self.renew()
        return attempt.accepted

    def note(self, moves: Sequence[Move]) -> None:
        """They are carried out, in this order."""
        near, far = memoryview(self._near)[PAGE:], memoryview(self._far)
        source, destination = (near, far) if self.to_ep else (far, near)
        for start, to, size in moves:
            destination[to : to + size] = source[start : start + size]

    def expect(self, moves: Sequence[Move] = (), call: Call | None = None) -> None:
        """Fail unless exactly these moves happened, after those that were noted."""
        self.note(moves)
        after = f" after {call}" if call else ""
        local = bytes(self._near) + bytes(self.size)
        self._memory.expect(local, f"local memory (the transfer's area starts at byte {PAGE}){after}")
        self._read_back()
        self._memory.expect(bytes(self._far), f"the EP's buffer, as read back{after},", self._copy_at)
        self._clear_copy()

    @contextmanager
    def harmless_nodes(self, count: int, unit: int) -> Iterator[list[Node]]:
        """Nodes that change nothing in the block, and that would show if the library carried them out later."""
        self._read_back()
        places = islice(cycle(range(0, self.size - unit + 1, unit)), count)
        try:
            yield [self._node(Move(at, at, unit), self._copy) for at in places]
        except CascadeError:
            self._clear_copy()
            raise
        self._clear_copy()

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

    def _node(self, move: Move, local: int) -> Node:
        source, destination = (local, self.remote.address) if self.to_ep else (self.remote.address, local)
        return Node(source + move.source, destination + move.destination, move.size)

    def _refill(self) -> bytes:
        self._round += 1
        content = self._memory.fill(Pattern.noise((self.remote.address, self.channel.id, self.ep, self._round)))
        self._near = bytearray(content[: self._copy_at])
        return content

    def _read_back(self) -> None:
        self.cascade.get_remote(self.channel.id, [Node(self.remote.address, self._copy, self.size)], self.ep)

    def _clear_copy(self) -> None:
        self._memory.agent.fill(self._memory.virtual + self._copy_at, self.size)
        self._memory.flush()


def transfer_beside(cascade: Cascade, model: Model) -> Transfer | None:
    """On a channel of its own, if the model has remote buffers."""
    if cascade.bench.api_version == "1.0":
        return None
    if not (found := largest_buffer(cascade, channel := cascade.open(model, **QUEUES))):
        return None
    ep, remote = found
    return Transfer(cascade, channel, "set", remote, ep)


def move_both_ways(transfer: Transfer | None) -> None:
    if transfer:
        for transfer.direction in DIRECTIONS:
            transfer.renew_locally()
            transfer.run([Move(0, 0, transfer.size)])
