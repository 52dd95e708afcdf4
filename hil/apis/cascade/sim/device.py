"""The RC's side: a device, its channels, inference and DMA."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from hil.apis.cascade.names import MAX_SOCS, Err
from hil.apis.cascade.sim.fabric import Fabric
from hil.apis.cascade.sim.network import CHIP, Network
from hil.apis.cascade.sim.service import Service, Session
from hil.sim.memory import DeviceMemory
from hil.sim.process import SimProcess
from hil.sim.refusal import Refusal, require

Span = tuple[int, int]
"""A physical address and a size."""
Node = tuple[int, int, int]
"""A source, a destination and a size."""
IPU_SPEED, LINK_SPEED = 5e6, 5e7  # bytes a second


@dataclass
class Channel:
    network: Network
    weights: bytes
    subnet: int
    max_batch: int
    inputs: list[list[Span]] = field(default_factory=list)
    """For each EP."""


class Device:
    def __init__(self, fabric: Fabric, process: SimProcess) -> None:
        self.fabric, self.process = fabric, process
        self.memory = fabric.memory(process.board)
        self.buffer_sizes: Sequence[int] = ()
        self.sessions: list[Session] = []
        self.channels: dict[int, Channel] = {}
        self.blocks: list[int] = []

    def open(self, buffer_sizes: Sequence[int]) -> None:
        require("link_down" not in self.fabric.conditions, Err.PCIE_INIT_FAIL)
        require("no_threads" not in self.fabric.conditions, Err.RESPONSE_THREAD_FAIL)
        self.buffer_sizes = buffer_sizes
        self.process.threads += 1
        try:
            if buffer_sizes[0]:
                require(block := self.fabric.allocate(self.process.board, buffer_sizes[0]), Err.NOMEM)
                self.blocks.append(block or 0)
            for service, size in zip(self.find_services(len(buffer_sizes) - 1), buffer_sizes[1:], strict=False):
                self.sessions.append(service.accept(self.process, size))
        except Refusal:
            self.close()
            raise

    def check_soc_count(self, count: int) -> None:
        require(1 <= count <= self.fabric.settings[MAX_SOCS], Err.INVALID_SOC_NUM)

    def find_services(self, count: int) -> list[Service]:
        free = [service for _, service in sorted(self.fabric.services.items()) if service.is_free()]
        require(len(free) >= count, Err.NO_ENOUGH_EP)
        return free[:count]

    def close(self) -> None:
        self.disconnect()
        self.free_memory()
        self.end_thread()

    def disconnect(self) -> None:
        for session in self.sessions:
            session.service.drop(session, Err.CONNECTION_FAIL)

    def free_memory(self) -> None:
        while self.blocks:
            self.memory.free(self.blocks.pop())

    def end_thread(self) -> None:
        self.process.threads -= 1

    def check_fit(self, network: Network) -> None:
        require(network.chip == CHIP, Err.MISMATCH_MODEL)
        require(len(network.buffer_sizes) <= len(self.buffer_sizes), Err.INVALID_SOC_NUM)
        require(
            all(need <= have for need, have in zip(network.buffer_sizes, self.buffer_sizes, strict=False)), Err.NOMEM
        )

    def check_subnet(self, network: Network, subnet: int) -> int:
        require(subnet < len(network.subnets), Err.INVALID_SUBNET_ID)
        return subnet

    def new_id(self) -> int:
        return next(number for number in itertools.count() if number not in self.channels)

    def add_channel(self, channel: Channel) -> int:
        require(len(self.channels) < self.fabric.settings["channels"], Err.NOMEM)
        require("no_buffers" not in self.fabric.conditions, Err.NOBUF)
        for session in self.sessions[: len(channel.network.buffer_sizes) - 1]:
            session.exchange()
            channel.inputs.append(self.allocate_inputs(session, channel))
        self.channels[number := self.new_id()] = channel
        return number

    def allocate_inputs(self, session: Session, channel: Channel) -> list[Span]:
        return [(session.allocate(size, Err.NOMEM), size) for size in channel.network.ep_inputs(channel.subnet)]

    def channel(self, number: int) -> Channel:
        require(number in self.channels, Err.INVALID_CHNID)
        return self.channels[number]

    def remove_channel(self, number: int) -> None:
        self.free_inputs(self.channel(number))
        self.forget_channel(number)

    def forget_channel(self, number: int) -> None:
        self.channels.pop(number, None)

    def free_inputs(self, channel: Channel) -> None:
        for session, spans in zip(self.sessions, channel.inputs, strict=False):
            for address, _ in spans:
                session.free(address)

    def ep_number(self, channel: Channel, ep: int) -> int:
        require(ep < len(channel.inputs), Err.INVALID_PARAM)
        return ep

    def reach(self, memory: DeviceMemory, address: int, size: int) -> memoryview:
        if (window := memory.window(address, size)) is None:
            raise Refusal(Err.MAP)
        return window

    def read_inputs(self, spans: list[Span]) -> bytes:
        return b"".join(self.reach(self.memory, *span) for span in spans)

    def write_outputs(self, spans: list[Span], data: bytes) -> None:
        for window in [self.reach(self.memory, *span) for span in spans]:
            window[:], data = data[: len(window)], data[len(window) :]

    def compute(self, channel: Channel, subnet: int, data: bytes) -> bytes:
        """One item, through the RC and then each EP."""
        require("rc_invoke_fail" not in self.fabric.conditions, Err.RC_INVOKE_FAIL)
        data = channel.network.stage(0, channel.weights, subnet, data)
        for ep in range(len(channel.inputs)):
            data = self.compute_on_ep(channel, ep, subnet, data)
        return data

    def compute_on_ep(self, channel: Channel, ep: int, subnet: int, data: bytes) -> bytes:
        self.sessions[ep].exchange()
        require("ep_invoke_fail" not in self.fabric.conditions, Err.EP_INVOKE_FAIL)
        windows = [self.reach(self.sessions[ep].service.memory, *span) for span in channel.inputs[ep]]
        for window in windows:  # so an inference overwrites what SetRemoteInputBuf put there
            window[:], data = data[: len(window)].ljust(len(window), b"\0"), data[len(window) :]
        self.process.clock.sleep(sum(map(len, windows)) / IPU_SPEED)
        return channel.network.stage(ep + 1, channel.weights, subnet, b"".join(windows))

    def transfer(self, session: Session, nodes: list[Node], *, to_ep: bool) -> None:
        session.exchange()
        source, target = (self.memory, session.service.memory)[:: 1 if to_ep else -1]
        for node in nodes:
            self.check_node(node)
        for origin, destination in [
            (self.reach(source, at, size), self.reach(target, to, size)) for at, to, size in nodes
        ]:
            self.copy(origin, destination)
        self.process.clock.sleep(sum(size for _, _, size in nodes) / LINK_SPEED)

    def check_node(self, node: Node) -> None:
        require(
            node[2] and not any(number % self.fabric.settings["dma_alignment"] for number in node), Err.INVALID_PARAM
        )

    def copy(self, origin: memoryview, destination: memoryview) -> None:
        destination[:] = origin
