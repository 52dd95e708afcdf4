"""The agent: calls in one process. A board and the simulator each supply the few primitives."""

import itertools
import threading
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hil.agent.abi import Abi, Function, Int, MissingFromSdk, Pointer, Struct, is_char, signature_of
from hil.agent.arguments import convert, data_pointer, with_extras
from hil.agent.claims import Claim, Returns, claiming
from hil.agent.journal import CallContext, NameResult, plain_result
from hil.agent.memory import RecordedMemory
from hil.agent.operations import Call, Callback, Errno, Inspect, Operation, Read
from hil.agent.pending import PendingCall, Running
from hil.agent.pointers import Address, FunctionAddress, target_of
from hil.agent.scalars import from_number
from hil.agent.stubs import require_callable
from hil.agent.traced import Constant, Source, ref, source_of
from hil.agent.uses import let_go
from hil.agent.view import Place, View, operand_of, place_of
from hil.board.process import Process
from hil.errors import Hung, ProductFailure

_INT = Int("int", 4, signed=True)


class Crashed(ProductFailure):
    """The process ended inside the product's code."""


@dataclass(eq=False)
class Caller:
    """One Python thread. Its calls run on one thread of the process: its lane."""

    lane: int
    errno: int = 0
    holds_back: bool = False
    queued: deque[PendingCall] = field(default_factory=deque)
    output: Place | None = None
    """What the next call brings back with its result."""
    output_data: bytes = b""
    inside: Callback | None = None
    on_callback: Callable[[Callback, list[object]], object] | None = None


@dataclass(frozen=True)
class LibraryFunction:
    """Call it, or pass it as a function pointer."""

    agent: Agent
    name: str

    def __call__(self, *arguments: object, timeout: float | None = None) -> Any:
        return self.agent.call(self.name, *arguments, timeout=timeout)

    def __repr__(self) -> str:
        return self.name


