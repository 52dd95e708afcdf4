"""QueryRemoteInputBufInfo, and whose buffers are whose."""

from itertools import pairwise, permutations

import pytest

from hil.agent.claims import AnyOf, Compares, claiming
from hil.agent.traced import ref
from hil.apis.cascade import Cascade, Channel, Err, names
from hil.apis.cascade.codes import BAD_ARGUMENT
from hil.bench.model import Model
from hil.errors import WrongData
from hil.suites.cascade.checks import QUEUES, guarded
from hil.suites.cascade.dma import PAGE, Move, Transfer

NO_SUCH_EP = BAD_ARGUMENT | {
    Err.NO_ENOUGH_EP,
    Err.INVALID_SOC_NUM,
    Err.CONNECTION_FAIL,
    Err.NOBUF,
    Err.DEVICE_NOT_READY,
}
MOST_BUFFERS = 8  # of an EP, in the tests that load each one


def eps_of(cascade: Cascade, model: Model) -> range:
    return range(max(cascade.static_info(model).soc_count - 1, 1))


def load_every_buffer(cascade: Cascade, channel: Channel) -> list[Transfer]:
    return [
        Transfer(cascade, channel, "set", buffer, ep)
        for ep in eps_of(cascade, channel.model)
        for buffer in cascade.remote_inputs(channel.id, ep)[:MOST_BUFFERS]
    ]


@pytest.mark.requirement("CAS-BUF-001", "CAS-BUF-003")
def test_every_buffer_of_every_ep_holds_its_own_data(cascade: Cascade, any_model: Model) -> None:
    channel = cascade.open(any_model, **QUEUES)

    for ep in eps_of(cascade, any_model):
        for lower, upper in pairwise(sorted(cascade.remote_inputs(channel.id, ep))):
            if lower.address + lower.size > upper.address:
                apart = [
                    Compares(ref(one.address + one.size), "<=", ref(other.address))
                    for one, other in permutations((lower, upper))
                ]
                raise claiming(WrongData(f"two buffers of EP {ep} overlap: {lower} and {upper}"), AnyOf(apart))
    for transfer in load_every_buffer(cascade, channel):
        transfer.expect()


@pytest.mark.requirement("CAS-BUF-001")
def test_buffers_of_a_remote_model_are_its_inputs(cascade: Cascade) -> None:
    """A size may be given with or without the padding of s32AlignedBufSize."""
    channel = cascade.open(cascade.bench.model("remote"), **QUEUES)
    inputs = cascade.subnets(channel)[0].inputs
    cascade.require_version_1_1("QueryRemoteInputBufInfo")

    cascade.call("QueryRemoteInputBufInfo", channel.id, 0, description := cascade.new(names.INPUT_DESC))

    sizes = [buffer.size for buffer in cascade.read_remote_inputs(description)]
    wrong = f"the EP's input buffers\n  expected: about {list(inputs)} bytes\n  got:      {sizes}"
    assert description.u32TensorCount == len(inputs), wrong
    for size, aligned in zip(sizes, map(int, inputs), strict=True):
        padding = min(aligned & -aligned, PAGE, aligned // 2)
        assert aligned - padding < size <= aligned + -aligned % PAGE, wrong


@pytest.mark.requirement("CAS-BUF-002")
def test_answer_is_steady_and_stays_in_its_struct(cascade: Cascade, model: Model) -> None:
    channel = cascade.open(model, **QUEUES)
    first = cascade.remote_inputs(channel.id)
    cascade.destroy_channel(cascade.create_channel(model, **QUEUES).id)
    description, check_guard = guarded(cascade, names.INPUT_DESC)

    cascade.call("QueryRemoteInputBufInfo", channel.id, 0, description)

    assert cascade.read_remote_inputs(description) == first
    check_guard()


@pytest.mark.requirement("CAS-BUF-003")
def test_channels_do_not_share_buffers(cascade: Cascade, model: Model) -> None:
    first, second = (load_every_buffer(cascade, cascade.open(model, **QUEUES)) for _ in range(2))

    for transfer in first + second:
        transfer.expect()


def beyond(cascade: Cascade, model: Model) -> tuple[int, ...]:
    """EP ids that neither the channel nor the bench has. Some are 0 once their high bits are cut off."""
    return max(len(eps_of(cascade, model)), len(cascade.bench.eps)), cascade.max_socs, 2**8, 2**31, 2**32 - 1


@pytest.mark.requirement("CAS-BUF-004")
def test_query_of_no_ep_is_refused(cascade: Cascade, model: Model) -> None:
    channel = cascade.open(model, **QUEUES)

    for ep in beyond(cascade, model):
        with cascade.refuses(NO_SUCH_EP):
            cascade.call("QueryRemoteInputBufInfo", channel.id, ep, cascade.new(names.INPUT_DESC))


@pytest.mark.requirement("CAS-BUF-004")
def test_transfer_with_no_ep_is_refused(cascade: Cascade, transfer: Transfer) -> None:
    linklist = transfer.linklist([Move(0, 0, transfer.size)])

    for ep in beyond(cascade, transfer.channel.model):
        with cascade.refuses(NO_SUCH_EP | {Err.MAP}):
            transfer.send(linklist, ep=ep)

    transfer.expect()


@pytest.mark.requirement("CAS-BUF-005")
@pytest.mark.parametrize("function", names.LATER_FUNCTIONS[:3])
def test_null_descriptor_is_refused(cascade: Cascade, model: Model, function: str) -> None:
    channel = cascade.open(model, **QUEUES)

    with cascade.refuses(BAD_ARGUMENT):
        cascade.call(function, channel.id, 0, None)
