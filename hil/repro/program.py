"""Writes repro.c from some of a test's operations, and a program for each service that it needs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hil.agent.claims import Alike, AnyOf, Claim, Compares, Returns, Steady
from hil.agent.memory import CHECKSUM
from hil.agent.operations import Allocate, Call, Command, Event, Inspect, Operation, Put, Read, Repeat, Write, refs_of
from hil.bench.base import Bench
from hil.repro.body import Body
from hil.repro.checks import GOT, Checks, watch_for
from hil.repro.failure import Failure, source_given, sources_of
from hil.repro.files import File, Files
from hil.repro.statements import Statement, render, rolled

MAIN = "repro"
_HELPERS = Path(__file__).with_name("helpers.c").read_text().strip().split("\n\n")[1:]
_SYSTEM_HEADERS = {
    "errno.h": "errno",
    "poll.h": "poll",
    "signal.h": "signal|kill",
    "stddef.h": "offsetof",
    "stdint.h": r"u?int\d+_t",
    "stdio.h": "printf|f?puts",
    "stdlib.h": "exit|calloc|system|atexit",
    "string.h": "memset|memcpy|memcmp|strcmp|strncpy",
    "sys/wait.h": "wait",
    "unistd.h": "alarm|_exit|access|fork|pause",
}
_SIMULATED_HANG = 3  # seconds; a simulated call takes no real time
_RESERVED = "main report errno stdin stdout stderr signal exit system poll wait pause access unix linux"


@dataclass(frozen=True)
class Program:
    sources: dict[str, str]
    """Of MAIN, and of each service by its board's name."""
    files: dict[str, File]
    steps: Sequence[Event]
    """It asks for each in turn."""
    last_commands: Sequence[Command | Put]
    """What puts the RC back as it was."""
    got: str
    """How its line `got:` goes on where the firmware fails as it did in the test. Empty if that can vary."""
    seconds: float
    """About how long it takes."""

    @property
    def source(self) -> str:
        return self.sources[MAIN]

    @property
    def lines(self) -> int:
        return self.source.count("\n")

    @property
    def services(self) -> list[str]:
        return [board for board in self.sources if board != MAIN]


def name_of(part: str) -> str:
    """Of the file for one of `Program.sources`, without its ending."""
    return part if part == MAIN else "service-" + re.sub(r"[^\w-]", "_", part)


def write_program(bench: Bench, headers: Sequence[str], title: str, failure: Failure, kept: list[Operation]) -> Program:
    files = Files(bench, kept)
    main = _Main(bench, files, failure, kept)
    sources = {MAIN: _source(bench, headers, title, main.body, main.functions)}
    for board, operations in failure.services.items():
        *first, serving = operations
        assert isinstance(serving, Call)
        body = Body(files, operations, (), failure)
        for each in first:
            body.write(each)
        body.add(f"if ({body.call_text(serving)} != 0) return 2;")
        body.add("for (;;) pause(); /* in case that returns while it serves */")
        sources[board] = _source(bench, headers, f"Run this on {board} in place of its usual service.", body, [])
    return Program(sources, files.used, main.body.steps, failure.last_commands, main.got, main.body.seconds)


