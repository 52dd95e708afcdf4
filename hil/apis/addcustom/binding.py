"""Run the sample's scripts in a scratch copy, and check their arithmetic independently."""

import posixpath
import re
import shlex
import struct
from functools import cached_property
from itertools import pairwise
from typing import Literal

from hil.bench.base import Bench
from hil.config.schema import BoardPath, CommandLine, Seconds, Section
from hil.errors import CommandTimeout, Hung, ProductFailure, UnfitBench, WrongData
from hil.text import last_lines
from hil.transport.base import Completed

DATA_FILES = ("input/input_x.bin", "input/input_y.bin", "output/output_z.bin")
TILING_SAMPLE = "AddKernelInvocationTilingNeo"
KERNEL_FOLDERS = ("KernelLaunch/AddCustom", "KernelLaunch", f"KernelLaunch/{TILING_SAMPLE}")
"""That of the study notes, and those of the published sample."""
_NOT_STARTED = (126, 127)  # the shell's statuses for a program that cannot run, or is missing
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_BUILD_TOOL = re.compile(r"(?m)^\s*\(?(cmake|make|python3)\s")
_HALF_STEP = 2**-10  # one unit in the last place, so that any rounding of the sum is right


class Settings(Section):
    sample: BoardPath
    """The AddCustomSample folder. It is copied, and never changed."""
    cann: BoardPath
    """The toolkit."""
    soc: str = "Ascend310B4"
    """Ascend, then the name that `npu-smi info` shows. The published scripts refuse a plain Ascend310."""
    modes: list[Literal["cpu", "sim", "npu"]] = ["cpu", "npu"]
    plain_310: bool = False
    """True for a chip with no letter after 310."""
    install: bool = False
    """Also build the framework project and install it, which changes the toolkit."""
    kernel: str | None = None
    """Default: the first of KERNEL_FOLDERS that holds add_custom.cpp."""
    framework: str = "FrameworkLaunch/AddCustom"
    invocation: str = "FrameworkLaunch/AclNNInvocation"
    tiling_header: str = "op_host/add_custom_tiling.h"
    kernel_command: CommandLine = "bash run.sh -r {mode} -v {soc}"
    build_command: CommandLine = "bash build.sh"
    invocation_command: CommandLine = "bash run.sh"
    timeout: Seconds = 1800
    """For each script."""


def halves(data: bytes) -> tuple[float, ...]:
    return struct.unpack_from(f"<{len(data) // 2}e", data)


