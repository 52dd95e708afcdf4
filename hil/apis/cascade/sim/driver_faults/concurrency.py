"""At the same time: state that threads or clients share without a lock. A caller on its own never sees these."""

from dataclasses import replace
from typing import Any

from hil.agent.view import View
from hil.apis.cascade.names import Err
from hil.apis.cascade.sim.device import Channel, Device, Node
from hil.apis.cascade.sim.driver_faults.shared import (
    ADMITS_TWO_CLIENTS,
    GET,
    INVOKE,
    QUERY,
    RACE_WINDOW,
    SET,
    TRACKS_CALLS,
    calls_under_way,
    clients,
    engine,
    first_bytes,
    fitted,
    one_in,
    recall,
    remember,
    spoiled,
    total_size,
)
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.service import Service, Session
from hil.sim.mutant import Change, crashes_when, fault, result_of
from hil.sim.process import Blocked, SimProcess


def _through_static[Value](process: SimProcess, value: Value, owner: object = None) -> Value:
    """Put a value in a variable of the process, or of this owner, and take out what is there a moment later."""
    remember(owner or process, "static variable", value)
    process.clock.sleep(RACE_WINDOW)
    found: Value = recall(owner or process, "static variable")
    return found


def _static_result(owner: type[Device | Firmware], method: str) -> Change:
    return result_of(owner, method, lambda result, this, *_: _through_static(this.process, result))


def _is_under_way(process: SimProcess, *functions: str) -> bool:
    return any(function in functions for function in calls_under_way(process))


def _static_descriptor_table(device: Device, session: Session, nodes: list[Node]) -> list[Node]:
    """There is a table for each EP."""
    return _through_static(device.process, nodes, session)


def _static_bounce_buffer(real: Any, device: Device, session: Session, nodes: list[Node], *, to_ep: bool) -> None:
    """Only a short read goes through it."""
    real(device, session, nodes, to_ep=to_ep)
    for _, target, size in () if to_ep else nodes[-1:]:
        if size <= 4096 and (window := device.memory.window(target, size)):
            window[:] = fitted(_through_static(device.process, bytes(window)), size)


