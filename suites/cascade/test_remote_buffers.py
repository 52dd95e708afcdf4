"""QueryRemoteInputBufInfo, and whose buffers are whose."""

import random
from contextlib import nullcontext
from itertools import batched, groupby, pairwise, permutations, product

import pytest

from hil.agent.claims import AnyOf, Compares, claiming
from hil.agent.traced import ref
from hil.apis.cascade import Cascade, Channel, Err, names
from hil.apis.cascade.answers import RemoteBuffer
from hil.apis.cascade.codes import BAD_ARGUMENT, Attempt
from hil.bench.model import Model
from hil.errors import WrongData
from hil.suites.cascade.checks import QUEUES
from hil.suites.cascade.dma import DIRECTIONS, PAGE, Move, Transfer, eps_of, no_buffers, open_with_buffers

NO_SUCH_EP = BAD_ARGUMENT | {
    Err.NO_ENOUGH_EP,
    Err.INVALID_SOC_NUM,
    Err.CONNECTION_FAIL,
    Err.NOBUF,
    Err.DEVICE_NOT_READY,
}
END_SIZE = 2**17
"""Of a buffer that is over twice as large, only so much at each end is used here."""


def ends_of(buffer: RemoteBuffer) -> list[RemoteBuffer]:
    if buffer.size <= 2 * END_SIZE:
        return [buffer]
    last = (int(buffer.size) - END_SIZE) // PAGE * PAGE
    return [RemoteBuffer(buffer.address, END_SIZE), RemoteBuffer(buffer.address + last, buffer.size - last)]


def load_every_buffer(cascade: Cascade, channel: Channel) -> list[Transfer]:
    transfers = [
        Transfer(cascade, channel, "set", end, ep)
        for ep in eps_of(cascade, channel.model)
        for buffer in cascade.remote_inputs(channel.id, ep)
        for end in ends_of(buffer)
    ]
    if not transfers:
        raise no_buffers(cascade)
    return transfers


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


@pytest.mark.requirement("CAS-DMA-013")
def test_every_buffer_of_every_ep_can_be_moved_in_parts(cascade: Cascade, any_model: Model) -> None:
    """One list for each EP has a node for each of its buffers. First they are whole, and then of any size."""
    transfers = load_every_buffer(cascade, cascade.open(any_model, **QUEUES))
    choose = random.Random(cascade.bench.seed)

    for direction, is_whole in product(DIRECTIONS, (True, False)):
        for _, of_one_ep in groupby(transfers, lambda transfer: transfer.ep):
            for some in batched(of_one_ep, cascade.max_nodes, strict=False):
                moves = []
                for transfer in some:
                    transfer.direction, start = direction, 0 if is_whole else choose.randrange(transfer.size)
                    transfer.renew_locally()
                    moves.append(
                        Move(0, start, transfer.size - start)
                        if direction == "set"
                        else Move(start, 0, transfer.size - start)
                    )
                nodes = [transfer.node(move) for transfer, move in zip(some, moves, strict=True)]
                with nullcontext(Attempt()) if is_whole else cascade.may_refuse("unaligned nodes") as attempt:
                    call = some[0].send(cascade.linklist(nodes))
                for transfer, move in zip(some, moves, strict=True):
                    transfer.expect([move], call) if attempt.accepted else transfer.renew()


@pytest.mark.requirement("CAS-BUF-001")
def test_buffers_of_a_remote_model_are_its_inputs(cascade: Cascade) -> None:
    """A size may be given with or without the padding of s32AlignedBufSize."""
    channel = cascade.open(cascade.bench.model("remote"), **QUEUES)
    inputs = cascade.subnets(channel)[0].inputs

    if not (sizes := [buffer.size for buffer in cascade.remote_inputs(channel.id)]):
        raise no_buffers(cascade)

    wrong = f"the EP's input buffers\n  expected: about {list(inputs)} bytes\n  got:      {sizes}"
    assert len(sizes) == len(inputs), wrong
    for size, aligned in zip(sizes, map(int, inputs), strict=True):
        padding = min(aligned & -aligned, PAGE, aligned // 2)
        assert aligned - padding < size <= aligned + -aligned % PAGE, wrong


@pytest.mark.requirement("CAS-BUF-002")
def test_answer_is_steady_and_stays_in_its_struct(cascade: Cascade, model: Model) -> None:
    channel, ep, _ = open_with_buffers(cascade, model)
    first = cascade.remote_inputs(channel.id, ep)

    cascade.destroy_channel(cascade.create_channel(channel.model, **QUEUES).id)

    assert cascade.remote_inputs(channel.id, ep) == first


@pytest.mark.requirement("CAS-BUF-003")
def test_channels_do_not_share_buffers(cascade: Cascade, model: Model) -> None:
    first, second = (load_every_buffer(cascade, cascade.open(model, **QUEUES)) for _ in range(2))

    for transfer in first + second:
        transfer.expect()


def beyond(cascade: Cascade, model: Model) -> tuple[int, ...]:
    """EP ids that neither the channel nor the bench has. Some are 0 once their high bits are cut off."""
    return max(len(eps_of(cascade, model)), len(cascade.bench.eps)), cascade.max_socs, 2**8, 2**16, 2**31, 2**32 - 1


@pytest.mark.requirement("CAS-BUF-004")
def test_query_of_no_ep_is_refused(cascade: Cascade, model: Model) -> None:
    channel = cascade.open(model, **QUEUES)

    for ep in beyond(cascade, model):
        with cascade.refuses(NO_SUCH_EP):
            cascade.call("QueryRemoteInputBufInfo", channel.id, ep, cascade.output(names.INPUT_DESC))


@pytest.mark.requirement("CAS-BUF-004")
def test_transfer_with_no_ep_is_refused(cascade: Cascade, transfer: Transfer) -> None:
    linklist = cascade.reusable(transfer.linklist([Move(0, 0, transfer.size)]))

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
