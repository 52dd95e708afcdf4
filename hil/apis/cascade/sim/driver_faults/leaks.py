"""Leaks on error paths, on the less usual ways to succeed, and on the EPs."""

from collections.abc import Callable
from typing import Any

from hil.agent.view import View
from hil.apis.cascade.names import Err
from hil.apis.cascade.sim.device import Channel, Device
from hil.apis.cascade.sim.driver_faults.shared import GET, INVOKE, QUERY, SET, on_lost_client, on_refusal
from hil.apis.cascade.sim.fabric import Fabric
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.service import Service, Session
from hil.sim.memory import PAGE
from hil.sim.mutant import Change, fault, result_of
from hil.sim.process import SimProcess

Leak = Callable[[Fabric, SimProcess], None]


def _heap(_fabric: Fabric, process: SimProcess) -> None:
    process.memory.allocate(PAGE)


def _thread(_fabric: Fabric, process: SimProcess) -> None:
    process.threads += 1


def _file(_fabric: Fabric, process: SimProcess) -> None:
    process.open_files += 1


def _device_memory(fabric: Fabric, process: SimProcess) -> None:
    """Only counted, since thousands of blocks would slow every look-up. It comes back when the process ends."""
    memory = fabric.memory(process.board)
    size = min(2 * PAGE, memory.capacity - memory.used)
    memory.used += size

    def give_back() -> None:
        memory.used -= size

    process.at_exit.append(give_back)


def _here(leak: Leak) -> Callable[[Firmware], None]:
    return lambda firmware: leak(firmware.fabric, firmware.process)


def _on_ep(leak: Leak, session: Session) -> None:
    if (process := session.service.process).alive:
        leak(session.service.fabric, process)


def _on_first_ep(leak: Leak) -> Callable[[Firmware], None]:
    def leak_there(firmware: Firmware) -> None:
        if firmware.device and firmware.device.sessions:
            _on_ep(leak, firmware.device.sessions[0])

    return leak_there


def _on_success(function: str, effect: Callable[[Firmware], None], when: Callable[..., object]) -> Change:
    """`when` gets the function's arguments."""

    def call(real: Any, firmware: Firmware, *arguments: Any) -> Any:
        result = real(firmware, *arguments)
        if when(*arguments):
            effect(firmware)
        return result

    return Firmware, function, call


def _always(*_arguments: object) -> bool:
    return True


def _has_positions(_number: int, parameters: View, *_: object) -> bool:
    return bool(parameters.u32PositionNum)


def _is_a_batch(_number: int, parameters: View, *_: object) -> bool:
    return bool(parameters.stSubnNetBatchInvokeParam.stInvokeParam.u32BatchN > 1)


def _has_several_nodes(_number: int, _ep: int, description: View) -> bool:
    return bool(description.u32LinklistCount > 1)


def _has_read_function(_number: View, _attributes: View, function: object, *_: object) -> bool:
    return function is not None


def _dead_client_keeps_memory(session: Session) -> None:
    if not session.rc.alive:
        _on_ep(_device_memory, session)


def _silent_client_keeps_thread(session: Session) -> None:
    if session.rc.alive:
        _on_ep(_thread, session)


def _later_eps_keep_memory(_result: None, device: Device, channel: Channel) -> None:
    for session in device.sessions[1 : len(channel.inputs)]:
        _on_ep(_device_memory, session)


def _open_channels_keep_files(_result: None, device: Device) -> None:
    for session in device.sessions if device.channels else ():
        _on_ep(_file, session)


def _stop_with_a_client_keeps_thread(real: Any, service: Service) -> None:
    if service.session:
        _on_ep(_thread, service.session)
    real(service)


LEAKS = (
    fault(
        "bad-header-leaks-a-file",
        "CAS-ERR-005",
        on_refusal(_here(_file), "GetOfflineStaticInfo", code=Err.MODEL_CORRUPTED),
    ),
    fault("missing-model-leaks-heap", "CAS-END-001", on_refusal(_here(_heap), "CreateCHN", code=Err.FILE_OPERATION)),
    fault(
        "foreign-model-leaks-device-memory",
        "CAS-ERR-005",
        on_refusal(_here(_device_memory), "CreateCHN", code=Err.MISMATCH_MODEL),
    ),
    fault(
        "damaged-model-leaks-ep-memory",
        "CAS-ERR-005",
        on_refusal(_on_first_ep(_device_memory), "CreateCHN", code=Err.MODEL_CORRUPTED),
    ),
    fault("full-table-leaks-a-file", "CAS-ERR-005", on_refusal(_here(_file), "CreateCHN", code=Err.NOMEM)),
    fault(
        "too-few-eps-leak-a-thread", "CAS-ERR-005", on_refusal(_here(_thread), "CreateDevice", code=Err.NO_ENOUGH_EP)
    ),
    fault("oversized-device-leaks-a-file", "CAS-ERR-005", on_refusal(_here(_file), "CreateDevice", code=Err.NOMEM)),
    fault("refused-list-leaks-heap", "CAS-ERR-005", on_refusal(_here(_heap), SET, GET, code=Err.INVALID_PARAM)),
    fault(
        "bad-subnet-leaks-ep-heap", "CAS-ERR-005", on_refusal(_on_first_ep(_heap), INVOKE, code=Err.INVALID_SUBNET_ID)
    ),
    fault("timeout-leaks-a-thread", "CAS-HB-009", on_refusal(_here(_thread), code=Err.TIMEOUT)),
    fault("query-leaks-an-ep-file", "CAS-END-003", _on_success(QUERY, _on_first_ep(_file), _always)),
    fault("positions-leak-heap", "CAS-END-003", _on_success(INVOKE, _here(_heap), _has_positions)),
    fault("batch-leaks-ep-memory", "CAS-END-003", _on_success(INVOKE, _on_first_ep(_device_memory), _is_a_batch)),
    fault("chained-read-leaks-ep-heap", "CAS-END-003", _on_success(GET, _on_first_ep(_heap), _has_several_nodes)),
    fault("read-function-leaks-heap", "CAS-END-001", _on_success("CreateCHN", _here(_heap), _has_read_function)),
    fault("later-eps-leak-channel-memory", "CAS-END-001", result_of(Device, "free_inputs", _later_eps_keep_memory)),
    fault("open-channel-leaks-an-ep-file", "CAS-END-002", result_of(Device, "disconnect", _open_channels_keep_files)),
    fault("killed-client-leaks-ep-memory", "CAS-SVC-012", on_lost_client(_dead_client_keeps_memory)),
    fault("silent-client-leaks-an-ep-thread", "CAS-HB-007", on_lost_client(_silent_client_keeps_thread)),
    fault("stop-with-a-client-leaks-a-thread", "CAS-SVC-005", (Service, "stop", _stop_with_a_client_keeps_thread)),
)
