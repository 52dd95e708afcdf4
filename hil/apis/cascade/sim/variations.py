"""Lawful firmware: where the document is silent, each of these takes the other way. The suite must pass them all."""

import itertools
from dataclasses import replace
from typing import Any

from hil.agent.abi import Abi, Member
from hil.apis.cascade import names
from hil.apis.cascade.names import Err
from hil.apis.cascade.sim import network
from hil.apis.cascade.sim.device import Channel, Device
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.seeding import code_instead, in_headers
from hil.apis.cascade.sim.service import Service, Session
from hil.sim.mutant import Change, does_nothing, refuses_when, result_of, then, tolerates, variation
from hil.sim.refusal import require


def _rotate_open_layouts(abi: Abi) -> None:
    for name in ("MI_IPU_DevAttr_t", names.CHANNEL_ATTRIBUTES, names.RUNTIME_INFO):
        members = abi.struct(name).members
        offsets = [member.offset for member in members.values()]
        for key, offset in zip(list(members), reversed(offsets), strict=True):
            members[key] = Member(members[key].type, offset)


def _slow(real: Any, firmware: Firmware, *arguments: Any) -> Any:
    firmware.process.clock.sleep(0.4)
    return real(firmware, *arguments)


def _starts_late(real: Any, service: Service) -> Any:
    clock = service.process.clock
    return real(service) and clock.now() >= vars(service).setdefault("ready at", clock.now() + 4)


def _checks_at_invoke(real: Any, device: Device, channel: Channel, *rest: Any) -> Any:
    require(channel.network.chip == network.CHIP, Err.MISMATCH_MODEL)
    require(len(channel.network.buffer_sizes) <= len(device.buffer_sizes), Err.INVALID_SOC_NUM)
    return real(device, channel, *rest)


def _fills_a_pool(number: int, device: Device, _channel: Channel) -> int:
    if next(vars(device.process).setdefault("pooled", itertools.count())) < 200:
        device.process.memory.allocate(16384)
    return number


def _ep_notices_exit(real: Any, firmware: Firmware) -> None:
    real(firmware)
    if firmware.device:
        firmware.device.disconnect()


def _waits_for_a_paused_ep(real: Any, session: Session) -> None:
    session.rc.clock.sleep(0 if session.service.process.running else 20)
    real(session)


def _codes(**replacements: Err) -> tuple[Change, ...]:
    return tuple(code_instead(Err[name], other) for name, other in replacements.items())


