"""Serves one simulation to the processes that load its libraries. Here its clock keeps up with the real one."""

import os
import selectors
import socket
import time
from collections.abc import Callable, Mapping
from functools import partial

from hil.agent.scalars import to_number
from hil.sim.board import SimBoard
from hil.sim.clock import VirtualClock
from hil.sim.memory import Fault
from hil.sim.native.process import ANSWER, CALLBACK, HELLO, RAISE, RETURN, Connection, NativeProcess
from hil.sim.process import Blocked
from hil.transport.wire import Message

Admit = Callable[[NativeProcess, str], bool]
"""Asked before each call. While it says no, the call waits."""
_TICK = 0.01


class Server:
    def __init__(
        self, listener: socket.socket, boards: Mapping[str, SimBoard], clock: VirtualClock, admit: Admit
    ) -> None:
        self._listener, self._boards, self._clock, self._admit = listener, boards, clock, admit
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self.processes: dict[int, NativeProcess] = {}
        self._anchors: set[Connection] = set()
        self._waiting: list[tuple[Connection, Message]] = []

    def serve_until(self, done: Callable[[], object]) -> None:
        last = time.monotonic()
        while not done():
            ready = [key.data for key, _ in self._selector.select(_TICK)]
            now = time.monotonic()
            self._clock.sleep(now - last)
            last = now
            # A process that has ended must be gone before its successor's first call.
            for connection in sorted(ready, key=lambda connection: connection not in self._anchors):
                self._attend(connection) if connection else self._accept()
            self._waiting = [request for request in self._waiting if not self._call(*request)]

    def _accept(self) -> None:
        connection = Connection(self._listener.accept()[0])
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)

    def _attend(self, connection: Connection) -> None:
        message = connection.receive()
        if message and message[0] != HELLO:
            self._waiting.append((connection, message))
        elif message and (board := self._boards.get(os.fsdecode(message[2]) or next(iter(self._boards)))):
            if connection.pid not in self.processes:  # each of its libraries says hello
                self.processes[connection.pid] = NativeProcess(board, connection, placed=bool(message[2]))
            self._anchors.add(connection)
            connection.tell(ANSWER)
        else:
            self._selector.unregister(connection.socket)
            connection.socket.close()
            if connection in self._anchors and (process := self.processes.pop(connection.pid, None)):
                process.exit(0)
            self._anchors.discard(connection)

    def _call(self, connection: Connection, message: Message) -> bool:
        """False if it must wait."""
        (_, numbers, text), process = message, self.processes.get(connection.pid)
        function, *words = os.fsdecode(text).split("\0")
        if not process or not self._admit(process, function):
            return not process
        process.remote.connection = connection
        try:
            if not function:
                process.folder, name, *arguments = words[: 1 + numbers[0]]
                process.environment = dict(entry.partition("=")[::2] for entry in words[1 + numbers[0] :])
                program = process.host.programs.get(name)
                connection.tell(RETURN, (program(process, arguments) or 0 if program else _foreign(process, name),))
            elif function not in process.memory.abi.functions:
                _foreign(process, function)
                raise Fault(6)
            elif isinstance(result := process.call(function, numbers, partial(_call_back, connection)), Blocked):
                kind = process.memory.abi.functions[function].result
                result.on_return = lambda value: connection.tell(RETURN, (to_number(kind, value),))
            else:
                connection.tell(RETURN, (result,))
        except Fault as fault:
            connection.tell(RAISE, (fault.signal,))
        return True


def _call_back(connection: Connection, position: int, arguments: list[int]) -> int:
    return connection.ask(CALLBACK, (position, *arguments))[1][0]


def _foreign(process: NativeProcess, name: str) -> int:
    process.complain(f"hil's simulator: {name} is not part of the API being simulated; give `hil sim exec` its --api")
    return 125
