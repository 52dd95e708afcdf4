"""A simulated OpenHiva: engines, bounded queues, and a pool of buffers that are counted until their last use."""

import hashlib
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hil.agent.abi import Abi
from hil.agent.view import View, address_of
from hil.apis.hiva.binding import POOL_EMPTY, PREFIX
from hil.bench.api import Api
from hil.bench.simulated import ROOT, SimBench
from hil.sim.headers import CHAR, U32, Headers, pointer
from hil.sim.process import SimProcess
from hil.sim.refusal import Refusal, require

MODEL_MAGIC, OUTPUT_SIZE, INFERENCE_TIME = b"HILSIMOM", 32, 0.004
NATIVE_PREFIX, REFUSED = "hiva_sim_", 1
_TEXT = pointer(CHAR, const=True)
_SHARED = {
    "init": (),
    "create_pool": (U32, U32),
    "advertise": (_TEXT,),
    "create_engine": (_TEXT, _TEXT, U32, U32, _TEXT, U32, _TEXT, U32),
    "destroy_engine": (_TEXT,),
    "subscribe": (_TEXT,),
}
_ADAPTER = {"send": (_TEXT, pointer(const=True), U32), "received": (_TEXT,)}
_BEHIND_THE_CLASSES = {"allocate": (), "publish": _ADAPTER["send"], "take": (_TEXT, pointer())}


def declare() -> Abi:
    """The adapter's calls, for tests in this process; and what simulated.hpp calls, for a real adapter."""
    h = Headers()
    h.define(HIVA_SIM_OUTPUT_SIZE=OUTPUT_SIZE)
    for prefix, functions in ((PREFIX, _SHARED | _ADAPTER), (NATIVE_PREFIX, _SHARED | _BEHIND_THE_CLASSES)):
        for name, parameters in functions.items():
            h.function(prefix + name, U32, *parameters)
    return h.abi


@dataclass
class Buffer:
    data: bytes
    users: int


@dataclass
class Engine:
    model: bytes
    priority: int
    inputs: list[str]
    depth: int
    outputs: list[str]
    queue: deque[Buffer] = field(default_factory=deque)


