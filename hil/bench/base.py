"""What tests can ask of a bench, real or simulated, and the life cycle that every bench goes through."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto
from typing import Any, Self

from hil.agent.abi import Abi, Interface
from hil.agent.base import Agent
from hil.agent.journal import CallContext, Journal, Measurement
from hil.agent.operations import Event, FaultSwitched
from hil.bench.model import Model
from hil.bench.witness import Witness
from hil.board.base import Board, Executable
from hil.board.process import Process
from hil.clock import Clock
from hil.config.build import Build
from hil.config.schema import BenchConfig, Section
from hil.errors import LabError, UnfitBench, Unsupported
from hil.log import Log
from hil.text import clean
from hil.verdict.facts import FaultStarted
from hil.verdict.judge import Ruling


class Purpose(Enum):
    """What a bench is brought up for. Each needs more than the one before."""

    SCRIPT = auto()
    TESTS = auto()
    API_TESTS = auto()


Step = Callable[[str, Callable[[], object]], bool]
"""Takes one named step of bringing a bench up, and returns whether the next can follow."""


def just_do(_name: str, action: Callable[[], object]) -> bool:
    action()
    return True


def tell(message: str) -> None:
    print(f"{clean(message)}\n", end="", file=sys.stderr, flush=True)  # in one piece, as boards speak side by side


class ApiOnBench(ABC):
    """What a bench must know of its API. Subclass `hil.bench.api.Api`, which has the rest."""

    name: str
    settings_schema: type[Section] = Section
    """What a bench's `settings` may hold."""
    versions: tuple[str, ...] = ("1",)
    """Oldest first."""
    main_model = ""
    """The model that most of its suite needs. Without it a run ends, where it would otherwise skip nearly all."""

    def interface(self, config: BenchConfig) -> Interface | None:
        """The C names that the agent must be built for, if the API has any."""
        return None

    def check(self, config: BenchConfig) -> None:  # noqa: B027
        """Raise ConfigError if a bench cannot serve this API as it is written."""

    def first_call(self, bench: Bench, board: Board) -> None:  # noqa: B027
        """Before any test, do what every user of the API does first. Raise ConfigError for a missing tool."""

    def product_files(self, bench: Bench) -> list[str]:
        """Files on the RC that tell one version of the product from another, besides its libraries."""
        return []

    @abstractmethod
    def session(self, bench: Bench) -> AbstractContextManager[object]:
        """What the fixture of this name gives one test, from a clean state."""


