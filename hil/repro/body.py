"""The statements that act out a process's operations."""

import math
from collections.abc import Collection, Sequence

from hil.agent.abi import Float, Int, Pointer, Struct
from hil.agent.claims import OPPOSITES, Returns
from hil.agent.memory import TEXT
from hil.agent.operations import (
    Allocate,
    Assume,
    Call,
    Callback,
    Command,
    Compared,
    Errno,
    Event,
    Fill,
    Inspect,
    Load,
    Operation,
    Paused,
    Read,
    Repeat,
    Scrub,
    Store,
    Wait,
    Write,
    refs_of,
)
from hil.agent.traced import WORKED_OUT, Constant, Ref, Source
from hil.repro import c_text
from hil.repro.failure import Failure, NoProgram, source_given
from hil.repro.files import Files, require_no_secret
from hil.repro.statements import Statement, counting, number
from hil.repro.values import LONGEST_LITERAL, Values, callback_head

_LONGEST_SECRET = 256
_ROOM_FOR_TEXT = 4096
_PYTHON_CALLBACK = "the test passes a callback that is written in Python, and does more than return one number"
GO = "go-"
"""How the files are called that tell a program that a step by hand is done."""


class Body:
    def __init__(
        self, files: Files, operations: Sequence[Operation], checked: Collection[Source], failure: Failure
    ) -> None:
        """`checked` are the values that the end of the program needs."""
        self._files, self._checked, self._failure = files, checked, failure
        self.statements: list[Statement] = []
        self.values = Values(files, self.statements)
        self.steps: list[Event] = []
        """To be done by hand."""
        self.seconds = 0.0
        self._positions = {each: at for at, each in enumerate(operations)}
        self._last_use: dict[Source, int] = dict.fromkeys(checked, len(operations))
        self._changed_at: dict[Source, list[int]] = {}
        self._overrun: set[Source] = set()
        self._scrubbed = {ref.source for each in operations if isinstance(each, Scrub) for ref in refs_of(each)}
        self._assumed: set[Source] = set()
        self._to_assume = {source for each in operations if isinstance(each, Assume) for source in each.sources}
        self._to_assume -= set(checked)
        tidying = set(failure.afterwards)
        calls = [at for at, each in enumerate(operations) if isinstance(each, Call) and each not in tidying]
        self._last_call_at = max(calls, default=0)
        self._written: dict[object, bytes] = {}
        givers = {source: each for each in operations if (source := source_given(each))}
        for at, each in enumerate(operations):
            self._note_uses(at, each, givers)

    def add(self, text: str, declares: str = "") -> None:
        self.values.declare_the_initialized()
        self.statements.append(Statement(text, declares))

    def write(self, operation: Operation) -> None:
        values = self.values
        match operation:
            case Allocate():
                gives = operation.gives
                values.allocate(operation, is_overrun=gives in self._overrun, is_scrubbed=gives in self._scrubbed)
            case Write(address=address, type=kind, bits=bits, value=operand, data=data):
                block = address.source if isinstance(address, Ref) else None  # it may be spelt out, letter by letter
                require_no_secret(latest := self._written.get(block, b"")[-_LONGEST_SECRET:] + data)
                self._written[block], value = latest, values.convert(operand, kind)
                if not values.initialize(address, kind, bits, value):
                    target = values.lvalue(address, kind, bits)
                    self.add(f"{target} = {value};") if target else self._store(values.address(address), data)
            case Store(address=address, data=data):
                self._store(values.address(address), data)
            case Fill(address=address, size=size, pattern=pattern):
                if pattern and sum(map(len, pattern.parts)) > 1:
                    self._store(values.address(address), pattern.take(size))
                else:
                    byte = f"{pattern.take(1)[0]:#x}" if pattern else "0"
                    self.add(f"memset({values.address(address)}, {byte}, {number(size)});")
            case Load(address=address, size=size, path=path, offset=offset):
                self.add(f"load_file({values.address(address)}, {number(size)}, {self._path(path)}, {number(offset)});")
            case Read():
                self._read(self._positions[operation], operation)
            case Inspect(address=address, gives=gives, data=bytes(data)) if gives in self._to_assume:
                require_no_secret(data)
                if len(seen := c_text.quoted(data)) > LONGEST_LITERAL:
                    self.add(f"static char {(seen := values.variable('seen'))}[{len(data)}];", seen)
                    self._store(seen, data)
                self.add(f"ASSUME(memcmp({values.address(address)}, {seen}, {len(data)}) == 0);")
            case Compared(comparison=(left, how, right, outcome)):
                one, other = values.comparable(left, right, WORKED_OUT)
                self.add(f"ASSUME({one} {how if outcome else OPPOSITES[how]} {other});")
            case Errno(gives=gives, value=given):
                values.keep(gives, "errno", "error") if gives else self.add(f"errno = {given};")
            case Call():
                self._call(operation)
            case Assume(sources=sources):
                self._assume(sources, is_before_a_call=self._positions[operation] < self._last_call_at)
            case Wait(seconds=seconds):
                # Twice as long is fair to a library that works in the background, and may be slower next time.
                milliseconds = (
                    math.ceil(seconds * 100) * 10 if self._failure.is_staged else math.ceil(seconds * 20) * 100
                )
                self.add(f"poll(NULL, 0, {milliseconds}); /* the test waited here */")
                self.seconds += milliseconds / 1000
            case Paused(seconds=seconds):
                self.add(f"stand_still({round(seconds * 1000)});")
                self.seconds += seconds
            case Event(text=text):
                self.steps.append(operation)
                self.add(f'ask_for({c_text.quoted(text.encode())}, "{GO}{len(self.steps)}");')
            case Command(line=line):
                require_no_secret(command := self._files.relative(line).encode(errors="surrogateescape"))
                self.add(f"if (system({c_text.quoted(command)}) == -1) return 2;")

    def add_checksum(self, look: Inspect) -> None:
        name = self.values.expressions[look.gives] = self.values.variable("sum")
        self.add(f"unsigned {name} = checksum_of({self.values.address(look.address)}, {number(look.size)});", name)

    def add_copy(self, look: Inspect) -> None:
        """Text may be longer on other firmware, unless it has filled its array."""
        name = self.values.expressions[look.gives] = self.values.variable("seen")
        is_ended = look.gives.type is TEXT and bool(look.data and look.data[-1] == 0)
        size = look.size + _ROOM_FOR_TEXT if is_ended else look.size
        self.add(f"static char {name}[{size + 1}];", name)
        start = self.values.address(look.address)
        self.add(
            f"strncpy({name}, (const char *){start}, {size});" if is_ended else f"memcpy({name}, {start}, {size});"
        )

    def repeat(self, start: int, loop: Repeat, *, is_last: bool) -> None:
        """What comes later may use the block's variables, and then its last round stands outside the loop."""
        body = self.statements[start:]
        inside = {source for each in loop.body if (source := source_given(each))}
        is_needed_later = not is_last and any(
            self._last_use.get(source, 0) > self._positions[loop] for source in inside
        )
        counted = counting(self.values.variable("turn"), loop.rounds - is_needed_later, body)
        self.statements[start:] = [counted, *body * is_needed_later] if body else []
        self.seconds += loop.rounds * sum(each.seconds + 1e-4 for each in loop.body if isinstance(each, Call))

    def call_text(self, call: Call) -> str:
        kinds = call.signature.parameters
        arguments = [self.values.convert(*pair) for pair in zip(call.arguments, kinds, strict=True)]
        for at in range(call.signature.fixed or len(kinds), len(kinds)):  # after the dots, nothing converts them
            if isinstance(kinds[at], Int) and (kinds[at].size > 4 or isinstance(call.arguments[at], Ref)):
                arguments[at] = f"({kinds[at].name})({arguments[at]})"
        function = call.function
        if isinstance(call.pointer, Ref):
            function = self.values.convert(call.pointer, call.pointer.source.type)
        elif call.pointer and not isinstance(call.pointer, Constant):
            raise NoProgram("the test calls an address that hil cannot follow")
        return f"{function}({', '.join(arguments)})"

    def callback(self, callback: Callback, name: str) -> list[str]:
        signature = callback.signature
        parameters = list(getattr(callback.function, "c_parameters", ())) or [
            f"argument{at + 1}" for at in range(len(signature.parameters))
        ]
        if in_c := getattr(callback.function, "in_c", None):
            body = in_c(self._path)
        elif not isinstance(self._failure.claim, Returns) and not _keeps_nothing(callback.function):
            raise NoProgram(_PYTHON_CALLBACK)  # the test may expect what it has gathered there
        elif not callback.acts and not signature.result.size:
            body = []
        elif (
            not callback.acts
            and len(callback.results) == 1
            and isinstance(only := next(iter(callback.results)), int | float | None)
        ):
            body = [f"return {self.values.convert(only, signature.result)};".replace("\x02", "")]
        else:
            raise NoProgram(_PYTHON_CALLBACK)
        return [callback_head(name, signature, parameters), "{", *(f"    {line}" for line in body), "}"]

    def _assume(self, sources: Sequence[Source], *, is_before_a_call: bool) -> None:
        """The check has the say about its own values, unless a call on the way to it may rest on them."""
        facts = []
        for source in sources:
            is_there = source in self.values.expressions and isinstance(source.type, Int | Float)
            if is_there and source not in self._assumed and (is_before_a_call or source not in self._checked):
                self._assumed.add(source)
                facts.append(f"{self.values.expressions[source]} == {self.values.convert(source.value, source.type)}")
        if facts:
            self.add(f"ASSUME({' && '.join(facts)});")

    def _note_uses(self, at: int, operation: Operation, givers: dict[Source, Operation]) -> None:
        for ref in refs_of(operation):
            self._last_use[ref.source] = max(at, self._last_use.get(ref.source, 0))
            if isinstance(block := givers.get(ref.source), Allocate):
                if not isinstance(operation, Read | Inspect):
                    self._changed_at.setdefault(ref.source, []).append(at)
                size = getattr(operation, "size", 0) or len(getattr(operation, "data", None) or b"")
                if ref.offset < 0 or ref.offset + size > block.type.size:
                    self._overrun.add(ref.source)

    def _read(self, at: int, read: Read) -> None:
        if not (place := self.values.lvalue(read.address, read.gives.type, read.bits)):
            raise NoProgram("the test reads a bit field through a cast")
        block = read.address.source if isinstance(read.address, Ref) else None
        changes = self._changed_at.get(block, []) if block in self.values.blocks and block else [at + 1]
        if any(at < change <= self._last_use.get(read.gives, 0) for change in changes):
            self.values.keep(read.gives, place, "value")
        else:
            self.values.expressions[read.gives] = f"({place})" if place[0] == "*" else place

    def _call(self, call: Call) -> None:
        text, gives = self.call_text(call), call.gives
        self.seconds += call.seconds
        self.values.declare_the_initialized()
        if call.result is None:
            raise NoProgram(f"{call.function} is still running on a thread of its own as the test fails")
        if isinstance(call.signature.result, Struct) and call.place:
            self.add(f"{self.values.lvalue(call.place, call.signature.result)} = {text};")
        elif gives in self._last_use and gives.value is not None:
            hint = c_text.name_after(gives.type.name) if isinstance(gives.type, Pointer) else "result"
            self.values.keep(gives, text, hint)
        elif call.is_optional:
            self.add(f"ASSUME({text} {'!=' if call.was_refused else '=='} 0);")
        elif gives in self._failure.required and isinstance(gives.type, Int) and not call.was_refused:
            self.add(f"STEP({text}, {self.values.convert(self._failure.required[gives], gives.type)});")
        else:
            self.add(f"{text};")

    def _store(self, start: str, data: bytes) -> None:
        require_no_secret(data)
        if len(set(data)) == 1:
            self.add(f"memset({start}, {data[0]:#x}, {number(len(data))});")
        elif len(literal := c_text.quoted(data[:LONGEST_LITERAL])) <= LONGEST_LITERAL:
            self.add(f"memcpy({start}, {literal}, {number(len(data))});")
        else:
            self.add(f'load_file({start}, {number(len(data))}, "{self._files.with_data("bytes", data)}", 0);')

    def _path(self, path: str) -> str:
        return c_text.quoted(self._files.relative(path).encode(errors="surrogateescape"))


def _keeps_nothing(function: object) -> bool:
    """Whether it names nothing but its own arguments."""
    code = getattr(function, "__code__", None)
    return bool(code and not code.co_names and not code.co_freevars)
