"""Builds a program, and runs it where the test ran."""

import re
import shlex
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hil.agent.link import library_flags
from hil.agent.operations import FaultSwitched, Signalled
from hil.board.process import Process
from hil.repro.body import GO
from hil.repro.checks import GOT
from hil.repro.failure import NoProgram
from hil.repro.program import MAIN, Program, name_of
from hil.repro.stages import Stage
from hil.toolchain import CompileError

SOURCE = f"{MAIN}.c"
_STRICT = ("-Wall", "-Werror", "-fno-builtin")
_WARNING = re.compile(r"\[-Werror(?:=|,-W)([\w+=-]+)\]")
_SLOWER, _SPARE_TIME = 5, 30.0


@dataclass(frozen=True)
class Trial:
    program: Program
    status: int | None
    """None if it did not end."""
    output: str
    runs: int = 1
    failed_runs: int = 1
    """Of a program that is handed over: how often it was run, and showed the failure."""

    @property
    def shows_the_failure(self) -> bool:
        said = re.search(rf"(?m){GOT}(.*)$", self.output)
        is_the_same = bool(said and self.program.got in ("", said[1].strip()))
        return is_the_same and (self.status == 1 or (self.status or 0) > 128)


class Trials:
    def __init__(self, stage: Stage) -> None:
        self._stage, toolchain = stage, stage.toolchain
        self._flags = [*_STRICT, *toolchain.include_flags]
        self._libraries = library_flags(toolchain, stage.interface)
        self.count = 0

    def build_commands(self, program: Program) -> list[str]:
        toolchain = self._stage.toolchain
        start = [shlex.split(toolchain.sdk.cc or "")[0], *toolchain.flags, *self._flags]
        lines = (
            shlex.join([*start, f"{name}.c", "-o", name, *self._libraries]) for name in map(name_of, program.sources)
        )
        return [line.replace(f"{self._stage.scratch}/", "") for line in lines]

    @property
    def has_good_libraries(self) -> bool:
        return bool(self._stage.good_libraries)

    def tells_bad_from_good(self, program: Program) -> Trial | None:
        """Its trial, if it shows the failure, and passes with the good libraries where there are such."""
        trial = self.run(program)
        is_fair = trial.shows_the_failure and not (
            self.has_good_libraries and self.run(program, is_good=True).status != 0
        )
        return trial if is_fair else None

    def run(self, program: Program, *, is_good: bool = False) -> Trial:
        self.count += 1
        program = replace(program, sources={part: self._build(part, text) for part, text in program.sources.items()})
        stage, timeout = self._stage, _SLOWER * program.seconds + self._stage.patience + _SPARE_TIME
        with stage.set_for(program), ExitStack() as running:
            services = {board: running.enter_context(stage.start(board, name_of(board))) for board in program.services}
            if services:
                stage.await_served(services.values())
            main = running.enter_context(stage.start(None, MAIN, is_good=is_good))
            for number, step in enumerate(program.steps, 1):
                stage.clock.wait_until(partial(_has_asked, main, number), timeout)
                if main.ended or not _has_asked(main, number):
                    break
                if isinstance(step, FaultSwitched):
                    running.enter_context(stage.fault(step.name))
                elif isinstance(step, Signalled) and step.process:
                    services[step.process.board].signal(step.name)
                stage.touch(f"{GO}{number}")
            return Trial(program, main.returncode if main.ended_within(timeout) else None, main.log)

    def _build(self, part: str, source: str) -> str:
        """A test may pass what a header forbids, such as NULL, and the compiler is then told to let that be."""
        binary = self._stage.scratch / name_of(part)
        while True:
            (file := Path(f"{binary}.c")).write_text(source)
            try:
                self._stage.toolchain.run([*self._flags, file, "-o", binary, *self._libraries], "the program", "")
                return source
            except CompileError as error:
                warnings = dict.fromkeys(_WARNING.findall(error.output))
                pragmas = [f'#pragma GCC diagnostic ignored "-W{name.rstrip("=")}"\n' for name in warnings]
                if not (new := "".join(pragma for pragma in pragmas if pragma not in source)):
                    raise NoProgram(error.cause.replace(f"{self._stage.scratch}/", "")) from None
                title, _, rest = source.partition("\n")
                source = f"{title}\n{new}{rest}"


def _has_asked(program: Process, step: int) -> bool:
    """Or never will."""
    return f"touch {GO}{step}\n" in program.log or program.ended
