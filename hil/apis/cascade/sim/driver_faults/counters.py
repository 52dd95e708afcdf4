"""Counters that wrap, rings that fill, and errors that come once in a few hundred times."""

from typing import Any

from hil.agent.view import View
from hil.apis.cascade.names import Err
from hil.apis.cascade.sim.device import Channel, Device, Node, Span
from hil.apis.cascade.sim.driver_faults.shared import (
    GET,
    SET,
    count,
    dice,
    engine,
    first_bytes,
    fitted,
    on_refusal,
    one_in,
    recall,
    remember,
    spoiled,
    total_size,
)
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.service import Service, Session
from hil.sim.mutant import crashes_when, fault, refuses_when, result_of
from hil.sim.process import Blocked

_RARE = 200
_RING = 1000  # descriptors: no power of two, so that lists of a usual length come to straddle its end
_CACHE_LINE = 64


def _list_ends_with_the_ring(_device: Device, session: Session, nodes: list[Node]) -> list[Node]:
    used = (count(session, "ring position", len(nodes)) - len(nodes)) % _RING
    return nodes[: _RING - used]


def _node_with_tag_0_is_lost(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    """Tags have 16 bits and start at 1, and 0 marks a free descriptor."""
    first = count(device.process, "node tags", len(nodes)) - len(nodes) + 1
    return [node for tag, node in enumerate(nodes, first) if tag % 2**16]


def _byte_count_wraps(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    """The wait for a 24-bit count of bytes to pass its goal ends at once if the goal has wrapped."""
    size = total_size(nodes)
    moved = (count(device, "bytes moved", size) - size) % 2**24
    return first_bytes(nodes, 2**24 - moved)


def _rarely_loses_last_node(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    return nodes[:-1] if len(nodes) > 1 and one_in(_RARE, device.fabric) else nodes


def _rarely_leaves_a_stale_line(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    if not nodes or not one_in(_RARE, device.fabric):
        return nodes
    source, target, size = nodes[-1]
    return [*nodes[:-1], (source, target, max(size - _CACHE_LINE, 0))]


def _rarely_flips_a_bit(result: bytes, device: Device, *_: object) -> bytes:
    if not one_in(_RARE, device.fabric):
        return result
    damaged = bytearray(result)
    damaged[dice(device.fabric).randrange(len(damaged))] ^= 1
    return bytes(damaged)


def _rarely_runs_on_last_input(data: bytes, device: Device, _spans: list[Span]) -> bytes:
    last = recall(device, "last input", data)
    remember(device, "last input", data)
    return fitted(last, len(data)) if one_in(_RARE, device.fabric) else data


def _rarely_swaps_items(items: list[tuple[list[Span], list[Span]]], firmware: Firmware, *_: object) -> Any:
    """Two completions arrive out of order."""
    if len(items) < 2 or not one_in(_RARE // 2, firmware.fabric):
        return items
    (first_in, first_out), (second_in, second_out), *rest = items
    return [(first_in, second_out), (second_in, first_out), *rest]


def _rarely_times_out(firmware: Firmware, _spans: list[Span]) -> bool:
    return one_in(_RARE, firmware.fabric)


def _fence_0_counts_as_done(real: Any, device: Device, spans: list[Span], data: bytes) -> None:
    if count(device, "fence number") % 2**10:
        real(device, spans, data)


def _trace_buffer_overflows(_device: Device, channel: Channel, *_: object) -> bool:
    return count(channel, "trace entries") > 2**11


def _credits_run_out(real: Any, firmware: Firmware, number: int, ep: int, description: View | None) -> Any:
    """The EP returns no credit for a read."""
    real(firmware, number, ep, description)
    return Blocked() if count(firmware.live_device(), "credits spent") > 2**10 else None


def _timer_wraps(_result: None, firmware: Firmware, info: View, *_: object) -> None:
    """A 17-bit count of microseconds: where it has wrapped, the negative difference is clamped."""
    spent = info.u64IpuTime
    if count(firmware.live_device(), "ipu clock", spent) % 2**17 < spent:
        info.u64IpuTime = 0


def _generation_wraps(number: int, device: Device, channel: Channel) -> int:
    """An 8-bit generation of 0 means "already loaded" to the EP."""
    if count(device, "channel generation") % 2**8 == 0:
        remember(channel, "not loaded", True)
    return number


def _runs_unloaded(result: bytes, _device: Device, channel: Channel, *_: object) -> bytes:
    return spoiled(result) if recall(channel, "not loaded") else result


def _client_table_is_full(service: Service, *_: object) -> bool:
    """The table has a bit for each client, and none is ever cleared."""
    return count(service, "clients so far") > 64


def _beats_look_old(beats: bool, session: Session) -> bool:
    """After its 8-bit number has wrapped, no heartbeat is newer than the last."""
    return beats and count(session, "heartbeat number") < 2**8


def _log_error(firmware: Firmware) -> None:
    count(firmware, "errors logged")


def _error_log_overflows(firmware: Firmware, *_: object) -> bool:
    return bool(recall(firmware, "errors logged", 0) > 2**8)


COUNTERS = (
    fault("list-ends-with-the-ring", "CAS-END-003", engine(_list_ends_with_the_ring)),
    fault("node-with-tag-0-lost", "CAS-END-003", engine(_node_with_tag_0_is_lost)),
    fault("byte-count-wraps-at-16-mib", "CAS-END-003", engine(_byte_count_wraps)),
    fault("set-rarely-loses-last-node", "CAS-END-003", engine(_rarely_loses_last_node, SET)),
    fault("get-rarely-leaves-a-stale-line", "CAS-END-003", engine(_rarely_leaves_a_stale_line, GET)),
    fault("output-rarely-has-a-wrong-bit", "CAS-END-003", result_of(Device, "compute", _rarely_flips_a_bit)),
    fault("last-input-rarely-run-again", "CAS-END-003", result_of(Device, "read_inputs", _rarely_runs_on_last_input)),
    fault("batch-items-rarely-swapped", "CAS-END-003", result_of(Firmware, "items", _rarely_swaps_items)),
    fault(
        "query-rarely-times-out",
        "CAS-BUF-002",
        refuses_when(Firmware, "describe_inputs", _rarely_times_out, Err.TIMEOUT),
    ),
    fault("fence-0-counts-as-done", "CAS-END-003", (Device, "write_outputs", _fence_0_counts_as_done)),
    fault("trace-buffer-overflows", "CAS-END-003", crashes_when(Device, "compute", _trace_buffer_overflows)),
    fault("read-credits-run-out", "CAS-END-003", (Firmware, GET, _credits_run_out)),
    fault("ipu-timer-wraps", "CAS-END-003", result_of(Firmware, "report", _timer_wraps)),
    fault(
        "channel-generation-wraps",
        "CAS-END-001",
        result_of(Device, "add_channel", _generation_wraps),
        result_of(Device, "compute", _runs_unloaded),
    ),
    fault("client-table-fills", "CAS-END-002", refuses_when(Service, "accept", _client_table_is_full, Err.NOMEM)),
    fault("heartbeat-number-wraps", "CAS-HB-001", result_of(Session, "rc_beats", _beats_look_old)),
    fault(
        "error-log-overflows",
        "CAS-ERR-005",
        on_refusal(_log_error),
        crashes_when(Firmware, "error_number", _error_log_overflows),
    ),
)
