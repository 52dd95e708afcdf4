"""A simulated board. It has files and simulated programs, and no shell."""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from hil.agent.abi import Abi
from hil.board.base import HEAP, SIMULATOR_MARK, Board, Place, Source
from hil.board.process import Process
from hil.board.transfer import cannot_fetch
from hil.config.schema import BoardConfig
from hil.errors import CommandTimeout, Unsupported
from hil.sim.applets import APPLETS, Program
from hil.sim.clock import VirtualClock
from hil.sim.memory import AddressSpace
from hil.sim.process import SimProcess
from hil.storage import replacing
from hil.text import mask
from hil.transport.base import Completed

_PROGRAM = re.compile(rb"#!/bin/sh\n" + SIMULATOR_MARK.encode() + rb"(\S+)")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?\n]")


def program_script(name: str, runner: str = "hil-sim-run") -> bytes:
    """A file that runs the simulated program of this name: here by its second line, on a real board by its third."""
    start = f'run={shlex.quote(runner)}; exec "${{HIL_SIM_RUN:-$run}}" {name} "$@"'
    return f"#!/bin/sh\n{SIMULATOR_MARK}{name}\n{start}\n".encode()


class SimBoard(Board):
    def __init__(
        self,
        name: str,
        config: BoardConfig,
        clock: VirtualClock,
        abi: Abi,
        load_library: Callable[[SimProcess], object],
    ) -> None:
        super().__init__(name, config)
        self.clock, self.abi, self.load_library = clock, abi, load_library
        self.files: dict[str, bytes] = {}
        self.programs: dict[str, Program] = dict(APPLETS)

    def spawn(self, name: str) -> SimProcess:
        self.processes.append(process := SimProcess(self, name))
        return process

    def holdings(self, process: Process) -> dict[str, int]:
        assert isinstance(process, SimProcess) and isinstance(process.memory, AddressSpace)
        return {"threads": process.threads, "open files": process.open_files, HEAP: process.memory.size // 1024}

    def reboot(self) -> None:
        self.start_afresh()
        self.after_restart()

    def start_afresh(self) -> None:
        """Its workdir is in RAM."""
        self.on_event(f"restart {self.name}")
        self.end_processes()
        self.restarts += 1
        self.files = {path: data for path, data in self.files.items() if not path.startswith(f"{self.workdir}/")}
        self.deployed.clear()

    def _start(self, command: str, name: str, place: Place) -> SimProcess:
        words = [] if _SHELL_SYNTAX.search(_QUOTED.sub("", command)) else shlex.split(command.removeprefix("exec "))
        words = words[1:] if words[:1] in (["sh"], ["bash"]) else words
        process = SimProcess(self, name)
        process.folder, process.environment = place.cwd or "/", dict(place.env)
        script = _PROGRAM.match(process.read_file(words[0]) or b"") if words else None
        if not words or not (program := self.programs.get(script[1].decode() if script else words[0])):
            raise Unsupported(
                f"the simulator has no shell, and cannot run `{command}`",
                f"run this on boards; the simulator knows {', '.join(APPLETS)}",
                board=self.name,
            )
        if (status := process.guarded(lambda: program(process, words[1:]))) is not None:
            process.exit(status)
        return process

    def _run(self, command: str, timeout: float, place: Place) -> Completed:
        begun = self.clock.now()
        with self._start(command, mask(command)[:40], place) as process:
            if not process.ended_within(timeout) or self.clock.now() - begun > timeout:
                raise CommandTimeout(f"`{command}` did not end within {timeout:g} s", board=self.name)
            return Completed(process.wait(), process.output, bytes(process.errors))

    def _put(self, files: Sequence[tuple[Source, str]]) -> int:
        contents = {
            posixpath.normpath(path): source if isinstance(source, bytes) else source.read_bytes()
            for source, path in files
        }
        changed = {path: content for path, content in contents.items() if self.files.get(path) != content}
        self.files.update(changed)
        return len(changed)

    def _get(self, remote: str, local: Path) -> int:
        remote = posixpath.normpath(remote)
        found = {
            local / posixpath.relpath(path, remote): data
            for path, data in self.files.items()
            if path.startswith(f"{remote}/")
        }
        if remote in self.files:
            found = {local / posixpath.basename(remote) if local.is_dir() else local: self.files[remote]}
        if not found:
            raise cannot_fetch(self.name, remote, "No such file or directory")
        changed = {path: data for path, data in found.items() if not path.is_file() or path.read_bytes() != data}
        for path, data in changed.items():
            with replacing(path) as partial:
                partial.write_bytes(data)
        return len(changed)
