"""The agent: calls and memory in one process. A board and the simulator each supply the few primitives."""

import itertools
import struct
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import xxhash

from hil.agent.abi import BYTE, Abi, CType, Float, Function, Int, MissingFromSdk, Pointer, Struct, array
from hil.agent.journal import Call, CallContext, NameResult, plain_result
from hil.agent.pattern import Pattern
from hil.agent.stubs import callback_number, callback_type
from hil.agent.view import Block, View, address_of, assign, decode, fitted, is_blank, show, type_of
from hil.board.process import Process
from hil.errors import Hung, ProductFailure

CALLBACK = 1  # HIL_CALLBACK of hil/c/agent.h
_ALIGNMENT = 16
_SHOWN_BYTES = 16


class Crashed(ProductFailure):
    """The process ended inside the product's code."""


class PendingCall:
    def __init__(self, agent: "Agent", record: Call, result: CType, arguments: list[Any], on_thread: bool) -> None:
        self.record, self.done, self.on_thread = record, False, on_thread
        self.check: Callable[[PendingCall], object] | None = None
        """Set for a queued call, whose result nobody waits for."""
        self._agent, self._result_type = agent, result
        self._arguments = arguments  # their memory must outlive the call
        self._value: Any = None

    def returned_within(self, timeout: float) -> bool:
        return self.done or self._agent._await(self, timeout)

    def result(self, timeout: float | None = None) -> Any:
        timeout = timeout or self._agent.context.call_timeout
        if not self.returned_within(timeout):
            self.record.result = "hung"
            raise self._agent.give_up(f"{self.record} did not return within {timeout:g} s")
        return self._value

    def finish(self, number: int, seconds: float) -> None:
        kind = self._result_type
        self._value = self._arguments[-1] if isinstance(kind, Struct) else from_number(kind, number)
        self.done, self.record.seconds = True, seconds
        self.record.succeeded = not self._value
        self.record.result = self._agent.name_result(self.record.function, self._value)
        if self.check:
            try:
                self.check(self)
            except ProductFailure:
                self._agent.process.kill()  # whatever was queued behind it has run on a false premise
                raise


