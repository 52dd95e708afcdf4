"""Many rounds, each of them checked. An error that comes once in 200 shows in 920 of them, 99 times in 100."""

from itertools import batched

import pytest

from hil.apis.cascade import Cascade, Channel, names
from hil.bench.model import Model
from hil.suites.cascade.checks import QUEUES, widest_model
from hil.suites.cascade.dma import DIRECTIONS, PAGE, Move, Transfer, eps_of, no_buffers
from hil.suites.cascade.leaks import expect_no_leak
from hil.suites.cascade.sweep import Side, Sweep
from hil.suites.cascade.volume import Effort, efforts, from_the_host, loop_for, on_the_board

ENOUGH_FOR_RARE_ERRORS = 920
LINKLISTS = 1024
SHORT_LIST, LONG_LIST, MOST_NODES, NODES_TIME = 3, 18, 32, 0.5
"""Where nodes are quick, both lists are longer: by as many as add so many seconds to the default loop."""


def lists_to_repeat(transfer: Transfer) -> list[list[Move]]:
    """A short one, as finely cut as the library allows, and a long one. Their lengths differ, so they drift through
    any ring of descriptors.
    """
    aligned = transfer.scatter(min(transfer.cascade.max_nodes, MOST_NODES))
    one, many = (min(transfer.run(some).seconds for _ in range(2)) for some in (aligned[:1], aligned))
    affordable = int(NODES_TIME * len(aligned) / (2 * LINKLISTS * max(many - one, 1e-9)))
    count, side = max(min(affordable, len(aligned) - 1), SHORT_LIST), Side(transfer.size, 0)
    fine = Sweep(side, side, transfer.unit(1), len(aligned), transfer.cascade.bench.seed).scattered(count)
    is_taken = True
    for transfer.direction in DIRECTIONS:
        is_taken &= transfer.try_to_run(fine, "unaligned nodes")
    return [fine if is_taken else aligned[-count:], aligned[-max(count + 1, LONG_LIST) :]]


def channel_for_batches(cascade: Cascade, model: Model, subnet_id: int, variants: tuple[int, ...]) -> Channel | None:
    channel = None
    with cascade.may_refuse("a batch"):
        cascade.infer(channel := cascade.create_channel(model, subnet_id, len(variants)), *variants)
        return channel
    if channel:
        cascade.destroy_channel(channel.id)
    return None


@pytest.mark.requirement("CAS-END-001")
@efforts()
def test_channels_use_nothing_up(cascade: Cascade, channel: Channel, effort: Effort) -> None:
    """The total passes 2^8."""
    model, tensors = channel.model, cascade.infer(channel)
    cascade.destroy_channel(channel.id)

    def once() -> None:
        tensors.clear_outputs()
        cascade.invoke(made := cascade.create_channel(model), tensors)
        tensors.expect_right()
        cascade.destroy_channel(made.id)

    done = expect_no_leak(cascade, lambda: loop_for(model)(cascade, once, 135 * effort.times, effort.seconds))

    cascade.bench.covered("channels", f"{done:,}")


@pytest.mark.requirement("CAS-END-002")
@efforts()
def test_devices_use_nothing_up(cascade: Cascade, model: Model, effort: Effort) -> None:
    """The total passes 2^6. Every other one is destroyed with its channel still there, if the library allows that."""
    attributes = cascade.reusable(cascade.device_attributes(cascade.buffer_sizes(model)))
    tensors = cascade.tensors(cascade.open(model))
    cascade.destroy_channel(*cascade.channels)
    cascade.destroy_device()

    def twice() -> None:
        for is_tidy in (True, False):
            cascade.call("CreateDevice", attributes, None, None, cascade.rc_mode)
            tensors.clear_outputs()
            cascade.invoke(channel := cascade.create_channel(model), tensors)
            tensors.expect_right()
            if not is_tidy:
                with cascade.may_refuse("destroying a device that has a channel"):
                    cascade.destroy_device()
            if cascade.has_device:
                cascade.destroy_channel(channel.id)
                cascade.destroy_device()

    done = expect_no_leak(cascade, lambda: 2 * from_the_host(cascade, twice, 17 * effort.times, effort.seconds))

    cascade.bench.covered("devices", f"{done:,}")


