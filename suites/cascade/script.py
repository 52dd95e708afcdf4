"""Steps that may come in any order. Each knows from the catalogue what must come of it, and checks all of that.

A step that does not apply, such as an inference with no channel, does nothing. So any part of a script is a script.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hil.agent.claims import Compares, claiming
from hil.agent.traced import ref
from hil.apis.cascade import Cascade, Channel, Err
from hil.apis.cascade.codes import BAD_CHANNEL, NO_DEVICE
from hil.apis.cascade.tensors import Tensors
from hil.bench.model import Model
from hil.errors import ProductFailure, Unsupported, WrongData
from hil.suites.cascade.bad_calls import Target, make_bad_call, make_bad_devices
from hil.suites.cascade.checks import QUEUES
from hil.suites.cascade.dma import DIRECTIONS, PAGE, Move, Transfer, largest_buffer
from hil.suites.cascade.sweep import Side, Sweep

SURE_CHANNELS = 2
"""How many channels must fit: the document promises several, and no number."""
SLOTS = 3
WAYS_TO_LEAVE = ("tidies up", "exits", "is killed", "is killed in a call")


@dataclass
class _Slot:
    """A channel with queues is used for transfers, and one without for inference.

    No output counts after a transfer on its channel, since an inference may read what that has put on the EP.
    """

    channel: Channel
    has_queues: bool
    is_live: bool = True
    transfer: Transfer | None = None
    unit: int = 0
    swept: dict[tuple[int, int, int], Transfer] = field(default_factory=dict)


class Script:
    """Channels are kept in numbered slots. A destroyed one stays in its slot, so that its id can be tried."""

    def __init__(self, cascade: Cascade, model: Model) -> None:
        self._cascade, self._main = cascade, model
        self._models = [model]
        """Those that the device was made for."""
        self._slots: dict[int, _Slot] = {}
        self._tensors: dict[tuple[str, int], Tensors] = {}
        self._batches: dict[tuple[str, int, int], Tensors] = {}
        self._subnet_counts: dict[str, int] = {}
        self._target: Target | None = None
        self._notices_a_death = False
        self.refused_lists = 0
        cascade.oracle.forget()

    def serve(self, config: dict[str, int]) -> None:
        """Start the service anew, with heartbeats that soon notice a dead client."""
        if not self._cascade.has_device:
            self._cascade.services.serve(config)
            self._notices_a_death = True

    def create_device(self, *models: str) -> None:
        if not self._cascade.has_device:
            self._models = [self._cascade.bench.model(name) for name in models] or [self._main]
            self._cascade.create_device(*self._models)

    def destroy_device(self) -> None:
        if self._cascade.has_device:
            with self._cascade.may_refuse("destroying a device") as attempt:
                self._cascade.destroy_device()
                for slot in self._slots.values():
                    slot.is_live = False
            if not (attempt.accepted or self._live()):
                raise ProductFailure("DestroyDevice refused a device that has no channel")

    def create_channel(self, slot: int, queues: bool, model: int = 0, subnet: int = 0, batch: int = 1) -> None:
        """`model` counts among those of the device, and `subnet` among the model's; both wrap around."""
        cascade, chosen = self._cascade, self._models[model % len(self._models)]
        if slot in self._slots and self._slots[slot].is_live:
            return
        if not cascade.has_device:
            with cascade.refuses(NO_DEVICE | {Err.INVALID_SOC_NUM}):
                cascade.create_channel(chosen)
            return
        queues &= cascade.bench.api_version != "1.0"
        with cascade.may_refuse("another channel") as attempt:
            subnet = subnet and subnet % self._subnet_count(chosen)
            channel = cascade.create_channel(chosen, subnet, batch, **QUEUES if queues else {})
        if not attempt.accepted:
            if len(self._live()) < SURE_CHANNELS and batch == 1:
                raise ProductFailure(f"CreateCHN gave {attempt.code!r} with {len(self._live())} channels alive")
            return
        if twins := [other.channel.id for other in self._live() if other.channel.id == channel.id]:
            failure = WrongData(f"CreateCHN gave out the id {channel.id}, which is in use")
            raise claiming(failure, Compares(ref(channel.id), "!=", ref(twins[0])))
        self._slots[slot] = _Slot(channel, queues)

    def destroy_channel(self, slot: int) -> None:
        if live := self._if_live(slot):
            self._cascade.destroy_channel(live.channel.id)
            live.is_live = False
        elif stale := self._if_stale(slot):
            with self._cascade.refuses(self._refusals()):
                self._cascade.destroy_channel(stale.channel.id)

    def infer(self, slot: int, variant: int) -> None:
        if (live := self._if_live(slot)) and not live.has_queues:
            (tensors := self._tensors_for(live.channel)).load(variant)
            self._cascade.invoke(live.channel, tensors)
            tensors.expect_right()
        elif (stale := self._if_stale(slot)) and (old := self._tensors.get(_kind_of(stale.channel))):
            with self._cascade.refuses(self._refusals()):
                self._cascade.invoke(stale.channel, old)

    def infer_with(
        self, slot: int, subnet: int | None, variants: Sequence[int], priority: int, moved: int | None
    ) -> None:
        """A batch, of the channel's own subnet unless one is given. A single item may have one output `moved`."""
        if not (live := self._if_live(slot)) or live.has_queues:
            return
        cascade, channel = self._cascade, live.channel
        subnet = channel.subnet_id if subnet is None else subnet % len(cascade.subnets(channel))
        key = (channel.model.name, subnet, len(variants))
        with suppress(Unsupported), cascade.may_refuse("a batch, a position, or another subnet than the channel's"):
            if key not in self._batches:
                self._batches[key] = cascade.tensors(channel, *variants, subnet_id=subnet, room=PAGE)
            (tensors := self._batches[key]).load(*variants)
            positions = {} if moved is None or variants[1:] else {moved % len(tensors.outputs()): PAGE}
            cascade.invoke(channel, tensors, positions, s32TaskPrio=priority)
            tensors.expect_right(positions)

    def transfer(self, slot: int, first: str = "set", seed: int = 0) -> None:
        """A few nodes each way. The rest of the buffer must still hold what it was last given."""
        if (live := self._if_live(slot)) and (transfer := self._transfer_of(live)):
            side = Side(transfer.size, 0)
            sweep = Sweep(side, side, live.unit, self._cascade.max_nodes, seed)
            transfer.renew_locally()
            for transfer.direction in sorted(DIRECTIONS, key=lambda direction: direction != first):
                transfer.run(sweep.scattered(1 + seed % 3))
        elif (stale := self._if_stale(slot)) and (transfer := stale.transfer):
            with self._cascade.refuses(self._refusals()):
                transfer.send(transfer.linklist([Move(0, 0, transfer.size)]))

    def resend(self, slot: int) -> None:
        """The very same list and data again, after an inference that may have overwritten the EP's buffer."""
        if (live := self._if_live(slot)) and (transfer := self._transfer_of(live)):
            transfer.direction, whole = "set", [Move(0, 0, transfer.size)]
            transfer.renew_locally()
            transfer.send(transfer.linklist(whole))
            with self._cascade.may_refuse("an inference on a channel with queues"):
                self._cascade.invoke(live.channel, self._tensors_for(live.channel))
            transfer.run(whole)

    def move(
        self, slot: int, buffer: tuple[int, int, int], direction: str, is_sure: bool, nodes: Sequence[Sequence[int]]
    ) -> None:
        """`buffer` is an EP, an index and how many bytes are used. Unless the list `is_sure`, it may be refused."""
        if (live := self._if_live(slot)) and live.has_queues:
            if buffer not in live.swept:
                ep, index, most = buffer
                remote = self._cascade.remote_inputs(live.channel.id, ep)[index]
                live.swept = {buffer: Transfer(self._cascade, live.channel, direction, remote, ep, most=most)}
            transfer, moves = live.swept[buffer], [Move(*node) for node in nodes]
            transfer.direction = direction
            if is_sure:
                transfer.run(moves)
            else:
                self.refused_lists += not transfer.try_to_run(moves, "unaligned or overlapping nodes")

    def bad_call(self, name: str) -> None:
        """One of `bad_calls.BAD_CALLS`, on the channels in slots 0 and 1."""
        if not (plain := self._if_live(0)) or plain.has_queues:
            return
        queued = self._if_live(1)
        transfer = self._transfer_of(queued) if queued else None
        if not (self._target and (self._target.channel, self._target.transfer) == (plain.channel, transfer)):
            self._target = Target(self._cascade, plain.channel, self._tensors_for(plain.channel), transfer)
        make_bad_call(self._target, name)

    def bad_devices(self) -> None:
        if not self._cascade.has_device:
            make_bad_devices(self._cascade, self._models[0])

    def next_client(self, way: str) -> None:
        """The application leaves in one of the `WAYS_TO_LEAVE`, and a new one takes the next steps."""
        leaving = self._cascade
        if way == "tidies up" or not self._notices_a_death:
            leaving.close()
        elif way == "exits":
            leaving.agent.exit()
        elif way == "is killed in a call" and (live := self._if_live(0)):
            leaving.start_invoke(live.channel, self._tensors_for(live.channel))
        leaving.process.kill()
        self._cascade, self._slots, self._target = leaving.another(), {}, None
        self._tensors, self._batches = {}, {}

    def _subnet_count(self, model: Model) -> int:
        if model.name not in self._subnet_counts:
            self._subnet_counts[model.name] = len(self._cascade.subnets(channel := self._cascade.create_channel(model)))
            self._cascade.destroy_channel(channel.id)
        return self._subnet_counts[model.name]

    def _tensors_for(self, channel: Channel) -> Tensors:
        if _kind_of(channel) not in self._tensors:
            self._tensors[_kind_of(channel)] = self._cascade.tensors(channel)
            self._subnet_counts[channel.model.name] = len(self._cascade.subnets(channel))
        return self._tensors[_kind_of(channel)]

    def _transfer_of(self, slot: _Slot) -> Transfer | None:
        if slot.has_queues and not slot.transfer and (found := largest_buffer(self._cascade, slot.channel)):
            ep, remote = found
            slot.transfer = Transfer(self._cascade, slot.channel, "set", remote, ep)
            slot.unit = slot.transfer.unit()
        return slot.transfer

    def _live(self) -> list[_Slot]:
        return [slot for slot in self._slots.values() if slot.is_live]

    def _if_live(self, slot: int) -> _Slot | None:
        found = self._slots.get(slot)
        return found if found and found.is_live else None

    def _if_stale(self, slot: int) -> _Slot | None:
        """A destroyed channel's id may have been given out again."""
        found = self._slots.get(slot)
        return found if found and all(found.channel.id != other.channel.id for other in self._live()) else None

    def _refusals(self) -> frozenset[Err]:
        return BAD_CHANNEL if self._cascade.has_device else NO_DEVICE


def _kind_of(channel: Channel) -> tuple[str, int]:
    return channel.model.name, channel.subnet_id
