"""Sizes, addresses and counts: fields that are too narrow, and arithmetic that is wrong only at an edge."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hil.agent.view import View
from hil.apis.cascade.names import MAX_NODES
from hil.apis.cascade.sim.device import Device, Node, Span
from hil.apis.cascade.sim.driver_faults.shared import GET, SET, engine, first_bytes, recall, remember, total_size
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.service import Session, Settings
from hil.sim.memory import PAGE
from hil.sim.mutant import Change, argument_of, fault, result_of

_BYTE, _WORD = 0xFF, 0xFFFF
_LONGEST_PIECE = 32768
_BURST = 512
_Items = list[tuple[list[Span], list[Span]]]


def _each_node(rewrite: Callable[[int, int, int], list[Node]], only: str = "") -> Change:
    return engine(lambda _device, _session, nodes: [piece for node in nodes for piece in rewrite(*node)], only)


def _whole_list(rewrite: Callable[[list[Node]], list[Node]], only: str = "") -> Change:
    return engine(lambda _device, _session, nodes: rewrite(nodes), only)


def _length_of_64_kib_is_zero(source: int, target: int, size: int) -> list[Node]:
    """Only longer nodes are split, though this one does not fit in 16 bits either."""
    return [] if size == _WORD + 1 else [(source, target, size)]


def _third_piece_rereads_second(source: int, target: int, size: int) -> list[Node]:
    """The source of a piece is the node's plus one piece, where it should be a running sum."""
    return [
        (source + min(done, _LONGEST_PIECE), target + done, min(_LONGEST_PIECE, size - done))
        for done in range(0, size, _LONGEST_PIECE)
    ]


def _pages_counted_from_size(source: int, target: int, size: int) -> list[Node]:
    """A node that starts inside a page can touch one more than its size suggests. Short nodes are not mapped."""
    mapped = size + -size % PAGE - source % PAGE
    return [(source, target, min(size, mapped) if size > PAGE else size)]


def _lone_last_byte_lost(source: int, target: int, size: int) -> list[Node]:
    """The tail's length is stored less one, and a stored 0 is taken for no tail."""
    return [(source, target, size - 1 if size > _BURST and size % _BURST == 1 else size)]


def _head_longer_than_node(source: int, target: int, size: int) -> list[Node]:
    """The bytes up to the next word boundary are copied first, however few the node has."""
    return [(source, target, max(size, -target % 8))]


def _skewed_tail_lost(source: int, target: int, size: int) -> list[Node]:
    """Where the two sides are aligned differently, the shifter is not drained after a long run."""
    return [(source, target, size - (target - source) % 8 if size >= 2 * _BURST else size)]


def _end_of_page_is_offset_zero(source: int, target: int, size: int) -> list[Node]:
    """The part of a last page is its end modulo the page size, which is 0 for a full one."""
    is_hit = size > PAGE and target % PAGE and not (target + size) % PAGE
    return [(source, target, size - PAGE if is_hit else size)]


def _merged(nodes: list[Node], are_joined: Callable[[Node, Node], bool]) -> list[Node]:
    merged = nodes[:1]
    for node in nodes[1:]:
        source, target, size = merged[-1]
        if are_joined(merged[-1], node):
            merged[-1] = (source, target, size + node[2])
        else:
            merged.append(node)
    return merged


def _sources_adjoin(first: Node, second: Node) -> bool:
    return first[0] + first[2] == second[0]


def _targets_adjoin(first: Node, second: Node) -> bool:
    return first[1] + first[2] == second[1]


def _merges_across_a_gap(nodes: list[Node]) -> list[Node]:
    """The targets are compared by page, and not by byte."""

    def are_joined(first: Node, second: Node) -> bool:
        end = first[1] + first[2]
        return _sources_adjoin(first, second) and end <= second[1] and end // PAGE == second[1] // PAGE

    return _merged(nodes, are_joined)


def _merges_by_target_alone(nodes: list[Node]) -> list[Node]:
    """Of the sources, it asks only that they ascend."""
    return _merged(nodes, lambda first, second: _targets_adjoin(first, second) and first[0] + first[2] <= second[0])


def _merged_length_overflows(nodes: list[Node]) -> list[Node]:
    merged = _merged(nodes, lambda first, second: _sources_adjoin(first, second) and _targets_adjoin(first, second))
    return [node if node in nodes else (node[0], node[1], node[2] & _WORD) for node in merged]


def _merges_backwards(nodes: list[Node]) -> list[Node]:
    """A node that ends where the last began is merged, and the start is not moved down."""
    result = nodes[:1]
    for node in nodes[1:]:
        if not (_sources_adjoin(node, result[-1]) and _targets_adjoin(node, result[-1])):
            result.append(node)
    return result


def _total_cut_to_16_bits(nodes: list[Node]) -> list[Node]:
    return first_bytes(nodes, total_size(nodes) & _WORD) if len(nodes) > 1 else nodes


def _split_nodes_overflow_the_table(device: Device, _session: Session, nodes: list[Node]) -> list[Node]:
    """A node of more than a page takes two descriptors, from a table with one for each node."""
    room, fitting = device.fabric.settings[MAX_NODES], []
    for node in nodes:
        room -= 1 + (node[2] > PAGE)
        if room >= 0:
            fitting.append(node)
    return fitting