class _Main:
    """The operations, with the check of the claim in its place among them."""

    def __init__(self, bench: Bench, files: Files, failure: Failure, kept: list[Operation]) -> None:
        self._bench, self._claim, self._kept = bench, failure.claim, kept
        claimed = set(sources_of(self._claim))
        self._last_claimed = next((each for each in reversed(kept) if source_given(each) in claimed), None)
        self._failing_loop = kept[-1] if kept and isinstance(kept[-1], Repeat) else None
        self._tidying = _tidying(kept, failure.afterwards)
        is_checked_at_the_end = not (self._failing_loop or isinstance(self._claim, Returns))
        operations = [*kept, *self._tidying] if is_checked_at_the_end else kept
        self.body = Body(files, operations, claimed, failure)
        givers = {source: each for each in failure.record if (source := source_given(each))}
        self._checks = Checks(self.body.values, files, givers)
        self.functions: list[list[str]] = []
        self.got = ""
        self._write_operations()
        if is_checked_at_the_end:
            self._check_and_end()

    def _write_operations(self) -> None:
        body, kept, claim = self.body, set(self._kept), self._claim
        loops = [each for each in self._kept if isinstance(each, Repeat)]
        openings = {next((inner for inner in loop.body if inner in kept), None): loop for loop in loops}
        watch = watch_for(claim, self._patience(claim)) if isinstance(claim, Returns) else None
        is_armed, start = False, 0
        for operation in self._kept:
            is_last = operation is self._last_claimed
            opens_the_failing_loop = self._failing_loop and openings.get(operation) is self._failing_loop
            if watch and not is_armed and (is_last or opens_the_failing_loop or not self._last_claimed):
                for text in watch.arming:
                    body.add(text)
                is_armed = True
            if operation in openings:
                body.values.declare_all()
                start = len(body.statements)
            if is_armed and isinstance(operation, Call) and isinstance(claim, Returns) and claim.hung:
                body.add(f"alarm({self._patience(claim)});")
            if isinstance(operation, Repeat):
                body.repeat(start, operation, is_last=operation is self._failing_loop)
            elif watch and is_last and isinstance(operation, Call):
                body.add(f"{body.call_text(operation)};")
            elif isinstance(operation, Inspect) and _is_summed(claim, operation):
                body.add_checksum(operation)
            elif isinstance(operation, Inspect) and isinstance(claim, Alike) and operation.gives in sources_of(claim):
                body.add_copy(operation)
            else:
                body.write(operation)
            if self._failing_loop and is_last and not watch:
                self._check_in_a_loop()
        if watch:
            self.functions, self.got = [watch.handler], watch.got
            body.add(f'fputs("{GOT}just that\\n", stderr);')
            body.add(watch.ending)
        elif self._failing_loop:
            body.add('puts("every round was as expected");')
            body.add("return 0;")

    def _patience(self, claim: Returns) -> int:
        calls = [claim.call] if claim.call else [each for each in self._kept if isinstance(each, Call)]
        timeout = max((call.timeout or self._bench.config.call_timeout for call in calls), default=1)
        return _SIMULATED_HANG if self._bench.simulated else math.ceil(timeout)

    def _check_and_end(self) -> None:
        body = self.body
        check, failed = self._checks.of(self._claim), body.values.variable("failed")
        body.statements += check.before
        body.add(f"int {failed} = {_negated(check.holds)};", failed)
        body.add(check.report)
        for each in self._tidying:
            body.add(f"{body.call_text(each)};") if isinstance(each, Call) else body.write(each)
        body.add(f"return {failed};")
        self.got = check.got

    def _check_in_a_loop(self) -> None:
        check = self._checks.of(self._claim)
        failing = Statement(f"if ({_negated(check.holds)})", body=(Statement(check.report), Statement("return 1;")))
        self.body.statements += [*check.before, failing]


def _tidying(kept: list[Operation], afterwards: list[Operation]) -> list[Operation]:
    """The calls after the failure for which the program has all that they take, and what makes their arguments."""
    there, possible = set(map(source_given, kept)), []
    for each in afterwards:
        if isinstance(each, Allocate | Write | Read | Call) and all(ref.source in there for ref in refs_of(each)):
            possible.append(each)
            there.add(None if isinstance(each, Call) else source_given(each))
    used = {ref.source for each in possible if isinstance(each, Call) for ref in refs_of(each)}
    return [
        each
        for each in possible
        if isinstance(each, Call)
        or source_given(each) in used
        or (isinstance(each, Write) and next(refs_of(each)).source in used)
    ]


def _source(bench: Bench, headers: Sequence[str], title: str, body: Body, functions: list[list[str]]) -> str:
    abi = bench.abi
    taken = {*_RESERVED.split(), *abi.functions, *abi.constants, *abi.types, *abi.literals}
    main = ["int main(void)", "{", *render(rolled(body.statements, body.values.variable("i")), taken), "}"]
    callbacks = [body.callback(*entry) for entry in body.values.callbacks.items()]
    code = "\n\n".join("\n".join(lines) for lines in (*functions, *callbacks, main))
    code = "\n\n".join([*(each for each in _HELPERS if re.search(rf"\b{_defined_by(each)}\(", code)), code])
    words = set(re.findall(r"\w+", re.sub(r'"(\\.|[^"\\])*"|/\*.*?\*/', "", code)))
    includes = [f'#include "{name}"' for name in headers]
    includes += [
        f"#include <{name}>" for name, used in _SYSTEM_HEADERS.items() if any(map(re.compile(used).fullmatch, words))
    ]
    return "\n".join([f"/* {title.replace('*/', '* /').replace('/*', '/ *')} */", *includes, "", code, ""])


def _defined_by(helper: str) -> str:
    found = re.search(r"(\w+)\(", re.sub(r"/\*.*\*/", "", helper))
    assert found
    return found[1]


def _is_summed(claim: Claim, look: Inspect) -> bool:
    if isinstance(claim, AnyOf):
        return any(_is_summed(each, look) for each in claim.claims)
    if isinstance(claim, Compares):
        return look.gives.type is CHECKSUM and look.gives in sources_of(claim)
    return isinstance(claim, Steady) and claim.value is look.gives


def _negated(condition: str) -> str:
    """Text in quotes may hold anything, so a condition with such is left whole."""
    signs = re.findall(r" (==|!=|<=?|>=?|&&|\|\|) ", condition)
    if signs in (["=="], ["!="]) and '"' not in condition:
        return condition.replace(f" {signs[0]} ", " != " if signs == ["=="] else " == ")
    return f"!({condition})"