@pytest.mark.requirement("CAS-END-003")
@efforts(soak=32)
def test_inferences_stay_right(cascade: Cascade, any_model: Model, effort: Effort) -> None:
    """The main model's total passes 2^11, and 2^16 in the soak. Every other one is of the last subnet."""
    is_main, info = any_model.name == "cascade", cascade.output(names.RUNTIME_INFO)
    wanted = effort.times * (2100 if is_main else ENOUGH_FOR_RARE_ERRORS)
    first = cascade.open(any_model)
    last = len(cascade.subnets(first)) - 1
    alone = cascade.create_channel(any_model, last)
    for variant in (1, 2):
        cascade.infer(alone, variant).expect_right()
    cascade.destroy_channel(alone.id)
    second = None
    variants: tuple[int, ...] = (1, 2)
    if is_main and any_model.config.batches != [1]:
        second = channel_for_batches(cascade, any_model, last, variants)
    if not second:
        second, variants = cascade.create_channel(any_model, last), (1,)
    turns = [(first, cascade.tensors(first), (0,)), (second, cascade.tensors(second, *variants), variants)]

    def twice() -> None:
        for through, tensors, inputs in turns:
            tensors.load(*inputs)
            cascade.invoke(through, tensors, info=info)
            tensors.expect_right()
            assert cascade.ipu_time(info) > 0

    done = expect_no_leak(cascade, lambda: 2 * loop_for(any_model)(cascade, twice, wanted // 4, effort.seconds))

    cascade.bench.covered("checked inferences", f"{done:,} of {wanted:,}")


def repeat_linklists(transfer: Transfer, lists: list[list[Move]], effort: Effort) -> None:
    """The lists take turns, each both ways and with other data."""
    cascade, wanted, prepared = transfer.cascade, LINKLISTS * effort.times, []
    for moves in lists:
        for transfer.direction in DIRECTIONS:
            prepared.append((transfer.direction, moves, cascade.reusable(transfer.linklist(moves))))

    def each_list() -> None:
        transfer.renew()
        for both_ways in batched(prepared, 2, strict=True):
            transfer.renew_locally()
            for transfer.direction, moves, linklist in both_ways:
                transfer.note(moves)
                call = transfer.send(linklist)
            transfer.expect(call=call)

    rounds = expect_no_leak(
        cascade, lambda: on_the_board(cascade, each_list, wanted // len(lists) // 2, effort.seconds)
    )

    cascade.bench.covered("checked linklists each way", f"{rounds * len(lists):,} of {wanted:,}")
    cascade.bench.covered("checked nodes", f"{rounds * 2 * sum(map(len, lists)):,}")


@pytest.mark.requirement("CAS-END-003", "CAS-DMA-008")
@efforts(soak=36)
def test_transfers_stay_right(cascade: Cascade, model: Model, effort: Effort) -> None:
    """Where nodes are quick they pass 2^16 in all, and in the soak the lists do."""
    transfer = Transfer.open(cascade, model, "set")

    repeat_linklists(transfer, lists_to_repeat(transfer), effort)


@pytest.mark.requirement("CAS-END-003")
@pytest.mark.needs(eps=2)
@efforts()
def test_transfers_with_the_last_ep_stay_right(cascade: Cascade, effort: Effort) -> None:
    channel = cascade.open(widest_model(cascade), **QUEUES)
    if not (ep := eps_of(cascade, channel.model)[-1]):
        pytest.skip("not applicable: no listed model takes two EPs")
    if not (buffers := cascade.remote_inputs(channel.id, ep)):
        raise no_buffers(cascade)
    transfer = Transfer(cascade, channel, "set", buffers[-1], ep, most=PAGE)

    repeat_linklists(transfer, [[Move(0, 0, transfer.size)]] * 2, effort)


@pytest.mark.requirement("CAS-END-003", "CAS-BUF-002", "CAS-INFO-006")
@efforts(soak=72)
def test_answers_stay_the_same(cascade: Cascade, model: Model, effort: Effort) -> None:
    """A loop holds all that it reads to what the first round read."""
    channel, wanted = cascade.open(model, **QUEUES), effort.times * ENOUGH_FOR_RARE_ERRORS
    buffers = cascade.remote_inputs(channel.id) if cascade.bench.api_version != "1.0" else None

    def ask() -> None:
        cascade.static_info(model)
        if buffers is not None:
            assert cascade.remote_inputs(channel.id) == buffers

    done = expect_no_leak(cascade, lambda: on_the_board(cascade, ask, wanted // 2, effort.seconds / 4))

    cascade.bench.covered("checked queries", f"{done:,} of {wanted:,}")
