"""An application on the RC: the document's calls, with valid arguments unless a test says otherwise."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from hil.agent.abi import Struct, array
from hil.agent.loop import Latency, repeating
from hil.agent.operations import Call
from hil.agent.pending import PendingCall
from hil.agent.view import View, assign, cast, named, place, type_of
from hil.agent.watched import for_the_test
from hil.apis.cascade import names
from hil.apis.cascade.answers import (
    RemoteBuffer,
    StaticInfo,
    read_remote_inputs,
    read_static_info,
    read_subnets,
    varying,
    within,
)
from hil.apis.cascade.codes import NO_LINK, Attempt, CascadeError, HelperError, expecting
from hil.apis.cascade.lending import Loan
from hil.apis.cascade.library import Library
from hil.apis.cascade.memory import Buffer, DeviceHeap
from hil.apis.cascade.names import Err
from hil.apis.cascade.outputs import Oracle
from hil.apis.cascade.reader import Reader
from hil.apis.cascade.services import Services
from hil.apis.cascade.tensors import Layout, Subnet, Tensors
from hil.bench.base import Bench
from hil.bench.model import Model
from hil.errors import UnfitBench, Unsupported

MAIN_MODEL = "cascade"


@dataclass
class Channel:
    id: int
    model: Model
    subnet_id: int = 0
    subnets: list[Subnet] = field(default_factory=list, repr=False)


class Node(NamedTuple):
    source: int
    destination: int
    size: int


class Cascade(Library):
    def __init__(
        self, bench: Bench, services: Services, name: str = "application", first: Cascade | None = None
    ) -> None:
        """`first` is the test's first application."""
        self.services = services
        self.oracle: Oracle = first.oracle if first else Oracle(bench)
        self._all: list[Cascade] = first._all if first else []
        self._all.append(self)
        self._expected: list[frozenset[Err]] = first._expected if first else []
        """For each open block of `refuses` or `may_refuse`, the codes that it asks for."""
        self.has_device = False
        self.channels: set[int] = set()
        self._heap = DeviceHeap(self)
        self._others: list[Cascade] = []
        super().__init__(bench, bench.rc, name)

    @property
    def max_socs(self) -> int:
        return self.abi.capacity(names.DEVICE_ATTRIBUTES, "au32MaxVariableBufSize")

    @property
    def max_nodes(self) -> int:
        return self.abi.capacity(names.TRANSFER_DESC, "astTransferLinklist")

    def refuses(self, fitting: Iterable[Err], topic: str = "refusal") -> AbstractContextManager[Attempt]:
        """A call in the block must fail, with one of these codes or FAIL. The one seen is recorded."""
        return self._expecting(frozenset(fitting), topic, must_refuse=True)

    def may_refuse(self, topic: str) -> AbstractContextManager[Attempt]:
        """Where the document is silent: the block may succeed, or fail with any documented code."""
        return self._expecting(frozenset(), topic, must_refuse=False)

    def another(self) -> Cascade:
        """A second application on the RC."""
        self._others.append(other := Cascade(self.bench, self.services, f"application {len(self._all) + 1}", self))
        other.agent.keeps_what_it_sums = True
        return other

    def call(self, function: str, *arguments: Any, timeout: float | None = None) -> Call:
        if function == "CreateDevice":
            self.require_service()
        record = super().call(function, *arguments, timeout=timeout)
        # Noted here, so that raw calls are cleaned up too.
        if function == "CreateDevice":
            self.has_device = True
        elif function == "DestroyDevice":
            self.forget_device()
        elif function == "CreateCHN" and isinstance(arguments[0], View):
            self.channels.add(varying(arguments[0].value))
        elif function == "DestroyCHN":
            self.channels.discard(arguments[0])
        return record

    def forget_device(self) -> None:
        self.has_device, self.channels = False, set()

    def require_service(self) -> None:
        if not self.bench.eps:
            raise UnfitBench("the bench has no EP", "add a board with role: ep")
        if not self.has_device:
            self.services.provide_after_restarts()
        if self.services.failure:
            raise self.services.failure.with_traceback(None)

    def static_info(self, model: Model | str, reader: Reader | None = None) -> StaticInfo:
        with self.agent.output(info := self.output(names.STATIC_INFO)):
            self.call("GetOfflineStaticInfo", reader, _path(model), info, timeout=_timeout(model))
            return read_static_info(self.agent, info)

    def device_attributes(self, buffer_sizes: Sequence[int], /, **raw: Any) -> View:
        """As the example client sets them."""
        own = buffer_sizes[self.abi.constants.get(names.LOCAL_BUFFER, 0) % len(buffer_sizes)]
        usual: dict[str, Any] = {
            "u32SocNum": len(buffer_sizes),
            "au32MaxVariableBufSize": buffer_sizes,
            "stIPUDevAttr": {"u32MaxVariableBufSize": own},
        }
        return self.argument(names.DEVICE_ATTRIBUTES, **usual | raw)

    def buffer_sizes(self, *models: Model) -> list[int]:
        """Enough for each of these models. Skips the test if the bench has too few EPs for one."""
        infos = [self.static_info(model) for model in models]
        for model, info in zip(models, infos, strict=True):
            if info.soc_count > 1 + len(self.bench.eps):
                # Without its main model nearly every test would skip, and the run would still pass.
                error = UnfitBench if model.name == MAIN_MODEL else Unsupported
                cause = (
                    f"the model '{model.name}' needs {info.soc_count - 1} EPs, and the bench has {len(self.bench.eps)}"
                )
                raise error(cause, "add EPs, or use another model")
        socs = range(max(info.soc_count for info in infos))
        return [max(info.buffer_sizes[soc] for info in infos if soc < info.soc_count) for soc in socs]

    def create_device(self, *models: Model, **raw: Any) -> None:
        self.call("CreateDevice", self.device_attributes(self.buffer_sizes(*models), **raw), None, None, self.rc_mode)

    def destroy_device(self) -> None:
        self.call("DestroyDevice", self.rc_mode)

    def channel_attributes(self, subnet_id: int = 0, batch: int = 1, **raw: Any) -> View:
        return self.argument(names.CHANNEL_ATTRIBUTES, **{"u32SubNetId": subnet_id, "u32BatchMax": batch} | raw)

    def create_channel(
        self,
        model: Model,
        subnet_id: int = 0,
        batch: int = 1,
        *,
        path: str | None = None,
        reader: Reader | None = None,
        **raw: Any,
    ) -> Channel:
        """`path` or `reader` replaces the model's file; `raw` sets members of the attributes."""
        number = named(self.output("MI_IPU_CHN"), "channel")
        attributes, context = self.channel_attributes(subnet_id, batch, **raw), path or model.path
        with self.agent.output(number):
            self.call("CreateCHN", number, attributes, reader, context, self.rc_mode, timeout=model.config.timeout)
            return Channel(for_the_test(varying(number.value)), model, subnet_id)

    def destroy_channel(self, channel_id: int) -> None:
        self.call("DestroyCHN", channel_id, self.rc_mode)

    def open(self, model: Model, subnet_id: int = 0, batch: int = 1, **raw: Any) -> Channel:
        """A device, unless there is one, and a channel on it."""
        if not self.has_device:
            self.create_device(model)
        return self.create_channel(model, subnet_id, batch, **raw)

    def subnets(self, channel: Channel) -> list[Subnet]:
        if not channel.subnets:
            self.helper(
                "MI_IPU_GetSubNetDesc", channel.id, description := self.agent.new_for("MI_IPU_GetSubNetDesc", 1)
            )
            each = description.astSubNetDesc
            count = within(description.u32SubNetNum, len(each), "u32SubNetNum")
            channel.subnets = read_subnets(self.agent, [each[index].stSubNetInputOutputDesc for index in range(count)])
        return channel.subnets

    def allocate(self, size: int) -> Buffer:
        """It is freed once the test holds neither it nor an address in it."""
        return self._heap.allocate(size)

    @contextmanager
    def repeat(self, rounds: int, *, seconds: float | None = None) -> Iterator[Latency]:
        """Run the block once, then have the board repeat it, for at most so many seconds.

        Each round frees the buffers that it has allocated.
        """
        self._heap.free_dropped()
        earlier = self._heap.keys
        with repeating(self.agent, rounds, seconds) as latency, self._heap.keeping_what_is_dropped(earlier):
            yield latency
            self._heap.free_all(but=earlier)

    def tensors(self, channel: Channel, *variants: int, subnet_id: int | None = None, **layout: Any) -> Tensors:
        """Loaded tensors: a batch with an item for each variant of the input (see `Tensors.load` and `Layout`)."""
        subnet_id = channel.subnet_id if subnet_id is None else subnet_id
        subnet = self.subnets(channel)[subnet_id]
        self.agent.assume(*subnet.counts, *subnet.inputs, *subnet.outputs)
        tensors = Tensors(
            self.allocate, self.oracle, channel.model, subnet_id, subnet, len(variants) or 1, Layout(**layout)
        )
        tensors.load(*variants)
        return tensors

    def invoke_parameters(self, tensors: Tensors, positions: Mapping[int, int] = {}, **raw: Any) -> View:
        """`positions` maps an output to its offset; `raw` sets members next to u32BatchN."""
        parameters = self.argument(names.INVOKE_PARAMETERS, spare=4096)
        terms = self._lender.terms(parameters)
        terms.buffer, terms.untouched = tensors.buffer, tensors.surroundings(positions)
        batch = self.batch_part(parameters)
        if len(tensors.spans) > len(batch.astArrayTensors):
            raise Unsupported(f"a batch of {tensors.batch} needs more tensors than the SDK's parameters hold")
        parameters.stSubnNetBatchInvokeParam.eBatchMode = self.abi.constant(names.BATCH_MODE)
        assign(batch, {"u32BatchN": tensors.batch} | raw)
        slots = batch.astArrayTensors
        for index, (offset, _) in enumerate(tensors.spans):
            slot = slots[index]
            slot.phyTensorAddr[0] = tensors.buffer.physical + offset
            slot.ptTensorData[0] = tensors.buffer.virtual + offset
        if positions:
            entries = [{"u32OutIndex": index, "u64OffsetByBytes": offset} for index, offset in positions.items()]
            each = self.agent.new(array(self.abi.type(names.POSITION), len(entries)), entries)
            parameters.pstPosition = self._lender.for_one_call(each)
            parameters.u32PositionNum = len(entries)
        return parameters

    def batch_part(self, parameters: View) -> View:
        """The struct that holds u32BatchN. The document's two examples disagree on where it is."""
        outer: View = parameters.stSubnNetBatchInvokeParam
        kind = type_of(outer)
        return outer if isinstance(kind, Struct) and "u32BatchN" in kind.members else place(outer, "stInvokeParam")

    def largest_batch(self, channel: Channel) -> int:
        """That the SDK's parameters can hold."""
        subnet = self.subnets(channel)[channel.subnet_id]
        slots = self.batch_part(self.new(names.INVOKE_PARAMETERS)).astArrayTensors
        return len(slots) // len(subnet.inputs + subnet.outputs)

    def invoke(
        self,
        channel: Channel,
        tensors: Tensors,
        positions: Mapping[int, int] = {},
        *,
        info: View | None = None,
        timeout: float | None = None,
        **raw: Any,
    ) -> Call:
        """`info` receives the run-time info."""
        arguments = self._invocation(channel, tensors, positions, info, raw)
        return self.call("SubNetInvoke", *arguments, timeout=timeout or channel.model.config.timeout)

    def start_invoke(self, channel: Channel, tensors: Tensors) -> PendingCall:
        return self.start("SubNetInvoke", *self._invocation(channel, tensors, {}, None, {}))

    def ipu_time(self, info: View) -> int:
        return varying(info.u64IpuTime)

    def infer(self, channel: Channel, *variants: int) -> Tensors:
        """Fresh tensors, after one inference."""
        self.invoke(channel, tensors := self.tensors(channel, *variants))
        return tensors

    def remote_inputs(self, channel_id: int, ep: int = 0) -> list[RemoteBuffer]:
        """An EP may have none, which it says with a count of 0 or with NOBUF."""
        self.require_version_1_1("QueryRemoteInputBufInfo")
        try:
            self.call("QueryRemoteInputBufInfo", channel_id, ep, description := self.output(names.INPUT_DESC))
        except CascadeError as refusal:
            if refusal.code is not Err.NOBUF or self._expected:
                raise
            refusal.call.was_refused = True
            return []
        return read_remote_inputs(self.agent, description)

    def linklist(self, nodes: Sequence[Node], count: int | None = None) -> View:
        """Nodes beyond the SDK's maximum go right behind the array, where an unchecked loop finds them."""
        self.require_version_1_1("a linklist")
        node = self.abi.type(names.LINKLIST_NODE)
        description = self.argument(names.TRANSFER_DESC, spare=node.size * max(len(nodes) - self.max_nodes, 0))
        description.u32LinklistCount = len(nodes) if count is None else count
        entries = [
            {"phySrcAddr": source, "phyDstAddr": destination, "u64TransferSize": size}
            for source, destination, size in nodes
        ]
        assign(cast(description.astTransferLinklist, array(node, len(nodes))), entries)
        return description

    def set_remote(self, channel_id: int, nodes: Sequence[Node], ep: int = 0) -> Call:
        return self.call("SetRemoteInputBuf", channel_id, ep, self.linklist(nodes))

    def get_remote(self, channel_id: int, nodes: Sequence[Node], ep: int = 0) -> Call:
        return self.call("GetRemoteInputBuf", channel_id, ep, self.linklist(nodes))

    def close(self) -> None:
        """Release what is left. Other tests judge these calls, so here only a crash or a hang counts."""
        while self._others:
            self._others.pop().close()
        if self.process not in self.board.processes or self.agent.busy or self.process.ended:
            self.services.disturbed |= self.has_device or self.agent.busy
            return
        if self.services.disturbed:
            self.process.resume()
        try:
            self._heap.free_all()
            for channel_id in sorted(self.channels):
                self.destroy_channel(channel_id)
            if self.has_device:
                self.destroy_device()
            self.helper("MI_SYS_Exit", 0)
        except CascadeError, HelperError:
            self.services.disturbed = True
        self.process.kill()

    def _invocation(
        self,
        channel: Channel,
        tensors: Tensors,
        positions: Mapping[int, int],
        info: View | None,
        raw: Mapping[str, Any],
    ) -> tuple[object, ...]:
        if not tensors.buffer.is_freed:
            tensors.use()
        parameters = self.invoke_parameters(tensors, positions, **raw)
        return channel.id, parameters, info or self.output(names.RUNTIME_INFO), tensors.subnet_id, self.rc_mode

    @contextmanager
    def _expecting(self, wanted: frozenset[Err], topic: str, *, must_refuse: bool) -> Iterator[Attempt]:
        self._expected.append(wanted)
        try:
            with expecting(self.bench, wanted if must_refuse else Err, topic, must_refuse=must_refuse) as attempt:
                yield attempt
        finally:
            self._expected.pop()

    def _call(self, function: str, loan: Loan, timeout: float | None) -> Call:
        attempt = partial(super()._call, function, loan, timeout)
        return self.services.patiently(attempt, self._codes_of_a_busy_ep()) if function == "CreateDevice" else attempt()

    def _codes_of_a_busy_ep(self) -> frozenset[Err]:
        """Those that are no answer to what the test asks."""
        if any(each.has_device and not each.process.ended for each in self._all):
            return frozenset()
        return NO_LINK - self._expected[-1] if self._expected else NO_LINK | {Err.FAIL}


