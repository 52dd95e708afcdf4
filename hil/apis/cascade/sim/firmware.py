"""The simulated library's entry points: C arguments in, checks, C results out."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hil.agent.abi import Array, Struct, array
from hil.agent.view import View, address_of, assign, cast, type_of
from hil.apis.cascade.names import LINKLIST_NODE, MAX_NODES, POSITION, PREFIX, Err
from hil.apis.cascade.sim import network as model_file
from hil.apis.cascade.sim.device import IPU_SPEED, Channel, Device, Node, Span
from hil.apis.cascade.sim.fabric import Fabric
from hil.apis.cascade.sim.headers import MAX_BATCH_TENSORS
from hil.apis.cascade.sim.network import Network, Read, Sizes
from hil.apis.cascade.sim.service import Service, Settings
from hil.apis.cascade.sim.system import System
from hil.sim.process import Blocked, SimProcess
from hil.sim.refusal import Refusal, require

ReadFunction = Callable[[int, int, int, View | None], int] | None
RC_MODE, EP_MODE = 0, 1
MAX_THREADS, CORES = 512, 2
CALL_TIME = 1e-3


class Firmware(System):
    """MI_IPU_PCIECasWrapper_X is the method X. It succeeds unless it raises Refusal."""

    def __init__(self, fabric: Fabric, process: SimProcess) -> None:
        super().__init__(fabric, process)
        self.device: Device | None = None
        self.service: Service | None = None
        process.at_exit.append(self.clean_up)

    def __getattr__(self, name: str) -> Callable[..., int | Blocked]:
        short = name.removeprefix(PREFIX).removeprefix("MI_IPU_")
        if short == name or not self.exports(short):
            raise AttributeError(name)
        self.__dict__[name] = entry = partial(self.enter, short)
        return entry

    def exports(self, function: str) -> bool:
        return hasattr(type(self), function)

    def enter(self, function: str, *arguments: Any) -> int | Blocked:
        self.process.clock.sleep(CALL_TIME)
        try:
            return getattr(self, function)(*arguments) or 0
        except Refusal as refusal:
            return self.error_number(function, refusal.code)

    def error_number(self, function: str, code: Err) -> int:
        return self.process.memory.abi.constant(code.c_name)

    def clean_up(self) -> None:
        """The kernel frees a dead RC's memory, but only the heartbeats tell its EPs."""
        if self.device:
            self.device.free_memory()
        if self.service:
            self.service.stop()

    def given(self, pointer: View | None) -> View:
        if pointer is None:
            raise Refusal(Err.INVALID_PARAM)
        return pointer

    def check_mode(self, function: str, mode: int) -> None:
        require(mode in (RC_MODE, EP_MODE), Err.INVALID_PARAM)
        require(mode == RC_MODE, Err.MISMATCH_MODEL)  # only the service itself uses EP mode

    def live_device(self) -> Device:
        if self.device is None:
            raise Refusal(Err.DEVICE_NOT_READY)
        return self.device

    def open_model(self, function: ReadFunction, context: View | None) -> Read:
        if function:
            return partial(self.read_through, function, context)
        content = self.process.read_file(self.process.memory.text_at(address_of(self.given(context))))
        require(content is not None, Err.FILE_OPERATION)
        return partial(self.read_from, content or b"")

    def read_from(self, content: bytes, offset: int, size: int) -> bytes:
        require(offset + size <= len(content), Err.MODEL_CORRUPTED)
        return content[offset : offset + size]

    def read_through(self, function: ReadFunction, context: View | None, offset: int, size: int) -> bytes:
        assert function
        memory = self.process.memory
        scratch = memory.allocate(size)
        try:
            require(function(scratch, offset, size, context) >= 0, Err.FILE_OPERATION)
            return memory.read(scratch, size)
        finally:
            memory.release(scratch)

    def GetOfflineStaticInfo(self, function: ReadFunction, context: View | None, info: View | None) -> None:
        info = self.given(info)
        network = model_file.read_network(self.open_model(function, context))
        require(len(network.buffer_sizes) <= len(info.au32VariableBufferSize), Err.INVALID_SOC_NUM)
        assign(info, self.static_info(network))

    def static_info(self, network: Network) -> dict[str, Any]:
        sizes = network.buffer_sizes
        return {"u32SocNum": len(sizes), "u64OfflineModelSize": network.size, "au32VariableBufferSize": sizes}

    def CreateDevice(self, attributes: View | None, function: ReadFunction, context: View | None, mode: int) -> None:
        self.check_mode("CreateDevice", mode)
        attributes = self.given(attributes)
        require(self.device is None, Err.FAIL)
        if function or context is not None:
            self.open_model(function, context)(0, 1)
        device = Device(self.fabric, self.process)
        device.check_soc_count(count := attributes.u32SocNum)
        device.open(list(attributes.au32MaxVariableBufSize)[:count] or [0])
        self.device = device

    def DestroyDevice(self, mode: int) -> None:
        self.check_mode("DestroyDevice", mode)
        self.live_device().close()
        self.device = None

    def CreateCHN(
        self, number: View | None, attributes: View | None, function: ReadFunction, context: View | None, mode: int
    ) -> None:
        self.check_mode("CreateCHN", mode)
        number, attributes, device = self.given(number), self.given(attributes), self.live_device()
        network = model_file.read_network(read := self.open_model(function, context))
        device.check_fit(network)
        subnet = device.check_subnet(network, attributes.u32SubNetId)
        weights = model_file.read_weights(read, network)
        number.value = device.add_channel(Channel(network, weights, subnet, attributes.u32BatchMax or 1))

    def DestroyCHN(self, number: int, mode: int) -> None:
        self.check_mode("DestroyCHN", mode)
        self.live_device().remove_channel(number)

    def GetSubNetDesc(self, number: int, description: View | None) -> None:
        subnets = self.live_device().channel(number).network.subnets
        each = [{"stSubNetInputOutputDesc": _describe(*subnet)} for subnet in subnets]
        assign(self.given(description), {"u32SubNetNum": len(subnets), "astSubNetDesc": each})

    def GetInOutTensorDesc(self, number: int, description: View | None) -> None:
        channel = self.live_device().channel(number)
        assign(self.given(description), _describe(*channel.network.subnets[channel.subnet]))

    def SubNetInvoke(self, number: int, parameters: View | None, info: View | None, subnet: int, mode: int) -> None:
        self.check_mode("SubNetInvoke", mode)
        parameters, device = self.given(parameters), self.live_device()
        channel = device.channel(number)
        subnet = device.check_subnet(channel.network, subnet)
        batch = parameters.stSubnNetBatchInvokeParam.stInvokeParam
        self.check_priority(batch.s32TaskPrio)
        self.check_affinity(batch.u32IpuAffinity)
        inputs, outputs = channel.network.subnets[subnet]
        offsets = self.output_offsets(parameters, len(outputs))
        items = self.items(batch, self.batch_size(batch, channel, len(inputs + outputs)), inputs, outputs)
        for sources, targets in items:
            result = device.compute(channel, subnet, device.read_inputs(sources))
            device.write_outputs(
                [(at + offsets.get(index, 0), size) for index, (at, size) in enumerate(targets)], result
            )
        if info is not None:
            self.report(info, len(items) * sum(inputs), len(items) * sum(outputs))

    def check_priority(self, priority: int) -> None:
        require(-10 <= priority <= 39, Err.INVALID_PARAM)

    def check_affinity(self, cores: int) -> None:
        """A mask, where 0 means any core."""
        require(cores < 1 << CORES, Err.INVALID_PARAM)

    def batch_size(self, batch: View, channel: Channel, tensors: int) -> int:
        size: int = batch.u32BatchN
        require(1 <= size <= min(channel.max_batch, MAX_BATCH_TENSORS // tensors), Err.INVALID_PARAM)
        return size

    def output_offsets(self, parameters: View, outputs: int) -> dict[int, int]:
        count, address, memory = parameters.u32PositionNum, parameters.pstPosition, self.process.memory
        require(count <= outputs and (address or not count), Err.INVALID_PARAM)
        positions = View(memory, array(memory.abi.type(POSITION), count), address)
        offsets = {position.u32OutIndex: position.u64OffsetByBytes for position in positions}
        require(all(index < outputs for index in offsets), Err.INVALID_PARAM)
        return offsets

    def items(self, batch: View, size: int, inputs: Sizes, outputs: Sizes) -> list[tuple[list[Span], list[Span]]]:
        """Where each item's inputs and outputs are."""
        used = array(self.process.memory.abi.type("MI_IPU_Tensor_t"), size * len(inputs + outputs))
        addresses = iter(*_columns(cast(batch.astArrayTensors, used), "phyTensorAddr"))
        sources = [[(next(addresses), length) for length in inputs] for _ in range(size)]
        return [(spans, [(next(addresses), length) for length in outputs]) for spans in sources]

    def report(self, info: View, read: int, written: int) -> None:
        info.u64IpuTime = round(read / IPU_SPEED * 1e6) + 1
        info.u64BandWidth, info.u64BandWidthRead, info.u64BandWidthWrite = read + written, read, written

    def QueryRemoteInputBufInfo(self, number: int, ep: int, description: View | None) -> None:
        description, device = self.given(description), self.live_device()
        ep = device.ep_number(channel := device.channel(number), ep)
        device.sessions[ep].exchange()
        assign(description, self.describe_inputs(channel.inputs[ep]))

    def describe_inputs(self, spans: list[Span]) -> dict[str, Any]:
        each = [{"phyTensorAddr": address, "u64TensorBufSize": size} for address, size in spans]
        return {"u32TensorCount": len(spans), "astInputTensroDesc": each}

    def SetRemoteInputBuf(self, number: int, ep: int, description: View | None) -> None:
        self.transfer(number, ep, self.given(description), True)

    def GetRemoteInputBuf(self, number: int, ep: int, description: View | None) -> None:
        self.transfer(number, ep, self.given(description), False)

    def transfer(self, number: int, ep: int, description: View, to_ep: bool) -> None:
        device = self.live_device()
        session = device.sessions[device.ep_number(device.channel(number), ep)]
        device.transfer(session, self.nodes(description, self.node_count(description, to_ep), to_ep), to_ep=to_ep)

    def node_count(self, description: View, to_ep: bool) -> int:
        count: int = description.u32LinklistCount
        require(1 <= count <= self.fabric.settings[MAX_NODES], Err.INVALID_PARAM)
        return count

    def nodes(self, description: View, count: int, to_ep: bool) -> list[Node]:
        nodes = cast(description.astTransferLinklist, array(self.process.memory.abi.type(LINKLIST_NODE), count))
        sources, destinations, sizes = _columns(nodes, "phySrcAddr", "phyDstAddr", "u64TransferSize")
        return list(zip(sources, destinations, sizes, strict=True))

    def RunService(self, config: View | None) -> Blocked | None:
        require(self.process.host.role == "ep", Err.PCIE_INIT_FAIL)
        require(self.process.board not in self.fabric.services, Err.FAIL)
        self.service = Service(self.fabric, self.process, self.service_settings(config))
        self.process.handlers["TERM"] = self.process.handlers["INT"] = partial(self.enter, "StopService")
        return self.service.run_call

    def service_settings(self, config: View | None) -> Settings:
        usual = Settings()
        if config is None:
            return usual
        require(config.u32PcieId == 0, Err.PCIE_INIT_FAIL)
        require(config.u32MaxWorkThread <= MAX_THREADS, Err.RESPONSE_THREAD_FAIL)
        require(config.s32HeartbeatTimeoutMs >= 0, Err.INVALID_PARAM)
        return Settings(
            config.u32MaxWorkThread or usual.threads,
            config.u32HeartbeatTimeoutCountThreshold or usual.threshold,
            config.s32HeartbeatTimeoutMs / 1000 or usual.period,
        )

    def StopService(self) -> None:
        service, self.service = self.service, None
        self.process.handlers.clear()
        if service:
            service.stop()
            service.run_call.finish(0)


def _columns(structs: View, *members: str) -> list[list[int]]:
    """These members of each struct of an array, which is read at once. Of a member that is an array, the first."""
    whole, data, columns = type_of(structs), bytes(structs), []
    assert isinstance(whole, Array) and isinstance(whole.item, Struct)
    for name in members:
        kind, offset, _ = whole.item.member(name)
        size = kind.item.size if isinstance(kind, Array) else kind.size
        columns.append(
            [int.from_bytes(data[at : at + size], "little") for at in range(offset, len(data), whole.item.size)]
        )
    return columns


def _describe(inputs: Sizes, outputs: Sizes) -> dict[str, Any]:
    return {
        "u32InputTensorCount": len(inputs),
        "u32OutputTensorCount": len(outputs),
        "astMI_InputTensorDescs": [{"s32AlignedBufSize": size} for size in inputs],
        "astMI_OutputTensorDescs": [{"s32AlignedBufSize": size} for size in outputs],
    }
