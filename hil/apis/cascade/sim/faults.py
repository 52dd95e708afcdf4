"""Firmware faults, one or more for each requirement that has a test. The suite must catch every one."""

import itertools
from dataclasses import replace
from operator import attrgetter
from typing import Any

from hil.agent.abi import Abi, Member, array
from hil.agent.view import View, address_of, type_of
from hil.apis.cascade import names
from hil.apis.cascade.names import PREFIX, Err
from hil.apis.cascade.sim import network
from hil.apis.cascade.sim.device import Channel, Device
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.network import BUNDLED
from hil.apis.cascade.sim.seeding import code_instead, crashes_on_null, in_headers
from hil.apis.cascade.sim.service import Service, Session, Settings
from hil.sim.headers import U32, U64
from hil.sim.mutant import (
    Change,
    argument_of,
    crashes_when,
    does_nothing,
    fault,
    refuses_when,
    result_of,
    then,
    tolerates,
)
from hil.sim.process import Blocked


def _swap_members(abi: Abi) -> None:
    members = abi.struct(names.LINKLIST_NODE).members
    members["phySrcAddr"], members["phyDstAddr"] = members["phyDstAddr"], members["phySrcAddr"]


def _return_unsigned(abi: Abi) -> None:
    for name in [name for name in abi.functions if name.startswith(PREFIX)]:
        abi.functions[name] = replace(abi.functions[name], result=U32)


def _rename_last_members(abi: Abi) -> None:
    for struct in (names.STATIC_INFO, names.POSITION, names.INVOKE_PARAMETERS, names.TENSOR_DESC, names.INPUT_DESC):
        name, member = abi.struct(struct).members.popitem()
        abi.struct(struct).members[f"{name}2"] = member


def _retype(struct: str, member: str, kind: Any) -> Change:
    def edit(abi: Abi) -> None:
        members = abi.struct(struct).members
        members[member] = Member(kind, members[member].offset)

    return in_headers(edit)


def _info(member: str, alter: Any) -> Change:
    return result_of(Firmware, "static_info", lambda info, *_: info | {member: alter(info[member])})


def _overruns(function: str, position: int) -> Change:
    def scribble(result: Any, firmware: Firmware, *arguments: View) -> Any:
        firmware.process.memory.write(address_of(arguments[position]) + type_of(arguments[position]).size, bytes(4))
        return result

    return result_of(Firmware, function, scribble)


def _remembers(owner: object, method: str, key: Any) -> Change:
    """A stale cache: the first result for a key comes back ever after."""

    def cached(real: Any, this: Any, *arguments: Any) -> Any:
        known = this.__dict__.setdefault(f"first {method}", {})
        if key(*arguments) not in known:
            known[key(*arguments)] = real(this, *arguments)
        return known[key(*arguments)]

    return owner, method, cached


def _from_call(number: int) -> Any:
    """A condition that holds from the object's n-th call on."""
    return lambda this, *_: next(this.__dict__.setdefault("calls", itertools.count(1))) >= number


def _ignores_mode(function: str) -> Change:
    return (Firmware, "check_mode", lambda real, this, name, mode: real(this, name, 0 if name == function else mode))


def _nodes(alter: Any, *, to_ep: bool | None = None) -> Change:
    return result_of(
        Firmware, "nodes", lambda nodes, _this, _list, _count, way: alter(nodes) if to_ep in (None, way) else nodes
    )


def _each_node(alter: Any, *, to_ep: bool | None = None) -> Change:
    return _nodes(lambda nodes: [alter(*node) for node in nodes], to_ep=to_ep)


def _unchecked_count(direction: bool, slack: int) -> Change:
    def count(real: Any, firmware: Firmware, description: View, to_ep: bool) -> Any:
        beyond = description.u32LinklistCount - len(description.astTransferLinklist)
        return (
            description.u32LinklistCount
            if to_ep is direction and 0 < beyond <= slack
            else real(firmware, description, to_ep)
        )

    return Firmware, "node_count", count


def _offsets(alter: Any) -> Change:
    return result_of(Firmware, "output_offsets", lambda offsets, *_: alter(offsets))


def _setting(**values: Any) -> Change:
    return result_of(Firmware, "service_settings", lambda settings, *_: replace(settings, **values))


def _scribble_near(device: Device, address: int) -> None:
    if window := device.memory.window(address, 1):
        window[0] ^= 0x55


def _leaks_heap(owner: object, method: str, process_of: Any) -> Change:
    return result_of(owner, method, lambda result, this, *_: then(process_of(this).memory.allocate(4096), result))


