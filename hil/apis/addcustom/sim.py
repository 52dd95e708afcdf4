"""A simulated sample and toolkit: the scripts' checks and messages, and the tiled half-precision pipeline."""

import getopt
import random
import re
import struct
from collections import deque
from collections.abc import Mapping, Sequence

from hil.apis.addcustom.binding import DATA_FILES, TILING_SAMPLE, halves
from hil.bench.api import Api
from hil.bench.simulated import ROOT, SimBench
from hil.sim.applets import Program
from hil.sim.board import program_script
from hil.sim.headers import Headers
from hil.sim.process import SimProcess

LENGTH, TILE, QUEUE_DEPTH = 8 * 2048, 128, 2
HOME = "/home/simulated"
_INSTALLED = "vendors/customize/op_api/lib/libcust_opapi.so"


def _pack(values: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(values)}e", *values)


class Sample:
    def __init__(self, settings: Mapping[str, int]) -> None:
        self.plain_310 = bool(settings["addcustom_plain_310"])
        self._random = random.Random(0)
        self._installed_for: set[str] = set()

    def kernel_folder(self) -> str:
        return f"KernelLaunch/{TILING_SAMPLE}" if self.plain_310 else "KernelLaunch"

    def outline(self) -> bytes:
        return b"// Simulated.\nKernelAdd: Init, Process; CopyIn -> VECIN -> Compute -> VECOUT -> CopyOut\n"

    def tiling(self) -> bytes:
        return b"// Simulated.\nTiling: totalLength, tileNum\n"

    def knows(self, mode: str, soc: str) -> bool:
        return mode in ("cpu", "sim", "npu") and bool(re.fullmatch(r"Ascend(310B[1-4]|310P[13]|910\w+)", soc))

    def raises_exception(self, mode: str) -> bool:
        return self.plain_310 and mode == "npu"

    def exception_code(self) -> int:
        return 507015

    def draw(self) -> list[float]:
        return [1 + 99 * self._random.random() for _ in range(LENGTH)]

    def compute(self, x: Sequence[float], y: Sequence[float]) -> list[float]:
        return [a + b for a, b in zip(x, y, strict=True)]

    def kernel(self, x: Sequence[float], y: Sequence[float]) -> list[float]:
        """Tile by tile. Compute runs when the queue is full, so it trails CopyIn as on the chip."""
        z: list[float] = []
        queue: deque[tuple[Sequence[float], Sequence[float]]] = deque()
        for start in range(0, len(x), TILE):
            queue.append((x[start : start + TILE], y[start : start + TILE]))
            while len(queue) == QUEUE_DEPTH or (queue and start + TILE >= len(x)):
                z += self.compute(*queue.popleft())
        return z

    def announce(self, process: SimProcess, wrong: int) -> int:
        process.print(f"error ratio: {wrong / LENGTH:.4f}")
        process.print("test pass" if wrong <= LENGTH // 1000 else "[ERROR] result error")
        return int(wrong > LENGTH // 1000)

    def add(self, process: SimProcess, mode: str) -> int:
        inputs = [_pack(self.draw()) for _ in "xy"]
        x, y = map(halves, inputs)
        if failed := self.raises_exception(mode):
            process.complain(f"main.cpp:1 aclError:{self.exception_code()}")
        z = _pack([0] * LENGTH if failed else self.kernel(x, y))
        for name, data in zip(DATA_FILES, (*inputs, z), strict=True):
            process.write_file(name, data)
        return self.announce(
            process, sum(abs(c - a - b) > 1e-3 * (a + b) for a, b, c in zip(x, y, halves(z), strict=True))
        )

    def launch_kernel(self, process: SimProcess, arguments: list[str]) -> int:
        options = dict(getopt.getopt(arguments, "r:v:i:")[0])
        if not self.knows(mode := options.get("-r", ""), options.get("-v", "")):
            return self.refuse(process)
        return self.add(process, mode)

    def refuse(self, process: SimProcess) -> int:
        process.print("ERROR: unknown run mode or SoC")
        return 255

    def build(self, process: SimProcess, _arguments: list[str]) -> int:
        runner = re.search(rb"run=(\S+);", process.read_file("build.sh") or b"")
        package = program_script("addcustom-install", runner[1].decode().strip("'") if runner else "hil-sim-run")
        return int(not process.write_file("build_out/custom_opp_simulated.run", package))

    def install(self, process: SimProcess, _arguments: list[str]) -> int:
        self._installed_for.add(process.environment.get("ASCEND_OPP_PATH", ""))
        process.print("SUCCESS")
        return 0

    def invoke(self, process: SimProcess, _arguments: list[str]) -> int:
        if process.environment.get("ASCEND_OPP_PATH", "") not in self._installed_for:
            process.complain(f"cannot find {_INSTALLED}")
            return 1
        return self.add(process, "npu")


def _show_environment(process: SimProcess, _arguments: list[str]) -> int:
    process.print(f"HOME={HOME}")
    return 0


def simulate(api: Api, settings: Mapping[str, int]) -> SimBench:
    sample, full = Sample(settings), not settings["addcustom_least_bench"]
    tools: dict[str, Program] = {
        "addcustom-kernel": sample.launch_kernel,
        "addcustom-build": sample.build,
        "addcustom-install": sample.install,
        "addcustom-invoke": sample.invoke,
        "command": lambda _process, _arguments: 0,  # every tool is there
        "env": _show_environment,
    }
    tree: dict[str, bytes | str] = {
        "cann/version.cfg": b"# Simulated.\n",
        f"sample/{sample.kernel_folder()}/run.sh": "addcustom-kernel",
        f"sample/{sample.kernel_folder()}/add_custom.cpp": sample.outline(),
        "sample/FrameworkLaunch/AddCustom/build.sh": "addcustom-build",
        "sample/FrameworkLaunch/AddCustom/build_out/custom_opp_earlier.run": "addcustom-install",
        "sample/FrameworkLaunch/AddCustom/op_host/add_custom_tiling.h": sample.tiling(),
        "sample/FrameworkLaunch/AclNNInvocation/run.sh": "addcustom-invoke",
    }
    own = {"sample": f"{ROOT}/sample", "cann": f"{ROOT}/cann", "plain_310": sample.plain_310, "install": full}
    return SimBench(
        api,
        Headers().abi,
        lambda _: None,
        tools=tools,
        tree=tree,
        settings=own | {"modes": ["cpu", "sim", "npu"] if full else ["npu"]},
    )
