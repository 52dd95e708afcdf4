"""Many rounds, each of them checked. An error that comes once in 200 shows in 920 of them, 99 times in 100."""

import pytest

from hil.apis.cascade import Cascade, Channel, names
from hil.bench.model import Model
from hil.suites.cascade.checks import QUEUES
from hil.suites.cascade.dma import DIRECTIONS, Move, Transfer
from hil.suites.cascade.leaks import expect_no_leak
from hil.suites.cascade.volume import Effort, efforts, from_the_host, loop_for, on_the_board

ENOUGH_FOR_RARE_ERRORS = 920
LEAST_NODES, MOST_NODES, NODES_TIME = 4, 32, 1.0
"""A linklist gets as many nodes as add so many seconds to the default loop."""
LINKLISTS = 1024


def affordable_moves(transfer: Transfer) -> list[Move]:
    moves = transfer.scatter(min(transfer.cascade.max_nodes, MOST_NODES))
    one, many = (min(transfer.run(some).seconds for _ in range(2)) for some in (moves[:1], moves))
    each = max(many - one, 1e-9) / len(moves)
    return moves[-max(int(NODES_TIME / (2 * LINKLISTS * each)), LEAST_NODES) :]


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
    """The main model's total passes 2^11, and 2^16 in the soak. Half of those are batches, if it takes them."""
    is_main, info = any_model.name == "cascade", cascade.output(names.RUNTIME_INFO)
    wanted = effort.times * (2100 if is_main else ENOUGH_FOR_RARE_ERRORS)
    single = cascade.infer(channel := cascade.open(any_model), 1)
    single.expect_right()
    cascade.infer(channel, 2).expect_right()
    turns = [(channel, single, (1,)), (channel, single, (0,))]
    if is_main and any_model.config.batches != [1]:
        with cascade.may_refuse("a batch of 2"):
            batched = cascade.create_channel(any_model, batch=2)
            turns[1] = (batched, cascade.infer(batched, 0, 2), (0, 2))

    def twice() -> None:
        for through, tensors, variants in turns:
            tensors.load(*variants)
            cascade.invoke(through, tensors, info=info)
            tensors.expect_right()
            assert cascade.ipu_time(info) > 0

    done = expect_no_leak(cascade, lambda: 2 * loop_for(any_model)(cascade, twice, wanted // 4, effort.seconds))

    cascade.bench.covered("checked inferences", f"{done:,} of {wanted:,}")


@pytest.mark.requirement("CAS-END-003", "CAS-DMA-008")
@efforts(soak=36)
def test_transfers_stay_right(cascade: Cascade, model: Model, effort: Effort) -> None:
    """The data changes each time. Where nodes are quick they pass 2^16 in all, and in the soak the lists do."""
    transfer = Transfer.open(cascade, model, "set")
    moves, linklists = affordable_moves(transfer), {}
    for transfer.direction in DIRECTIONS:
        linklists[transfer.direction] = cascade.reusable(transfer.linklist(moves))
    wanted = LINKLISTS * effort.times

    def twice_each_way() -> None:
        for _ in range(2):
            transfer.renew_locally()
            for transfer.direction, linklist in linklists.items():
                transfer.note(moves)
                call = transfer.send(linklist)
            transfer.expect(call=call)

    done = expect_no_leak(cascade, lambda: 2 * on_the_board(cascade, twice_each_way, wanted // 4, effort.seconds))

    cascade.bench.covered("checked linklists each way", f"{done:,} of {wanted:,}")
    cascade.bench.covered("checked nodes", f"{done * 2 * len(moves):,}")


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
