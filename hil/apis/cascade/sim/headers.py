"""The simulated SDK's declarations. What the document leaves open is laid out here by choice."""

from collections.abc import Mapping

from hil.agent.abi import Abi, array
from hil.apis.cascade import names
from hil.sim.headers import CHAR, INT, U8, U16, U32, U64, Headers, pointer

MAX_SUBNETS, MAX_BATCH_TENSORS = 4, 64


def declare(settings: Mapping[str, int]) -> Abi:
    h = Headers()
    socs, tensors, nodes = (settings[name] for name in (names.MAX_SOCS, names.MAX_TENSORS, names.MAX_NODES))
    h.define(**{names.MAX_SOCS: socs, names.MAX_TENSORS: tensors, names.MAX_NODES: nodes, names.LOCAL_BUFFER: 0})
    h.define(MI_SUCCESS=0, **{code.c_name: code.value for code in names.Err})
    for name, kind in {"MI_S32": INT, "MI_U32": U32, "MI_U64": U64, "MI_PHY": U64, "MI_IPU_CHN": U32}.items():
        h.typedef(name, kind)
    _declare_ipu(h, tensors)
    mode = h.enum(names.WORK_MODE, **{names.RC_MODE: 0, names.EP_MODE: 1})
    reserve = array(U32, 8)
    info = h.struct(names.STATIC_INFO, u32SocNum=U32, u64OfflineModelSize=U64, au32VariableBufferSize=array(U32, socs))
    device = h.struct(
        names.DEVICE_ATTRIBUTES,
        u32SocNum=U32,
        au32MaxVariableBufSize=array(U32, socs),
        stIPUDevAttr=h.abi.type("MI_IPU_DevAttr_t"),
        au32Reserve=reserve,
    )
    position = h.struct(names.POSITION, u32OutIndex=U32, u64OffsetByBytes=U64)
    invoke = h.struct(
        names.INVOKE_PARAMETERS,
        stSubnNetBatchInvokeParam=h.abi.type("MI_IPU_SubNetBatchInvokeParam_t"),
        pstPosition=pointer(position),
        u32PositionNum=U32,
    )
    service = h.struct(
        names.SERVICE_CONFIG,
        u32MaxWorkThread=U32,
        u32PcieId=U32,
        u32HeartbeatTimeoutCountThreshold=U32,
        s32HeartbeatTimeoutMs=INT,
        au32Reserve=reserve,
    )
    remote = h.struct(names.TENSOR_DESC, u64TensorBufSize=U64, phyTensorAddr=U64)
    inputs = h.struct(names.INPUT_DESC, u32TensorCount=U32, astInputTensroDesc=array(remote, tensors))
    node = h.struct(names.LINKLIST_NODE, phySrcAddr=U64, phyDstAddr=U64, u64TransferSize=U64)
    transfer = h.struct(names.TRANSFER_DESC, u32LinklistCount=U32, astTransferLinklist=array(node, nodes))
    reader, text = h.callback("SerializedReadFunc", INT, pointer(), INT, INT, pointer(CHAR)), pointer(CHAR)
    channel, runtime = h.abi.type(names.CHANNEL_ATTRIBUTES), h.abi.type(names.RUNTIME_INFO)
    for name, parameters in {
        "GetOfflineStaticInfo": (reader, text, pointer(info)),
        "CreateDevice": (pointer(device), reader, text, mode),
        "CreateCHN": (pointer(U32), pointer(channel), reader, text, mode),
        "SubNetInvoke": (U32, pointer(invoke), pointer(runtime), U32, mode),
        "QueryRemoteInputBufInfo": (U32, U32, pointer(inputs)),
        "SetRemoteInputBuf": (U32, U32, pointer(transfer)),
        "GetRemoteInputBuf": (U32, U32, pointer(transfer)),
        "DestroyCHN": (U32, mode),
        "DestroyDevice": (mode,),
        "RunService": (pointer(service, const=True),),
        "StopService": (),
    }.items():
        h.function(names.PREFIX + name, INT, *parameters)
    _declare_system(h)
    return h.abi


def _declare_ipu(h: Headers, tensors: int) -> None:
    h.struct("MI_IPU_DevAttr_t", u32MaxVariableBufSize=U32, u32CoreMask=U32)
    h.struct(names.CHANNEL_ATTRIBUTES, u32SubNetId=U32, u32InputBufDepth=U32, u32OutputBufDepth=U32, u32BatchMax=U32)
    h.struct(names.RUNTIME_INFO, u64IpuTime=U64, u64BandWidth=U64, u64BandWidthRead=U64, u64BandWidthWrite=U64)
    described = array(h.struct("MI_IPU_TensorDesc_t", s32AlignedBufSize=INT), tensors)
    sides = h.struct(
        "MI_IPU_SubNet_InputOutputDesc_t",
        u32InputTensorCount=U32,
        u32OutputTensorCount=U32,
        astMI_InputTensorDescs=described,
        astMI_OutputTensorDescs=described,
    )
    subnet = h.struct("MI_IPU_SubNetDesc_t", stSubNetInputOutputDesc=sides)
    model = h.struct("MI_IPU_ModelDesc_t", u32SubNetNum=U32, astSubNetDesc=array(subnet, MAX_SUBNETS))
    tensor = h.struct("MI_IPU_Tensor_t", ptTensorData=array(pointer(), 2), phyTensorAddr=array(U64, 2))
    batch = h.struct(
        "MI_IPU_BatchInvokeParam_t",
        u32BatchN=U32,
        s32TaskPrio=INT,
        u32IpuAffinity=U32,
        astArrayTensors=array(tensor, MAX_BATCH_TENSORS),
    )
    batch_mode = h.enum("MI_IPU_BatchMode_e", **{names.BATCH_MODE: 0})
    h.struct("MI_IPU_SubNetBatchInvokeParam_t", eBatchMode=batch_mode, stInvokeParam=batch)
    h.function("MI_IPU_GetSubNetDesc", INT, U32, pointer(model))
    h.function("MI_IPU_GetInOutTensorDesc", INT, U32, pointer(sides))


def _declare_system(h: Headers) -> None:
    h.function("MI_SYS_Init", INT, U16)
    h.function("MI_SYS_Exit", INT, U16)
    h.function("MI_SYS_MMA_Alloc", INT, U16, pointer(U8), U32, pointer(U64))
    h.function("MI_SYS_MMA_Free", INT, U16, U64)
    h.function("MI_SYS_Mmap", INT, U64, U32, pointer(pointer()), U8)
    h.function("MI_SYS_Munmap", INT, pointer(), U32)
    h.function("MI_SYS_FlushInvCache", INT, pointer(), U32)
