"""The caller's memory: inputs that are written, outputs that are read or overrun, and pointers that are kept."""

from collections.abc import Callable
from typing import Any

from hil.agent.abi import array
from hil.agent.view import View, address_of, assign, type_of
from hil.apis.cascade.names import POSITION, Err
from hil.apis.cascade.sim.device import Channel, Device, Node, Span
from hil.apis.cascade.sim.driver_faults.shared import GET, INVOKE, QUERY, SET, recall, remember, take
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.service import Session
from hil.sim.memory import PAGE
from hil.sim.mutant import Change, fault, result_of
from hil.sim.refusal import Refusal, require

_LOW_HALF = 0xFFFFFFFF


def _after(function: str, position: int, effect: Callable[[Firmware, View], object]) -> Change:
    """Once the function has succeeded, do this to one of its arguments, unless that is NULL."""

    def call(real: Any, firmware: Firmware, *arguments: Any) -> Any:
        result = real(firmware, *arguments)
        if arguments[position] is not None:
            effect(firmware, arguments[position])
        return result

    return Firmware, function, call


def _write_behind(firmware: Firmware, argument: View, data: bytes) -> None:
    firmware.process.memory.write(address_of(argument) + type_of(argument).size, data)


def _fills_in_default_depths(_firmware: Firmware, attributes: View) -> None:
    attributes.u32OutputBufDepth = attributes.u32OutputBufDepth or 1


def _keeps_handle_in_reserve(_firmware: Firmware, attributes: View) -> None:
    attributes.au32Reserve[7] = 1


def _cuts_off_the_extension(firmware: Firmware, path: View) -> None:
    memory = firmware.process.memory
    if (dot := memory.bytes_at(address_of(path), PAGE).rfind(b".")) >= 0:
        memory.write(address_of(path) + dot, b"\0")


def _positions(firmware: Firmware, parameters: View) -> View:
    memory = firmware.process.memory
    return View(memory, array(memory.abi.type(POSITION), parameters.u32PositionNum), parameters.pstPosition)


def _sorts_positions(firmware: Firmware, parameters: View) -> None:
    if parameters.u32PositionNum > 1:
        positions = _positions(firmware, parameters)
        entries = sorted((each.u32OutIndex, each.u64OffsetByBytes) for each in positions)
        assign(positions, [{"u32OutIndex": index, "u64OffsetByBytes": offset} for index, offset in entries])


def _biases_priority(_firmware: Firmware, parameters: View) -> None:
    """The scheduler's range starts at 0."""
    batch = parameters.stSubnNetBatchInvokeParam.stInvokeParam
    if batch.s32TaskPrio < 0:
        batch.s32TaskPrio += 10


def _ends_list_with_empty_node(firmware: Firmware, description: View) -> None:
    """A shorter list has room for it inside the struct, and is copied first."""
    if description.u32LinklistCount == len(description.astTransferLinklist):
        _write_behind(firmware, description, bytes(8))


def _counts_down_long_nodes(_firmware: Firmware, description: View) -> None:
    """A node of several pieces is advanced in place."""
    last = description.astTransferLinklist[description.u32LinklistCount - 1]
    if last.u64TransferSize > 4 * PAGE:
        last.u64TransferSize %= 4 * PAGE


def _clamps_refused_count(real: Any, firmware: Firmware, description: View, to_ep: bool) -> Any:
    try:
        return real(firmware, description, to_ep)
    except Refusal:
        description.u32LinklistCount = min(description.u32LinklistCount, len(description.astTransferLinklist))
        raise


def _pads_the_source(real: Any, device: Device, session: Session, nodes: list[Node], *, to_ep: bool) -> None:
    """An odd tail is padded to a word where it lies."""
    real(device, session, nodes, to_ep=to_ep)
    for source, _, size in nodes if to_ep else ():
        if size % 4 and (padding := device.memory.window(source + size, -size % 4)):
            padding[:] = bytes(len(padding))


