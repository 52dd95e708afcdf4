"""What each call changes, by the document. One that is not listed, such as CreateDevice, may change anything."""

from hil.agent.effects import Effect
from hil.apis.cascade.names import PREFIX

EFFECTS = {
    PREFIX + "GetOfflineStaticInfo": Effect(changes=(2,)),
    PREFIX + "CreateCHN": Effect(changes=(0,)),
    PREFIX + "DestroyCHN": Effect(changes=(0,)),
    PREFIX + "SubNetInvoke": Effect(changes=(1, 2)),
    PREFIX + "QueryRemoteInputBufInfo": Effect(changes=(2,), joins=(0, 2)),  # the EP's buffers are the channel's
    PREFIX + "SetRemoteInputBuf": Effect(changes=(2,)),
    PREFIX + "GetRemoteInputBuf": Effect(changes=(2,)),
    "MI_IPU_GetSubNetDesc": Effect(changes=(1,)),
    "MI_IPU_GetInOutTensorDesc": Effect(changes=(1,)),
    "MI_SYS_MMA_Alloc": Effect(changes=(3,)),
    "MI_SYS_MMA_Free": Effect(changes=(1,)),
    "MI_SYS_Mmap": Effect(changes=(2,), joins=(0, 2)),
    "MI_SYS_Munmap": Effect(changes=(0,)),
    "MI_SYS_FlushInvCache": Effect(changes=(0,), only_contents=True),
}
