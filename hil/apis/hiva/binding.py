"""An OpenHiva application: register the inputs, create the engine, subscribe to its outputs, then publish."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML

from hil.agent.claims import mismatch
from hil.agent.view import address_of
from hil.bench.base import Bench
from hil.bench.model import Model
from hil.bench.status_calls import StatusCalls
from hil.config.schema import BoardPath, Section
from hil.errors import ProductFailure, Unsupported

PREFIX = "hil_hiva_"
STEPS = ("init", "create_pool", "advertise", "create_engine", "destroy_engine", "subscribe", "send", "received")
POOL_EMPTY = 0xFFFF  # as in adapter.h
INPUT, OUTPUT = "/hil/in", "/hil/out"
_QUIET_TIME = 0.5


class Settings(Section):
    engine_header: str = "open/init.h"
    """The header that declares Hiva::CreateNnEngine."""
    message_header: str = "open/init.h"
    """The header that declares BufferMessage and HivaBufferPool."""
    groups_file: BoardPath | None = None
    """The YAML file with AIGroups."""
    supported: bool = True
    """False for any product but an Atlas 200I/500 A2."""


@dataclass(frozen=True)
class Engine:
    """The arguments of CreateNnEngine, valid unless a test says otherwise."""

    model: str
    name: str = "hil_engine"
    group: int = 0
    priority: int = 0
    inputs: Sequence[str] = (INPUT,)
    input_queue: int = 16
    outputs: Sequence[str] = (OUTPUT,)
    output_queue: int = 16

    @property
    def arguments(self) -> tuple[object, ...]:
        topics = ("\n".join(self.inputs), self.input_queue, "\n".join(self.outputs), self.output_queue)
        return self.name, self.model, self.group, self.priority, *topics


class Hiva(StatusCalls):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench, PREFIX, {POOL_EMPTY: "no free buffer"})
        self.settings: Settings = bench.settings
        self._named: list[str] = []
        self._started = False

    def start(self) -> None:
        if not self.settings.supported:
            raise Unsupported("not applicable: this product does not support CreateNnEngine")
        if not self._started:
            self.call("init")
            self.call("advertise", INPUT)
            self._started = True

    def engine(self, model: str = "first", **changes: Any) -> Engine:
        return Engine(self.bench.model(model).path, **changes)

    def create(self, engine: Engine) -> None:
        self.call("create_engine", *self._prepared(engine))

    def is_refused(self, engine: Engine) -> None:
        self.refuses("create_engine", *self._prepared(engine))
        self._named.pop()  # what DestroyNnEngine makes of a name without an engine is not under test

    def destroy(self, name: str) -> None:
        self._named.remove(name)
        self.call("destroy_engine", name)

    def cores_by_group(self) -> dict[str, int]:
        """From the AIGroups file."""
        if not self.settings.groups_file:
            raise Unsupported("hil does not know where the AIGroups file is", "add settings.groups_file")
        groups = YAML(typ="safe").load(self.bench.rc.read(self.settings.groups_file))["AIGroups"]
        return {name: group["aicore_number"] for name, group in groups.items()}

    def make_pool(self, model: Model, blocks: int) -> None:
        """For this model's input, which `send` then publishes as it is."""
        self._data = self.agent.buffer(size := model.input_file.stat().st_size)
        self.agent.load(address_of(self._data), size, model.input_path)
        self.call("create_pool", size, blocks)

    def send(self) -> None:
        """Waits for the framework to free a buffer, if none is free."""
        calls = []

        def sent() -> bool:
            calls.append(call := self.agent.begin(PREFIX + "send", INPUT, self._data, len(self._data)))
            return bool(call.result() != POOL_EMPTY)

        self.bench.clock.wait_until(sent, self.bench.config.call_timeout)
        if calls[-1].result():
            raise ProductFailure(mismatch(calls[-1].record, "0"))

    def received(self, topic: str = OUTPUT) -> int:
        return int(self.agent.call(PREFIX + "received", topic))

    def expect_results(self, count: int, topic: str = OUTPUT) -> None:
        self.bench.clock.wait_until(lambda: self.received(topic) >= count, self.bench.config.call_timeout)
        if (got := self.received(topic)) != count:
            raise ProductFailure(f"the number of results on {topic} is wrong\n  expected: {count}\n  got:      {got}")

    def received_in_the_end(self, topic: str = OUTPUT) -> int:
        """Once no more have come for a while, or the time for a call is up."""

        def is_quiet() -> bool:
            before = self.received(topic)
            self.bench.clock.sleep(_QUIET_TIME)
            return self.received(topic) == before

        self.bench.clock.wait_until(is_quiet, self.bench.config.call_timeout)
        return self.received(topic)

    def close(self) -> None:
        """A process that leaves an engine behind may dump core."""
        while self._named and not self.agent.process.ended:
            with suppress(ProductFailure):
                self.destroy(self._named[-1])

    def _prepared(self, engine: Engine) -> tuple[object, ...]:
        self.start()
        self._named.append(engine.name)
        return engine.arguments


@contextmanager
def open_hiva(bench: Bench) -> Iterator[Hiva]:
    """A process for each test, because Init can be called only once."""
    yield (hiva := Hiva(bench))
    hiva.close()