class _Probe(Cascade):
    """Finds out whether the EPs are ready, in a process of its own."""

    def require_service(self) -> None:
        pass

    def _codes_of_a_busy_ep(self) -> frozenset[Err]:
        return frozenset()

    def connect(self) -> None:
        sizes = [4096]
        if MAIN_MODEL in self.bench.models:
            with suppress(CascadeError):
                sizes = list(self.static_info(self.bench.model(MAIN_MODEL)).buffer_sizes)
        socs = min(1 + len(self.bench.eps), self.max_socs)
        self.call("CreateDevice", self.device_attributes((sizes + sizes[-1:] * socs)[:socs]), None, None, self.rc_mode)
        with suppress(CascadeError):
            self.destroy_device()
        self.process.kill()


def serve_as_usual(bench: Bench) -> Services:
    def probe() -> Callable[[], None]:
        return _Probe(bench, services, "probe").connect

    services: Services = bench.state.setdefault("services", Services(bench, probe))
    services.provide()
    return services


@contextmanager
def open_cascade(bench: Bench) -> Iterator[Cascade]:
    """The EPs served, then a fresh application on the RC."""
    services = serve_as_usual(bench)
    cascade = Cascade(bench, services)
    yield cascade
    cascade.close()
    if not services.failure:
        services.check()  # an EP that crashed also makes a call return the error that a test hoped for


def _path(model: Model | str) -> str:
    return model if isinstance(model, str) else model.path


def _timeout(model: Model | str) -> float | None:
    return None if isinstance(model, str) else model.config.timeout