class Bench(ABC):
    simulated: bool
    why_simulated = ""

    def __init__(
        self, name: str, config: BenchConfig, api: ApiOnBench, boards: Mapping[str, Board], clock: Clock, settings: Any
    ) -> None:
        self.name, self.config, self.api, self.boards, self.clock = name, config, api, boards, clock
        self.settings = settings
        """The bench's `settings`, as its API's schema reads them."""
        self.api_version = config.api_version or api.versions[-1]
        self.rc = next(board for board in boards.values() if board.role == "rc")
        self.eps = [board for board in boards.values() if board.role == "ep"]
        self.calls = CallContext(config.call_timeout, clock)
        self.seed = 0
        """For whatever a test draws at random."""
        self.state: dict[str, Any] = {}
        """What an API keeps between tests, until the bench has to be recovered."""
        self.kept: list[Process] = []
        """Processes that outlive a test that passes, such as a service."""
        self.models = {name: Model(name, model, self.rc.path("models")) for name, model in config.models.items()}
        self.witness = Witness(list(boards.values()), self.calls)
        self.notify: Callable[[str], object] = tell
        self.down: LabError | None = None
        """Why it could not be brought up or recovered. Every attempt then ends with this."""
        self.via = ""
        self.identity: dict[str, str] = {}
        self.notes: set[str] = set()
        """What whoever reads the results should know of this bench."""
        self.build: Build | None = None
        """The build under test, if that is known."""
        self.after_reboot: list[Callable[[], object]] = []
        """Called once the bench, or its RC, has restarted and is provisioned again."""
        self._models_in_use: set[str] = set()
        self.rc.after_restart = self._renew_after_the_rc

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<bench {self.name}>"

    @property
    def journal(self) -> Journal:
        return self.calls.journal

    @property
    def logs(self) -> dict[str, Log]:
        return {
            name: log for board in self.boards.values() if board.config.has_login for name, log in board.logs.items()
        }

    def model(self, name: str) -> Model:
        """The model, deployed on the RC."""
        if name not in self.models:
            error = UnfitBench if name == self.api.main_model else Unsupported
            raise error(f"the bench has no model '{name}'", f"add models.{name}")
        if f"models/{name}" not in self.rc.deployed:
            with self.journal.muted():
                self.rc.put_all(self.models[name].files())
            self.rc.deployed.add(f"models/{name}")
        self._models_in_use.add(name)
        return self.models[name]

    def model_size(self, model: Model) -> int:
        if model.config.file:
            return model.config.file.stat().st_size
        with self.journal.muted():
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
        if path not in board.deployed:
            with self.journal.muted():
                self._deploy_program(board, name, path)
            board.deployed.add(path)
        self.witness.watch(process := board.start(board.program(path, *arguments), name=name))
        return process

    def check_started(self, board: Board, name: str, process: Process) -> None:  # noqa: B027
        """After a program has failed: raise ConfigError if it never got as far as running."""

    @contextmanager
    def fault(self, name: str) -> Iterator[None]:
        """Cause one of the bench's `faults` for the length of the block."""
        if name not in self.config.faults:
            raise Unsupported(f"the bench has no fault '{name}'", f"add faults.{name}, with start and stop")
        self.observe()  # the fault excuses nothing that came before it
        self.witness.report(FaultStarted(name))
        self.journal.record(FaultSwitched(None, f"start the fault {name}", name, is_on=True))
        try:
            self._switch_fault(name, on=True)
            yield
        finally:
            self.journal.record(FaultSwitched(None, f"stop the fault {name}", name, is_on=False))
            self._switch_fault(name, on=False)

    def reboot(self) -> None:
        """Restart every board, EPs first, and provision the bench again."""
        self.observe()  # whatever has gone wrong by now still counts
        self.reset()
        self.journal.record(Event(None, "restart every board"))
        self._restart()
        self._renew()

    def record(self, topic: str, behaviour: object) -> None:
        """Note behaviour on which the document is silent. Reports show it, and show when it changes."""
        self.journal.observations[str(topic)] = str(behaviour)

    def covered(self, topic: str, extent: object) -> None:
        """Note how far a search or a loop got. Reports show it, and do not compare it with earlier runs."""
        self.journal.coverage[str(topic)] = str(extent)

    def measure(
        self, name: str, value: float, unit: str, *, low: float | None = None, high: float | None = None
    ) -> None:
        """A value that is infinite or not a number can be neither plotted nor stored, so it is recorded as text."""
        if not math.isfinite(value):
            self.record(name, f"{value} {unit}")
            return
        low, high = (None if bound is None or not math.isfinite(bound) else float(bound) for bound in (low, high))
        self.journal.measurements.append(Measurement(clean(str(name)), float(value), clean(str(unit)), low, high))

    # The life cycle. A simulated bench needs no bringing up, loses no board, and has nothing to recover.

    def prepare_for_tests(self, purpose: Purpose) -> None:  # noqa: B027
        """Bring it up, by its power commands if need be. Raises ConfigError; lab trouble only sets `down`."""

    def begin_attempt(self) -> None:
        self._models_in_use.clear()
        self.witness.begin_attempt()

    def observe(self) -> None:
        """Ask the boards what has happened, and tell the witness."""
        self.note_what_is_known()

    def note_what_is_known(self) -> None:
        """The same without asking, for when there is no time."""
        self.witness.note_ended_processes()

    def diagnose(self) -> None:  # noqa: B027
        """Find out what became of each board that was lost."""

    def end_attempt(self, ruling: Ruling) -> None:
        if ruling.outcome in ("passed", "skipped"):
            self.end_test()
        else:
            self.reset()
        self.witness.note_ended_processes()

    def recover(self) -> None:  # noqa: B027
        """Do what the last ruling asked for. Trouble only sets `down`."""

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

    def _renew_after_the_rc(self) -> None:
        """Its applications are gone, and the services would wait for them."""
        if self.after_reboot and not any(board.is_off for board in self.eps):
            for board in self.eps:
                board.end_processes(keep=[process for process in board.processes if process not in self.kept])
            self.kept.clear()
            self._renew()

    def _renew(self) -> None:
        self.state.clear()
        for name in sorted(self._models_in_use):
            self.model(name)
        for renew in self.after_reboot:
            renew()

    @abstractmethod
    def _restart(self) -> None: ...

    def _deploy_program(self, board: Board, name: str, path: str) -> None:
        board.put_all([(Executable(self.config.programs[name].read_bytes()), path)])

    @abstractmethod
    def _switch_fault(self, name: str, *, on: bool) -> None: ...
