"""The C names that hil relies on. Each one appears in the API document; no value is assumed."""

from enum import Enum, auto

from hil.agent.abi import Interface

PREFIX = "MI_IPU_PCIECasWrapper_"
FIRST_FUNCTIONS = ("GetOfflineStaticInfo", "CreateDevice", "CreateCHN", "SubNetInvoke", "DestroyCHN", "DestroyDevice")
LATER_FUNCTIONS = ("QueryRemoteInputBufInfo", "SetRemoteInputBuf", "GetRemoteInputBuf", "RunService", "StopService")
"""New in version 1.1."""

WORK_MODE = "MI_IPU_PCIECasWorkMode_e"
STATIC_INFO = "MI_IPU_PCIECasOfflineModelStaticInfo_t"
DEVICE_ATTRIBUTES = "MI_IPU_PCIECasDevAttr_t"
POSITION = "MI_IPU_PCIECasPosition_t"
INVOKE_PARAMETERS = "MI_IPU_PCIECasSubNetBatchInvokeParam_t"
SERVICE_CONFIG = "MI_IPU_PCIECasServiceConfig_t"
TENSOR_DESC = "MI_IPU_PCIECasTensorDesc_t"
INPUT_DESC = "MI_IPU_PCIECasInputDesc_t"
LINKLIST_NODE = "MI_IPU_PCIECasTransferLinklist_t"
TRANSFER_DESC = "MI_IPU_PCIECasTransferDesc_t"
CHANNEL_ATTRIBUTES = "MI_IPUChnAttr_t"
RUNTIME_INFO = "MI_IPU_RuntimeInfo_t"

RC_MODE = "E_MI_IPU_PCIE_CAS_WORK_MODE_RC"
EP_MODE = "E_MI_IPU_PCIE_CAS_WORK_MODE_EP"
LOCAL_BUFFER = "E_MI_IPU_PCIE_CAS_LOCAL_VARIABLE_BUFFER_IDX"
BATCH_MODE = "E_IPU_BATCH_N_BUF_MODE"
MAX_SOCS = "SGS_MULTI_SOC_NUM"
MAX_TENSORS = "MI_IPU_MAX_TENSOR_CNT"
MAX_NODES = "MI_IPU_PCIE_CASCADE_MAX_LINKLIST_CNT"


class Err(Enum):
    """The error codes, in the order of the document's table. What a call returns is read by the headers' values."""

    INVALID_PARAM = auto()
    NOMEM = auto()
    NOBUF = auto()
    TIMEOUT = auto()
    PCIE_INIT_FAIL = auto()
    MISMATCH_MODEL = auto()
    INVALID_SOC_NUM = auto()
    RC_INVOKE_FAIL = auto()
    EP_INVOKE_FAIL = auto()
    FAIL = auto()
    FILE_OPERATION = auto()
    CONNECTION_FAIL = auto()
    MISMATCH_MSG = auto()
    CONNECTION_TIMEOUT = auto()
    RESPONSE_THREAD_FAIL = auto()
    NO_ENOUGH_EP = auto()
    INVALID_CHNID = auto()
    INVALID_SUBNET_ID = auto()
    MODEL_CORRUPTED = auto()
    MAP = auto()
    DEVICE_NOT_READY = auto()

    @property
    def c_name(self) -> str:
        return f"E_MI_IPU_PCIE_CAS_ERR_{self.name}"

    def __repr__(self) -> str:
        return self.name


LATER_CODES = (Err.INVALID_SUBNET_ID, Err.MODEL_CORRUPTED, Err.MAP, Err.DEVICE_NOT_READY)

INTERFACE = Interface(
    headers=("mi_sys.h", "mi_ipu.h", "mi_ipu_pcie_cascade_datatype.h", "mi_ipu_pcie_cascade.h"),
    libraries=("mi_ipu", "mi_sys"),
    functions=(
        *(PREFIX + name for name in FIRST_FUNCTIONS + LATER_FUNCTIONS),
        *("MI_IPU_GetInOutTensorDesc", "MI_IPU_GetSubNetDesc"),
        *("MI_SYS_Init", "MI_SYS_Exit", "MI_SYS_MMA_Alloc", "MI_SYS_MMA_Free"),
        *("MI_SYS_Mmap", "MI_SYS_Munmap", "MI_SYS_FlushInvCache"),
    ),
    types=(
        *(WORK_MODE, STATIC_INFO, DEVICE_ATTRIBUTES, POSITION, INVOKE_PARAMETERS, SERVICE_CONFIG),
        *(TENSOR_DESC, INPUT_DESC, LINKLIST_NODE, TRANSFER_DESC, CHANNEL_ATTRIBUTES, RUNTIME_INFO),
        *("MI_S32", "MI_U32", "MI_U64", "MI_PHY", "MI_IPU_CHN", "SerializedReadFunc"),
        *("MI_IPU_DevAttr_t", "MI_IPU_SubNetBatchInvokeParam_t", "MI_IPU_SubNet_InputOutputDesc_t"),
    ),
    constants=(
        *(RC_MODE, EP_MODE, LOCAL_BUFFER, BATCH_MODE, MAX_SOCS, MAX_TENSORS, MAX_NODES, "MI_SUCCESS"),
        *(code.c_name for code in Err),
    ),
)