class Agent(ABC):
    def __init__(self, abi: Abi, process: Process, context: CallContext) -> None:
        self.abi, self.process, self.context = abi, process, context
        self.name_result: NameResult = plain_result
        """How a returned value reads in reports."""
        self._indexes = {name: index for index, name in enumerate(sorted(abi.functions))}
        self._tickets = itertools.count()
        self._pending: dict[int, PendingCall] = {}
        self._callbacks: dict[int, tuple[Function, Callable[..., Any]]] = {}
        self._texts: dict[str, View] = {}
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._next = self._end = 0
        self._holding = False
        self._last_call: Call | None = None
        self.hang = ""
        """Why hil has ended the process, if that was for a hang."""
        self.reserved = 0
        """How many bytes the test has had allocated in this process."""

    @property
    def busy(self) -> bool:
        """Whether a call is still running."""
        return any(not call.check for call in self._pending.values())

    def has(self, function: str) -> bool:
        """Whether the headers declare a function and a loaded library has it."""
        return function in self._indexes and self._is_linked(self._indexes[function])

    def call(self, function: str, *arguments: object, timeout: float | None = None) -> Any:
        """Pass a number, None, a View, text, bytes, a dict for a struct, or a Python function as a callback."""
        return self.begin(function, *arguments).result(timeout)

    def begin(self, function: str, *arguments: object) -> PendingCall:
        """The first half of `call`. Ask for its result before anything else."""
        return self._begin(function, arguments, on_thread=False)

    def start(self, function: str, *arguments: object) -> PendingCall:
        """Make the call on a thread of its own."""
        return self._begin(function, arguments, on_thread=True)

    def queue(self, check: Callable[[PendingCall], object], function: str, *arguments: object) -> None:
        """A call that goes out with the next request, which saves a round trip. `check` then judges it."""
        with self.together():
            pending = self.begin(function, *arguments)
        if pending.done or pending.on_thread:
            pending.result()
            check(pending)
        else:
            pending.check = check

    @contextmanager
    def together(self) -> Iterator[None]:
        """The calls started in the block leave for the board at once, so that they overlap however slow the link."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False

    def new(self, kind: str | CType, value: Any = None, /, *, spare: int = 0, **members: object) -> View:
        """A zeroed object, with `spare` zeroed bytes of its own behind it."""
        kind = self.abi.type(kind) if isinstance(kind, str) else kind
        size = (max(kind.size + spare, 1) + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
        if self._free[size]:
            self.fill(address := self._free[size].pop(), size)
        else:
            if self._next + size > self._end:
                self._next, self._end = self._reserve(size)
                self.reserved += self._end - self._next
            address, self._next = self._next, self._next + size
        view = View(self, kind, address, Block(partial(self._free[size].append, address)))
        if isinstance(kind, Struct):
            assign(view, {**(value or {}), **members})
        elif value is not None:
            view.value = value
        return view

    def new_for(self, function: str, position: int, value: Any = None, /, **members: object) -> View:
        """An object of the type that a parameter points to."""
        parameters = self.abi.function(function).parameters
        if position >= len(parameters) or not isinstance(kind := parameters[position], Pointer):
            raise MissingFromSdk(f"parameter {position + 1} of {function} is not a pointer in the headers", function)
        return self.new(kind.target, value, spare=0, **members)

    def buffer(self, content: int | bytes) -> View:
        """So many zero bytes, or a copy of these."""
        return (
            self.new(array(BYTE, content)) if isinstance(content, int) else self.new(array(BYTE, len(content)), content)
        )

    def pointer_to(self, value: object) -> object:
        if isinstance(value, str):  # kept for good: a library may hold on to a path
            if value not in self._texts:
                self._texts[value] = self.new(array(BYTE, len(value.encode()) + 1), value)
            return self._texts[value]
        return self.buffer(value) if isinstance(value, bytes) else value

    def text_at(self, address: int, limit: int = 65536) -> str:
        text = b""
        while b"\0" not in text and len(text) < limit:  # never past a page that the string does not reach
            text += self.read(address + len(text), 64 - (address + len(text)) % 64)
        return text.partition(b"\0")[0].decode(errors="replace")

    def read(self, address: int, size: int) -> bytes:
        return self.read_many([(address, size)])[0]

    def checksum(self, address: int, size: int) -> int:
        return self.checksums([(address, size)])[0]

    def values(self, places: Sequence[View]) -> list[Any]:
        """Read several scalars in one round trip."""
        found = self.read_many([(address_of(view), type_of(view).size) for view in places])
        return [decode(type_of(view), data, self.abi) for view, data in zip(places, found, strict=True)]

    def difference(self, address: int, expected: bytes) -> str | None:
        """How memory differs from these bytes, or None. Checksums find the place, so little is read."""
        low, high = 0, len(expected)
        if self.checksum(address, high) == xxhash.xxh64_intdigest(expected):
            return None
        while high - low > 256:
            middle = (low + high) // 2
            same = self.checksum(address + low, middle - low) == xxhash.xxh64_intdigest(expected[low:middle])
            low, high = (middle, high) if same else (low, middle)
        got = self.read(address + low, min(high + _SHOWN_BYTES, len(expected)) - low)
        at = next((at for at, byte in enumerate(got) if byte != expected[low + at]), 0)
        wanted, found = expected[low + at :][:_SHOWN_BYTES], got[at:][:_SHOWN_BYTES]
        return f"from byte {low + at} of {len(expected)}: expected {wanted.hex(' ')}, got {found.hex(' ')}"

    @abstractmethod
    def write(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def read_many(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]: ...

    @abstractmethod
    def fill(self, address: int, size: int, pattern: Pattern | None = None) -> None:
        """With zeros, unless a pattern is given."""

    @abstractmethod
    def load(self, address: int, size: int, path: str, offset: int = 0) -> int:
        """Copy from a file on the board. Returns how many bytes there were."""

    @abstractmethod
    def checksums(self, ranges: Sequence[tuple[int, int]]) -> list[int]:
        """XXH64 of each (address, size)."""

    @abstractmethod
    def exit(self) -> None:
        """End as a program does that returns from main."""

    @abstractmethod
    def _reserve(self, size: int) -> tuple[int, int]:
        """The bounds of at least this much zeroed memory."""

    @abstractmethod
    def _is_linked(self, index: int) -> bool: ...

    @abstractmethod
    def _invoke(self, ticket: int, index: int, numbers: list[int], on_thread: bool, outputs: list[View]) -> None:
        """Begin a call; `_pending.pop(ticket).finish` ends it. `outputs` are likely to be read next."""

    @abstractmethod
    def _await(self, call: PendingCall, timeout: float) -> bool: ...

    def _begin(self, name: str, arguments: Sequence[object], *, on_thread: bool) -> PendingCall:
        function = self.abi.function(name)
        if len(arguments) != len(function.parameters):
            declared, given = len(function.parameters), len(arguments)
            raise MissingFromSdk(f"{name} takes {declared} arguments in the headers, not {given}", f"{name}/{given}")
        if not self._is_linked(index := self._indexes[name]):
            raise MissingFromSdk(f"no library on {self.process.board} exports {name}", name)
        values: list[Any] = []
        numbers, shown, outputs = [], [], []
        for position, (kind, value) in enumerate(zip(function.parameters, arguments, strict=True)):
            if isinstance(value, int) and isinstance(kind, Int):
                numbers.append(fitted(value, kind))
                shown.append(kind.name_of(value) or show(value))
                continue
            if callable(value) and (signature := callback_type(kind)):
                self._callbacks[callback_number(index, position)] = (signature, value)
                numbers.append(CALLBACK)
            else:
                if isinstance(value, str | bytes) and isinstance(kind, Int | Float):
                    raise TypeError(f"cannot pass {value!r} as {kind.name}")
                if isinstance(value, dict):
                    value = self.new(kind.target if isinstance(kind, Pointer) else kind, value)
                numbers.append(to_number(kind, value := self.pointer_to(value)))
            if isinstance(value, View) and is_blank(value):
                outputs.append(value)
            values.append(value)
            shown.append(show(value))
        if isinstance(function.result, Struct):
            values.append(self.new(function.result))
            numbers.append(address_of(values[-1]))
        self._last_call = record = Call(self.process.board, name, tuple(shown))
        self.context.journal.calls.append(record)
        # The main thread must stay free to serve a callback, and a library may keep one for later.
        on_thread |= bool(self._callbacks)
        self._pending[ticket := next(self._tickets)] = pending = PendingCall(
            self, record, function.result, values, on_thread
        )
        self._invoke(ticket, index, numbers, on_thread, outputs)
        return pending

    def _answer_callback(self, number: int, numbers: Sequence[int]) -> int:
        signature, function = self._callbacks[number]
        arguments = [
            View(self, kind, raw) if isinstance(kind, Struct) else from_number(kind, raw)
            for kind, raw in zip(signature.parameters, numbers, strict=True)
        ]
        result = function(*arguments)
        return to_number(signature.result, result) if signature.result.size else 0

    def _has_returned(self, ticket: int) -> bool:
        """Whether the result of a pending call has come, though nobody has asked for it yet."""
        return False

    def give_up(self, hang: str) -> Hung:
        self.process.kill()
        self.hang = hang
        return Hung(hang)

    def describe_end(self) -> str:
        """Of a process that has ended: how, and in which call."""
        calls = [call for ticket, call in self._pending.items() if not self._has_returned(ticket)]
        running = [call for call in calls if not call.on_thread][:1] or calls[-1:]  # the main thread goes in order
        when = f"after {self._last_call}" if self._last_call else "as it started"
        for call in running:
            call.record.result, when = call.record.result or "crashed", f"in {call.record}"
        return self.process.describe_end(when)


def to_number(kind: CType, value: Any) -> int:
    if isinstance(kind, Float):
        return int.from_bytes(struct.pack(">d", value))
    if isinstance(value, View):
        return address_of(value)
    if not (value is None or isinstance(value, int)):
        raise TypeError(f"cannot pass {value!r} as {kind.name}")
    return fitted(value or 0, kind)


def from_number(kind: CType, number: int) -> Any:
    if isinstance(kind, Float):
        return struct.unpack(">d", number.to_bytes(8))[0]
    if isinstance(kind, Int):
        return kind.wrap(number)
    return number if kind.size else None