def _has_a_long_path(firmware: Firmware, _function: object, context: View | None) -> bool:
    return context is not None and len(firmware.process.memory.text_at(address_of(context))) >= 1024


def _ep_crashes(_real: Any, session: Session) -> None:
    session.service.process.exit(128 + 11)


HEADERS = (
    fault(
        "prototype-loses-a-parameter",
        "CAS-HDR-001",
        in_headers(lambda abi: abi.functions[PREFIX + "DestroyCHN"].parameters.pop()),
    ),
    fault("function-not-declared", "CAS-HDR-001", in_headers(lambda abi: abi.functions.pop(PREFIX + "StopService"))),
    fault(
        "function-not-exported",
        "CAS-HDR-002",
        result_of(Firmware, "exports", lambda has, _, name: has and name != "GetRemoteInputBuf"),
    ),
    fault("results-are-unsigned", "CAS-HDR-001", in_headers(_return_unsigned)),
    fault("members-renamed", "CAS-HDR-003", in_headers(_rename_last_members)),
    fault("members-swapped", "CAS-HDR-003", in_headers(_swap_members)),
    fault("size-member-is-32-bits", "CAS-HDR-003", _retype(names.LINKLIST_NODE, "u64TransferSize", U32)),
    fault("period-is-unsigned", "CAS-HDR-003", _retype(names.SERVICE_CONFIG, "s32HeartbeatTimeoutMs", U32)),
    fault("reserve-is-shorter", "CAS-HDR-003", _retype(names.SERVICE_CONFIG, "au32Reserve", array(U32, 4))),
    fault("reserve-is-wider", "CAS-HDR-003", _retype(names.DEVICE_ATTRIBUTES, "au32Reserve", array(U64, 4))),
    fault(
        "limit-differs-from-array", "CAS-HDR-003", in_headers(lambda abi: abi.constants.update({names.MAX_NODES: 999}))
    ),
    fault("ep-mode-renumbered", "CAS-HDR-004", in_headers(lambda abi: abi.constants.update({names.EP_MODE: 2}))),
    fault("code-renumbered", "CAS-HDR-005", in_headers(lambda abi: abi.constants.update({Err.MAP.c_name: 22}))),
    fault("code-not-defined", "CAS-HDR-005", in_headers(lambda abi: abi.constants.pop(Err.NOBUF.c_name))),
)

FLOW = (
    fault(
        "tensor-description-fails",
        "CAS-FLOW-001",
        refuses_when(Firmware, "GetInOutTensorDesc", lambda *_: True, Err.FAIL),
    ),
    fault("invoke-does-nothing", "CAS-FLOW-001", does_nothing(Device, "write_outputs")),
    fault("second-inference-fails", "CAS-FLOW-002", refuses_when(Device, "compute", _from_call(2), Err.RC_INVOKE_FAIL)),
    fault(
        "zero-threads-refused",
        "CAS-FLOW-003",
        refuses_when(Firmware, "RunService", lambda _, c: c and not c.u32MaxWorkThread, Err.FAIL),
    ),
    fault(
        "missing-model-replaced",
        "CAS-FLOW-004",
        tolerates(Firmware, "open_model", lambda *_: lambda at, size: BUNDLED["cascade"].image[at:][:size]),
    ),
)

