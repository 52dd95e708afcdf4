"""Steps that may come in any order. Each makes one call, and knows from the catalogue what must come of it."""

from hil.agent.claims import Compares, claiming
from hil.agent.traced import ref
from hil.apis.cascade import Cascade, Channel, Err
from hil.apis.cascade.codes import BAD_CHANNEL, NO_DEVICE
from hil.apis.cascade.tensors import Outputs, Tensors
from hil.bench.model import Model
from hil.errors import ProductFailure, WrongData
from hil.suites.cascade.checks import QUEUES, expect_right
from hil.suites.cascade.dma import Move, Transfer

SURE_CHANNELS = 2
"""How many channels must fit: the document promises several, and no number."""
SLOTS = 3


class Script:
    """Channels are kept in numbered slots. A destroyed one stays in its slot, so that its id can be tried."""

    def __init__(self, cascade: Cascade, model: Model) -> None:
        self._cascade, self._model = cascade, model
        self._slots: dict[int, Channel] = {}
        self._live: set[int] = set()
        self._transfers: dict[int, Transfer | None] = {}
        self._tensors: Tensors | None = None
        self._results: dict[int, Outputs] = {}

    def create_device(self) -> None:
        if not self._cascade.has_device:
            self._cascade.create_device(self._model)

    def destroy_device(self) -> None:
        if self._cascade.has_device:
            with self._cascade.may_refuse("destroying a device") as attempt:
                self._cascade.destroy_device()
                self._live.clear()
            if not (attempt.accepted or self._live):
                raise ProductFailure("DestroyDevice refused a device that has no channel")

    def create_channel(self, slot: int, queues: bool) -> None:
        cascade = self._cascade
        if slot in self._live:
            return
        if not cascade.has_device:
            with cascade.refuses(NO_DEVICE | {Err.INVALID_SOC_NUM}):
                cascade.create_channel(self._model)
            return
        queues &= cascade.bench.api_version != "1.0"
        with cascade.may_refuse("another channel") as attempt:
            channel = cascade.create_channel(self._model, **QUEUES if queues else {})
        if not attempt.accepted:
            if len(self._live) < SURE_CHANNELS:
                raise ProductFailure(f"CreateCHN gave {attempt.code!r} with {len(self._live)} channels alive")
            return
        if twins := [other for other in self._live_ids() if other == channel.id]:
            failure = WrongData(f"CreateCHN gave out the id {channel.id}, which is in use")
            raise claiming(failure, Compares(ref(channel.id), "!=", ref(twins[0])))
        self._slots[slot] = channel
        self._live.add(slot)
        self._transfers[slot] = (
            Transfer(cascade, channel, "set", cascade.remote_inputs(channel.id)[0]) if queues else None
        )

    def destroy_channel(self, slot: int) -> None:
        if slot in self._live:
            self._cascade.destroy_channel(self._slots[slot].id)
            self._live.remove(slot)
        elif self._is_stale(slot):
            with self._cascade.refuses(self._refusals()):
                self._cascade.destroy_channel(self._slots[slot].id)

    def infer(self, slot: int, variant: int) -> None:
        cascade = self._cascade
        if slot in self._live and not self._transfers[slot]:
            self._tensors = tensors = self._tensors or cascade.tensors(self._slots[slot])
            tensors.load(variant)
            cascade.invoke(self._slots[slot], tensors)
            tensors.expect(
                self._results.setdefault(variant, tensors.result()), "an earlier inference on the same input"
            )
            if variant == 0:
                expect_right(tensors)
        elif self._is_stale(slot) and self._tensors:
            with cascade.refuses(self._refusals()):
                cascade.invoke(self._slots[slot], self._tensors)

    def transfer(self, slot: int) -> None:
        """The buffer must still hold what it was last given, whatever has happened to other channels."""
        if not (transfer := self._transfers.get(slot)):
            return
        if slot in self._live:
            transfer.expect()
            transfer.renew()
        elif self._is_stale(slot):
            with self._cascade.refuses(self._refusals()):
                transfer.send(transfer.linklist([Move(0, 0, transfer.size)]))

    def _live_ids(self) -> set[int]:
        return {self._slots[slot].id for slot in self._live}

    def _is_stale(self, slot: int) -> bool:
        """A destroyed channel's id may have been given out again."""
        return slot in self._slots and self._slots[slot].id not in self._live_ids()

    def _refusals(self) -> frozenset[Err]:
        return BAD_CHANNEL if self._cascade.has_device else NO_DEVICE