class Runtime:
    def __init__(self, settings: Mapping[str, int], process: SimProcess) -> None:
        self.settings, self.process = settings, process
        self.engines: dict[str, Engine] = {}
        self.mailboxes: dict[str, deque[bytes]] = {}
        self.free_blocks, self.busy = 0, False

    def __getattr__(self, name: str) -> Callable[..., int]:
        if not name.startswith((PREFIX, NATIVE_PREFIX)):
            raise AttributeError(name)
        return partial(self.enter, name.removeprefix(PREFIX).removeprefix(NATIVE_PREFIX))

    def enter(self, function: str, *arguments: Any) -> int:
        kinds = (_SHARED | _ADAPTER | _BEHIND_THE_CLASSES)[function]
        values = [
            self.process.memory.text_at(address_of(value)) if kind is _TEXT else value
            for kind, value in zip(kinds, arguments, strict=True)
        ]
        try:
            return getattr(self, function)(*values) or 0
        except Refusal as refusal:
            return int(refusal.code)

    def init(self) -> None:
        """There is nothing to set up."""

    def advertise(self, topic: str) -> None:
        self.check_topic(topic)

    def subscribe(self, topic: str) -> None:
        self.mailboxes[topic] = deque()

    def create_pool(self, _size: int, blocks: int) -> None:
        self.free_blocks = blocks

    def check_product(self) -> None:
        require(not self.settings["hiva_unsupported"], REFUSED)

    def check_name(self, name: str) -> None:
        require(1 <= len(name.encode()) <= 128 and not set(name) & set("\\*"), REFUSED)

    def check_unique(self, name: str) -> None:
        require(name not in self.engines, REFUSED)

    def check_group(self, group: int) -> None:
        require(group < self.settings["hiva_groups"], REFUSED)

    def check_priority(self, priority: int) -> None:
        require(priority <= 7, REFUSED)

    def check_topic(self, topic: str) -> None:
        require(topic.startswith("/"), REFUSED)

    def check_topics(self, topics: str, depth: int) -> list[str]:
        require(1 <= depth <= 127, REFUSED)
        for topic in topics.splitlines():
            self.check_topic(topic)
        return topics.splitlines()

    def read_model(self, path: str) -> bytes:
        require((model := self.process.read_file(path) or b"").startswith(MODEL_MAGIC), REFUSED)
        return model

    def create_engine(
        self, name: str, path: str, group: int, priority: int, inputs: str, depth: int, outputs: str, output_depth: int
    ) -> None:
        self.check_product()
        self.check_name(name)
        self.check_unique(name)
        self.check_group(group)
        self.check_priority(priority)
        self.engines[name] = Engine(
            self.read_model(path),
            priority,
            self.check_topics(inputs, depth),
            depth,
            self.check_topics(outputs, output_depth),
        )

    def destroy_engine(self, name: str) -> None:
        require(name in self.engines, REFUSED)
        for buffer in self.engines.pop(name).queue:
            self.release(buffer)

    def allocate(self) -> None:
        require(self.free_blocks, POOL_EMPTY)
        self.free_blocks -= 1

    def release(self, buffer: Buffer) -> None:
        buffer.users -= 1
        self.free_blocks += buffer.users == 0

    def listeners(self, topic: str) -> list[Engine]:
        return [engine for engine in self.engines.values() if topic in engine.inputs]

    def publish(self, topic: str, data: View, size: int) -> None:
        engines = self.listeners(topic)
        buffer = Buffer(self.process.memory.read(address_of(data), size), len(engines) + 1)
        for engine in engines:
            if len(engine.queue) == engine.depth:
                self.overwrite(engine)
            engine.queue.append(buffer)
        self.release(buffer)
        self.schedule()

    def overwrite(self, engine: Engine) -> None:
        self.release(engine.queue.popleft())

    def inference_time(self) -> float:
        return INFERENCE_TIME

    def schedule(self) -> None:
        if not self.busy and (waiting := [engine for engine in self.engines.values() if engine.queue]):
            engine, self.busy = min(waiting, key=lambda engine: engine.priority), True
            self.process.clock.after(self.inference_time(), partial(self.finish, engine, engine.queue.popleft()))

    def finish(self, engine: Engine, buffer: Buffer) -> None:
        self.deliver(engine, hashlib.sha256(engine.model + buffer.data).digest())
        self.release(buffer)
        self.busy = False
        self.schedule()

    def deliver(self, engine: Engine, output: bytes) -> None:
        for topic in self.mailboxes.keys() & engine.outputs:
            self.mailboxes[topic].append(output)

    def take(self, topic: str, output: View) -> None:
        require(self.mailboxes[topic], REFUSED)
        self.process.memory.write(address_of(output), self.mailboxes[topic].popleft())

    def send(self, topic: str, data: View, size: int) -> None:
        self.allocate()
        self.publish(topic, data, size)

    def received(self, topic: str) -> int:
        return len(self.mailboxes.get(topic, ()))


def groups_file(enabled: int) -> bytes:
    rest = "    aivector_number: 2\n    sdma_number: 255\n    aicpu_number: 255\n    active_sq_number: 1\n"
    return (
        "AIGroups:\n" + "".join(f"  group{at}:\n    aicore_number: {2 * (at < enabled)}\n{rest}" for at in range(4))
    ).encode()


def simulate(api: Api, settings: Mapping[str, int]) -> SimBench:
    names = ("first",) if settings["hiva_least_bench"] else ("first", "second")
    files = {f"{name}.om": MODEL_MAGIC + name.encode() for name in names} | {"input.bin": bytes(range(256))}
    own = {"supported": not settings["hiva_unsupported"], "groups_file": f"{ROOT}/groups.yaml" if names[1:] else None}
    return SimBench(
        api,
        declare(),
        partial(Runtime, settings),
        files=files,
        tree={"groups.yaml": groups_file(settings["hiva_groups"])},
        models={name: {"file": f"{name}.om", "input": "input.bin"} for name in names},
        settings=own,
    )
