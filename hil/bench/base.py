"""What tests can ask of a bench, real or simulated."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from hil.agent.abi import Abi
from hil.agent.base import Agent
from hil.agent.journal import CallContext, Journal, Measurement
from hil.bench.api import Api
from hil.bench.model import Model
from hil.board.base import Board, Executable
from hil.board.process import Process
from hil.clock import Clock
from hil.config.schema import BenchConfig
from hil.errors import Unsupported


class Bench(ABC):
    simulated: bool
    why_simulated = ""

    def __init__(
        self, name: str, config: BenchConfig, api: Api, boards: Mapping[str, Board], clock: Clock, settings: Any
    ) -> None:
        self.name, self.config, self.api, self.boards, self.clock = name, config, api, boards, clock
        self.settings = settings
        """The bench's `settings`, as its API's schema reads them."""
        self.api_version = config.api_version or api.versions[-1]
        self.rc = next(board for board in boards.values() if board.role == "rc")
        self.eps = [board for board in boards.values() if board.role == "ep"]
        self.calls = CallContext(config.call_timeout)
        self.seed = 0
        """For whatever a test draws at random."""
        self.state: dict[str, Any] = {}
        """What an API keeps between tests, until the bench has to be recovered."""
        self.kept: list[Process] = []
        """Processes that outlive a test that passes, such as a service."""
        self.models = {name: Model(name, model, self.rc.path("models")) for name, model in config.models.items()}
        self._deployed: set[tuple[str, str]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<bench {self.name}>"

    @property
    def journal(self) -> Journal:
        return self.calls.journal

    def model(self, name: str) -> Model:
        """The model, deployed on the RC."""
        if name not in self.models:
            raise Unsupported(f"the bench has no model '{name}'", f"add models.{name}")
        if (self.rc.name, f"models/{name}") not in self._deployed:
            self.rc.put_all(self.models[name].files())
            self._deployed.add((self.rc.name, f"models/{name}"))
        return self.models[name]

    def model_size(self, model: Model) -> int:
        if model.config.file:
            return model.config.file.stat().st_size
        return int(self.rc.run(["ls", "-Ln", model.path], check=True).stdout.split()[4])

    def model_prefix(self, model: Model, size: int) -> str:
        """The path of a file on the RC that holds just the start of a model."""
        path = f"{model.folder}/{model.name}.first-{size}"
        if not model.config.file:
            self.rc.run(["mkdir", "-p", model.folder], check=True)
            self.rc.run(["dd", f"if={model.path}", f"of={path}", f"bs={size}", "count=1"], check=True)
            return path
        with model.config.file.open("rb") as file:
            return self.rc.write(path, file.read(size))

    def require_program(self, name: str) -> None:
        if name not in self.config.programs:
            raise Unsupported(f"the bench has no program '{name}'", f"add programs.{name}")

    def start_program(self, board: Board, name: str, *arguments: str) -> Process:
        """Deploy one of the bench's `programs`, and start it."""
        self.require_program(name)
        path = board.path(f"bin/{name}")
        if (board.name, path) not in self._deployed:
            self._deploy_program(board, name, path)
            self._deployed.add((board.name, path))
        return board.start(board.program(path, *arguments), name=name)

    def check_started(self, board: Board, name: str, process: Process) -> None:  # noqa: B027
        """After a program has failed: raise LabError if it never got as far as running."""

    @contextmanager
    def fault(self, name: str) -> Iterator[None]:
        """Cause one of the bench's `faults` for the length of the block."""
        if name not in self.config.faults:
            raise Unsupported(f"the bench has no fault '{name}'", f"add faults.{name}, with start and stop")
        try:
            self._switch_fault(name, on=True)
            yield
        finally:
            self._switch_fault(name, on=False)

    def record(self, topic: str, behaviour: object) -> None:
        """Note behaviour on which the document is silent. Reports show it, and show when it changes."""
        self.journal.observations[topic] = str(behaviour)

    def measure(
        self, name: str, value: float, unit: str, *, low: float | None = None, high: float | None = None
    ) -> None:
        self.journal.measurements.append(Measurement(name, value, unit, low, high))

    def end_test(self) -> None:
        self.kept = [process for process in self.kept if not process.ended]
        for board in self.boards.values():
            board.end_processes(keep=self.kept)

    def reset(self) -> None:
        """Trust nothing that is running."""
        self.kept.clear()
        self.end_test()

    @property
    @abstractmethod
    def abi(self) -> Abi: ...

    @abstractmethod
    def agent(self, board: Board | None = None, name: str = "application") -> Agent:
        """A fresh process, linked to the API's libraries. By default on the RC."""

    def stood_still(self) -> float:
        """The longest time, in seconds, for which any board failed to run since this was last asked."""
        return 0

    @abstractmethod
    def close(self) -> None: ...

    def _deploy_program(self, board: Board, name: str, path: str) -> None:
        board.put_all([(Executable(self.config.programs[name].read_bytes()), path)])

    @abstractmethod
    def _switch_fault(self, name: str, *, on: bool) -> None: ...
