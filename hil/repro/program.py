"""Writes repro.c from some of a test's operations."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hil.agent.abi import Int, Pointer, Struct
from hil.agent.claims import AnyOf, Claim, Compares, Returns, Steady
from hil.agent.memory import CHECKSUM
from hil.agent.operations import (
    Allocate,
    Assume,
    Call,
    Callback,
    Command,
    Errno,
    Fill,
    Inspect,
    Load,
    Operation,
    Read,
    Repeat,
    Store,
    Wait,
    Write,
)
from hil.agent.traced import Constant, Ref, Source
from hil.bench.base import Bench
from hil.repro import c_text
from hil.repro.checks import GOT, Checks, watch_for
from hil.repro.failure import Failure, NoProgram, source_given, sources_of
from hil.repro.files import File, Files, require_no_secret
from hil.repro.selection import refs_of
from hil.repro.statements import Statement, counting, number, render, rolled
from hil.repro.values import LONGEST_LITERAL, Values, callback_head

_HELPERS = Path(__file__).with_name("helpers.c").read_text().strip().split("\n\n")[1:]
_SYSTEM_HEADERS = {
    "errno.h": "errno",
    "poll.h": "poll",
    "signal.h": "signal",
    "stddef.h": "offsetof",
    "stdint.h": r"u?int\d+_t",
    "stdio.h": "printf|f?puts",
    "stdlib.h": "exit|calloc|system|atexit",
    "string.h": "memset|memcpy|memcmp|strcmp",
    "unistd.h": "alarm|_exit",
}
_SIMULATED_HANG = 3  # seconds; a simulated call takes no real time
_RESERVED = {
    "main",
    "report",
    "errno",
    "stdin",
    "stdout",
    "stderr",
    "signal",
    "exit",
    "system",
    "poll",
    "unix",
    "linux",
}


@dataclass(frozen=True)
class Program:
    source: str
    files: dict[str, File]
    got: str
    """How its line `got:` goes on where the firmware fails as it did in the test. Empty if that can vary."""
    seconds: float
    """The longest that it can take."""

    @property
    def lines(self) -> int:
        return self.source.count("\n")


def write_program(bench: Bench, headers: Sequence[str], title: str, failure: Failure, kept: list[Operation]) -> Program:
    return _Writer(bench, failure, kept).program(headers, title)


class _Writer:
    def __init__(self, bench: Bench, failure: Failure, kept: list[Operation]) -> None:
        self._bench, self._failure, self._claim, self._kept = bench, failure, failure.claim, kept
        self._statements: list[Statement] = []
        self._files = Files(bench, kept)
        self._values = Values(self._files, self._statements)
        givers = {source: each for each in kept if (source := source_given(each))}
        self._checks = Checks(self._values, self._files, failure.elsewhere | givers)
        self._claimed = set(sources_of(self._claim))
        self._last_claimed = next((each for each in reversed(kept) if source_given(each) in self._claimed), None)
        self._tidying = [call for call in failure.afterwards if all(ref.source in givers for ref in refs_of(call))]
        self._last_use: dict[Source, int] = dict.fromkeys(self._claimed, len(kept))
        self._changed_at: dict[Source, list[int]] = {}
        self._overrun: set[Source] = set()
        for at, each in enumerate([*kept, *self._tidying]):
            self._note_uses(at, each, givers)
        self._assumed: set[Source] = set()
        self._functions: list[list[str]] = []
        self._got, self._seconds = "", 0.0

    def program(self, headers: Sequence[str], title: str) -> Program:
        self._write_all()
        body = render(rolled(self._statements, self._values.variable("i")), _Taken(self._bench))
        self._functions += [self._callback(*entry) for entry in self._values.callbacks.items()]
        code = "\n\n".join(["\n".join(lines) for lines in (*self._functions, ["int main(void)", "{", *body, "}"])])
        helpers = [each for each in _HELPERS if re.search(rf"\b{_name_of(each)}\(", code)]
        code = "\n\n".join([*helpers, code])
        includes = [f'#include "{name}"' for name in headers]
        includes += [
            f"#include <{name}>" for name, words in _SYSTEM_HEADERS.items() if re.search(rf"\b({words})\b", code)
        ]
        source = "\n".join([f"/* {title.replace('*/', '* /').replace('/*', '/ *')} */", *includes, "", code, ""])
        return Program(source, self._files.used, self._got, self._seconds)

    def _note_uses(self, at: int, operation: Operation, givers: dict[Source, Operation]) -> None:
        for ref in refs_of(operation):
            self._last_use[ref.source] = max(at, self._last_use.get(ref.source, 0))
            if isinstance(block := givers.get(ref.source), Allocate):
                if not isinstance(operation, Read | Inspect):
                    self._changed_at.setdefault(ref.source, []).append(at)
                size = getattr(operation, "size", 0) or len(getattr(operation, "data", None) or b"")
                if ref.offset + size > block.type.size:
                    self._overrun.add(ref.source)

    def _write_all(self) -> None:
        kept = set(self._kept)
        loops = {
            next((inner for inner in each.body if inner in kept), None): each
            for each in self._kept
            if isinstance(each, Repeat)
        }
        fails_in_a_loop = bool(self._kept) and isinstance(self._kept[-1], Repeat)
        watch = watch_for(self._claim, self._patience()) if isinstance(self._claim, Returns) else None
        is_armed = False
        start = 0
        for at, operation in enumerate(self._kept):
            is_the_loop = fails_in_a_loop and loops.get(operation) is self._kept[-1]
            if watch and not is_armed and (is_the_loop or operation is self._last_claimed or not self._last_claimed):
                self._values.declare_the_initialized()
                self._statements += watch.arming
                is_armed = True
            if operation in loops:
                self._values.declare_all()
                start = len(self._statements)
            if isinstance(operation, Repeat):
                self._repeat(start, operation, at)
                continue
            if is_armed and isinstance(operation, Call) and isinstance(self._claim, Returns) and self._claim.hung:
                self._add(f"alarm({self._patience()});")
            self._write(at, operation)
            if fails_in_a_loop and not watch and operation is self._last_claimed:
                self._check_in_a_loop()
        if watch:
            self._functions.append(watch.handler)
            self._got = watch.got
            self._statements += [Statement(f'fputs("{GOT}just that\\n", stderr);'), Statement(watch.ending)]
        elif fails_in_a_loop:
            self._statements += [Statement('puts("every round was as expected");'), Statement("return 0;")]
        else:
            self._check_and_end()

    def _patience(self) -> int:
        assert isinstance(self._claim, Returns)
        timeout = self._claim.call.timeout if self._claim.call else 0
        return _SIMULATED_HANG if self._bench.simulated else math.ceil(timeout or self._bench.config.call_timeout)

    def _check_and_end(self) -> None:
        check, failed = self._checks.of(self._claim), self._values.variable("failed")
        self._statements += [
            *check.before,
            Statement(f"int {failed} = {_negated(check.holds)};", failed),
            Statement(check.report),
        ]
        self._got = check.got
        for call in self._tidying:
            self._add(f"{self._call_text(call)};")
        self._add(f"return {failed};")

    def _check_in_a_loop(self) -> None:
        check = self._checks.of(self._claim)
        self._statements += check.before
        self._statements.append(
            Statement(f"if ({_negated(check.holds)})", body=(Statement(check.report), Statement("return 1;")))
        )

    def _repeat(self, start: int, loop: Repeat, at: int) -> None:
        """What comes later may use the block's variables, and then its last round stands outside the loop."""
        body = self._statements[start:]
        inside = {source for each in loop.body if (source := source_given(each))}
        is_needed_later = at < len(self._kept) - 1 and any(self._last_use.get(source, 0) > at for source in inside)
        counted = counting(self._values.variable("turn"), loop.rounds - is_needed_later, body)
        self._statements[start:] = [counted, *body * is_needed_later] if body else []
        self._seconds += loop.rounds * sum(each.seconds + 1e-4 for each in loop.body if isinstance(each, Call))

    def _write(self, at: int, operation: Operation) -> None:
        values = self._values
        match operation:
            case Allocate():
                values.allocate(operation, is_overrun=operation.gives in self._overrun)
            case Write(address=address, type=kind, bits=bits, value=operand, data=data):
                value = values.convert(operand, kind)
                if not values.initialize(address, kind, bits, value):
                    target = values.lvalue(address, kind, bits)
                    self._add(f"{target} = {value};") if target else self._store(values.address(address), data)
            case Store(address=address, data=data):
                self._store(values.address(address), data)
            case Fill(address=address, size=size, pattern=pattern):
                if pattern and sum(map(len, pattern.parts)) > 1:
                    self._store(values.address(address), pattern.take(size))
                else:
                    byte = f"{pattern.take(1)[0]:#x}" if pattern else "0"
                    self._add(f"memset({values.address(address)}, {byte}, {number(size)});")
            case Load(address=address, size=size, path=path, offset=offset):
                self._add(
                    f"load_file({values.address(address)}, {number(size)}, {self._path(path)}, {number(offset)});"
                )
            case Read():
                self._read(at, operation)
            case Inspect(address=address, size=size, gives=gives) if _is_summed(self._claim, gives):
                name = values.expressions[gives] = values.variable("sum")
                self._add(f"unsigned {name} = checksum_of({values.address(address)}, {number(size)});", name)
            case Errno(gives=gives, value=given):
                values.keep(gives, "errno", "error") if gives else self._add(f"errno = {given};")
            case Call():
                self._call(operation)
            case Assume(sources=sources):
                if new := [
                    source for source in sources if source not in self._assumed and source in values.expressions
                ]:
                    self._assumed.update(new)
                    self._add(f"ASSUME({' && '.join(f'{values.expressions[each]} == {each.value}' for each in new)});")
            case Wait(seconds=seconds):
                self._add(f"poll(NULL, 0, {math.ceil(seconds * 20) * 100}); /* the test waited here */")
                self._seconds += 2 * seconds + 0.1
            case Command(line=line):
                require_no_secret(command := self._files.relative(line).encode(errors="surrogateescape"))
                self._add(f"if (system({c_text.quoted(command)}) == -1) return 2;")

    def _read(self, at: int, read: Read) -> None:
        if not (place := self._values.lvalue(read.address, read.gives.type, read.bits)):
            raise NoProgram("the test reads a bit field through a cast")
        block = read.address.source if isinstance(read.address, Ref) else None
        changes = self._changed_at.get(block, []) if block in self._values.blocks and block else [at + 1]
        if any(at < change <= self._last_use.get(read.gives, 0) for change in changes):
            self._values.keep(read.gives, place, "value")
        else:
            self._values.expressions[read.gives] = f"({place})" if place[0] == "*" else place

    def _call(self, call: Call) -> None:
        text, gives = self._call_text(call), call.gives
        is_claimed = gives in self._claimed
        self._seconds += call.seconds
        self._values.declare_the_initialized()
        if call.result is None and not is_claimed:
            raise NoProgram(f"{call.function} is still running on a thread of its own as the test fails")
        if isinstance(call.signature.result, Struct) and call.place:
            self._add(f"{self._values.lvalue(call.place, call.signature.result)} = {text};")
        elif isinstance(self._claim, Returns) and is_claimed:
            self._add(f"{text};")
        elif gives in self._last_use and gives.value is not None:
            hint = c_text.name_after(gives.type.name) if isinstance(gives.type, Pointer) else "result"
            self._values.keep(gives, text, hint)
        elif call.is_optional:
            self._add(f"ASSUME({text} {'!=' if call.was_refused else '=='} 0);")
        elif gives.equals is not None and isinstance(gives.type, Int) and not call.was_refused:
            self._add(f"STEP({text}, {self._values.convert(gives.equals, gives.type)});")
        else:
            self._add(f"{text};")

    def _call_text(self, call: Call) -> str:
        kinds = call.signature.parameters
        arguments = [self._values.convert(*pair) for pair in zip(call.arguments, kinds, strict=True)]
        for at in range(call.signature.fixed or len(kinds), len(kinds)):  # after the dots, nothing converts them
            if isinstance(kinds[at], Int) and (kinds[at].size > 4 or isinstance(call.arguments[at], Ref)):
                arguments[at] = f"({kinds[at].name})({arguments[at]})"
        function = call.function
        if isinstance(call.pointer, Ref):
            function = self._values.convert(call.pointer, call.pointer.source.type)
        elif call.pointer and not isinstance(call.pointer, Constant):
            raise NoProgram("the test calls an address that hil cannot follow")
        return f"{function}({', '.join(arguments)})"

    def _callback(self, callback: Callback, name: str) -> list[str]:
        signature = callback.signature
        parameters = list(getattr(callback.function, "c_parameters", ())) or [
            f"argument{at + 1}" for at in range(len(signature.parameters))
        ]
        if in_c := getattr(callback.function, "in_c", None):
            body = in_c(self._path)
        elif not callback.acts and not signature.result.size:
            body = []
        elif (
            not callback.acts
            and len(callback.results) == 1
            and isinstance(only := next(iter(callback.results)), int | float | None)
        ):
            body = [f"return {self._values.convert(only, signature.result)};".replace("\x02", "")]
        else:
            raise NoProgram(
                "the test passes a callback that is written in Python, and does more than return one number"
            )
        return [callback_head(name, signature, parameters), "{", *(f"    {line}" for line in body), "}"]

    def _store(self, start: str, data: bytes) -> None:
        require_no_secret(data)
        if len(set(data)) == 1:
            self._add(f"memset({start}, {data[0]:#x}, {number(len(data))});")
        elif len(literal := c_text.quoted(data[:LONGEST_LITERAL])) <= LONGEST_LITERAL:
            self._add(f"memcpy({start}, {literal}, {number(len(data))});")
        else:
            self._add(f'load_file({start}, {number(len(data))}, "{self._files.with_data("bytes", data)}", 0);')

    def _path(self, path: str) -> str:
        return c_text.quoted(self._files.relative(path).encode(errors="surrogateescape"))

    def _add(self, text: str, declares: str = "") -> None:
        self._values.declare_the_initialized()
        self._statements.append(Statement(text, declares))


class _Taken:
    def __init__(self, bench: Bench) -> None:
        self._abi = bench.abi

    def __contains__(self, name: object) -> bool:
        abi = self._abi
        return any(name in names for names in (_RESERVED, abi.functions, abi.constants, abi.types, abi.literals))


def _name_of(helper: str) -> str:
    found = re.search(r"(\w+)\(", re.sub(r"/\*.*\*/", "", helper))
    assert found
    return found[1]


def _is_summed(claim: Claim, look: Source) -> bool:
    if isinstance(claim, AnyOf):
        return any(_is_summed(each, look) for each in claim.claims)
    if isinstance(claim, Compares):
        return look.type is CHECKSUM and look in sources_of(claim)
    return isinstance(claim, Steady) and claim.look is look


def _negated(condition: str) -> str:
    """Text in quotes may hold anything, so a condition with such is left whole."""
    signs = re.findall(r" (==|!=|<=?|>=?|&&|\|\|) ", condition)
    if signs in (["=="], ["!="]) and '"' not in condition:
        return condition.replace(f" {signs[0]} ", " != " if signs == ["=="] else " == ")
    return f"!({condition})"