VARIATIONS = (
    variation(
        "run-service-returns-at-once",
        result_of(Firmware, "RunService", lambda *_: None),
        may_skip="RunService does not block",
    ),
    variation(
        "ids-are-never-reused",
        (Device, "new_id", lambda _, this: next(vars(this.process).setdefault("ids", itertools.count(1)))),
    ),
    variation(
        "ids-are-large-handles",
        (Device, "new_id", lambda _, this: next(n for n in itertools.count(0x80000100, 256) if n not in this.channels)),
    ),
    variation("every-error-is-fail", *_codes(**{code.name: Err.FAIL for code in Err})),
    variation(
        "general-codes",
        *_codes(
            INVALID_CHNID=Err.INVALID_PARAM,
            INVALID_SUBNET_ID=Err.INVALID_PARAM,
            INVALID_SOC_NUM=Err.INVALID_PARAM,
            MAP=Err.INVALID_PARAM,
        ),
    ),
    variation(
        "other-link-codes",
        *_codes(
            CONNECTION_TIMEOUT=Err.INVALID_CHNID, NO_ENOUGH_EP=Err.CONNECTION_FAIL, DEVICE_NOT_READY=Err.PCIE_INIT_FAIL
        ),
    ),
    variation("damage-is-a-file-error", *_codes(MODEL_CORRUPTED=Err.FILE_OPERATION)),
    variation(
        "models-are-checked-at-invoke",
        does_nothing(Device, "check_fit"),
        (Device, "compute", _checks_at_invoke),
        (Device, "check_soc_count", lambda real, this, count: real(this, count or 1)),
    ),
    variation(
        "platform-is-checked-in-static-info",
        refuses_when(Firmware, "static_info", lambda _, found: found.chip != network.CHIP, Err.MISMATCH_MODEL),
    ),
    variation("dma-needs-64-byte-alignment", dma_alignment=64),
    variation(
        "dma-needs-256-byte-alignment",
        (
            Device,
            "allocate_inputs",
            lambda _, __, s, c: [
                (s.allocate(n + -n % 256, Err.NOMEM), n + -n % 256) for n in c.network.ep_inputs(c.subnet)
            ],
        ),
        (
            Device,
            "compute_on_ep",
            lambda real, this, c, *rest: real(
                this,
                replace(
                    c,
                    inputs=[
                        [(at, n) for (at, _), n in zip(spans, c.network.ep_inputs(c.subnet), strict=True)]
                        for spans in c.inputs
                    ],
                ),
                *rest,
            ),
        ),
        dma_alignment=256,
    ),
    variation("every-call-is-slow", (Firmware, "enter", _slow)),
    variation("service-starts-slowly", (Service, "is_free", _starts_late)),
    variation(
        "library-chatters",
        result_of(
            Firmware,
            "enter",
            lambda result, this, name, *_: then(this.process.print(f"[ERR] {name} failed? Kernel panic? no"), result),
        ),
    ),
    variation(
        "empty-transfers-are-accepted",
        (
            Firmware,
            "node_count",
            lambda real, this, description, way: description.u32LinklistCount and real(this, description, way),
        ),
        result_of(Firmware, "nodes", lambda nodes, *_: [node for node in nodes if node[2]]),
    ),
    variation(
        "destroy-is-idempotent",
        (Firmware, "DestroyDevice", lambda real, this, mode: real(this, mode) if this.device or mode else None),
    ),
    variation(
        "destroy-refuses-open-channels",
        refuses_when(Firmware, "DestroyDevice", lambda this, _: this.device and this.device.channels, Err.FAIL),
    ),
    variation("any-priority-is-taken", tolerates(Firmware, "check_priority")),
    variation(
        "runtime-info-is-required",
        refuses_when(Firmware, "SubNetInvoke", lambda _, __, ___, info, *____: info is None, Err.INVALID_PARAM),
    ),
    variation(
        "read-function-must-return-size",
        (
            Firmware,
            "read_through",
            lambda real, this, read, *rest: real(this, lambda *a: 0 if read(*a) == a[2] else -1, *rest),
        ),
    ),
    variation(
        "model-size-is-page-aligned",
        result_of(
            Firmware,
            "static_info",
            lambda info, _, found: info | {"u64OfflineModelSize": found.size + -found.size % 4096},
        ),
    ),
    variation("threshold-counts-the-last-miss", result_of(Session, "threshold", lambda threshold, _: threshold - 1)),
    variation("ep-notices-an-exit-at-once", (Firmware, "clean_up", _ep_notices_exit)),
    variation("paused-ep-is-waited-for", (Session, "exchange", _waits_for_a_paused_ep)),
    variation("heap-pool-fills-slowly", result_of(Device, "add_channel", _fills_a_pool)),
    variation("open-layouts-differ", in_headers(_rotate_open_layouts)),
    variation(
        "small-limits", MI_IPU_PCIE_CASCADE_MAX_LINKLIST_CNT=2, SGS_MULTI_SOC_NUM=3, MI_IPU_MAX_TENSOR_CNT=2, channels=2
    ),
    variation(
        "large-limits",
        MI_IPU_PCIE_CASCADE_MAX_LINKLIST_CNT=1024,
        SGS_MULTI_SOC_NUM=16,
        MI_IPU_MAX_TENSOR_CNT=60,
        channels=200,
        eps=4,
    ),
    variation("one-ep", may_skip="2 EPs, and the bench has 1", eps=1),
)
