"""Where a program is tried: on the boards, or on the simulator for real programs."""

import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from hil.agent.abi import Interface
from hil.agent.operations import Command
from hil.bench.api import Api
from hil.bench.hardware import Hardware
from hil.bench.native import NativeSimulation, Serving
from hil.board.base import Executable, Source
from hil.board.process import Process
from hil.clock import Clock
from hil.config.schema import SdkConfig
from hil.errors import ConfigError, ProductFailure
from hil.repro.failure import NoProgram
from hil.repro.files import write_files
from hil.repro.program import Program
from hil.toolchain import Toolchain

_SETTLING_TIME = 0.5  # from a service's first call to its last


class Stage(ABC):
    scratch: Path
    """The programs are built there."""
    toolchain: Toolchain
    interface: Interface
    headers: tuple[str, ...]
    patience: float
    """The most that a call may take."""
    clock: Clock
    good_libraries: Sequence[Path] = ()
    """Sound copies of the deployed ones."""

    @abstractmethod
    def set_for(self, program: Program) -> AbstractContextManager[None]:
        """A fresh folder with its files, and the EPs served as usual."""

    @abstractmethod
    def start(self, board: str | None, binary: str, *, is_good: bool = False) -> Process:
        """On the RC, in that folder; or else on an EP, in place of its service."""

    @abstractmethod
    def await_served(self, services: Collection[Process]) -> None: ...

    @abstractmethod
    def fault(self, name: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def touch(self, name: str) -> None: ...


class OnBoards(Stage):
    def __init__(self, bench: Hardware, api: Api, scratch: Path, good: Path | None) -> None:
        self.good_libraries = _copies(bench.deployed_files, good) if good else ()
        assert bench.toolchain
        bench.toolchain.require_compiler("a reproducer")
        self._bench, self._api, self._folder = bench, api, bench.rc.path("repro/run")
        self.scratch, self.toolchain, self.interface = scratch, bench.toolchain, bench.agent_build.interface
        self.headers, self.clock = bench.agent_build.headers.needed, bench.clock
        self.patience = max([bench.config.call_timeout, *(model.config.timeout for model in bench.models.values())])

    @contextmanager
    def set_for(self, program: Program) -> Iterator[None]:
        """Its files are links, so that none is sent twice."""
        bench, folder = self._bench, self._folder
        bench.recover()
        bench.reset()
        bench.state.clear()
        with _served():
            self._api.serve_as_usual(bench)
        sent: list[tuple[Source, str]] = []
        script = [["rm", "-rf", folder], ["mkdir", "-p", folder], ["cd", folder]]
        for name, file in program.files.items():
            if file.model:
                bench.model(file.model)
            elif file.content is not None:
                sent.append((file.content, file.belongs_at or bench.rc.path(f"repro/files/{name}")))
            target = file.on_board or sent[-1][1]
            script += [["mkdir", "-p", f"./{Path(name).parent}"], ["ln", "-s", target, f"./{name}"]]
        bench.rc.put_all(sent)
        bench.rc.run("&&".join(dict.fromkeys(map(shlex.join, script))), check=True)
        try:
            yield
        finally:
            for each in program.last_commands:
                if isinstance(each, Command):
                    bench.rc.run(each.line, self.patience)
                else:
                    bench.rc.put_all([(each.content, each.path)])

    def start(self, board: str | None, binary: str, *, is_good: bool = False) -> Process:
        there = self._bench.boards[board] if board else self._bench.rc
        for process in there.processes if board else ():
            process.stop()
        there.end_processes()
        self._bench.deploy_libraries(there)
        path = there.write(f"repro/{binary}", Executable((self.scratch / binary).read_bytes()))
        good = there.path("repro/good")
        there.put_all([(library, f"{good}/{library.name}") for library in self.good_libraries if is_good])
        command = there.program(path, libraries=good if is_good else None)
        return there.start(command, name=binary, cwd="" if board else self._folder)

    def await_served(self, services: Collection[Process]) -> None:
        with _served():
            self._api.await_served(self._bench)

    def fault(self, name: str) -> AbstractContextManager[None]:
        return self._bench.fault(name)

    def touch(self, name: str) -> None:
        self._bench.rc.write(f"{self._folder}/{name}", b"")


class OnTheSimulator(Stage):
    _serving: Serving

    def __init__(
        self, api: Api, settings: Mapping[str, int], interface: Interface, scratch: Path, cc: str = "cc"
    ) -> None:
        self._simulation, self._folder = NativeSimulation(api, settings), scratch / "run"
        self._simulation.write_sdk(scratch / "sdk", "cc")
        config = SdkConfig.model_validate({"cc": cc, "include": "sdk/include", "lib": "sdk/lib"}, context=str(scratch))
        self.scratch, self.toolchain, self.interface = scratch, Toolchain(config, scratch), interface
        self.headers, self.patience = interface.headers, 0

    @contextmanager
    def set_for(self, program: Program) -> Iterator[None]:
        shutil.rmtree(self._folder, ignore_errors=True)
        write_files(self._folder, program.files)
        with self._simulation.serving() as self._serving:
            self.clock = self._serving.clock
            yield

    def start(self, board: str | None, binary: str, *, is_good: bool = False) -> Process:
        return self._serving.start(self.scratch / binary, self._folder, self.scratch / "sdk", board)

    def await_served(self, services: Collection[Process]) -> None:
        known = self._serving.server.processes
        self.clock.wait_until(lambda: all(each.pid in known or each.returncode is not None for each in services), 60)
        self.clock.sleep(_SETTLING_TIME)

    def fault(self, name: str) -> AbstractContextManager[None]:
        return self._serving.bench.fault(name)

    def touch(self, name: str) -> None:
        (self._folder / name).touch()


def _copies(deployed: Sequence[Path], good: Path) -> list[Path]:
    """A library that the folder lacks stays as it is."""
    found = {path.name: path for path in sorted(good.rglob("*"), reverse=True) if path.is_file()}
    if not any(path.name in found for path in deployed):
        raise ConfigError(
            f"{good} holds none of the libraries in sdk.deploy", "give --good a folder with sound copies of them"
        )
    return [found.get(path.name, path) for path in deployed]


@contextmanager
def _served() -> Iterator[None]:
    try:
        yield
    except ProductFailure as failure:
        raise NoProgram(f"the EPs cannot be served: {failure}") from None
