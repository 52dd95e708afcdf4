"""A simulated process, and the calls that it makes into a simulated library."""

import itertools
import posixpath
import signal as signals
from collections.abc import Callable, Sequence
from typing import Any

from hil.agent.abi import Function, Pointer, Struct
from hil.agent.scalars import from_number, to_number
from hil.agent.view import View, pointer_number
from hil.board.process import Process, Signal
from hil.sim.memory import AddressSpace, Fault, Mapping, ProcessMemory
lazy from hil.sim.board import SimBoard

_pids = itertools.count(100)


class Blocked:
    """What a simulated function returns when it does not return yet."""

    def __init__(self) -> None:
        self.on_return: Callable[[Any], object] = id

    def finish(self, result: Any) -> None:
        self.on_return(result)


class SimProcess(Process):
    def __init__(self, board: SimBoard, name: str, memory: ProcessMemory | None = None) -> None:
        super().__init__(board.name, name, board.log, board.clock)
        self.pid, self.host, self.clock = next(_pids), board, board.clock
        self.memory = memory or AddressSpace(board.abi)
        self.mappings: list[Mapping] = []
        self.handlers: dict[str, Callable[[], object]] = {}
        self.at_exit: list[Callable[[], object]] = []
        """What the kernel cleans up, however the process ends."""
        self.errors = bytearray()
        self.threads, self.open_files = 1, 3
        self._paused = False
        self._held: list[Signal] = []
        self.folder = "/"
        self.environment: dict[str, str] = {}
        self.library: Any = board.load_library(self)

    @property
    def alive(self) -> bool:
        return self._status is None

    @property
    def running(self) -> bool:
        return self._status is None and not self._paused

    @property
    def output(self) -> bytes:
        return bytes(self._output)

    def print(self, line: str) -> None:
        self.printed(line.encode() + b"\n")

    def complain(self, line: str) -> None:
        self.errors += line.encode() + b"\n"

    def resolve(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))

    def read_file(self, path: str) -> bytes | None:
        return self.host.files.get(self.resolve(path))

    def write_file(self, path: str, content: bytes) -> bool:
        self.host.files[self.resolve(path)] = content
        return True

    def exit(self, status: int) -> None:
        if self.alive:
            self.exited(status)
            while self.at_exit:
                self.at_exit.pop()()

    def _signal(self, name: Signal) -> None:
        if name in ("STOP", "CONT"):
            self._paused = name == "STOP"
            while self._held and not self._paused:
                self._signal(self._held.pop(0))
        elif self._paused and name != "KILL":
            self._held.append(name)
        elif self.alive and name in self.handlers:
            self.guarded(self.handlers[name])
        else:
            self.exit(128 + signals.Signals[f"SIG{name}"])

    def guarded(self, action: Callable[[], Any]) -> Any:
        """Run code of this process. If it faults, the process ends and the result is None."""
        try:
            return action()
        except Fault as fault:
            self.exit(128 + fault.signal)
            return None

    def call(self, name: str, numbers: Sequence[int], call_back: Callable[[int, list[int]], int]) -> int | Blocked:
        """Call the library's method of this name. Pointers become Views, or None; callbacks become functions."""
        function = self.memory.abi.functions[name]
        arguments: list[Any] = []
        for position, (kind, number) in enumerate(zip(function.parameters, numbers, strict=False)):
            if not isinstance(kind, Pointer):
                arguments.append(
                    View(self.memory, kind, number) if isinstance(kind, Struct) else from_number(kind, number)
                )
            elif number and isinstance(kind.target, Function):
                arguments.append(self._callback(kind.target, position, call_back))
            else:
                arguments.append(View(self.memory, kind.target, number) if number else None)
        self._sync_uncached()
        result = getattr(self.library, name)(*arguments)
        self._sync_uncached()
        return result if isinstance(result, Blocked) else to_number(function.result, pointer_number(result))

    def _callback(
        self, signature: Function, position: int, call_back: Callable[[int, list[int]], int]
    ) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            numbers = [
                to_number(kind, pointer_number(value))
                for kind, value in zip(signature.parameters, arguments, strict=True)
            ]
            return from_number(signature.result, call_back(position, numbers))

        return call

    def _sync_uncached(self) -> None:
        for mapping in self.mappings:
            if not mapping.cached:
                mapping.flush(mapping.address, mapping.size)

    def _refresh(self) -> None:
        """A simulated process is always up to date."""
