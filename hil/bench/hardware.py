"""Real boards as a test uses them: their SDK, and the programs and libraries that are deployed on them."""

from functools import cache, cached_property, partial
from pathlib import Path

import xxhash

from hil.agent.abi import Abi
from hil.agent.base import Agent, Crashed
from hil.agent.remote import RemoteAgent
from hil.bench.api import find_api
from hil.bench.base import Bench
from hil.bench.locks import BenchLock
from hil.board.base import Board, Executable
from hil.board.process import Process
from hil.board.real import RealBoard
from hil.clock import Clock
from hil.config.load import Lab
from hil.config.validate import validate
from hil.errors import ConfigError, Unsupported
from hil.text import did_you_mean
from hil.toolchain import Toolchain
lazy from hil.agent.build import AgentBuild


class Hardware(Bench):
    simulated = False

    def __init__(self, lab: Lab, name: str, via: str | None) -> None:
        config, where = lab.take(name), ("benches", name)
        lab.require_build(name, within=("boards",))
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
        super().__init__(name, config, api, boards, Clock(), settings)
        self.real_boards, self.lock = boards, BenchLock(list(boards.values()), config.lock_timeout)
        self.reachable = [board for board in boards.values() if board.config.has_login]
        """All but the cards that something else serves and that have no login."""

    @property
    def makes_c_calls(self) -> bool:
        return bool(self.toolchain and self.api.interface(self.config))

    @cached_property
    def agent_build(self) -> AgentBuild:
        self.lab.require_build(self.name, within=("sdk",))
        if not self.toolchain:
            raise Unsupported(f"the bench {self.name} has no SDK", "add sdk:, with cc, include and lib")
        if not (interface := self.api.interface(self.config)):
            raise Unsupported(f"the {self.api.name} API has no C functions")
        return AgentBuild(self.toolchain, interface)

    @property
    def abi(self) -> Abi:
        return self.agent_build.abi

    def agent(self, board: Board | None = None, name: str = "application") -> Agent:
        return self.start_agent(self.real_boards[(board or self.rc).name], name)

    def check_started(self, board: Board, name: str, process: Process) -> None:
        real, path = self.real_boards[board.name], board.path(f"bin/{name}")
        if process.returncode and (error := real.explain_failed_start(self.config.programs[name], path, process.log)):
            raise error

    @property
    def real_rc(self) -> RealBoard:
        return self.real_boards[self.rc.name]

    @property
    def deployed_files(self) -> list[Path]:
        listed = self.config.sdk.deploy if self.config.sdk else []
        return [
            file for path in listed for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()
        ]

    def start_agent(self, board: RealBoard, name: str, preamble: str = "") -> RemoteAgent:
        path = board.agent_path
        if path not in board.deployed:
            with self.journal.muted():
                self.deploy_libraries(board)
                board.put_all([(Executable(self.agent_build.program.read_bytes()), path)])
            board.deployed.add(path)
        process = board.start_with_channel(preamble + board.program(path), name)
        agent = RemoteAgent(self.abi, process, self.calls, self.agent_build.symbols, partial(self._deploy_stubs, board))
        self.witness.watch(agent.process, agent)
        try:
            agent.await_greeting()
        except Crashed:
            if mistake := board.explain_failed_start(self.agent_build.program, path, agent.process.log):
                self.witness.overlook(agent.process)
                raise mistake from None
            raise
        return agent

    def _deploy_stubs(self, board: Board, source: str, number: int) -> str:
        """A loader takes each file once, so every one that a process asks for has a name of its own."""
        built = self.agent_build.extension(source)
        return board.write(f"stubs/{built.name}-{number}", Executable(built.read_bytes()))

    def deploy_libraries(self, board: Board) -> None:
        libraries = self.config.sdk.deploy if self.config.sdk else []
        # A folder for each set of names, so that a library dropped from the list cannot linger and be loaded.
        names = xxhash.xxh32_hexdigest(repr(sorted(path.name for path in libraries)).encode())
        if libraries and names not in board.deployed:
            board.library_path = board.path(f"lib-{names}")
            for path in libraries:
                board.put(path, board.library_path + "/")
            board.deployed.add(names)

    def _deploy_program(self, board: Board, name: str, path: str) -> None:
        self.deploy_libraries(board)
        super()._deploy_program(board, name, path)
