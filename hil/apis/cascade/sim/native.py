"""The simulated SDK for real C programs, and the EPs that serve them."""

from hil.apis.cascade.names import INTERFACE, PREFIX
from hil.apis.cascade.sim import demos
from hil.bench.simulated import SimBench
from hil.sim.native.process import NativeProcess
from hil.sim.native.sdk import NativeSdk
from hil.sim.native.server import Admit
from hil.sim.process import SimProcess

_BASICS = """#ifndef TRUE
#define TRUE 1
#define FALSE 0
#endif
typedef unsigned char MI_U8, MI_BOOL;
typedef unsigned short MI_U16;
"""
# The example client uses these names, and the document does not define them.
_CLIENT = """#include <time.h>
#define ALIGN_SIZE 256
#define ALIGN_UP(n, unit) ((n) + ((unit) - (n) % (unit)) % (unit))
typedef enum { EN_INPUT_BUF, EN_OUTPUT_BUF } EN_IpuBufType;
typedef struct {
    MI_U32 u32Nbatch, u32LoopCount, u32IpuAffinity, u32SubNetInvoke, u32SubNetId;
    MI_S32 s32TaskPrio;
    char *InputPath, *ModelPath;
} IpuClientTestParam_t;
typedef struct {
    void *pInTensorVA, *pOutTensorVA;
    MI_PHY u64InTensorPA, u64OutTensorPA;
    MI_U32 u32InTensorSize, u32OutTensorSize;
} IpuClientRunbufInfo_t;
typedef struct {
    __typeof__(((MI_IPU_BatchInvokeParam_t *)0)->astArrayTensors) astArrayTensors;
    MI_U32 u32InCnt, u32OutCnt;
} IpuClientTensorAddrInfo_t;
"""
SDK = NativeSdk(
    libraries={"mi_ipu": "MI_IPU_", "mi_sys": "MI_SYS_"},
    headers=dict.fromkeys((*INTERFACE.headers, "ipu_service.h"), "") | {"mi_sys.h": _BASICS, "ipu_client.h": _CLIENT},
)


def serve_eps(bench: SimBench) -> Admit:
    """Each EP is served until a real program takes its place there, which waits until no RC is using it."""
    serving = {board.name: SimProcess(bench.sim_boards[board.name], "service") for board in bench.eps}
    for process in serving.values():
        demos.service(process, [])

    def admit(process: NativeProcess, function: str) -> bool:
        wants_an_ep = function == PREFIX + "RunService" and not process.placed
        if not (
            name := next(iter(serving), None) if wants_an_ep else process.board if process.board in serving else None
        ):
            return True
        if serving[name].library.service.session:
            return False
        serving.pop(name).exit(0)
        process.host, process.board, process.placed = bench.sim_boards[name], name, True
        return True

    return admit
