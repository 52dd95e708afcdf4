"""CreateDevice and DestroyDevice."""

from contextlib import nullcontext

import pytest

from hil.apis.cascade import Cascade, Channel, names
from hil.apis.cascade.codes import BAD_ARGUMENT, BAD_SOC_COUNT, INVOKE_FAILED, NO_DEVICE, NO_LINK
from hil.apis.cascade.reader import Reader
from hil.bench.model import Model
from hil.suites.cascade.checks import expect_working
from hil.suites.cascade.leaks import expect_no_leak
from hil.suites.cascade.volume import from_the_host


def create_with_socs(cascade: Cascade, model: Model, count: int) -> None:
    sizes = cascade.buffer_sizes(model)
    every = (sizes + sizes[-1:] * cascade.max_socs)[: cascade.max_socs]
    cascade.call("CreateDevice", cascade.device_attributes(every, u32SocNum=count), None, None, cascade.rc_mode)


@pytest.mark.requirement("CAS-DEV-001")
def test_soc_count_and_sizes_are_all_that_is_needed(cascade: Cascade, model: Model) -> None:
    """As in the example of section 2.3, stIPUDevAttr stays zero."""
    cascade.create_device(model, stIPUDevAttr={})
    cascade.destroy_device()


@pytest.mark.requirement("CAS-DEV-002")
def test_device_can_be_created_again(cascade: Cascade, model: Model) -> None:
    cascade.destroy_channel(cascade.open(model).id)
    cascade.destroy_device()

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-DEV-003")
def test_null_attributes_are_refused(cascade: Cascade) -> None:
    with cascade.refuses(BAD_ARGUMENT):
        cascade.call("CreateDevice", None, None, None, cascade.rc_mode)


@pytest.mark.requirement("CAS-DEV-004")
def test_no_socs_are_refused(cascade: Cascade, model: Model) -> None:
    with cascade.refuses(BAD_SOC_COUNT | INVOKE_FAILED):
        create_with_socs(cascade, model, 0)
        cascade.infer(cascade.create_channel(model))


@pytest.mark.requirement("CAS-DEV-004")
@pytest.mark.parametrize("beyond", ["max+1", "256+2", "2^31+2", "2^32-1"])
def test_soc_count_beyond_the_limit_is_refused(cascade: Cascade, model: Model, beyond: str) -> None:
    count = {"max+1": cascade.max_socs + 1, "256+2": 258, "2^31+2": 2**31 + 2, "2^32-1": 2**32 - 1}[beyond]

    with cascade.refuses(BAD_SOC_COUNT):
        create_with_socs(cascade, model, count)


@pytest.mark.requirement("CAS-DEV-005")
def test_device_spans_every_ep(cascade: Cascade, model: Model) -> None:
    cascade.require_service()
    create_with_socs(cascade, model, min(1 + len(cascade.bench.eps), cascade.max_socs))
    cascade.destroy_device()


@pytest.mark.requirement("CAS-DEV-005", "CAS-DEV-008", "CAS-ERR-005")
def test_more_socs_than_the_bench_has_are_refused(cascade: Cascade, model: Model) -> None:
    """A library may wait for the missing EP, so there may be time for only one round."""

    def once() -> None:
        with cascade.refuses(BAD_SOC_COUNT | NO_LINK):
            create_with_socs(cascade, model, 2 + len(cascade.bench.eps))

    cascade.static_info(model)  # what is set up once is no leak
    expect_no_leak(cascade, lambda: from_the_host(cascade, once, 12, 0.3), least_lots=1)

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-DEV-009")
@pytest.mark.parametrize("where", ["same-process", "other-process"])
def test_second_device_leaves_a_working_one(cascade: Cascade, channel: Channel, where: str) -> None:
    second = cascade if where == "same-process" else cascade.another()
    cascade.services.disturbed = True

    with second.may_refuse("a second device") as attempt:
        second.create_device(channel.model)
        expect_working(second, second.create_channel(channel.model))

    if not attempt.accepted:
        expect_working(cascade, channel)