def _last_ep_maps_two_tensors(device: Device, session: Session, nodes: list[Node]) -> list[Node]:
    """Behind the first EP, a write to a third tensor meets no window."""
    ep = device.sessions.index(session)
    unmapped = [
        span for channel in device.channels.values() if 0 < ep < len(channel.inputs) for span in channel.inputs[ep][2:]
    ]
    return [node for node in nodes if not any(start <= node[1] < start + size for start, size in unmapped)]


def _count_cut_to_16_bits(real: Any, firmware: Firmware, description: View, to_ep: bool) -> Any:
    low = description.u32LinklistCount & _WORD
    return low if 1 <= low <= firmware.fabric.settings[MAX_NODES] else real(firmware, description, to_ep)


def _offsets_cut_to_16_bits(offsets: dict[int, int], *_: object) -> dict[int, int]:
    return {index: offset & _WORD for index, offset in offsets.items()}


def _two_cores_drop_the_odd_item(items: _Items, _firmware: Firmware, batch: View, *_: object) -> _Items:
    """Each core gets half of the batch, rounded down."""
    return items[: len(items) // 2 * 2] if batch.u32IpuAffinity.bit_count() > 1 else items


def _second_core_misses_last_input(items: _Items, _firmware: Firmware, batch: View, *_: object) -> _Items:
    if batch.u32IpuAffinity != 0b10:
        return items
    return [(sources[:-1], targets) for sources, targets in items]


def _note_core_mask(_result: None, firmware: Firmware, attributes: View, *_: object) -> None:
    remember(firmware.live_device(), "core mask", attributes.stIPUDevAttr.u32CoreMask)


def _runs_on_a_core_that_is_off(real: Any, device: Device, spans: list[Span], data: bytes) -> None:
    """The write-back is always left to core 0."""
    mask = recall(device, "core mask", 0)
    if not mask or mask & 1:
        real(device, spans, data)


def _threshold_cut_to_8_bits(settings: Settings, *_: object) -> Settings:
    return replace(settings, threshold=settings.threshold & _BYTE)


def _period_cut_to_16_bits(settings: Settings, *_: object) -> Settings:
    return replace(settings, period=(round(settings.period * 1000) & _WORD) / 1000 or Settings.period)


SIZES = (
    fault("node-of-64-kib-moves-nothing", "CAS-DMA-005", _each_node(_length_of_64_kib_is_zero)),
    fault("third-piece-rereads-the-second", "CAS-DMA-005", _each_node(_third_piece_rereads_second, GET)),
    fault("pages-counted-from-the-size", "CAS-DMA-005", _each_node(_pages_counted_from_size, SET)),
    fault("lone-byte-after-bursts-lost", "CAS-DMA-013", _each_node(_lone_last_byte_lost)),
    fault("head-longer-than-its-node", "CAS-DMA-013", _each_node(_head_longer_than_node, GET)),
    fault("skewed-node-loses-its-tail", "CAS-DMA-013", _each_node(_skewed_tail_lost, SET)),
    fault("full-last-page-lost", "CAS-DMA-005", _each_node(_end_of_page_is_offset_zero, SET)),
    fault("nodes-merged-across-a-gap", "CAS-DMA-013", _whole_list(_merges_across_a_gap, SET)),
    fault("nodes-merged-by-target-alone", "CAS-DMA-013", _whole_list(_merges_by_target_alone, GET)),
    fault("merged-length-overflows", "CAS-DMA-013", _whole_list(_merged_length_overflows)),
    fault("descending-nodes-merged-away", "CAS-DMA-013", _whole_list(_merges_backwards)),
    fault("list-total-cut-to-16-bits", "CAS-DMA-013", _whole_list(_total_cut_to_16_bits, GET)),
    fault("split-nodes-overflow-the-table", "CAS-DMA-013", engine(_split_nodes_overflow_the_table)),
    fault("later-ep-maps-two-tensors", "CAS-DMA-013", engine(_last_ep_maps_two_tensors, SET)),
    fault("node-count-cut-to-16-bits", "CAS-DMA-004", (Firmware, "node_count", _count_cut_to_16_bits)),
    fault("ep-id-cut-to-8-bits", "CAS-BUF-004", argument_of(Device, "ep_number", 1, lambda ep: ep & _BYTE)),
    fault("position-cut-to-16-bits", "CAS-RUN-009", result_of(Firmware, "output_offsets", _offsets_cut_to_16_bits)),
    fault("two-cores-drop-the-odd-item", "CAS-RUN-019", result_of(Firmware, "items", _two_cores_drop_the_odd_item)),
    fault("second-core-misses-an-input", "CAS-RUN-019", result_of(Firmware, "items", _second_core_misses_last_input)),
    fault(
        "core-mask-without-core-0-writes-nothing",
        "CAS-RUN-019",
        result_of(Firmware, "CreateDevice", _note_core_mask),
        (Device, "write_outputs", _runs_on_a_core_that_is_off),
    ),
    fault("threshold-cut-to-8-bits", "CAS-HB-004", result_of(Firmware, "service_settings", _threshold_cut_to_8_bits)),
    fault("period-cut-to-16-bits", "CAS-HB-005", result_of(Firmware, "service_settings", _period_cut_to_16_bits)),
)