def _read_aborts_write(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    """Both directions use one engine, which a read resets."""
    return first_bytes(nodes, total_size(nodes) // 2) if _is_under_way(device.process, GET) else nodes


def _destroy_flushes_the_queue(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    return [] if _is_under_way(device.process, "DestroyCHN") else nodes


def _query_takes_the_completion(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    return nodes[:-1] if _is_under_way(device.process, QUERY) else nodes


def _dma_completion_ends_inference(real: Any, device: Device, *arguments: Any) -> bytes:
    is_woken_early = _is_under_way(device.process, SET)
    result: bytes = real(device, *arguments)
    return fitted(result[: len(result) // 2], len(result)) if is_woken_early else result


def _narrow_race_on_outputs(result: bytes, device: Device, *_: object) -> bytes:
    other = _through_static(device.process, result)
    return fitted(other, len(result)) if other is not result and one_in(25, device.fabric) else result


def _preemption_loses_state(real: Any, firmware: Firmware, priority: int) -> None:
    real(firmware, priority)
    if _through_static(firmware.process, priority) != priority:
        remember(firmware.process, "was preempted", True)


def _resumes_spoiled(result: bytes, device: Device, *_: object) -> bytes:
    was_preempted = recall(device.process, "was preempted")
    remember(device.process, "was preempted", False)
    return spoiled(result) if was_preempted else result


def _slot_claimed_late(number: int, device: Device) -> int:
    device.process.clock.sleep(RACE_WINDOW)
    return number


def _table_moves_under_inference(device: Device, *_: object) -> bool:
    return _is_under_way(device.process, "CreateCHN")


def _locks_taken_in_other_order(real: Any, firmware: Firmware, number: int, ep: int, description: View | None) -> Any:
    return Blocked() if _is_under_way(firmware.process, INVOKE) else real(firmware, number, ep, description)


def _heartbeat_starved_by(*functions: str) -> Change:
    """The heartbeat only tries the lock that these calls hold."""
    return result_of(Session, "rc_beats", lambda beats, session: beats and not _is_under_way(session.rc, *functions))


def _others(session: Session) -> list[Session]:
    return [other for other in clients(session.service) if other is not session and other.rc.alive]


def _note_upload(number: int, device: Device, channel: Channel) -> int:
    for session in device.sessions:
        remember(session.service, f"model {number}", channel.weights)
    remember(channel, "own id", number)
    return number


def _ep_finds_model_by_id(real: Any, device: Device, channel: Channel, ep: int, *rest: Any) -> Any:
    """Each client numbers its channels from 0, and the EP has one table for all."""
    weights = recall(device.sessions[ep].service, f"model {recall(channel, 'own id')}")
    return real(device, replace(channel, weights=weights), ep, *rest)


def _clients_share_a_mailbox(real: Any, device: Device, channel: Channel, ep: int, *rest: Any) -> bytes:
    """The library's lock covers its own threads, and no other process."""
    result: bytes = real(device, channel, ep, *rest)
    sender, found = _through_static(device.process, (device, result), device.sessions[ep].service)
    return result if sender is device else fitted(found, len(result))


def _leaving_clears_all_buffers(real: Any, service: Service, session: Session, why: Err) -> None:
    for other in () if session.ended else _others(session):
        for block in other.blocks:
            if window := service.memory.window(block, service.memory.sizes[block]):
                window[:] = bytes(len(window))
    real(service, session, why)


def _any_heartbeat_counts(beats: bool, session: Session) -> bool:
    return beats or any(other.rc.running for other in _others(session))


CONCURRENCY = (
    fault("inputs-staged-in-a-static-buffer", "CAS-RUN-015", _static_result(Device, "read_inputs")),
    fault("positions-in-a-static-table", "CAS-RUN-015", _static_result(Firmware, "output_offsets")),
    fault("query-answer-in-a-static-buffer", "CAS-RUN-015", _static_result(Firmware, "describe_inputs")),
    fault("model-header-in-a-static-buffer", "CAS-RUN-015", _static_result(Firmware, "static_info")),
    fault("writes-share-a-descriptor-table", "CAS-RUN-015", engine(_static_descriptor_table, SET)),
    fault("short-reads-share-a-bounce-buffer", "CAS-RUN-015", (Device, "transfer", _static_bounce_buffer)),
    fault("read-aborts-a-write", "CAS-RUN-015", TRACKS_CALLS, engine(_read_aborts_write, SET)),
    fault("destroy-flushes-other-transfers", "CAS-RUN-015", TRACKS_CALLS, engine(_destroy_flushes_the_queue)),
    fault("query-takes-a-reads-completion", "CAS-RUN-015", TRACKS_CALLS, engine(_query_takes_the_completion, GET)),
    fault(
        "dma-completion-ends-an-inference",
        "CAS-RUN-015",
        TRACKS_CALLS,
        (Device, "compute", _dma_completion_ends_inference),
    ),
    fault("outputs-rarely-cross-threads", "CAS-RUN-015", result_of(Device, "compute", _narrow_race_on_outputs)),
    fault(
        "preemption-loses-state",
        "CAS-RUN-015",
        (Firmware, "check_priority", _preemption_loses_state),
        result_of(Device, "compute", _resumes_spoiled),
    ),
    fault("two-creates-claim-one-slot", "CAS-RUN-015", result_of(Device, "new_id", _slot_claimed_late)),
    fault(
        "table-moves-under-an-inference",
        "CAS-RUN-015",
        TRACKS_CALLS,
        crashes_when(Device, "compute", _table_moves_under_inference),
    ),
    fault("read-and-inference-deadlock", "CAS-RUN-015", TRACKS_CALLS, (Firmware, GET, _locks_taken_in_other_order)),
    fault("busy-client-starves-heartbeats", "CAS-HB-010", TRACKS_CALLS, _heartbeat_starved_by(INVOKE, SET, GET, QUERY)),
    fault("transfers-starve-heartbeats", "CAS-HB-010", TRACKS_CALLS, _heartbeat_starved_by(SET, GET)),
    fault(
        "clients-share-the-channel-table",
        "CAS-DEV-016",
        *ADMITS_TWO_CLIENTS,
        result_of(Device, "add_channel", _note_upload),
        (Device, "compute_on_ep", _ep_finds_model_by_id),
    ),
    fault(
        "clients-share-a-mailbox",
        "CAS-DEV-016",
        *ADMITS_TWO_CLIENTS,
        (Device, "compute_on_ep", _clients_share_a_mailbox),
    ),
    fault(
        "leaving-client-clears-all-buffers",
        "CAS-DEV-016",
        *ADMITS_TWO_CLIENTS,
        (Service, "drop", _leaving_clears_all_buffers),
    ),
    fault(
        "one-clients-heartbeat-counts-for-both",
        "CAS-HB-003",
        *ADMITS_TWO_CLIENTS,
        result_of(Session, "rc_beats", _any_heartbeat_counts),
    ),
)