def _batch_uses_input_as_scratch(items: list[tuple[list[Span], list[Span]]], firmware: Firmware, *_: object) -> Any:
    remember(firmware, "scratch tensor", items[-1][0][-1] if len(items) > 1 else None)
    return items


def _scribbles_on_scratch(firmware: Firmware, _parameters: View) -> None:
    if (span := take(firmware, "scratch tensor")) and (window := firmware.live_device().memory.window(*span)):
        window[-1] ^= 0xFF


def _id_written_as_64_bits(firmware: Firmware, number: View) -> None:
    _write_behind(firmware, number, bytes(4))


def _newer_runtime_info(firmware: Firmware, info: View) -> None:
    """The library was built with one more member than the headers have."""
    _write_behind(firmware, info, (1).to_bytes(8, "little"))


def _adds_to_bandwidth(real: Any, firmware: Firmware, info: View, *rest: Any) -> None:
    before = info.u64BandWidthWrite
    real(firmware, info, *rest)
    info.u64BandWidthWrite = (before + info.u64BandWidthWrite) % 2**64


def _with_old_high_half(old: int, new: int) -> int:
    return old & ~_LOW_HALF | new & _LOW_HALF


def _model_size_half_written(real: Any, firmware: Firmware, function: Any, path: Any, info: View | None) -> None:
    before = firmware.given(info).u64OfflineModelSize
    real(firmware, function, path, info)
    result = firmware.given(info)
    result.u64OfflineModelSize = _with_old_high_half(before, result.u64OfflineModelSize)


def _buffer_size_half_written(real: Any, firmware: Firmware, number: int, ep: int, description: View | None) -> None:
    first = firmware.given(description).astInputTensroDesc[0]
    before = first.u64TensorBufSize
    real(firmware, number, ep, description)
    first.u64TensorBufSize = _with_old_high_half(before, first.u64TensorBufSize)


def _last_word_is_merged(real: Any, device: Device, spans: list[Span], data: bytes) -> None:
    """A read-modify-write whose mask is never applied."""
    old = bytes(device.reach(device.memory, *spans[-1])[-4:])
    merged = bytes(before | after for before, after in zip(old, data[-4:], strict=False))
    real(device, spans, data[:-4] + merged)


def _keeps_channel_attributes(_result: None, firmware: Firmware, number: View, attributes: View, *_: object) -> None:
    remember(firmware.live_device().channel(number.value), "kept attributes", attributes)


def _rereads_batch_limit(real: Any, firmware: Firmware, batch: View, channel: Channel, tensors: int) -> int:
    """Items beyond what the attributes now say are left out. A single item does not look."""
    size: int = real(firmware, batch, channel, tensors)
    attributes = recall(channel, "kept attributes")
    return size if size == 1 or attributes.u32BatchMax == channel.max_batch else 1


def _keeps_device_attributes(firmware: Firmware, attributes: View) -> None:
    remember(firmware.live_device(), "kept attributes", attributes)


def _rereads_soc_count(_result: None, device: Device, _network: object) -> None:
    require(recall(device, "kept attributes").u32SocNum == len(device.buffer_sizes), Err.INVALID_SOC_NUM)


def _keeps_the_path(_result: None, firmware: Firmware, number: View, *arguments: Any) -> None:
    _, function, path, _ = arguments
    if not function:
        remember(firmware.live_device().channel(number.value), "kept path", address_of(path))


def _loads_at_first_use(real: Any, device: Device, channel: Channel, *rest: Any) -> Any:
    if path := take(channel, "kept path"):
        require(device.process.read_file(device.process.memory.text_at(path)), Err.FILE_OPERATION)
    return real(device, channel, *rest)


def _keeps_runtime_info(firmware: Firmware, info: View) -> None:
    remember(firmware, "kept info", info)


def _writes_final_statistics(_result: None, firmware: Firmware, *_: object) -> None:
    if info := take(firmware, "kept info"):
        info.u64BandWidth = 1


