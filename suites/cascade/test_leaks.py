"""Leaks on the paths that ordinary work does not take, on the RC and on every EP."""

from collections.abc import Callable

import pytest

from hil.agent.differences import OtherResult
from hil.apis.cascade import Cascade, Channel
from hil.apis.cascade.reader import Reader
from hil.bench.model import Model
from hil.suites.cascade.bad_calls import BAD_CALLS, Target, allowed_bad_calls, make_bad_call, make_bad_devices
from hil.suites.cascade.checks import QUEUES, expect_working, widest_model, working_reader
from hil.suites.cascade.dma import eps_of, no_buffers, transfer_beside
from hil.suites.cascade.leaks import expect_no_leak, served_by_hil
from hil.suites.cascade.trials import brisk_heartbeats
from hil.suites.cascade.volume import BUDGET, from_the_host, on_the_board

ROUNDS, ROUNDS_FROM_THE_HOST = 18, 9
"""For one lot. A page for each of so many is enough to show in the heap."""
MANY_CHANNELS = 70


def lots_of(cascade: Cascade, work: Callable[[], object], seconds: float = BUDGET / 2) -> Callable[[], int]:
    work()  # whatever is set up once
    return lambda: from_the_host(cascade, work, ROUNDS_FROM_THE_HOST, seconds)


@pytest.mark.requirement("CAS-ERR-005")
@pytest.mark.parametrize("kind", ["channel", "invoke", "set", "get"])
def test_refused_calls_use_nothing_up(cascade: Cascade, channel: Channel, kind: str) -> None:
    transfer = transfer_beside(cascade, channel.model) if kind in ("set", "get") else None
    if kind in ("set", "get") and not transfer:
        raise no_buffers(cascade)
    target = Target(cascade, channel, cascade.tensors(channel), transfer)
    names = [name for name in allowed_bad_calls(cascade) if BAD_CALLS[name].kind == kind]

    def make_each() -> None:
        for name in names:
            make_bad_call(target, name)

    def one_lot() -> int:
        try:
            return on_the_board(cascade, make_each, ROUNDS, BUDGET / 2)
        except OtherResult as other:  # a refusal may have more than one fitting code
            if not other.call.was_refused:
                raise
            cascade.refusal_in(other)
            return from_the_host(cascade, make_each, ROUNDS, BUDGET / 2)

    cascade.bench.covered("rounds of refusals", f"{expect_no_leak(cascade, one_lot):,}, of: {', '.join(names)}")
    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-ERR-005")
def test_refused_devices_use_nothing_up(cascade: Cascade) -> None:
    model = widest_model(cascade)

    expect_no_leak(cascade, lots_of(cascade, lambda: make_bad_devices(cascade, model)))

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-ERR-005", "CAS-END-001")
def test_read_functions_use_nothing_up(cascade: Cascade, model: Model) -> None:
    """One that works, and one that fails at once or halfway."""
    returns_size, half = working_reader(cascade, model).returns_size, cascade.bench.model_size(model) // 2
    readers = [Reader(cascade, model, returns_size=returns_size, length=length) for length in (None, 0, half)]
    cascade.create_device(model)

    def read_with_each() -> None:
        for reader in readers[:2]:
            with cascade.may_refuse("info through a read function that fails"):
                cascade.static_info(model, reader)
        for reader in readers:
            with cascade.may_refuse("a channel through a read function that fails"):
                cascade.destroy_channel(cascade.create_channel(model, reader=reader).id)

    expect_no_leak(cascade, lots_of(cascade, read_with_each, 0.6))


@pytest.mark.requirement("CAS-ERR-005", "CAS-CHN-012")
def test_one_channel_too_many_uses_nothing_up(cascade: Cascade, channel: Channel) -> None:
    def another() -> None:
        with cascade.may_refuse("one channel too many"):
            cascade.destroy_channel(cascade.create_channel(channel.model).id)

    with cascade.may_refuse(f"up to {MANY_CHANNELS} channels"):
        from_the_host(cascade, lambda: cascade.create_channel(channel.model), MANY_CHANNELS, BUDGET)

    expect_no_leak(cascade, lots_of(cascade, another))


@pytest.mark.requirement("CAS-END-001", "CAS-END-003")
def test_other_work_uses_nothing_up(cascade: Cascade) -> None:
    """Queues, queries, the last subnet, positions and batches, on as many EPs as a model takes."""
    model = widest_model(cascade)
    first, eps = cascade.open(model), eps_of(cascade, model) if cascade.bench.api_version != "1.0" else ()
    last = len(cascade.subnets(first)) - 1
    batch, moved = (cascade.tensors(first, *variants, subnet_id=last, room=4096) for variants in ((0, 1), (0,)))
    cascade.destroy_channel(first.id)

    def once() -> None:
        cascade.static_info(model)
        queued = cascade.create_channel(model, **QUEUES)
        for ep in eps:
            cascade.remote_inputs(queued.id, ep)
        cascade.destroy_channel(queued.id)
        for tensors, positions in ((batch, {}), (moved, {0: 4096})):
            made = None
            with cascade.may_refuse("positions" if positions else "a batch of 2"):
                cascade.invoke(made := cascade.create_channel(model, last, tensors.batch), tensors, positions)
            if made:
                cascade.destroy_channel(made.id)

    expect_no_leak(cascade, lambda: on_the_board(cascade, once, ROUNDS, BUDGET / 2))


@pytest.mark.requirement("CAS-SVC-012")
def test_clients_that_die_use_nothing_up_on_the_eps(cascade: Cascade) -> None:
    model = widest_model(cascade)
    attributes = cascade.buffer_sizes(model)
    cascade.services.serve(brisk_heartbeats(cascade, cascade.bench.model("cascade")).config)

    def live_and_die() -> None:
        client = cascade.another()
        client.call("CreateDevice", client.device_attributes(attributes), None, None, client.rc_mode)
        client.create_channel(model, **QUEUES)
        client.process.kill()

    def one_lot() -> int:
        done = from_the_host(cascade, live_and_die, ROUNDS_FROM_THE_HOST, BUDGET / 2)
        cascade.services.await_ready()
        return done

    expect_no_leak(cascade, one_lot, served_by_hil(cascade))
