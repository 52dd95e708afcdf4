"""A bench of real boards."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

import xxhash

from hil.agent.abi import Abi
from hil.agent.base import Agent, Crashed
from hil.agent.remote import RemoteAgent
from hil.bench.api import find_api
from hil.bench.base import Bench
from hil.bench.locks import BenchLock
from hil.board.base import Board, Executable
from hil.board.host import run_on_host
from hil.board.process import Process
from hil.board.real import RealBoard
from hil.clock import Clock
from hil.config.load import Lab
from hil.config.validate import validate
from hil.errors import ConfigError, Unsupported
from hil.text import did_you_mean
from hil.toolchain import Toolchain

if TYPE_CHECKING:
    from hil.agent.build import AgentBuild


class RealBench(Bench):
    simulated = False

    def __init__(self, lab: Lab, name: str, via: str | None) -> None:
        config, where = lab.take(name), ("benches", name)
        try:
            api = find_api(config.api)
        except ConfigError as error:
            raise lab.document.mistake(
                (*where, "api"), f"is '{config.api}', which is not installed", error.remedy
            ) from None
        if config.api_version not in (None, *api.versions):
            remedy = did_you_mean("", list(api.versions))
            raise lab.document.mistake((*where, "api_version"), f"is '{config.api_version}'", remedy)
        for board_name, board in config.boards.items():
            if via and board.has_login and not board.labgrid and not getattr(board, via):
                raise lab.document.mistake(
                    (*where, "boards", board_name), f"has no {via}", "add it, or leave out --via"
                )
        settings = validate(api.settings_schema, config.settings, lab.document, (*where, "settings"))
        self.lab = lab
        self.toolchain = Toolchain(config.sdk, lab.folder) if config.sdk else None
        hub = cache(self.toolchain.hub) if self.toolchain else None
        boards = {name: RealBoard(name, board, via, hub, lab.folder) for name, board in config.boards.items()}
        self.real_boards, self.lock = boards, BenchLock(list(boards.values()), config.lock_timeout)
        self.reachable = [board for board in boards.values() if board.config.has_login]
        """All but the cards that something else serves and that have no login."""
        self.longest_stall = 0.0
        super().__init__(name, config, api, boards, Clock(), settings)

    def check_files(self) -> None:
        """What a run of the suites needs of the host. A script may do without."""
        self.lab.require_files(self.name, "programs", "models", "boards")
        if self.toolchain:
            building = () if self.toolchain.prebuilt("hub") else ("sdk.include", "sdk.lib")
            self.lab.require_files(self.name, "sdk.deploy", *building)
        try:
            self.api.check(self.config)
        except ConfigError as error:
            raise self.lab.document.mistake(("benches", self.name), error.cause, error.remedy) from None

    def connect(self, boards: Sequence[RealBoard] | None = None) -> None:
        if self.toolchain:
            self.toolchain.hub()  # once, not by every board's thread

        def connect(board: RealBoard) -> None:
            board.connect()
            board.run_setup()

        on_each(self.reachable if boards is None else boards, connect)

    def forget_deployment(self) -> None:
        self._deployed.clear()

    def close(self) -> None:
        try:
            on_each(self.real_boards.values(), RealBoard.close)
        finally:
            self.lock.release()

    @cached_property
    def build(self) -> "AgentBuild":
        from hil.agent.build import AgentBuild

        if not self.toolchain:
            raise Unsupported(f"the bench {self.name} has no SDK", "add sdk:, with cc, include and lib")
        if not (interface := self.api.interface(self.config)):
            raise Unsupported(f"the {self.api.name} API has no C functions")
        return AgentBuild(self.toolchain, interface)

    @property
    def abi(self) -> Abi:
        return self.build.abi

    def agent(self, board: Board | None = None, name: str = "application") -> Agent:
        real = self.real_boards[(board or self.rc).name]
        path = self.deploy_agent(real)
        process = real.start_with_channel(real.program(path), name)
        try:
            return RemoteAgent(self.abi, process, self.calls)
        except Crashed as crash:
            raise real.explain_failed_start(self.build.program, path, process.log) or crash from None

    def deploy_agent(self, board: Board) -> str:
        path = board.agent_path
        if (board.name, path) not in self._deployed:
            self._deploy_libraries(board)
            board.put_all([(Executable(self.build.program.read_bytes()), path)])
            self._deployed.add((board.name, path))
        return path

    def check_started(self, board: Board, name: str, process: Process) -> None:
        real, path = self.real_boards[board.name], board.path(f"bin/{name}")
        if process.returncode and (error := real.explain_failed_start(self.config.programs[name], path, process.log)):
            raise error

    def stood_still(self) -> float:
        stall = max(board.check() for board in self.reachable)
        self.longest_stall = max(self.longest_stall, stall)
        return stall

    def _deploy_libraries(self, board: Board) -> None:
        libraries = self.config.sdk.deploy if self.config.sdk else []
        # A folder for each set of names, so that a library dropped from the list cannot linger and be loaded.
        names = xxhash.xxh32_hexdigest(repr(sorted(path.name for path in libraries)).encode())
        if libraries and (board.name, names) not in self._deployed:
            board.library_path = board.path(f"lib-{names}")
            for path in libraries:
                board.put(path, board.library_path + "/")
            self._deployed.add((board.name, names))

    def _deploy_program(self, board: Board, name: str, path: str) -> None:
        self._deploy_libraries(board)
        super()._deploy_program(board, name, path)

    def _switch_fault(self, name: str, *, on: bool) -> None:
        fault = self.config.faults[name]
        command = fault.start if on else fault.stop
        if fault.board:
            self.boards[fault.board].run(command, check=True)
        else:
            run_on_host(command, self.lab.folder, f"{name} fault's {'start' if on else 'stop'}")


def on_each(boards: Iterable[RealBoard], action: Callable[[RealBoard], object]) -> None:
    """All at once. The first error is raised when all have finished."""
    errors: list[Exception] = []

    def attempt(board: RealBoard) -> None:
        try:
            action(board)
        except Exception as error:
            errors.append(error)

    # Daemon threads, unlike a pool's, let Ctrl-C through.
    threads = [threading.Thread(target=attempt, args=(board,), daemon=True) for board in boards]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