def _posts_last_node(real: Any, device: Device, session: Session, nodes: list[Node], *, to_ep: bool) -> None:
    """The call returns while the engine still reads the source. The next request waits for it."""
    real(device, session, nodes, to_ep=to_ep)
    if to_ep and nodes:
        source, target, size = nodes[-1]
        windows = device.memory.window(source, size), session.service.memory.window(target, size)
        remember(session, "posted write", windows if all(windows) else None)


def _completes_posted_write(real: Any, session: Session) -> None:
    if posted := take(session, "posted write"):
        source, target = posted
        target[:] = source
    real(session)


CALLER_MEMORY = (
    fault("default-depth-written-back", "CAS-MEM-001", _after("CreateCHN", 1, _fills_in_default_depths)),
    fault("handle-kept-in-reserved-word", "CAS-DEV-001", _after("CreateDevice", 0, _keeps_handle_in_reserve)),
    fault("path-loses-its-extension", "CAS-INFO-006", _after("GetOfflineStaticInfo", 1, _cuts_off_the_extension)),
    fault("positions-sorted-in-place", "CAS-RUN-009", _after(INVOKE, 1, _sorts_positions)),
    fault("priority-biased-in-place", "CAS-RUN-007", _after(INVOKE, 1, _biases_priority)),
    fault("full-list-ended-behind-struct", "CAS-DMA-008", _after(SET, 2, _ends_list_with_empty_node)),
    fault("long-node-advanced-in-place", "CAS-DMA-013", _after(GET, 2, _counts_down_long_nodes)),
    fault("refused-count-clamped-in-place", "CAS-DMA-004", (Firmware, "node_count", _clamps_refused_count)),
    fault("source-padded-in-place", "CAS-DMA-010", (Device, "transfer", _pads_the_source)),
    fault(
        "batch-uses-an-input-as-scratch",
        "CAS-RUN-006",
        result_of(Firmware, "items", _batch_uses_input_as_scratch),
        _after(INVOKE, 1, _scribbles_on_scratch),
    ),
    fault("channel-id-written-as-64-bits", "CAS-CHN-001", _after("CreateCHN", 0, _id_written_as_64_bits)),
    fault("runtime-info-overrun", "CAS-RUN-006", _after(INVOKE, 2, _newer_runtime_info)),
    fault("bandwidth-added-to-old-value", "CAS-RUN-008", (Firmware, "report", _adds_to_bandwidth)),
    fault("model-size-half-written", "CAS-MEM-002", (Firmware, "GetOfflineStaticInfo", _model_size_half_written)),
    fault("buffer-size-half-written", "CAS-BUF-002", (Firmware, QUERY, _buffer_size_half_written)),
    fault("last-output-word-merged-with-old", "CAS-MEM-002", (Device, "write_outputs", _last_word_is_merged)),
    fault(
        "channel-attributes-pointer-kept",
        "CAS-RUN-004",
        result_of(Firmware, "CreateCHN", _keeps_channel_attributes),
        (Firmware, "batch_size", _rereads_batch_limit),
    ),
    fault(
        "device-attributes-pointer-kept",
        "CAS-DEV-001",
        _after("CreateDevice", 0, _keeps_device_attributes),
        result_of(Device, "check_fit", _rereads_soc_count),
    ),
    fault(
        "path-pointer-kept",
        "CAS-CHN-001",
        result_of(Firmware, "CreateCHN", _keeps_the_path),
        (Device, "compute", _loads_at_first_use),
    ),
    fault(
        "runtime-info-pointer-kept",
        "CAS-MEM-003",
        _after(INVOKE, 2, _keeps_runtime_info),
        result_of(Firmware, "DestroyCHN", _writes_final_statistics),
    ),
    fault(
        "set-returns-before-source-is-read",
        "CAS-DMA-001",
        (Device, "transfer", _posts_last_node),
        (Session, "exchange", _completes_posted_write),
    ),
)
