"""Builds a program, and runs it where the test ran."""

import re
import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hil.agent.abi import Interface
from hil.agent.link import library_flags
from hil.bench.api import Api
from hil.bench.hardware import Hardware
from hil.bench.native import NativeSimulation
from hil.board.base import Executable, Source
from hil.config.schema import SdkConfig
from hil.errors import ProductFailure
from hil.repro.checks import GOT
from hil.repro.failure import NoProgram
from hil.repro.program import Program
from hil.toolchain import CompileError, Toolchain

SOURCE, BINARY = "repro.c", "repro"
_STRICT = ("-Wall", "-Werror", "-fno-builtin")
_WARNING = re.compile(r"\[-Werror(?:=|,-W)([\w+=-]+)\]")
_SLOWER, _SPARE_TIME = 5, 30.0


@dataclass(frozen=True)
class Trial:
    program: Program
    status: int | None
    """None if it did not end."""
    output: str

    @property
    def shows_the_failure(self) -> bool:
        said = re.search(rf"(?m){GOT}(.*)$", self.output)
        is_the_same = bool(said and self.program.got in ("", said[1].strip()))
        return is_the_same and (self.status == 1 or (self.status or 0) > 128)


class Trials(ABC):
    def __init__(self, toolchain: Toolchain, interface: Interface, scratch: Path, patience: float) -> None:
        """`patience` is the most that a call may take."""
        self._toolchain, self._scratch, self._patience = toolchain, scratch, patience
        self.headers = interface.headers
        self._flags = [*_STRICT, *toolchain.include_flags]
        self._libraries = library_flags(toolchain, interface)
        self.count = 0

    @property
    def build_command(self) -> str:
        compiler = shlex.split(self._toolchain.sdk.cc or "")[0]
        return shlex.join([compiler, *self._toolchain.flags, *self._flags, SOURCE, "-o", BINARY, *self._libraries])

    def run(self, program: Program) -> Trial:
        self.count += 1
        program = self._build(program)
        return Trial(program, *self._run(program, _SLOWER * program.seconds + self._patience + _SPARE_TIME))

    def _build(self, program: Program) -> Program:
        """A test may pass what a header forbids, such as NULL, and the compiler is then told to let that be."""
        while True:
            (source := self._scratch / SOURCE).write_text(program.source)
            try:
                arguments: list[str | Path] = [*self._flags, source, "-o", self._scratch / BINARY, *self._libraries]
                self._toolchain.run(arguments, "the program", "")
                return program
            except CompileError as error:
                warnings = dict.fromkeys(_WARNING.findall(error.output))
                pragmas = [f'#pragma GCC diagnostic ignored "-W{name.rstrip("=")}"\n' for name in warnings]
                if not (new := "".join(pragma for pragma in pragmas if pragma not in program.source)):
                    raise NoProgram(error.cause.replace(f"{self._scratch}/", "")) from None
                title, _, rest = program.source.partition("\n")
                program = replace(program, source=f"{title}\n{new}{rest}")

    @abstractmethod
    def _run(self, program: Program, timeout: float) -> tuple[int | None, str]: ...


class OnBoards(Trials):
    def __init__(self, bench: Hardware, api: Api, scratch: Path) -> None:
        assert bench.toolchain
        bench.toolchain.require_compiler("a reproducer")
        timeouts = [bench.config.call_timeout, *(model.config.timeout for model in bench.models.values())]
        super().__init__(bench.toolchain, bench.agent_build.interface, scratch, max(timeouts))
        self.headers = tuple(name for name in bench.agent_build.headers.names[1:-1] or self.headers)
        self._bench, self._api = bench, api

    def _run(self, program: Program, timeout: float) -> tuple[int | None, str]:
        """In a fresh folder each time. Its files are links, so that none is sent twice."""
        bench, rc = self._bench, self._bench.real_rc
        bench.recover()
        bench.reset()
        bench.state.clear()
        try:
            self._api.serve_as_usual(bench)
        except ProductFailure as failure:
            raise NoProgram(f"the EPs cannot be served as usual: {failure}") from None
        bench.deploy_libraries(rc)
        kept, folder = rc.path("repro/files"), rc.path("repro/run")
        sent: list[tuple[Source, str]] = [(Executable((self._scratch / BINARY).read_bytes()), f"{kept}/{BINARY}")]
        script = [shlex.join(["rm", "-rf", folder]), shlex.join(["mkdir", "-p", folder]), shlex.join(["cd", folder])]
        for name, file in program.files.items():
            if file.model:
                bench.model(file.model)
            elif file.content is not None:
                sent.append((file.content, f"{kept}/{name}"))
            script.append(shlex.join(["mkdir", "-p", f"./{Path(name).parent}"]))
            script.append(shlex.join(["ln", "-s", file.on_board or f"{kept}/{name}", f"./{name}"]))
        rc.put_all(sent)
        rc.run("&&".join(dict.fromkeys(script)), check=True)
        with rc.start(rc.program(f"{kept}/{BINARY}"), name="reproducer", cwd=folder) as process:
            return process.returncode if process.ended_within(timeout) else None, process.log


class OnTheSimulator(Trials):
    def __init__(self, api: Api, settings: Mapping[str, int], interface: Interface, scratch: Path) -> None:
        self._simulation, sdk = NativeSimulation(api, settings), scratch / "sdk"
        self._simulation.write_sdk(sdk, "cc")
        config = SdkConfig.model_validate(
            {"cc": "cc", "include": "sdk/include", "lib": "sdk/lib"}, context=str(scratch)
        )
        super().__init__(Toolchain(config, scratch), interface, scratch, 0)

    @property
    def build_command(self) -> str:
        return super().build_command.replace(f"{self._scratch}/", "")

    def _run(self, program: Program, timeout: float) -> tuple[int | None, str]:
        shutil.rmtree(folder := self._scratch / "run", ignore_errors=True)
        write_files(folder, program)
        return self._simulation.run([str(self._scratch / BINARY)], folder, self._scratch / "sdk", timeout)


def write_files(folder: Path, program: Program) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in program.files.items():
        if file.is_copied and file.content is not None:
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content if isinstance(file.content, bytes) else file.content.read_bytes())