class AddCustom:
    def __init__(self, bench: Bench) -> None:
        self.bench, self._board = bench, bench.rc
        self.settings: Settings = bench.settings

    @cached_property
    def scratch(self) -> str:
        """Also the scripts' HOME, since one of them empties a folder there."""
        folder = self._board.path("addcustom")
        for command in (
            ["rm", "-rf", folder],
            ["mkdir", "-p", self._board.workdir],
            ["cp", "-RL", self.settings.sample, folder],
        ):
            self._board.run(command, self.settings.timeout, check=True)
        return folder

    @cached_property
    def kernel(self) -> str:
        """The kernel's folder in the sample."""
        if self.settings.kernel is not None:
            return self.settings.kernel
        for folder in KERNEL_FOLDERS:
            if self._exists(f"{self.settings.sample}/{folder}/add_custom.cpp"):
                return folder
        cause = f"{self.settings.sample} has no add_custom.cpp in {' or '.join(KERNEL_FOLDERS)}"
        raise UnfitBench(cause, "check settings.sample, or add settings.kernel", board=self._board.name)

    @cached_property
    def _environment(self) -> dict[str, str]:
        cann = self.settings.cann
        own = {"HOME": self.scratch, "ASCEND_INSTALL_PATH": cann, "ASCEND_HOME_PATH": cann}
        own["ASCEND_OPP_PATH"] = f"{cann}/opp"
        # Python looks for the user's own packages under HOME, unless it is told where they are.
        usual = dict(re.findall(r"(?m)^(HOME|PYTHONUSERBASE)=(.+)", self._board.run(["env"], check=True).stdout))
        if "HOME" in usual and "PYTHONUSERBASE" not in usual:
            own["PYTHONUSERBASE"] = posixpath.join(usual["HOME"], ".local")
        return own

    def check_tools(self) -> None:
        """The toolkit, the sample, what starts its scripts, and the build tools that those scripts name."""
        board, settings = self._board, self.settings
        scripts = {self.kernel: settings.kernel_command}
        if settings.install:
            scripts |= {settings.framework: settings.build_command, settings.invocation: settings.invocation_command}
        for folder in (settings.cann, *(f"{settings.sample}/{folder}" for folder in scripts)):
            if not self._exists(folder):
                raise UnfitBench(f"there is no folder {folder}", "check the bench's settings", board=board.name)
        for folder, command in scripts.items():
            words, folder = shlex.split(command), f"{settings.sample}/{folder}"
            named = [word for word in words if word.endswith(".sh")]
            text = board.run(["cat", *named], cwd=folder).stdout
            shells = [word for word, following in pairwise(words) if following in named and word.endswith("bash")]
            for tool in dict.fromkeys([words[0], *shells, *_BUILD_TOOL.findall(text)]):
                if board.run(f"command -v {shlex.quote(tool)}", cwd=folder).returncode:
                    raise UnfitBench(f"the sample needs {tool}, which is missing", "install it", board=board.name)

    def names_in(self, path: str) -> set[str]:
        """The words of one of the sample's C++ files, without its comments."""
        source = self._board.read(f"{self.settings.sample}/{path}").decode(errors="replace")
        return set(re.findall(r"\w+", _COMMENT.sub(" ", source)))

    def script(self, folder: str, command: str | list[str]) -> Completed:
        """Data of an earlier run goes first, so that it cannot pass for this one's."""
        folder, env = f"{self.scratch}/{folder}", self._environment
        self._board.run(["rm", "-f", *(f"{folder}/{name}" for name in DATA_FILES)], check=True)
        try:
            done = self._board.run(
                shlex.split(command) if isinstance(command, str) else command,
                self.settings.timeout,
                cwd=folder,
                env=env,
            )
        except CommandTimeout as hang:
            raise Hung(hang.cause) from None
        if done.returncode in _NOT_STARTED:
            self.check_tools()  # a missing tool is no verdict on the sample
        return done

    def launch_kernel(self, mode: str, soc: str | None = None) -> Completed:
        words = [
            word.replace("{mode}", mode).replace("{soc}", soc or self.settings.soc)
            for word in shlex.split(self.settings.kernel_command)
        ]
        done = self.script(self.kernel, words)
        if not soc and self.settings.soc == "Ascend310" and mode in self.settings.modes and self.is_refusal(done):
            cause = f"the sample does not build for Ascend310:\n{last_lines(done.stdout + done.stderr)}"
            raise UnfitBench(cause, "set settings.soc to a name that its run.sh lists", board=self._board.name)
        return done

    def is_refusal(self, done: Completed) -> bool:
        """Whether the kernel's script itself said no, before it ran anything."""
        has_failed = done.returncode not in (0, *_NOT_STARTED) and "ERROR" in done.stdout + done.stderr
        return has_failed and not self._exists(f"{self.scratch}/{self.kernel}/{DATA_FILES[-1]}")

    def install(self) -> None:
        project = self.settings.framework
        self._board.run(["rm", "-rf", f"{self.scratch}/{project}/build_out"], check=True)  # it may hold an old package
        self.expect_success(self.script(project, self.settings.build_command), "")
        built = self._board.run(["ls", f"{self.scratch}/{project}/build_out"]).stdout.split()
        if not (packages := [name for name in built if name.endswith(".run")]):
            raise WrongData("the build left no .run package in build_out")
        self.expect_success(self.script(project, [f"build_out/{packages[0]}", "--quiet"]), "SUCCESS")

    def expect_success(self, done: Completed, words: str = "test pass") -> None:
        """The sample carries on after an aclError, so its status and its words are not enough."""
        output = done.stdout + done.stderr
        if done.returncode or words not in output or "aclError:" in output:
            raise ProductFailure(f"the script did not succeed (status {done.returncode}):\n{last_lines(output)}")

    def expect_sum(self, folder: str) -> None:
        """The sample's own check lets 16 wrong elements through."""
        read = [self._board.run(["cat", f"{self.scratch}/{folder}/{name}"]).stdout_bytes for name in DATA_FILES]
        if len(set(map(len, read))) != 1 or not read[0]:
            raise WrongData(f"x, y and z should be files of one size, and have {list(map(len, read))} bytes")
        if any(len(set(halves(data))) == 1 for data in read[:2]):
            raise WrongData("x or y has one value throughout, so z shows little of the sum")
        for index, (x, y, z) in enumerate(zip(*map(halves, read), strict=True)):
            if not abs(z - (x + y)) <= abs(x + y) * _HALF_STEP:
                raise WrongData(f"element {index} of z is wrong\n  expected: {x} + {y}\n  got:      {z}")

    def _exists(self, path: str) -> bool:
        return not self._board.run(["ls", "-d", path]).returncode
