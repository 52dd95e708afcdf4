"""Calls that take the library down an error path. Other tests judge their codes; here only what follows counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from hil.apis.cascade import Cascade, Channel, names
from hil.apis.cascade.binding import Node
from hil.apis.cascade.tensors import Tensors
from hil.bench.model import Model
from hil.suites.cascade.checks import QUEUES, cut_model
from hil.suites.cascade.dma import DIRECTIONS, Transfer

_NO_MODE = 2
_FAR_OFF = 0x4321
"""Added to a number, it gives one that nothing has."""


class Target:
    """What the calls are made on. Files are put in place first, so that a board can repeat the calls."""

    def __init__(self, cascade: Cascade, channel: Channel, tensors: Tensors, transfer: Transfer | None) -> None:
        self.cascade, self.channel, self.tensors, self.transfer = cascade, channel, tensors, transfer
        self.unit = transfer.unit() if transfer else 0
        self.missing, self.cut = f"{channel.model.path}.missing", cut_model(cascade, channel.model)
        self.no_model = cascade.board.write("models/zeros.bad", bytes(2048))
        self.foreign = cascade.bench.model("foreign").path if "foreign" in cascade.bench.models else self.missing

    def static_info(self, path: str) -> None:
        self.cascade.call("GetOfflineStaticInfo", None, path, self.cascade.output(names.STATIC_INFO))

    def create_channel(self, **arguments: Any) -> None:
        self.cascade.destroy_channel(self.cascade.create_channel(self.channel.model, **arguments).id)

    def invoke(self, *, channel: int = 0, subnet: int = 0, mode: int | None = None, **parameters: Any) -> None:
        """`channel` and `subnet` are added to the right numbers."""
        cascade = self.cascade
        cascade.call(
            "SubNetInvoke",
            self.channel.id + channel,
            cascade.invoke_parameters(self.tensors, **parameters),
            cascade.output(names.RUNTIME_INFO),
            self.tensors.subnet_id + subnet,
            cascade.rc_mode if mode is None else mode,
            timeout=self.channel.model.config.timeout,
        )

    def invoke_without_an_output(self) -> None:
        cascade = self.cascade
        parameters = cascade.invoke_parameters(self.tensors)
        last = cascade.batch_part(parameters).astArrayTensors[len(self.tensors.spans) - 1]
        last.phyTensorAddr[0] = last.ptTensorData[0] = 0
        info = cascade.output(names.RUNTIME_INFO)
        cascade.call("SubNetInvoke", self.channel.id, parameters, info, self.tensors.subnet_id, cascade.rc_mode)

    def query(self, ep: int) -> None:
        assert self.transfer
        self.cascade.call(
            "QueryRemoteInputBufInfo", self.transfer.channel.id, ep, self.cascade.output(names.INPUT_DESC)
        )

    def send(
        self, direction: str, spoil: Callable[[Node], Node] = lambda node: node, *, extra: int = 0, ep: int = 0
    ) -> None:
        """Good nodes and then one that `spoil` has changed; or so many `extra` nodes beyond the limit."""
        transfer, most = self.transfer, self.cascade.max_nodes
        assert transfer
        transfer.direction = direction
        with transfer.harmless_nodes(most + extra if extra else min(most, 3), self.unit) as (*good, last):
            transfer.send(self.cascade.linklist([*good, spoil(last)]), ep=transfer.ep + ep)


@dataclass(frozen=True)
class BadCall:
    kind: str
    """What it is a bad case of: "channel", "invoke", "set" or "get"."""
    make: Callable[[Target], object]
    is_destructive: bool = False

    @property
    def needs_a_transfer(self) -> bool:
        return self.kind in DIRECTIONS


def _bad_transfers(direction: str) -> dict[str, BadCall]:
    send = partial(Target.send, direction=direction)
    cases = {
        "too many nodes": partial(send, extra=1),
        "no such EP": partial(send, ep=_FAR_OFF),
        "an empty node": partial(send, spoil=lambda node: node._replace(size=0)),
        "an unaligned node": partial(send, spoil=lambda node: Node(node.source + 1, node.destination + 1, 1)),
    }
    stray = {
        "no source": partial(send, spoil=lambda node: node._replace(source=0)),
        "no destination": partial(send, spoil=lambda node: node._replace(destination=0)),
    }
    return {
        f"{direction} with {name}": BadCall(direction, make, name in stray) for name, make in (cases | stray).items()
    }


BAD_CALLS = {
    "info of a missing model": BadCall("channel", lambda on: on.static_info(on.missing)),
    "info of a cut model": BadCall("channel", lambda on: on.static_info(on.cut)),
    "info of no model": BadCall("channel", lambda on: on.static_info(on.no_model)),
    "channel for no model": BadCall("channel", lambda on: on.create_channel(path=on.no_model)),
    "channel for a missing model": BadCall("channel", lambda on: on.create_channel(path=on.missing)),
    "channel for a cut model": BadCall("channel", lambda on: on.create_channel(path=on.cut)),
    "channel for a foreign model": BadCall("channel", lambda on: on.create_channel(path=on.foreign)),
    "channel for no such subnet": BadCall("channel", lambda on: on.create_channel(subnet_id=_FAR_OFF, **QUEUES)),
    "destroy no such channel": BadCall("channel", lambda on: on.cascade.destroy_channel(on.channel.id + _FAR_OFF)),
    "invoke no such channel": BadCall("invoke", partial(Target.invoke, channel=_FAR_OFF)),
    "invoke no such subnet": BadCall("invoke", partial(Target.invoke, subnet=_FAR_OFF)),
    "invoke in no such mode": BadCall("invoke", partial(Target.invoke, mode=_NO_MODE)),
    "invoke with no such priority": BadCall("invoke", partial(Target.invoke, s32TaskPrio=40)),
    "invoke an empty batch": BadCall("invoke", partial(Target.invoke, u32BatchN=0)),
    "invoke with no such position": BadCall("invoke", partial(Target.invoke, positions={0: 0, _FAR_OFF: 64})),
    "invoke with no output": BadCall("invoke", Target.invoke_without_an_output, is_destructive=True),
    "query no such EP": BadCall("get", partial(Target.query, ep=_FAR_OFF)),
    **_bad_transfers("set"),
    **_bad_transfers("get"),
}


def allowed_bad_calls(cascade: Cascade) -> list[str]:
    return [name for name, call in BAD_CALLS.items() if cascade.bench.config.destructive or not call.is_destructive]


def make_bad_call(target: Target, name: str) -> None:
    if target.transfer or not BAD_CALLS[name].needs_a_transfer:
        with target.cascade.may_refuse(name):
            BAD_CALLS[name].make(target)


def make_bad_devices(cascade: Cascade, model: Model) -> None:
    """Without a device. The last of these gets furthest: it fails only on the last EP."""
    sizes, huge = cascade.buffer_sizes(model), 2**32 - 1
    for name, attributes in {
        "a device with too many SoCs": cascade.device_attributes(sizes, u32SocNum=cascade.max_socs + 1),
        "a device with a huge buffer on the RC": cascade.device_attributes([huge, *sizes[1:]]),
        "a device with a huge buffer on an EP": cascade.device_attributes([*sizes[:-1], huge]),
    }.items():
        with cascade.may_refuse(name):
            cascade.call("CreateDevice", attributes, None, None, cascade.rc_mode)
            cascade.destroy_device()
