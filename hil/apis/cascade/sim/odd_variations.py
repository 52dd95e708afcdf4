"""Lawful firmware that is slower or odder than the simulator's own. The suite must pass them all."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hil.agent.view import View, address_of, type_of
from hil.apis import cascade
from hil.apis.cascade.names import Err
from hil.apis.cascade.sim import network
from hil.apis.cascade.sim.device import Channel, Device, Node
from hil.apis.cascade.sim.driver_faults.shared import (
    ADMITS_TWO_CLIENTS,
    GET,
    INVOKE,
    QUERY,
    SET,
    dice,
    kept,
    recall,
    remember,
    take,
    total_size,
)
from hil.apis.cascade.sim.fabric import Fabric
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.network import BUNDLED, Network, Read
from hil.apis.cascade.sim.service import Service, Session
from hil.sim.memory import DeviceMemory
from hil.sim.mutant import Change, argument_of, refuses_when, result_of, variation
from hil.sim.refusal import Refusal, require

_RECOVERY = 5.0  # seconds
_EXAMPLE_PERIOD, _EXAMPLE_LIMIT = 1.0, 31.0
_SLOW_LINK = 2e5  # bytes a second
_READ_SIZE = 1000
_NO_BUFFERS = "remote input buffers"


def _starts_recovery(real: Any, service: Service, session: Session, why: Err) -> None:
    if not session.ended:
        remember(service, "ready at", service.process.clock.now() + _RECOVERY)
    real(service, session, why)


def _has_recovered(is_free: bool, service: Service) -> bool:
    return is_free and service.process.clock.now() >= recall(service, "ready at", 0)


_RECOVERS_SLOWLY = ((Service, "drop", _starts_recovery), result_of(Service, "is_free", _has_recovered))


def _waits_for_eps(real: Any, device: Device, count: int) -> Any:
    def are_free() -> bool:
        return sum(service.is_free() for service in device.fabric.services.values()) >= count

    for _ in range(int(_EXAMPLE_LIMIT)):
        if are_free():
            break
        device.process.clock.sleep(1)
    return real(device, count)


def _beats_at_own_pace(is_able: bool, session: Session) -> bool:
    """The EP still looks once in each of its own periods, and counts a miss if no beat came in it."""
    beat = math.floor(session.rc.clock.now() / _EXAMPLE_PERIOD + 1e-6)
    if not is_able or beat == recall(session, "last beat"):
        return False
    remember(session, "last beat", beat)
    return True


def _gives_up_at_the_limit(real: Any, session: Session) -> None:
    """Nothing tells the RC that an EP is gone, but the lack of an answer."""
    process = session.service.process
    require(session.rc.clock.wait_until(lambda: process.running, _EXAMPLE_LIMIT), Err.CONNECTION_TIMEOUT)
    real(session)


def _later_eps_have_no_buffers(_result: None, _firmware: Firmware, _number: int, ep: int, description: View) -> None:
    if ep:
        description.u32TensorCount = 0


def _needs_the_path(function: str, position: int) -> Change:
    """The library looks at the file, for its size, before it calls the read function."""

    def call(real: Any, firmware: Firmware, *arguments: Any) -> Any:
        if arguments[position - 1]:
            firmware.open_model(None, arguments[position])
        return real(firmware, *arguments)

    return Firmware, function, call


def _rounds_faint_input_to_zero(result: bytes, found: Network, soc: int, *arguments: Any) -> bytes:
    is_faint = not arguments[-1].strip(b"\0\1")
    return bytes(len(result)) if is_faint and found.buffer_sizes[soc] else result


def _reads_weights_unchecked(_real: Any, read: Read, found: Network) -> bytes:
    return read(found.weights_at, found.size - found.weights_at)


def _puts_off_complaint(real: Any, read: Read, found: Network) -> Any:
    try:
        return real(read, found)
    except Refusal:
        return b""


def _lacks_weights(_device: Device, channel: Channel, *_: object) -> bool:
    return not channel.weights


def _reads_in_pieces(real: Any, firmware: Firmware, function: Any, context: Any, offset: int, size: int) -> bytes:
    end = offset + size
    return b"".join(
        real(firmware, function, context, at, min(_READ_SIZE, end - at)) for at in range(offset, end, _READ_SIZE)
    )


def _takes(seconds: float, owner: type[Device | Firmware], method: str) -> Change:
    def call(real: Any, this: Device | Firmware, *arguments: Any) -> Any:
        this.process.clock.sleep(seconds)
        return real(this, *arguments)

    return owner, method, call


def _crawls(_result: None, device: Device, _session: Session, nodes: list[Node]) -> None:
    device.process.clock.sleep(0.01 + total_size(nodes) / _SLOW_LINK)


def _stalls_now_and_then(real: Any, firmware: Firmware, *arguments: Any) -> Any:
    chance = dice(firmware.fabric).random()
    firmware.process.clock.sleep(2 if chance < 0.002 else chance / 1000)
    return real(firmware, *arguments)


def _measures_anew(_result: None, firmware: Firmware, info: View, *_: object) -> None:
    """Time and traffic are measured, so no two inferences give the same."""
    noise = dice(firmware.fabric).randrange(64)
    info.u64IpuTime += noise
    info.u64BandWidthRead += 64 * noise
    info.u64BandWidth += 64 * noise


def _one_call_at_a_time(real: Any, firmware: Firmware, function: str, *arguments: Any) -> Any:
    queue: list[object] = kept(firmware, "waiting calls", list)
    queue.append(ticket := object())
    try:
        firmware.process.clock.wait_until(lambda: queue[0] is ticket, 3600 if len(queue) > 1 else 0)
        return real(firmware, function, *arguments)
    finally:
        queue.remove(ticket)


def _tries_the_lock(function: str) -> Change:
    def call(real: Any, firmware: Firmware, *arguments: Any) -> Any:
        require(not recall(firmware, "is locked"), Err.DEVICE_NOT_READY)
        remember(firmware, "is locked", True)
        try:
            return real(firmware, *arguments)
        finally:
            remember(firmware, "is locked", False)

    return Firmware, function, call


def _eps_are_alike(memory: DeviceMemory, _fabric: Fabric, board: str) -> DeviceMemory:
    """Each EP gives addresses from its own point of view."""
    if board != "rc":
        memory.base = 0x2000_0000
    return memory


def _leaves_inputs_alone(real: Any, device: Device, channel: Channel, ep: int, *rest: Any) -> Any:
    session = device.sessions[ep]
    windows = [session.service.memory.window(*span) for span in channel.inputs[ep]]
    before = [(window, bytes(window)) for window in windows if window]
    try:
        return real(device, channel, ep, *rest)
    finally:
        for window, content in before:
            window[:] = content


def _clears_result_first(function: str) -> Change:
    """Even where it then refuses."""

    def call(real: Any, firmware: Firmware, *arguments: Any) -> Any:
        if (result := arguments[-1]) is not None:
            firmware.process.memory.write(address_of(result), bytes(type_of(result).size))
        return real(firmware, *arguments)

    return Firmware, function, call


def _needs_aligned_positions(offsets: dict[int, int], *_: object) -> dict[int, int]:
    require(not any(offset % 64 for offset in offsets.values()), Err.INVALID_PARAM)
    return offsets


def _asks_for_a_second_core(_firmware: Firmware, attributes: View | None, *_: object) -> bool:
    return attributes is not None and attributes.stIPUDevAttr.u32CoreMask > 1


def _starts_a_helper(method: str) -> Change:
    """At its first use, with a thread and a file that last as long as the device."""

    def call(real: Any, device: Device, *arguments: Any, **keywords: Any) -> Any:
        helpers: set[str] = kept(device, "helper threads", set)
        if method not in helpers:
            helpers.add(method)
            device.process.threads += 1
            device.process.open_files += 1
        return real(device, *arguments, **keywords)

    return Device, method, call


def _ends_helpers(_result: None, device: Device) -> None:
    helpers = len(take(device, "helper threads", ()))
    device.process.threads -= helpers
    device.process.open_files -= helpers


def _with_model(name: str, alter: Callable[[Network], Network]) -> Change:
    """A bench writes its model files as it is made, and needs BUNDLED no longer."""

    def simulate(real: Any, *arguments: Any) -> Any:
        usual = BUNDLED[name]
        BUNDLED[name] = alter(usual)
        try:
            return real(*arguments)
        finally:
            BUNDLED[name] = usual

    return cascade, "simulate", simulate


ODD_VARIATIONS = (
    variation("ep-recovers-slowly", *_RECOVERS_SLOWLY),
    variation("create-device-waits-for-eps", *_RECOVERS_SLOWLY, (Device, "find_services", _waits_for_eps)),
    variation("rc-beats-once-a-second", result_of(Session, "rc_beats", _beats_at_own_pace)),
    variation("lost-ep-is-noticed-after-31-s", (Session, "exchange", _gives_up_at_the_limit)),
    variation(
        "no-remote-input-buffers", argument_of(Firmware, "describe_inputs", 0, lambda _: []), may_skip=_NO_BUFFERS
    ),
    variation(
        "only-first-ep-has-input-buffers", result_of(Firmware, QUERY, _later_eps_have_no_buffers), may_skip=_NO_BUFFERS
    ),
    variation(
        "read-context-must-be-the-path", _needs_the_path("GetOfflineStaticInfo", 1), _needs_the_path("CreateCHN", 3)
    ),
    variation("faint-input-gives-zeros", result_of(Network, "stage", _rounds_faint_input_to_zero)),
    variation("weights-have-no-checksum", (network, "read_weights", _reads_weights_unchecked)),
    variation(
        "half-read-model-is-refused-at-invoke",
        (network, "read_weights", _puts_off_complaint),
        refuses_when(Device, "compute", _lacks_weights, Err.MODEL_CORRUPTED),
    ),
    variation("model-is-read-in-small-pieces", (Firmware, "read_through", _reads_in_pieces)),
    variation("inference-is-slow", _takes(1.5, Device, "compute")),
    variation("link-is-slow", result_of(Device, "transfer", _crawls)),
    variation("set-up-is-slow", _takes(6, Device, "open"), _takes(12, Device, "add_channel")),
    variation(
        "timing-is-uneven", (Firmware, "enter", _stalls_now_and_then), result_of(Firmware, "report", _measures_anew)
    ),
    variation("two-clients-are-admitted", *ADMITS_TWO_CLIENTS),
    variation("calls-take-turns", (Firmware, "enter", _one_call_at_a_time)),
    variation("busy-library-refuses", *map(_tries_the_lock, (INVOKE, SET, GET, QUERY))),
    variation("eps-give-the-same-low-addresses", result_of(Fabric, "memory", _eps_are_alike)),
    variation("inference-leaves-input-buffers-alone", (Device, "compute_on_ep", _leaves_inputs_alone)),
    variation("results-are-cleared-first", _clears_result_first("GetOfflineStaticInfo"), _clears_result_first(QUERY)),
    variation("positions-need-alignment", result_of(Firmware, "output_offsets", _needs_aligned_positions)),
    variation(
        "ipu-has-one-core",
        refuses_when(Firmware, "check_affinity", lambda _, cores: cores > 1, Err.INVALID_PARAM),
        refuses_when(Firmware, "CreateDevice", _asks_for_a_second_core, Err.INVALID_PARAM),
    ),
    variation(
        "helpers-start-at-first-use",
        _starts_a_helper("compute"),
        _starts_a_helper("transfer"),
        result_of(Device, "end_thread", _ends_helpers),
    ),
    variation(
        "one-input-buffer-of-odd-size", _with_model("cascade", lambda model: replace(model, activations=(9001,)))
    ),
)