@pytest.mark.requirement("CAS-DEV-010")
@pytest.mark.parametrize("history", ["never-created", "destroyed"])
def test_destroying_no_device_does_no_harm(cascade: Cascade, model: Model, history: str) -> None:
    if history == "destroyed":
        cascade.create_device(model)
        cascade.destroy_device()

    with cascade.may_refuse("destroying no device"):
        cascade.destroy_device()

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-DEV-010", "CAS-DEV-002")
def test_destroying_a_device_with_a_channel_ends_both_or_neither(cascade: Cascade, channel: Channel) -> None:
    tensors = cascade.tensors(channel)

    with cascade.may_refuse("destroying a device that has a channel") as attempt:
        cascade.destroy_device()

    if attempt.accepted:
        with cascade.refuses(NO_DEVICE):
            cascade.invoke(channel, tensors)
        channel = cascade.open(channel.model)
    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-DEV-011")
@pytest.mark.parametrize(
    "size", [pytest.param(1, id="too-small", marks=pytest.mark.destructive), pytest.param(2**32 - 1, id="4-GiB")]
)
def test_unfitting_buffers_give_an_error_or_the_right_output(cascade: Cascade, model: Model, size: int) -> None:
    attributes = cascade.device_attributes([size] * len(cascade.buffer_sizes(model)))

    with cascade.may_refuse("such variable buffers"):
        cascade.call("CreateDevice", attributes, None, None, cascade.rc_mode)
        expect_working(cascade, cascade.create_channel(model))


@pytest.mark.requirement("CAS-DEV-011")
@pytest.mark.parametrize("bits", [8, 16, 20])
def test_larger_buffers_give_the_right_output(cascade: Cascade, model: Model, bits: int) -> None:
    """Each size is rounded up until its low bits are 0. Up to 64 KiB more is no reason for a refusal."""
    sizes = [size + -int(size) % 2**bits for size in cascade.buffer_sizes(model)]

    with cascade.may_refuse("up to 1 MiB more") if bits > 16 else nullcontext():
        cascade.call("CreateDevice", cascade.device_attributes(sizes), None, None, cascade.rc_mode)
        expect_working(cascade, cascade.create_channel(model))


@pytest.mark.requirement("CAS-DEV-012")
def test_reserved_words_are_refused_or_ignored(cascade: Cascade, model: Model) -> None:
    with cascade.may_refuse("reserved words that are not zero"):
        cascade.create_device(model, au32Reserve=[1] * cascade.abi.capacity(names.DEVICE_ATTRIBUTES, "au32Reserve"))
        expect_working(cascade, cascade.create_channel(model))


@pytest.mark.requirement("CAS-DEV-013")
@pytest.mark.parametrize("source", ["missing-file", "failing-function"])
def test_absent_firmware_is_refused_or_not_needed(cascade: Cascade, model: Model, source: str) -> None:
    reader = Reader(cascade, model, length=0) if source == "failing-function" else None
    nothing = cascade.board.path("no-such-firmware")

    with cascade.may_refuse("firmware that cannot be read"):
        cascade.call(
            "CreateDevice", cascade.device_attributes(cascade.buffer_sizes(model)), reader, nothing, cascade.rc_mode
        )
        expect_working(cascade, cascade.create_channel(model))


@pytest.mark.requirement("CAS-DEV-014")
def test_ep_mode_on_an_ep_answers(cascade: Cascade, model: Model) -> None:
    sizes = cascade.buffer_sizes(model)
    ep = cascade.services.take_for_agent()[0].load()
    attributes = ep.argument(names.DEVICE_ATTRIBUTES, u32SocNum=len(sizes), au32MaxVariableBufSize=sizes)

    with cascade.may_refuse("a device in EP mode") as attempt:
        ep.call("CreateDevice", attributes, None, None, ep.ep_mode)

    if attempt.accepted:
        ep.call("DestroyDevice", ep.ep_mode)
