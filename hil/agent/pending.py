"""A call between its start and its result."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from hil.agent.abi import Struct
from hil.agent.claims import Returns
from hil.agent.operations import Call
from hil.agent.scalars import from_number
lazy from hil.agent.base import Agent


class Awaited:
    """What the process has yet to answer."""

    done = False
    signs_of_life = 0
    callbacks: deque[Sequence[int]] | None = None
    """Those that wait for the thread that made the call. None if that may be doing something else."""


class Running(Awaited, ABC):
    """Whatever keeps a thread of the board's process busy."""

    check: Callable[[PendingCall], object] | None = None
    """Set for a queued call, whose result nobody waits for."""
    holds = False
    """Whether the process serves nothing else until it returns."""

    def __init__(self, lane: int) -> None:
        self.lane, self.errno, self.output, self.callbacks = lane, 0, b"", deque()

    @abstractmethod
    def arrive(self, number: int, seconds: float) -> None: ...

    @abstractmethod
    def where(self, turn: int, step: int) -> tuple[Call | None, str]:
        """The call that it is in, and how a message names that."""


class PendingCall(Running):
    def __init__(self, agent: Agent, record: Call, arguments: list[Any]) -> None:
        super().__init__(record.lane)
        self.record, self._agent = record, agent
        self._arguments = arguments  # their memory must outlive the call
        self._value: Any = None

    def returned_within(self, timeout: float) -> bool:
        return self.done or self._agent.wait_for(self, timeout)

    def result(self, timeout: float | None = None) -> Any:
        self.record.timeout = timeout = timeout or self._agent.context.call_timeout
        if not self.returned_within(timeout):
            self.record.result = "hung"
            hang = f"{self.record} did not return within {timeout:g} s"
            raise self._agent.give_up(hang, Returns(self._agent.process, self.record, hung=True))
        if not self.check:
            self._agent.take_result(self)
        return self._value

    def arrive(self, number: int, seconds: float) -> None:
        record, kind = self.record, self.record.signature.result
        if isinstance(kind, Struct):
            plain = self._value = self._arguments[-1]
        else:
            plain = record.gives.value = from_number(kind, number)
            self._value = None if plain is None else self._agent.traced_value(record.gives)
        record.seconds, record.succeeded = seconds, not plain
        record.result = self._agent.name_result(record.function, plain)
        self.done = True

    def where(self, turn: int, step: int) -> tuple[Call | None, str]:
        return self.record, str(self.record)