class Agent(RecordedMemory):
    def __init__(self, abi: Abi, process: Process, context: CallContext) -> None:
        super().__init__(abi, process, context)
        self.name_result: NameResult = plain_result
        """How a returned value reads in reports."""
        self.hang = ""
        """Why hil has ended the process, if that was for a hang."""
        self._indexes = {name: index for index, name in enumerate(sorted(abi.functions))}
        self._tickets, self._lanes = itertools.count(1), itertools.count(0, 2)  # the odd lanes are callbacks
        self._pending: dict[int, Running] = {}
        self._callbacks: dict[int, Callback] = {}
        self._callbacks_by_function: dict[tuple[Function, object], Callback] = {}
        self._last_call: Call | None = None
        self._failure: BaseException | None = None
        self._is_failure_told = self._has_other_callers = False
        self._threads, self._threads_at_first = threading.local(), threading.active_count()
        self._ended_lanes: deque[int] = deque()
        self._threads.caller = Caller(next(self._lanes))  # the process's main thread

    @property
    def caller(self) -> Caller:
        if not hasattr(self._threads, "caller"):
            self._threads.caller = made = Caller(next(self._lanes))
            self._has_other_callers = True
            weakref.finalize(made, self._ended_lanes.append, made.lane)
        found: Caller = self._threads.caller
        return found

    @property
    def busy(self) -> bool:
        """Whether a call is still running."""
        return any(not call.check for call in list(self._pending.values()))

    @property
    def errno(self) -> Any:
        """As this thread's last call left it."""
        self.context.journal.record(Errno(self.process, source := Source(_INT, self.caller.errno), 0))
        return self.traced_value(source)

    @errno.setter
    def errno(self, value: int) -> None:
        self.caller.errno = convert(self, _INT, value, exact=True)[0]
        self.context.journal.record(Errno(self.process, None, value))

    def has(self, function: str) -> bool:
        """Whether the headers declare a function and a loaded library has it."""
        return function in self._indexes and self._why_missing(function) is None

    def call(self, function: str | FunctionAddress, *arguments: object, timeout: float | None = None) -> Any:
        """Pass a number, None, a View, text, bytes, a dict for a struct, or a Python function as a callback.

        A `char *` comes back as text, or None.
        """
        result = self.begin(function, *arguments).result(timeout)
        if isinstance(result, Address) and is_char(target_of(result)):
            return self.text_at(result, owner=result) if int(result) else None
        return result

    def begin(self, function: str | FunctionAddress, *arguments: object) -> PendingCall:
        """The first half of `call`. Ask for its result before anything else."""
        return self._begin(function, arguments, self.caller.lane)

    def begin_holding(self, function: str, *arguments: object) -> PendingCall:
        """The same, but what is asked next goes out with it, and waits behind it on the board.

        Not if a callback or another thread may have to ask something meanwhile: see `holds` of the result.
        """
        has_company = self._has_other_callers or threading.active_count() > self._threads_at_first or self.busy
        with self.together():
            return self._begin(function, arguments, self.caller.lane, holds=not has_company)

    def start(self, function: str, *arguments: object) -> PendingCall:
        """Make the call on a thread of its own."""
        return self._begin(function, arguments, self.new_lane())

    def new_lane(self) -> int:
        """For one call, or one loop, on a thread of its own."""
        return next(self._lanes)

    def queue(self, check: Callable[[PendingCall], object], function: str, *arguments: object) -> None:
        """A call that goes out with the next request, which saves a round trip. `check` then judges it."""
        if self._callbacks:  # what is behind a queued call waits for it, and that may be a callback's answer
            (pending := self.begin(function, *arguments)).result()
            check(pending)
            return
        with self.together():
            self.caller.queued.append(self._begin(function, arguments, self.caller.lane, check))
        self._judge_queued()

    @contextmanager
    def together(self) -> Iterator[None]:
        """The calls started in the block leave for the board at once, so that they overlap however slow the link."""
        caller = self.caller
        before, caller.holds_back = caller.holds_back, True
        try:
            yield
        finally:
            caller.holds_back = before

    @contextmanager
    def output(self, view: View) -> Iterator[None]:
        """In the block, a small out-parameter reads as the last call left it, which saves a round trip."""
        caller = self.caller
        caller.output, caller.output_data = place_of(view), b""
        try:
            yield
        finally:
            caller.output, caller.output_data = None, b""

    def settle(self) -> None:
        """Wait for the queued calls."""
        if queued := self.caller.queued:
            queued[-1].result()
        self._judge_queued()

    def raise_untold_failure(self) -> None:
        """What a callback on one of the library's threads has raised, unless a call has passed that on."""
        if self._failure and not self._is_failure_told:
            raise self.ended()

    def pointer_to(self, value: object, kind: Pointer) -> object:
        if isinstance(value, LibraryFunction) and value.agent is self:
            self._require_linked(value.name)
            return Constant(self._address_of(self._indexes[value.name]), value.name)
        if not (callable(value) and (signature := signature_of(kind))) or isinstance(value, Address):
            return data_pointer(self, value, kind)
        # The same function is the same pointer, by which a library may later be asked to forget it.
        key = (signature, value if isinstance(value, Hashable) else id(value))
        if key not in self._callbacks_by_function:
            require_callable(f"a callback of the type {kind.name}", signature)
            made = Callback(self._new_callback(signature), value, signature)
            self._callbacks[made.address] = self._callbacks_by_function[key] = made
        return self._callbacks_by_function[key]

    def give_up(self, hang: str, claim: Claim | None = None) -> Hung:
        self.hang = hang  # at once, for the other threads that wait
        self.hang += self._describe_threads()
        self.process.kill()
        return claiming(Hung(self.hang), claim)

    def describe_end(self) -> str:
        """Of a process that has ended: how, and in which call."""
        return self.process.describe_end(self._where_it_ended()[1])

    def ended(self) -> BaseException:
        """What to raise once the process is found to have ended."""
        if self._failure or self.hang:
            self._is_failure_told = True
            return self._failure or Hung(self.hang)
        return claiming(Crashed(self.describe_end()), Returns(self.process, self._where_it_ended()[0]))

    def launch(self, running: Running, stub: int, target: int, numbers: Sequence[int], *, is_loop: bool) -> None:
        if self._failure:
            raise self.ended()
        self._pending[ticket := next(self._tickets)] = running
        self._invoke(ticket, running, stub, target, numbers, is_loop=is_loop)

    def take_result(self, running: Running) -> None:
        if running.lane == (caller := self.caller).lane:
            caller.errno, caller.output_data = running.errno, running.output

    @abstractmethod
    def wait_for(self, running: Running, timeout: float) -> bool: ...

    @abstractmethod
    def exit(self) -> None:
        """End as a program does that returns from main."""

    @abstractmethod
    def _why_missing(self, function: str) -> str | None:
        """Empty if no library has it, and None if it can be called."""

    @abstractmethod
    def _stub_for(self, signature: Function) -> tuple[int, int]:
        """One that calls any function of this type, and how many arguments it takes."""

    @abstractmethod
    def _address_of(self, stub: int) -> int: ...

    @abstractmethod
    def _new_callback(self, signature: Function) -> int:
        """The address of a C function of this type, whose calls go to `_answer_callback`."""

    @abstractmethod
    def _invoke(
        self, ticket: int, running: Running, stub: int, target: int, numbers: Sequence[int], *, is_loop: bool
    ) -> None:
        """Begin a call; `_pending.pop(ticket).arrive` ends it."""

    def _describe_threads(self) -> str:
        return ""

    def _begin(
        self,
        function: str | FunctionAddress,
        arguments: Sequence[object],
        lane: int,
        check: Callable[[PendingCall], object] | None = None,
        *,
        holds: bool = False,
    ) -> PendingCall:
        name, signature, stub, count, pointer = self._resolve(function, arguments)
        numbers, values = [], []
        for position, (kind, given) in enumerate(zip(signature.parameters, arguments, strict=True)):
            is_declared = signature.fixed is None or position < signature.fixed
            number, value = convert(self, kind, given, exact=self.exact and is_declared)
            numbers.append(number)
            values.append(value)
        operands, place = tuple(map(operand_of, values)), None
        numbers += [0] * (count - len(numbers))
        if isinstance(signature.result, Struct):
            values.append(self.new(signature.result))
            numbers.append((at := place_of(values[-1])).address)
            place = at.where
        called, gives = None if pointer is None else ref(pointer), Source(signature.result)
        record = Call(
            self.process, self.process.board, name, signature, operands, gives, stub, count, called, place, lane
        )
        self._last_call = record
        self.context.journal.calls.append(record)
        self._changing(record)
        pending = PendingCall(self, record, values)
        pending.check, pending.holds = check, bool(check) or (holds and not self._callbacks)
        if lane != self.caller.lane:
            pending.callbacks = None
        self.launch(pending, stub, int(pointer or 0), numbers, is_loop=False)
        return pending

    def _resolve(
        self, function: str | FunctionAddress, arguments: Sequence[object]
    ) -> tuple[str, Function, int, int, int | None]:
        """Its name, the signature of this call, the stub, how many arguments that takes, and what it is to call."""
        pointer: int | None
        if isinstance(function, str):
            name, signature, pointer = function, self.abi.function(function), None
            self._require_linked(name)
        else:
            found = target_of(function)
            assert isinstance(found, Function)
            name, signature, pointer = f"(*{function._source.name or found.name})", found, function
        declared, given = len(signature.parameters), len(arguments)
        if given < declared or (given > declared and signature.fixed is None):
            raise MissingFromSdk(f"{name} takes {declared} arguments in the headers, not {given}", f"{name}/{given}")
        if pointer is None and given == declared:
            return name, signature, self._indexes[name], given, None
        require_callable(name, signature := with_extras(self.abi, signature, arguments))
        if pointer is None:
            pointer = Constant(self._address_of(self._indexes[name]), name)
        return name, signature, *self._stub_for(signature), pointer

    def _require_linked(self, name: str) -> None:
        if why := self._why_missing(name):
            raise TypeError(f"{name} cannot be called: {why}")
        if why is not None:
            raise MissingFromSdk(f"no library on {self.process.board} exports {name}", name)

    def _changing(self, operation: Operation, size: int = 0) -> None:
        caller = self.caller
        caller.output_data = b""
        if caller.inside:
            caller.inside.acts = True
        super()._changing(operation, size)

    def _judge_queued(self) -> None:
        queued = self.caller.queued
        while queued and queued[0].done:
            pending = queued.popleft()
            assert pending.check
            try:
                pending.check(pending)
            except ProductFailure:
                queued.clear()
                self.process.kill()  # whatever was queued behind it has run on a false premise
                raise

    def _answer_callback(self, address: int, numbers: Sequence[int], lane: int, errno: int = 0) -> tuple[int, int]:
        """Its result, and errno. If the function raises, the process is ended: no made-up answer would be fair."""
        callback, caller = self._callbacks[address], self.caller
        signature, outside = callback.signature, (caller.lane, caller.inside, caller.output, caller.errno)
        caller.lane, caller.inside, caller.output, caller.errno = lane, callback, None, errno
        try:
            with self.context.journal.muted():
                arguments = list(map(self._callback_argument, signature.parameters, numbers, strict=False))
                if caller.on_callback:
                    caller.on_callback(callback, arguments)
                with self.context.journal.muted() as left_out:
                    result = callback.function(*arguments)
                callback.asks |= not left_out.isdisjoint((Call, Read, Inspect))
                if not signature.result.size:
                    return 0, caller.errno
                if len(callback.results) < 2:
                    callback.results.add(result if type(result) in (int, bool, float, type(None)) else object())
                number, _ = convert(self, signature.result, 0 if result is None else result, exact=self.exact)
            let_go(source_of(result))
            return number, caller.errno
        except BaseException as error:
            if not self.process.ended and not self.process.asked_to_end:
                self._failure = error
                self.process.signal("KILL")
            raise
        finally:
            caller.lane, caller.inside, caller.output, caller.errno = outside

    def _callback_argument(self, kind: Any, number: int) -> Any:
        if isinstance(kind, Struct):
            return View(self, kind, number)
        value = from_number(kind, number)
        return self.traced_value(Source(kind, value)) if isinstance(kind, Pointer) else value

    def _where_it_ended(self) -> tuple[Call | None, str]:
        firsts: dict[int, Running] = {}
        for running in list(self._pending.values()):  # a lane goes in order
            firsts.setdefault(running.lane, running)
        if not firsts:
            return None, f"after {self._last_call}" if self._last_call else "as it started"
        if len(firsts) > 1:
            return None, f"in one of {', '.join(each.where(0, 0)[1] for each in firsts.values())}"
        return self._crashed_in(next(iter(firsts.values())))

    def _crashed_in(self, running: Running, turn: int = 0, step: int = 0) -> tuple[Call | None, str]:
        call, text = running.where(turn, step)
        if call and not turn:
            call.result = call.result or "crashed"
        return call, f"in {text}"