STATIC_INFO = (
    fault(
        "static-info-needs-a-device",
        "CAS-INFO-001",
        refuses_when(Firmware, "GetOfflineStaticInfo", lambda this, *_: not this.device, Err.FAIL),
    ),
    fault("soc-count-leaves-out-the-rc", "CAS-INFO-002", _info("u32SocNum", lambda count: count - 1)),
    fault("soc-count-one-too-many", "CAS-INFO-002", _info("u32SocNum", lambda count: min(count + 1, 3))),
    fault("model-size-in-kib", "CAS-INFO-003", _info("u64OfflineModelSize", lambda size: size // 1024)),
    fault("model-size-one-short", "CAS-INFO-003", _info("u64OfflineModelSize", lambda size: size - 1)),
    fault("model-size-doubled", "CAS-INFO-003", _info("u64OfflineModelSize", lambda size: size * 2)),
    fault("ep-buffer-size-missing", "CAS-INFO-004", _info("au32VariableBufferSize", lambda sizes: sizes[:1])),
    fault(
        "info-ignores-read-function", "CAS-INFO-005", argument_of(Firmware, "GetOfflineStaticInfo", 0, lambda _: None)
    ),
    fault("read-function-loses-context", "CAS-INFO-005", argument_of(Firmware, "read_through", 1, lambda _: None)),
    fault("info-of-first-model-kept", "CAS-INFO-006", _remembers(Firmware, "static_info", lambda _: 0)),
    fault("info-overruns-struct", "CAS-INFO-006", _overruns("GetOfflineStaticInfo", 2)),
    fault("info-null-result-crashes", "CAS-INFO-007", crashes_on_null("GetOfflineStaticInfo", 2)),
    fault("info-null-path-crashes", "CAS-INFO-007", crashes_on_null("GetOfflineStaticInfo", 1)),
    fault("missing-file-succeeds", "CAS-INFO-008", code_instead(Err.FILE_OPERATION, 0, "GetOfflineStaticInfo")),
    fault("missing-file-gives-errno", "CAS-INFO-008", code_instead(Err.FILE_OPERATION, -2)),
    fault("missing-file-gives-nomem", "CAS-INFO-008", code_instead(Err.FILE_OPERATION, Err.NOMEM)),
    fault("magic-not-checked", "CAS-INFO-009", tolerates(network, "read_network", lambda _: BUNDLED["cascade"])),
)

DEVICE = (
    fault(
        "device-needs-ipu-attributes",
        "CAS-DEV-001",
        refuses_when(
            Firmware, "CreateDevice", lambda _, a, *__: a and not a.stIPUDevAttr.u32MaxVariableBufSize, Err.FAIL
        ),
    ),
    fault("destroy-keeps-ep-busy", "CAS-DEV-002", does_nothing(Device, "disconnect")),
    fault("device-null-crashes", "CAS-DEV-003", crashes_on_null("CreateDevice", 0)),
    fault("no-socs-crash", "CAS-DEV-004", crashes_when(Device, "check_soc_count", lambda _, count: not count)),
    fault(
        "buffer-size-cut-to-16-bits",
        "CAS-DEV-011",
        argument_of(Device, "open", 0, lambda sizes: [size & 0xFFFF for size in sizes]),
    ),
    fault("soc-count-unchecked", "CAS-DEV-004", crashes_when(Device, "check_soc_count", lambda _, count: count > 64)),
    fault(
        "soc-count-cut-to-a-byte",
        "CAS-DEV-004",
        (Device, "check_soc_count", lambda real, this, n: real(this, n & 255)),
        argument_of(Device, "open", 0, lambda sizes: sizes[:2]),
    ),
    fault("missing-ep-overlooked", "CAS-DEV-005", tolerates(Device, "find_services", lambda *_: [])),
    fault(
        "only-one-ep-found",
        "CAS-DEV-005",
        refuses_when(Device, "find_services", lambda _, count: count > 1, Err.NO_ENOUGH_EP),
    ),
    *(fault(f"mode-ignored-by-{name}", "CAS-DEV-006", _ignores_mode(name)) for name in names.FIRST_FUNCTIONS[1:]),
    fault("no-device-crashes", "CAS-DEV-007", crashes_when(Firmware, "live_device", lambda this: not this.device)),
    fault("no-device-gives-timeout", "CAS-DEV-007", code_instead(Err.DEVICE_NOT_READY, Err.TIMEOUT)),
    fault(
        "refused-device-half-made",
        "CAS-DEV-008",
        tolerates(
            Firmware,
            "CreateDevice",
            lambda this, *_: then(
                setattr(this, "device", this.device or Device(this.fabric, this.process)), Err.FAIL.value
            ),
        ),
    ),
    fault(
        "second-device-breaks-first",
        "CAS-DEV-009",
        (
            Firmware,
            "CreateDevice",
            lambda real, this, *a: then(this.device and this.device.disconnect(), real)(this, *a),
        ),
    ),
    fault(
        "second-destroy-crashes",
        "CAS-DEV-010",
        crashes_when(Firmware, "DestroyDevice", lambda this, _: not this.device),
    ),
    fault(
        "small-buffer-corrupts",
        "CAS-DEV-011",
        (Device, "check_fit", lambda *_: None),
        result_of(
            Device,
            "compute",
            lambda out, this, c, *_: out if this.buffer_sizes[1] >= c.network.buffer_sizes[1] else out[::-1],
        ),
    ),
    fault(
        "reserved-words-crash",
        "CAS-DEV-012",
        crashes_when(Firmware, "CreateDevice", lambda _, a, *__: a and any(a.au32Reserve)),
    ),
    fault(
        "missing-firmware-crashes",
        "CAS-DEV-013",
        crashes_when(Firmware, "CreateDevice", lambda _, __, ___, path, ____: path),
    ),
    fault(
        "ep-mode-hangs",
        "CAS-DEV-014",
        (Firmware, "CreateDevice", lambda real, this, *a: Blocked() if a[3] == 1 else real(this, *a)),
    ),
)

CHANNEL = (
    fault("channel-id-not-returned", "CAS-CHN-001", result_of(Device, "add_channel", lambda *_: 0x5A5A5A5A)),
    fault("channel-ignores-read-function", "CAS-CHN-002", argument_of(Firmware, "CreateCHN", 2, lambda _: None)),
    fault("every-channel-is-zero", "CAS-CHN-003", result_of(Device, "new_id", lambda *_: 0)),
    fault(
        "one-channel-only", "CAS-CHN-003", refuses_when(Device, "add_channel", lambda this, _: this.channels, Err.NOMEM)
    ),
    fault("destroyed-channel-lives-on", "CAS-CHN-004", does_nothing(Device, "remove_channel")),
    fault("second-destroy-succeeds", "CAS-CHN-004", code_instead(Err.INVALID_CHNID, 0, "DestroyCHN")),
    fault(
        "destroy-ends-every-channel",
        "CAS-CHN-005",
        (Device, "forget_channel", lambda _, this, __: this.channels.clear()),
    ),
    fault("channel-id-wraps", "CAS-CHN-006", argument_of(Device, "channel", 0, lambda number: number % 256)),
    fault(
        "channel-id-indexes-array", "CAS-CHN-006", crashes_when(Device, "channel", lambda _, number: number >= 2**31)
    ),
    fault("bad-channel-gives-subnet-code", "CAS-CHN-006", code_instead(Err.INVALID_CHNID, Err.INVALID_SUBNET_ID)),
    *(
        fault(f"channel-null-{what}-crashes", "CAS-CHN-007", crashes_on_null("CreateCHN", at))
        for what, at in (("id", 0), ("attributes", 1), ("path", 3))
    ),
    fault("missing-model-gives-a-channel", "CAS-CHN-008", code_instead(Err.FILE_OPERATION, 0, "CreateCHN")),
    fault("long-path-overflows", "CAS-CHN-014", crashes_when(Firmware, "open_model", _has_a_long_path)),
    fault(
        "input-address-rounded-down",
        "CAS-RUN-020",
        argument_of(Device, "read_inputs", 0, lambda spans: [(at & ~15, size) for at, size in spans]),
    ),
    fault("cut-model-is-run", "CAS-CHN-008", tolerates(network, "read_weights", lambda *_: bytes(16384))),
    fault(
        "platform-not-checked",
        "CAS-CHN-009",
        argument_of(Device, "check_fit", 0, lambda found: replace(found, chip=network.CHIP)),
    ),
    fault(
        "queue-depth-refused",
        "CAS-CHN-010",
        refuses_when(Firmware, "CreateCHN", lambda _, __, a, *___: a and a.u32InputBufDepth, Err.FAIL),
    ),
    fault("damaged-model-gives-odd-code", "CAS-CHN-011", code_instead(Err.MODEL_CORRUPTED, 0x7F, "CreateCHN")),
    fault(
        "channel-table-overflows",
        "CAS-CHN-012",
        crashes_when(Device, "add_channel", lambda this, _: len(this.channels) == 8),
    ),
)

INFERENCE = (
    fault(
        "last-ep-skipped",
        "CAS-RUN-001",
        (
            Device,
            "compute_on_ep",
            lambda real, this, c, ep, net, data: data if ep == 1 else real(this, c, ep, net, data),
        ),
    ),
    fault("last-input-byte-lost", "CAS-RUN-001", result_of(Device, "read_inputs", lambda data, *_: data[:-1] + b"\0")),
    fault(
        "last-output-not-written",
        "CAS-RUN-001",
        argument_of(Device, "write_outputs", 0, lambda spans: spans[:-1] or spans),
    ),
    fault(
        "remote-model-refused",
        "CAS-RUN-002",
        refuses_when(Device, "open", lambda _, sizes: not sizes[0], Err.INVALID_PARAM),
    ),
    fault("always-subnet-zero", "CAS-RUN-003", argument_of(Device, "compute", 1, lambda _: 0)),
    fault(
        "last-subnet-refused",
        "CAS-RUN-003",
        refuses_when(Device, "check_subnet", lambda _, n, subnet: 0 < subnet == len(n.subnets) - 1, Err.FAIL),
    ),
    fault("only-first-item-runs", "CAS-RUN-004", result_of(Firmware, "items", lambda items, *_: items[:1])),
    fault(
        "items-share-first-input",
        "CAS-RUN-004",
        result_of(Firmware, "items", lambda items, *_: [(items[0][0], out) for _, out in items]),
    ),
    fault(
        "batch-refused", "CAS-RUN-004", refuses_when(Firmware, "items", lambda _, __, size, *___: size > 1, Err.FAIL)
    ),
    fault(
        "first-output-cached",
        "CAS-RUN-005",
        _remembers(Device, "compute", lambda channel, subnet, _: (channel.weights, subnet)),
    ),
    fault("input-cached-by-address", "CAS-RUN-005", _remembers(Device, "read_inputs", tuple)),
    fault(
        "output-overruns",
        "CAS-RUN-006",
        result_of(Device, "write_outputs", lambda _, this, spans, __: _scribble_near(this, sum(spans[-1]))),
    ),
    fault(
        "input-used-as-scratch",
        "CAS-RUN-006",
        result_of(Device, "read_inputs", lambda data, this, spans: then(_scribble_near(this, spans[0][0]), data)),
    ),
    fault(
        "negative-priority-refused",
        "CAS-RUN-007",
        refuses_when(Firmware, "check_priority", lambda _, priority: priority < 0, Err.FAIL),
    ),
    fault(
        "top-priority-refused",
        "CAS-RUN-007",
        refuses_when(Firmware, "check_priority", lambda _, priority: priority == 39, Err.FAIL),
    ),
    fault("runtime-info-not-filled", "CAS-RUN-008", does_nothing(Firmware, "report")),
    fault(
        "runtime-time-is-zero",
        "CAS-RUN-008",
        result_of(Firmware, "report", lambda _, __, info, *___: setattr(info, "u64IpuTime", 0)),
    ),
    fault("positions-ignored", "CAS-RUN-009", _offsets(lambda _: {})),
    fault("only-first-position-used", "CAS-RUN-009", _offsets(lambda offsets: dict(list(offsets.items())[:1]))),
    fault("position-index-ignored", "CAS-RUN-009", _offsets(lambda offsets: dict(enumerate(offsets.values())))),
    fault(
        "subnet-wraps-round",
        "CAS-RUN-010",
        (Device, "check_subnet", lambda _, __, found, subnet: subnet % len(found.subnets)),
    ),
    fault("bad-subnet-gives-channel-code", "CAS-RUN-010", code_instead(Err.INVALID_SUBNET_ID, Err.INVALID_CHNID)),
    fault("invoke-null-crashes", "CAS-RUN-011", crashes_on_null("SubNetInvoke", 1)),
    fault(
        "null-positions-crash",
        "CAS-RUN-011",
        crashes_when(Firmware, "output_offsets", lambda _, p, __: p.u32PositionNum and not p.pstPosition),
    ),
    fault(
        "position-index-unchecked",
        "CAS-RUN-012",
        argument_of(Firmware, "output_offsets", 1, lambda outputs: outputs + 1),
    ),
    fault("batch-size-clamped", "CAS-RUN-013", tolerates(Firmware, "batch_size", lambda *_: 1)),
    fault("null-runtime-info-crashes", "CAS-RUN-014", crashes_on_null("SubNetInvoke", 2)),
    fault(
        "empty-batch-divides-by-zero",
        "CAS-RUN-014",
        crashes_when(Firmware, "batch_size", lambda _, batch, *__: not batch.u32BatchN),
    ),
    fault(
        "channels-share-a-model",
        "CAS-RUN-015",
        (
            Device,
            "compute",
            lambda real, this, c, *rest: real(
                this, replace(c, weights=this.channels[max(this.channels)].weights), *rest
            ),
        ),
    ),
    fault(
        "invoke-subnet-ignored",
        "CAS-RUN-016",
        (Device, "compute", lambda real, this, channel, _, data: real(this, channel, channel.subnet, data)),
    ),
    fault("null-tensor-skipped", "CAS-RUN-017", tolerates(Device, "write_outputs")),
)


def _described(alter: Any) -> Change:
    return argument_of(Firmware, "describe_inputs", 0, alter)


def _shares_inputs(real: Any, device: Device, session: Session, channel: Channel) -> Any:
    others = [other for other in device.channels.values() if other.network == channel.network]
    return others[0].inputs[device.sessions.index(session)] if others else real(device, session, channel)


REMOTE_BUFFERS = (
    fault("query-omits-last-tensor", "CAS-BUF-001", _described(lambda spans: spans[:-1] or spans)),
    fault("query-halves-sizes", "CAS-BUF-001", _described(lambda spans: [(at, size // 2) for at, size in spans])),
    fault("query-overruns-struct", "CAS-BUF-002", _overruns("QueryRemoteInputBufInfo", 2)),
    fault(
        "tensors-share-a-buffer", "CAS-BUF-003", _described(lambda spans: [(spans[0][0], size) for _, size in spans])
    ),
    fault("channels-share-buffers", "CAS-BUF-003", (Device, "allocate_inputs", _shares_inputs)),
    fault("every-ep-is-the-first", "CAS-BUF-003", result_of(Device, "ep_number", lambda *_: 0)),
    fault("ep-id-unchecked", "CAS-BUF-004", tolerates(Device, "ep_number", lambda *_: 0)),
    *(fault(f"null-crashes-{name}", "CAS-BUF-005", crashes_on_null(name, 2)) for name in names.LATER_FUNCTIONS[:3]),
    fault("set-does-nothing", "CAS-DMA-001", _nodes(lambda _: [], to_ep=True)),
    fault("get-does-nothing", "CAS-DMA-002", _nodes(lambda _: [], to_ep=False)),
    fault("address-cut-to-32-bits", "CAS-DMA-001", _each_node(lambda at, to, size: (at, to & 0xFFFFFFFF, size))),
    fault(
        "full-list-refused",
        "CAS-DMA-003",
        refuses_when(
            Firmware, "node_count", lambda _, d, __: d.u32LinklistCount == len(d.astTransferLinklist), Err.INVALID_PARAM
        ),
    ),
    fault("set-drops-last-of-full-list", "CAS-DMA-003", _nodes(lambda nodes: nodes[:31], to_ep=True)),
    fault("get-stops-after-16-nodes", "CAS-DMA-003", _nodes(lambda nodes: nodes[:16], to_ep=False)),
    fault(
        "nodes-taken-as-contiguous",
        "CAS-DMA-003",
        _nodes(lambda nodes: [(nodes[0][0] + at * n[2], n[1], n[2]) for at, n in enumerate(nodes)]),
    ),
    fault("set-takes-one-node-too-many", "CAS-DMA-004", _unchecked_count(True, 1)),
    fault("get-takes-one-node-too-many", "CAS-DMA-004", _unchecked_count(False, 1)),
    fault(
        "long-list-clamped",
        "CAS-DMA-004",
        tolerates(Firmware, "node_count", lambda _, d, __: min(d.u32LinklistCount, len(d.astTransferLinklist))),
    ),
    fault(
        "count-compared-as-signed",
        "CAS-DMA-004",
        (Firmware, "node_count", lambda real, this, d, way: 0 if d.u32LinklistCount >= 2**31 else real(this, d, way)),
    ),
    fault("node-one-byte-short", "CAS-DMA-005", _each_node(lambda at, to, size: (at, to, max(size - 1, 1)))),
    fault(
        "node-one-byte-long", "CAS-DMA-005", _each_node(lambda at, to, size: (at, to, size + (size < 512)), to_ep=False)
    ),
    fault(
        "offset-lost-both-ways",
        "CAS-DMA-005",
        _each_node(lambda at, to, size: (at, to & ~4095, size), to_ep=True),
        _each_node(lambda at, to, size: (at & ~4095, to, size), to_ep=False),
    ),
    fault(
        "runs-until-an-empty-node",
        "CAS-DMA-006",
        result_of(
            Firmware,
            "node_count",
            lambda count, _, d, __: max(count, sum(bool(n.u64TransferSize) for n in d.astTransferLinklist)),
        ),
    ),
    fault("nodes-in-reverse-order", "CAS-DMA-007", _nodes(lambda nodes: nodes[::-1])),
    fault(
        "descriptor-used-up",
        "CAS-DMA-008",
        result_of(
            Firmware,
            "transfer",
            lambda _, __, ___, ____, d, _____: setattr(d.astTransferLinklist[0], "u64TransferSize", 0),
        ),
    ),
    fault(
        "empty-list-hangs",
        "CAS-DMA-009",
        (
            Firmware,
            "SetRemoteInputBuf",
            lambda real, this, *a: Blocked() if a[2] and not a[2].u32LinklistCount else real(this, *a),
        ),
    ),
    fault(
        "empty-node-ends-list",
        "CAS-DMA-009",
        _nodes(lambda nodes: list(itertools.takewhile(lambda node: node[2], nodes))),
    ),
    fault("size-rounded-up-silently", "CAS-DMA-010", _each_node(lambda at, to, size: (at, to, size + -size % 4))),
    fault("address-rounded-down-silently", "CAS-DMA-010", _each_node(lambda at, to, size: (at & ~3, to & ~3, size))),
    fault(
        "bad-address-crashes",
        "CAS-DMA-011",
        crashes_when(Device, "reach", lambda _, memory, at, size: memory.window(at, size) is None),
    ),
    fault("size-cut-to-32-bits", "CAS-DMA-012", _each_node(lambda at, to, size: (at, to, size & 0xFFFFFFFF))),
)

SERVICE = (
    fault(
        "example-config-refused",
        "CAS-SVC-001",
        refuses_when(Firmware, "RunService", lambda _, c: c and c.u32MaxWorkThread == 4, Err.FAIL),
    ),
    fault("null-config-crashes", "CAS-SVC-002", crashes_on_null("RunService", 0)),
    fault(
        "null-config-refused",
        "CAS-SVC-002",
        refuses_when(Firmware, "RunService", lambda _, config: config is None, Err.FAIL),
    ),
    fault(
        "one-thread-never-answers",
        "CAS-SVC-003",
        refuses_when(Session, "exchange", lambda this: this.service.settings.threads == 1, Err.TIMEOUT),
    ),
    fault("stop-does-nothing", "CAS-SVC-004", does_nothing(Firmware, "StopService")),
    fault(
        "stopped-service-serves-on",
        "CAS-SVC-004",
        (Firmware, "StopService", lambda _, this: this.service.run_call.finish(0)),
    ),
    fault("stop-leaks-threads", "CAS-SVC-005", does_nothing(Service, "end_threads")),
    fault(
        "stop-leaks-buffers",
        "CAS-SVC-005",
        (Service, "stop", lambda real, this: then(this.session and this.session.blocks.clear(), real)(this)),
    ),
    fault("service-runs-once-only", "CAS-SVC-006", refuses_when(Firmware, "RunService", _from_call(2), Err.FAIL)),
    fault(
        "dead-rc-holds-the-ep",
        "CAS-SVC-007",
        result_of(Session, "rc_beats", lambda beats, this: beats or not this.rc.alive),
    ),
    fault(
        "stop-without-service-crashes",
        "CAS-SVC-008",
        crashes_when(Firmware, "StopService", lambda this: not this.service),
    ),
    fault(
        "negative-period-crashes",
        "CAS-SVC-009",
        crashes_when(Firmware, "service_settings", lambda _, c: c and c.s32HeartbeatTimeoutMs < 0),
    ),
    fault(
        "reserved-word-crashes",
        "CAS-SVC-009",
        crashes_when(Firmware, "service_settings", lambda _, c: c and c.au32Reserve[0]),
    ),
    fault(
        "huge-thread-count-crashes",
        "CAS-SVC-009",
        crashes_when(Firmware, "service_settings", lambda _, c: c and c.u32MaxWorkThread > 2**16),
    ),
    fault(
        "thread-count-cut-to-a-byte",
        "CAS-SVC-009",
        refuses_when(Session, "exchange", lambda this: not this.service.settings.threads & 255, Err.TIMEOUT),
    ),
    fault(
        "second-run-service-crashes", "CAS-SVC-008", crashes_when(Firmware, "RunService", lambda this, _: this.service)
    ),
    fault(
        "ep-serves-one-channel-ever",
        "CAS-SVC-007",
        result_of(Session, "free", lambda _, this, __: setattr(this.service, "is_spent", True)),
        result_of(Service, "is_free", lambda is_free, this: is_free and not hasattr(this, "is_spent")),
        eps=1,
    ),
    fault(
        "default-service-drops-an-idle-rc",
        "CAS-HB-001",
        result_of(Firmware, "service_settings", lambda usual, _, config: usual if config else Settings(2, 1, 0.2)),
        result_of(Session, "rc_beats", lambda beats, this: beats and this.threshold() > 1),
    ),
    fault(
        "bad-pcie-id-crashes", "CAS-SVC-009", crashes_when(Firmware, "service_settings", lambda _, c: c and c.u32PcieId)
    ),
    fault("no-heartbeats-while-idle", "CAS-HB-001", result_of(Session, "rc_beats", lambda *_: False)),
    fault("first-miss-disconnects", "CAS-HB-002", result_of(Session, "threshold", lambda *_: 0)),
    fault("threshold-halved", "CAS-HB-002", result_of(Session, "threshold", lambda threshold, _: threshold // 2)),
    fault("never-disconnects", "CAS-HB-003", result_of(Session, "threshold", lambda *_: 10**9)),
    fault("threshold-doubled", "CAS-HB-003", result_of(Session, "threshold", lambda threshold, _: threshold * 2)),
    fault(
        "timeout-crashes-the-ep",
        "CAS-HB-003",
        (
            Service,
            "drop",
            lambda real, this, s, why: _ep_crashes(real, s) if why is Err.CONNECTION_TIMEOUT else real(this, s, why),
        ),
    ),
    fault("timeout-gives-file-code", "CAS-HB-003", code_instead(Err.CONNECTION_TIMEOUT, Err.FILE_OPERATION)),
    fault("threshold-ignored", "CAS-HB-004", _setting(threshold=Settings.threshold)),
    fault("threshold-capped", "CAS-HB-004", result_of(Session, "threshold", lambda threshold, _: min(threshold, 10))),
    fault("period-ignored", "CAS-HB-005", _setting(period=Settings.period)),
    fault("period-fixed-at-100-ms", "CAS-HB-005", _setting(period=0.1)),
    fault("misses-add-up", "CAS-HB-006", does_nothing(Session, "heard_heartbeat")),
    fault(
        "timeout-keeps-ep-busy",
        "CAS-HB-007",
        result_of(
            Service, "drop", lambda _, this, s, __: s.ended is Err.CONNECTION_TIMEOUT and setattr(this, "session", s)
        ),
    ),
    fault("dead-ep-reported-as-success", "CAS-HB-008", code_instead(Err.CONNECTION_FAIL, 0)),
    fault(
        "dead-ep-hangs-invoke",
        "CAS-HB-008",
        (Firmware, "SubNetInvoke", lambda real, this, *a: real(this, *a) if this.fabric.services else Blocked()),
    ),
    fault("timeout-reported-as-success", "CAS-HB-009", code_instead(Err.TIMEOUT, 0)),
)

ERRORS_AND_ENDURANCE = (
    fault("ep-failure-swallowed", "CAS-ERR-001", code_instead(Err.EP_INVOKE_FAIL, 0)),
    fault("ep-failure-blamed-on-rc", "CAS-ERR-001", code_instead(Err.EP_INVOKE_FAIL, Err.RC_INVOKE_FAIL)),
    fault("damaged-message-gives-nomem", "CAS-ERR-002", code_instead(Err.MISMATCH_MSG, Err.NOMEM)),
    fault("no-memory-gives-minus-one", "CAS-ERR-003", code_instead(Err.NOMEM, -1)),
    fault(
        "refusal-drops-the-channels",
        "CAS-ERR-004",
        result_of(
            Firmware, "error_number", lambda code, this, *_: then(this.device and this.device.channels.clear(), code)
        ),
    ),
    fault(
        "refused-channel-keeps-a-slot",
        "CAS-ERR-004",
        result_of(
            Firmware,
            "error_number",
            lambda code, this, name, _: then(
                name == "CreateCHN"
                and this.device
                and this.device.channels.update({-1 - len(this.device.channels): None}),
                code,
            ),
        ),
    ),
    fault("channel-leaks-ep-memory", "CAS-END-001", does_nothing(Device, "free_inputs")),
    fault("channel-leaks-rc-heap", "CAS-END-001", _leaks_heap(Device, "add_channel", attrgetter("process"))),
    fault("channel-ids-run-out", "CAS-END-001", refuses_when(Device, "new_id", _from_call(33), Err.NOMEM)),
    fault(
        "device-leaks-rc-memory",
        "CAS-END-002",
        (Device, "close", lambda real, this: then(this.blocks.clear(), real)(this)),
    ),
    fault("device-leaks-a-thread", "CAS-END-002", does_nothing(Device, "end_thread")),
    fault("session-leaks-ep-heap", "CAS-END-002", _leaks_heap(Service, "accept", attrgetter("process"))),
    fault("request-leaks-ep-heap", "CAS-END-003", _leaks_heap(Session, "exchange", attrgetter("service.process"))),
    fault(
        "sequence-number-overflows", "CAS-END-003", refuses_when(Session, "exchange", _from_call(256), Err.MISMATCH_MSG)
    ),
    fault(
        "inference-leaks-a-file",
        "CAS-END-003",
        result_of(
            Device,
            "compute",
            lambda out, this, *_: then(setattr(this.process, "open_files", this.process.open_files + 1), out),
        ),
    ),
    fault("id-is-the-channel-count", "CAS-END-004", (Device, "new_id", lambda _, this: len(this.channels))),
)

FAULTS = HEADERS + FLOW + STATIC_INFO + DEVICE + CHANNEL + INFERENCE + REMOTE_BUFFERS + SERVICE + ERRORS_AND_ENDURANCE
