"""Simulated programs that take the options of the SDK's two examples, and print the lines that tests look for."""

import getopt
from itertools import accumulate

from hil.agent.journal import CallContext
from hil.apis.cascade import names
from hil.errors import ProductFailure
from hil.sim.agent import SimAgent
from hil.sim.process import Blocked, SimProcess

_COMPLAINTS = {"CreateDevice": "Fail to Create Device"}


class _Failed(Exception):
    pass


def service(process: SimProcess, arguments: list[str]) -> int | None:
    threads = int(dict(getopt.getopt(arguments, "t:")[0]).get("-t", 0))
    agent = SimAgent(process, CallContext(60, process.clock))
    process.print(f"IPU Service starting with thread number: {threads}")
    agent.call("MI_SYS_Init", 0)
    config = agent.new(names.SERVICE_CONFIG, u32MaxWorkThread=threads)

    def leave(result: int) -> None:
        process.print("Failed to start EP service" if result else "Service exited cleanly")
        process.exit(255 if result else 0)

    result = getattr(process.library, names.PREFIX + "RunService")(config)
    if isinstance(result, Blocked):
        result.on_return = leave
    else:
        leave(result)
    return None


def client(process: SimProcess, arguments: list[str]) -> int:
    options = dict(getopt.getopt(arguments, "m:i:l:")[0])
    agent = SimAgent(process, CallContext(60, process.clock))
    undo: list[tuple[object, ...]] = []

    def call(function: str, *values: object) -> None:
        if result := agent.call(function if function.startswith("MI_") else names.PREFIX + function, *values):
            process.print(f"{_COMPLAINTS.get(function, f'{function} failed')}, ret={result}")
            raise _Failed(result & 255)

    try:
        call("MI_SYS_Init", 0)
        call("GetOfflineStaticInfo", None, options["-m"], info := agent.new(names.STATIC_INFO))
        device = {"u32SocNum": info.u32SocNum, "au32MaxVariableBufSize": list(info.au32VariableBufferSize)}
        call("CreateDevice", device, None, None, 0)
        undo.append(("DestroyDevice", 0))
        call("CreateCHN", channel := agent.new("MI_IPU_CHN"), {"u32BatchMax": 1}, None, options["-m"], 0)
        undo.append(("DestroyCHN", channel.value, 0))
        call("MI_IPU_GetInOutTensorDesc", channel.value, sides := agent.new("MI_IPU_SubNet_InputOutputDesc_t"))
        inputs = [each.s32AlignedBufSize for each in sides.astMI_InputTensorDescs][: sides.u32InputTensorCount]
        outputs = [each.s32AlignedBufSize for each in sides.astMI_OutputTensorDescs][: sides.u32OutputTensorCount]
        total, physical, virtual = sum(inputs + outputs), agent.new("MI_PHY"), agent.new_for("MI_SYS_Mmap", 2)
        call("MI_SYS_MMA_Alloc", 0, None, total, physical)
        call("MI_SYS_Mmap", physical.value, total, virtual, True)
        agent.load(virtual.value, sum(inputs), options["-i"])
        call("MI_SYS_FlushInvCache", virtual.value, total)
        starts = accumulate((inputs + outputs)[:-1], initial=physical.value)
        batch = {"u32BatchN": 1, "astArrayTensors": [{"phyTensorAddr": [start]} for start in starts]}
        runtime = agent.new(names.RUNTIME_INFO)
        for loop in range(int(options.get("-l", "1"), 16)):
            call("SubNetInvoke", channel.value, {"stSubnNetBatchInvokeParam": {"stInvokeParam": batch}}, runtime, 0, 0)
            process.print(f"Run model {options['-m']} loop{loop} success, invoke time: {runtime.u64IpuTime} us")
        process.print(f"cycles={runtime.u64IpuTime}us")
    except _Failed as failure:
        return int(failure.args[0])
    except ProductFailure:  # it crashed or hung inside the library
        return process.returncode or 1
    finally:
        while undo and process.alive:
            function, *values = undo.pop()
            agent.call(names.PREFIX + str(function), *values)
    return 0
