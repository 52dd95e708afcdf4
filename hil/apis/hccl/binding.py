"""Write an operator definition, run the two steps of the build, and read what they generate."""

import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from hil.bench.base import Bench
from hil.config.schema import BoardPath, CommandLine, Section
from hil.errors import ProductFailure, UnfitBench, WrongData
from hil.text import last_lines
from hil.transport.base import Completed

RUNTIME_TYPE = "NNOPBASE_HCCL_SERVER_TYPE_"
_BUILD_TIMEOUT = 600
_DEFINITION = """#include "register/op_def_registry.h"
namespace ops {{
class HilProbe : public OpDef {{
public:
    explicit HilProbe(const char *name) : OpDef(name)
    {{
        Input("a").ParamType(REQUIRED).DataType({{ge::DT_FLOAT}}).Format({{ge::FORMAT_ND}});
        Output("b").ParamType(REQUIRED).DataType({{ge::DT_FLOAT}}).Format({{ge::FORMAT_ND}});
        Attr("group").AttrType(REQUIRED).{group_type}();
{statements}    }}
}};
OP_ADD(HilProbe);
{declarations}
}}
"""


class Settings(Section):
    cann: BoardPath
    """The toolkit, which holds include/ and lib64/."""
    op_build: BoardPath | None = None
    """Default: tools/opbuild/op_build in the toolkit."""
    cxx: CommandLine = "g++"
    socs: Annotated[list[str], Field(min_length=2, max_length=2)] = ["ascend910", "ascend910b"]
    """Two SoC names that the toolkit knows."""
    project: BoardPath | None = None
    """An operator project made by msOpGen."""

    @property
    def generator(self) -> str:
        return self.op_build or f"{self.cann}/tools/opbuild/op_build"


def server_type(kind: str, soc: str | None = None) -> str:
    """The call, as C++. `soc` is an expression."""
    return f"MC2().HcclServerType(HcclServerType::{kind}{'' if soc is None else f', {soc}'});"


@dataclass(frozen=True)
class Generated:
    source: str
    log: str

    def hands_list_to(self, function: str) -> bool:
        """Whether it is called with the list. Its declaration, which names both too, does not count."""
        return bool(re.search(rf"\b{function}\s*\([^;]*?,\s*hcclServerTypeList\s*[,)]", self.source))

    def items(self, name: str) -> list[str]:
        """Of the array or enum of this name."""
        if not (found := re.search(rf"\b{name}\b(?:\[\w*\] *=)?\s*\{{([^}}]*)\}}", self.source)):
            raise WrongData(f"the generated source has no {name}")
        return [item.strip().strip('"') for item in found[1].split(",") if item.strip()]

    @property
    def types(self) -> dict[str, str]:
        """The run-time type of each SoC. The two lists are parallel."""
        socs, kinds = self.items("socNameList"), self.items("hcclServerTypeList")
        if len(socs) != len(kinds):
            raise WrongData(f"the generated lists differ in length: {socs} and {kinds}")
        return {soc: kind.removeprefix(RUNTIME_TYPE) for soc, kind in zip(socs, kinds, strict=True)}


class Hccl:
    def __init__(self, bench: Bench) -> None:
        self.bench, self._host, self._folder = bench, bench.rc, bench.rc.path("hccl")
        self.settings: Settings = bench.settings
        self.socs, self._logs = self.settings.socs, f"{self._folder}/log"
        self._env = {
            "LD_LIBRARY_PATH": f"{self.settings.cann}/lib64",
            "ASCEND_SLOG_PRINT_TO_STDOUT": "1",
            "ASCEND_GLOBAL_LOG_LEVEL": "1",
            "ASCEND_PROCESS_LOG_PATH": self._logs,
        }

    def compile(self, statements: Sequence[str], *, declarations: str = "", group_type: str = "String") -> None:
        """Fails if the toolkit's headers do not take the definition."""
        self._host.run(["rm", "-rf", self._folder], check=True)
        self._host.run(["mkdir", "-p", f"{self._folder}/out"], check=True)
        if not (done := self._compile(statements, declarations, group_type)).returncode:
            return
        self.check_toolkit()
        raise ProductFailure(f"the operator definition does not compile:\n{last_lines(done.stderr)}")

    def check_toolkit(self) -> None:
        """A definition without the calls under test shows whether the compiler and the toolkit work at all."""
        if (plain := self._compile([], "", "String")).returncode:
            cause = f"`{self.settings.cxx}` cannot compile an operator:\n{last_lines(plain.stdout + plain.stderr)}"
            raise UnfitBench(cause, "check settings.cann and settings.cxx", board=self._host.name)

    def check_generator(self) -> None:
        """The shell's statuses for a program that is missing, cannot run, or lacks a library."""
        if (done := self.run_generator()).returncode in (126, 127):
            cause = f"{self.settings.generator} does not run:\n{last_lines(done.stderr)}"
            raise UnfitBench(cause, "check settings.cann and settings.op_build", board=self._host.name)

    def run_generator(self, *calls: str, group_type: str = "String") -> Completed:
        configs = [f'AICore().AddConfig("{soc}");' for soc in self.socs]
        self.compile([*configs, 'MC2().HcclGroup("group");', *calls], group_type=group_type)
        command = [self.settings.generator, f"{self._folder}/libascend_all_ops.so", f"{self._folder}/out"]
        return self._host.run(command, _BUILD_TIMEOUT, cwd=self._folder, env=self._env)

    def build(self, *calls: str) -> Generated:
        """An operator for both SoCs, with these calls."""
        done = self.run_generator(*calls)
        generated = self._host.run(["cat", f"{self._folder}/out/aclnn_hil_probe.cpp"])
        if done.returncode or generated.returncode:
            raise ProductFailure(
                f"op_build exited with status {done.returncode}:\n{last_lines(done.stderr + generated.stderr)}"
            )
        return Generated(generated.stdout, done.stdout + done.stderr + self._log_files())

    def _log_files(self) -> str:
        """The toolkit is asked to print its log, but no document says that op_build does."""
        if self._host.run(["ls", self._logs]).returncode:
            return ""
        with tempfile.TemporaryDirectory() as copy:
            self._host.get(self._logs, copy)
            return "".join(path.read_text(errors="replace") for path in Path(copy).rglob("*") if path.is_file())

    def _compile(self, statements: Sequence[str], declarations: str, group_type: str) -> Completed:
        body, cann = "".join(f"        {line}\n" for line in statements), self.settings.cann
        text = _DEFINITION.format(statements=body, declarations=declarations, group_type=group_type)
        source = self._host.write(f"{self._folder}/probe.cpp", text.encode())
        flags = ["-fPIC", "-shared", "-std=c++11", "-D_GLIBCXX_USE_CXX11_ABI=0", f"-I{cann}/include", f"-L{cann}/lib64"]
        command = [*shlex.split(self.settings.cxx), source, *flags, "-lexe_graph", "-lregister", "-ltiling_api"]
        return self._host.run([*command, "-o", f"{self._folder}/libascend_all_ops.so"], _BUILD_TIMEOUT, env=self._env)
