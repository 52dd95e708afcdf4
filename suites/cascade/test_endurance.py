"""Many rounds: a short count by default, a long one with --soak."""

import pytest

from hil.apis.cascade import Cascade, Channel, names
from hil.bench.model import Model
from hil.suites.cascade.checks import expect_right, expect_working, repeat
from hil.suites.cascade.dma import Move, Transfer
from hil.suites.cascade.leaks import expect_no_leak


def lengths(short: int, soak: int) -> pytest.MarkDecorator:
    """Each count is done at least twice."""
    cases = [pytest.param(short, False, id="short"), pytest.param(soak, True, id="soak", marks=pytest.mark.soak)]
    return pytest.mark.parametrize(("count", "soak"), cases)


@pytest.mark.requirement("CAS-END-001")
@lengths(35, 1000)
def test_channels_use_nothing_up(cascade: Cascade, channel: Channel, count: int, soak: bool) -> None:
    model = channel.model
    cascade.destroy_channel(channel.id)

    def once() -> None:
        cascade.destroy_channel(cascade.create_channel(model).id)

    expect_no_leak(cascade, lambda: repeat(cascade, count, once, soak=soak))
    expect_working(cascade, cascade.create_channel(model))


@pytest.mark.requirement("CAS-END-002")
@lengths(10, 300)
def test_devices_use_nothing_up(cascade: Cascade, model: Model, count: int, soak: bool) -> None:
    attributes = cascade.device_attributes(cascade.buffer_sizes(model))

    def once() -> None:
        cascade.call("CreateDevice", attributes, None, None, cascade.rc_mode)
        cascade.destroy_channel(cascade.create_channel(model).id)
        cascade.destroy_device()

    once()
    expect_no_leak(cascade, lambda: repeat(cascade, count, once, soak=soak))
    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-END-003")
@lengths(130, 35_000)
def test_inferences_stay_right(cascade: Cascade, channel: Channel, count: int, soak: bool) -> None:
    """The totals pass 2^8, and 2^16 in the soak."""
    tensors = cascade.infer(channel)
    arguments = (channel.id, cascade.invoke_parameters(tensors), cascade.new(names.RUNTIME_INFO), 0, cascade.rc_mode)

    def once() -> None:
        cascade.call("SubNetInvoke", *arguments, timeout=channel.model.config.timeout)

    def infer() -> int:
        done = repeat(cascade, count, once, soak=soak)
        tensors.clear_outputs()
        cascade.invoke(channel, tensors)
        expect_right(tensors)
        return done

    expect_no_leak(cascade, infer)


@pytest.mark.requirement("CAS-END-003", "CAS-DMA-008")
@lengths(20, 35_000)
def test_transfers_stay_right(cascade: Cascade, transfer: Transfer, count: int, soak: bool) -> None:
    linklist = transfer.linklist(moves := [Move(0, 0, transfer.size)])

    def send() -> int:
        done = repeat(cascade, count, lambda: transfer.send(linklist), soak=soak)
        transfer.renew()
        transfer.run(moves)
        return done

    expect_no_leak(cascade, send)
