"""A bench of simulated boards."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hil.agent.abi import Abi
from hil.agent.base import Agent
from hil.bench.base import ApiOnBench, Bench
from hil.board.base import Board
from hil.config.schema import BenchConfig
from hil.sim.agent import SimAgent
from hil.sim.applets import Program
from hil.sim.board import SimBoard, program_script
from hil.sim.clock import VirtualClock
from hil.sim.process import SimProcess

NAME, ROOT = "simulator", "/opt/simulated"


class SimBench(Bench):
    simulated = True

    def __init__(
        self,
        api: ApiOnBench,
        abi: Abi,
        load_library: Callable[[SimProcess], object],
        *,
        eps: Sequence[str] = (),
        files: Mapping[str, bytes] = {},
        programs: Mapping[str, Program] = {},
        tools: Mapping[str, Program] = {},
        tree: Mapping[str, bytes | str] = {},
        faults: Mapping[str, Callable[[bool], object]] = {},
        **entries: Any,
    ) -> None:
        """`entries` are the bench's keys as in boards.yaml, where paths name the given `files`.

        `eps` says what serves each EP. `tree` is installed under ROOT; text in it names one of the `tools`.
        """
        self.files, self.tree, self._abi, self._faults = files, tree, abi, faults
        self._folder = tempfile.TemporaryDirectory(prefix="hil-simulator-")
        for name, content in {**files, **{name: program_script(name) for name in programs}}.items():
            Path(self._folder.name, name).write_bytes(content)
        boards = {"rc": {"role": "rc"}} | {f"ep{at}": {"role": "ep", "service": mode} for at, mode in enumerate(eps)}
        entries |= {
            "api": api.name,
            "programs": {name: name for name in programs},
            "faults": {name: {"start": "", "stop": ""} for name in faults},
            "boards": {name: {**board, "serial": {"port": "sim://"}} for name, board in boards.items()},
        }
        config = BenchConfig.model_validate(entries, context=self._folder.name)
        self.virtual_clock = clock = VirtualClock()
        self.sim_boards = {
            name: SimBoard(name, board, clock, abi, load_library) for name, board in config.boards.items()
        }
        for board in self.sim_boards.values():
            board.programs |= {**programs, **tools}
            board.files |= {
                f"{ROOT}/{path}": program_script(entry) if isinstance(entry, str) else entry
                for path, entry in tree.items()
            }
        super().__init__(NAME, config, api, self.sim_boards, clock, api.settings_schema.model_validate(config.settings))

    @property
    def abi(self) -> Abi:
        return self._abi

    def agent(self, board: Board | None = None, name: str = "application") -> Agent:
        process = self.sim_boards[(board or self.rc).name].spawn(name)
        self.witness.watch(process, agent := SimAgent(process, self.calls))
        return agent

    def close(self) -> None:
        self.reset()
        for board in self.boards.values():
            board.log.close()
        self._folder.cleanup()

    def _restart(self) -> None:
        for board in self.sim_boards.values():
            board.start_afresh()

    def _switch_fault(self, name: str, *, on: bool) -> None:
        self._faults[name](on)
