"""The simulated SDK's declarations."""

from hil.agent.abi import Abi, array
from hil.apis.nnie.binding import CODES, ERROR, NO_DRIVER, PREFIX
from hil.sim.headers import CHAR, INT, U16, U32, U64, Headers, pointer

_IDS = (
    *(0x03, 0x04, 0x05, 0x06, 0x08, 0x09, 0x0C, 0x10),
    *(0x11, 0x12, 0x40, 0x41, 0x42, 0x01, 0x02, 0x07),
    *(0x0D, 0x0E, 0x0F, 0x43, 0x44, 0x45),
)


def declare() -> Abi:
    h = Headers()
    h.define(HI_SUCCESS=0, SVP_NNIE_MAX_NET_SEG_NUM=8)
    h.define(**{ERROR + name: 0xA0338000 + number for name, number in zip(CODES, _IDS, strict=True)})
    h.define(**{NO_DRIVER: 0xA0028010})
    for name, kind in {"HI_S32": INT, "HI_U32": U32, "HI_U64": U64, "SVP_NNIE_HANDLE": INT}.items():
        h.typedef(name, kind)
    flag, core = h.enum("HI_BOOL", HI_FALSE=0, HI_TRUE=1), h.enum("SVP_NNIE_ID_E", SVP_NNIE_ID_0=0)
    blob_types = ("S32", "U8", "YVU420SP", "YVU422SP", "VEC_S32", "SEQ_S32")
    blob_type = h.enum("SVP_BLOB_TYPE_E", **{f"SVP_BLOB_TYPE_{name}": at for at, name in enumerate(blob_types)})
    net_type = h.enum(
        "SVP_NNIE_NET_TYPE_E",
        **{f"SVP_NNIE_NET_TYPE_{name}": at for at, name in enumerate(("CNN", "ROI", "RECURRENT"))},
    )
    memory = h.struct("SVP_MEM_INFO_S", u64PhyAddr=U64, u64VirAddr=U64, u32Size=U32)
    whc = h.struct("SVP_WHC_S", u32Width=U32, u32Height=U32, u32Chn=U32)
    shape = h.union("SVP_SHAPE_U", stWhc=whc, stSeq=h.struct("SVP_SEQ_S", u32Dim=U32, u64VirAddrStep=U64))
    blob = h.struct(
        "SVP_BLOB_S", enType=blob_type, u32Stride=U32, u64VirAddr=U64, u64PhyAddr=U64, u32Num=U32, unShape=shape
    )
    for name, same in {"SVP_SRC_MEM_INFO_S": memory, "SVP_SRC_BLOB_S": blob, "SVP_DST_BLOB_S": blob}.items():
        h.typedef(name, same)
    nodes = array(
        h.struct("SVP_NNIE_NODE_S", enType=blob_type, unShape=shape, u32NodeId=U32, szName=array(CHAR, 32)), 16
    )
    segment = h.struct(
        "SVP_NNIE_SEG_S", enNetType=net_type, u16SrcNum=U16, u16DstNum=U16, astSrcNode=nodes, astDstNode=nodes
    )
    model = h.struct("SVP_NNIE_MODEL_S", u32TmpBufSize=U32, u32NetSegNum=U32, astSeg=array(segment, 8), stBase=memory)
    rest = {"u32NetSegId": U32, "enNnieId": core, "stTmpBuf": memory, "stTskBuf": memory}
    control = h.struct("SVP_NNIE_FORWARD_CTRL_S", u32SrcNum=U32, u32DstNum=U32, **rest)
    box_control = h.struct("SVP_NNIE_FORWARD_WITHBBOX_CTRL_S", u32SrcNum=U32, u32DstNum=U32, u32ProposalNum=U32, **rest)
    blobs, given_memory, given_model = (pointer(kind, const=True) for kind in (blob, memory, model))
    for name, parameters in {
        "LoadModel": (given_memory, pointer(model)),
        "GetTskBufSize": (U32, U32, given_model, pointer(U32), U32),
        "Forward": (pointer(INT), blobs, given_model, blobs, pointer(control, const=True), flag),
        "ForwardWithBbox": (pointer(INT), blobs, blobs, given_model, blobs, pointer(box_control, const=True), flag),
        "Query": (core, INT, pointer(flag), flag),
        "UnloadModel": (pointer(model),),
        "AddTskBuf": (given_memory,),
        "RemoveTskBuf": (given_memory,),
    }.items():
        h.function(PREFIX + name, INT, *parameters)
    text = pointer(CHAR, const=True)
    for name in ("MmzAlloc", "MmzAlloc_Cached"):
        h.function(f"HI_MPI_SYS_{name}", INT, pointer(U64), pointer(pointer()), text, text, U32)
    h.function("HI_MPI_SYS_Init", INT)
    h.function("HI_MPI_SYS_MmzFlushCache", INT, U64, pointer(), U32)
    h.function("HI_MPI_SYS_MmzFree", INT, U64, pointer())
    return h.abi
