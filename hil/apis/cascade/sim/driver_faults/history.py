"""History: state that an earlier event leaves behind, and that a later, valid call trips over."""

from dataclasses import replace
from typing import Any

from hil.agent.view import View
from hil.apis.cascade.names import Err
from hil.apis.cascade.sim.device import Channel, Device, Node
from hil.apis.cascade.sim.driver_faults.shared import (
    GET,
    INVOKE,
    QUERY,
    SET,
    count,
    engine,
    first_bytes,
    fitted,
    kept,
    on_lost_client,
    on_refusal,
    recall,
    remember,
    spoiled,
    take,
    total_size,
)
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.service import Service, Session, Settings
from hil.sim.mutant import Change, fault, result_of

_STALE = "stale state"
_NEVER = 10**9  # missed heartbeats


def _marks_the_device(*functions: str, code: Err | None = None) -> Change:
    def mark(firmware: Firmware) -> None:
        if firmware.device:
            remember(firmware.device, _STALE, True)

    return on_refusal(mark, *functions, code=code)


def _skips_once(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    return [] if take(device, _STALE) else nodes


def _resumes_at_second_node(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    """The cursor was not rewound. A single node does not use it."""
    return nodes[1:] if len(nodes) > 1 and take(device, _STALE) else nodes


def _ends_halfway_once(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    """The late completion of the request that timed out is taken for this one's."""
    return first_bytes(nodes, total_size(nodes) // 2) if take(device, _STALE) else nodes


def _gives_last_result_once(result: bytes, device: Device, *_: object) -> bytes:
    last = recall(device, "last result", b"")
    remember(device, "last result", result)
    return fitted(last, len(result)) if take(device, _STALE) else result


def _gives_last_answer_once(answer: dict[str, Any], firmware: Firmware, *_: object) -> dict[str, Any]:
    device = firmware.live_device()
    last: dict[str, Any] = recall(device, "last answer", answer)
    remember(device, "last answer", answer)
    return last if take(device, _STALE) else answer


def _loads_over_newest_channel(firmware: Firmware) -> None:
    """A model is read into the slot before the free one, and only then found wanting."""
    if firmware.device and firmware.device.channels:
        channel = next(reversed(firmware.device.channels.values()))
        channel.weights = channel.weights[1:] + b"\0"


def _positions_stick(offsets: dict[int, int], firmware: Firmware, *_: object) -> dict[int, int]:
    """Only a call with positions clears the table, and only of the outputs that it names."""
    table: dict[int, int] = kept(firmware.live_device(), "position table", dict)
    if not offsets:
        return offsets
    table.update(offsets)
    return dict(table)


def _note_freed_slot(real: Any, device: Device, number: int) -> None:
    if number in device.channels:
        remember(device, f"slot {number}", device.channels[number])
    real(device, number)


def _slot_keeps_weights(number: int, device: Device, channel: Channel) -> int:
    """The upload is skipped if the slot holds a model of the same number of SoCs."""
    if (last := take(device, f"slot {number}")) and len(last.weights) == len(channel.weights):
        channel.weights = last.weights
    return number


def _slot_keeps_subnet(number: int, device: Device, channel: Channel) -> int:
    if (last := take(device, f"slot {number}")) and last.network == channel.network and last.subnet != channel.subnet:
        remember(channel, "loaded subnet", last.subnet)
    return number


def _ep_runs_loaded_subnet(real: Any, device: Device, channel: Channel, ep: int, subnet: int, data: bytes) -> bytes:
    size = len(result := real(device, channel, ep, subnet, data))
    loaded = recall(channel, "loaded subnet", subnet)
    return fitted(result if loaded == subnet else real(device, channel, ep, loaded, data), size)


def _slot_keeps_window(number: int, device: Device, channel: Channel) -> int:
    if (last := take(device, f"slot {number}")) and last.inputs:
        remember(channel, "window size", max(size for _, size in last.inputs[0]))
    return number


def _clips_to_old_window(real: Any, firmware: Firmware, number: int, *rest: Any) -> None:
    device = firmware.live_device()
    remember(device, "window size", recall(device.channel(number), "window size"))
    real(firmware, number, *rest)


def _within_window(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    window = recall(device, "window size")
    return [(source, target, min(size, window or size)) for source, target, size in nodes]


def _return_to_subnet_0_not_loaded(result: bytes, device: Device, channel: Channel, subnet: int, _data: bytes) -> bytes:
    """Subnet 0 doubles as "no change" in the request, so the first inference back there runs on stale tables."""
    last = recall(device, "last subnet", (None, 0))
    remember(device, "last subnet", (channel.network, subnet))
    return spoiled(result) if subnet == 0 and last[0] == channel.network and last[1] else result


def _skips_a_repeated_write(device: Device, session: Session, nodes: list[Node]) -> list[Node]:
    """What was sent last is not sent again, though an inference may have overwritten it."""
    sent = nodes, [bytes(device.reach(device.memory, source, size)) for source, _, size in nodes]
    is_repeat = recall(session, "last sent") == sent
    remember(session, "last sent", sent)
    return [] if is_repeat else nodes


def _hole_hides_later_channels(real: Any, firmware: Firmware, number: int, ep: int, nodes: View, to_ep: bool) -> None:
    """The EP's search for the channel ends at the first free slot, and it answers all the same."""
    device = firmware.live_device()
    is_hidden = number in device.channels and any(slot not in device.channels for slot in range(number))
    remember(device, _STALE, is_hidden and to_ep)
    real(firmware, number, ep, nodes, to_ep)


def _chain_length_kept(real: Any, device: Device, channel: Channel, ep: int, subnet: int, data: bytes) -> bytes:
    """A process sets up the links between EPs with its first device, and never again."""
    result: bytes = real(device, channel, ep, subnet, data)
    return spoiled(result) if ep >= recall(device.process, "linked eps") else result


def _note_first_chain(_result: None, device: Device, *_: object) -> None:
    kept(device.process, "linked eps", lambda: len(device.sessions))


def _after_loss(*, of_live_client: bool) -> Change:
    def mark(session: Session) -> None:
        if session.rc.alive == of_live_client:
            remember(session.service, _STALE, True)

    return on_lost_client(mark)


def _ring_stays_one_behind(_device: Device, session: Session, nodes: list[Node]) -> list[Node]:
    return nodes[:-1] if len(nodes) > 1 and recall(session.service, _STALE) else nodes


def _first_read_is_not_made(_device: Device, session: Session, nodes: list[Node]) -> list[Node]:
    return [] if take(session.service, _STALE) else nodes


def _count_loss(session: Session) -> None:
    count(session.service, "lost clients")


def _watchdog_fires_once(threshold: int, session: Session) -> int:
    return _NEVER if recall(session.service, "lost clients") else threshold


def _every_second_start_has_no_limit(settings: Settings, firmware: Firmware, _config: View | None) -> Settings:
    is_second = count(firmware.fabric, f"starts on {firmware.process.board}") % 2 == 0
    return replace(settings, threshold=_NEVER) if is_second else settings


def _misses_inherited(session: Session, service: Service, *_: object) -> Session:
    """The longest silence of any earlier client is taken off the next one's allowance."""
    remember(session, "inherited misses", recall(service, "most misses", 0))
    return session


def _allowance_left(threshold: int, session: Session) -> int:
    remember(session.service, "most misses", max(recall(session.service, "most misses", 0), session.missed))
    inherited: int = recall(session, "inherited misses", 0)
    return max(threshold - inherited, 0)


_NOTES_FREED_SLOTS: Change = (Device, "forget_channel", _note_freed_slot)
_GIVES_LAST_RESULT_ONCE = result_of(Device, "compute", _gives_last_result_once)

HISTORY = (
    fault("refused-set-swallows-next-get", "CAS-ERR-004", _marks_the_device(SET), engine(_skips_once, GET)),
    fault("refused-get-leaves-the-cursor", "CAS-ERR-004", _marks_the_device(GET), engine(_resumes_at_second_node)),
    fault(
        "bad-subnet-swallows-next-set",
        "CAS-ERR-004",
        _marks_the_device(INVOKE, code=Err.INVALID_SUBNET_ID),
        engine(_skips_once, SET),
    ),
    fault(
        "refused-query-delays-answers",
        "CAS-ERR-004",
        _marks_the_device(QUERY),
        result_of(Firmware, "describe_inputs", _gives_last_answer_once),
    ),
    fault(
        "damaged-model-loaded-over-another",
        "CAS-ERR-004",
        on_refusal(_loads_over_newest_channel, "CreateCHN", code=Err.MODEL_CORRUPTED),
    ),
    fault("refused-destroy-repeats-a-result", "CAS-ERR-004", _marks_the_device("DestroyCHN"), _GIVES_LAST_RESULT_ONCE),
    fault(
        "ep-failure-cuts-next-transfer",
        "CAS-ERR-004",
        _marks_the_device(code=Err.EP_INVOKE_FAIL),
        engine(_ends_halfway_once),
    ),
    fault(
        "late-result-taken-after-timeout",
        "CAS-HB-009",
        _marks_the_device(INVOKE, code=Err.TIMEOUT),
        _GIVES_LAST_RESULT_ONCE,
    ),
    fault(
        "late-completion-taken-after-timeout",
        "CAS-HB-009",
        _marks_the_device(SET, GET, code=Err.TIMEOUT),
        engine(_ends_halfway_once),
    ),
    fault("earlier-positions-stick", "CAS-RUN-009", result_of(Firmware, "output_offsets", _positions_stick)),
    fault(
        "reused-id-keeps-the-weights",
        "CAS-END-005",
        _NOTES_FREED_SLOTS,
        result_of(Device, "add_channel", _slot_keeps_weights),
    ),
    fault(
        "reused-id-keeps-the-subnet",
        "CAS-END-005",
        _NOTES_FREED_SLOTS,
        result_of(Device, "add_channel", _slot_keeps_subnet),
        (Device, "compute_on_ep", _ep_runs_loaded_subnet),
    ),
    fault(
        "reused-id-keeps-the-dma-window",
        "CAS-END-005",
        _NOTES_FREED_SLOTS,
        result_of(Device, "add_channel", _slot_keeps_window),
        (Firmware, "transfer", _clips_to_old_window),
        engine(_within_window),
    ),
    fault("return-to-subnet-0-not-loaded", "CAS-END-005", result_of(Device, "compute", _return_to_subnet_0_not_loaded)),
    fault("repeated-write-skipped", "CAS-END-005", engine(_skips_a_repeated_write, SET)),
    fault(
        "free-slot-hides-later-channels",
        "CAS-END-005",
        (Firmware, "transfer", _hole_hides_later_channels),
        engine(_skips_once),
    ),
    fault(
        "longer-chain-not-linked",
        "CAS-END-005",
        result_of(Device, "open", _note_first_chain),
        (Device, "compute_on_ep", _chain_length_kept),
    ),
    fault(
        "killed-client-leaves-ring-behind",
        "CAS-SVC-007",
        _after_loss(of_live_client=False),
        engine(_ring_stays_one_behind),
    ),
    fault(
        "dropped-client-swallows-next-get",
        "CAS-HB-007",
        _after_loss(of_live_client=True),
        engine(_first_read_is_not_made, GET),
    ),
    fault(
        "watchdog-fires-once-only",
        "CAS-HB-007",
        on_lost_client(_count_loss),
        result_of(Session, "threshold", _watchdog_fires_once),
    ),
    fault(
        "no-limit-at-every-second-start",
        "CAS-HB-003",
        result_of(Firmware, "service_settings", _every_second_start_has_no_limit),
    ),
    fault(
        "misses-inherited-by-next-client",
        "CAS-HB-007",
        result_of(Service, "accept", _misses_inherited),
        result_of(Session, "threshold", _allowance_left),
    ),
)
