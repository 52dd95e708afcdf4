"""RunService and StopService."""

from typing import Any

import pytest

from hil.apis.cascade import Cascade
from hil.apis.cascade.codes import BAD_SOC_COUNT, DISCONNECTED, NO_LINK
from hil.bench.model import Model
from hil.suites.cascade.checks import expect_working, longest_wait
from hil.suites.cascade.dma import move_both_ways, transfer_beside
from hil.suites.cascade.leaks import expect_no_leak
from hil.suites.cascade.volume import from_the_host

EXAMPLE = {
    "u32MaxWorkThread": 4,
    "u32PcieId": 0,
    "u32HeartbeatTimeoutCountThreshold": 30,
    "s32HeartbeatTimeoutMs": 1000,
}
DOUBTFUL: dict[str, dict[str, Any]] = {
    "pcie-id": {"u32PcieId": 0xFFFF},
    "negative-period": {"s32HeartbeatTimeoutMs": -1},
    "reserved-words": {"au32Reserve": [1, 1, 1, 1]},
    "huge-thread-count": {"u32MaxWorkThread": 2**32 - 1},
}
REFUSAL_WAIT = 0.25
"""Seconds for RunService to refuse something, before it is taken to be serving."""


@pytest.mark.requirement("CAS-SVC-001", "CAS-SVC-008")
def test_example_configuration_serves(cascade: Cascade, model: Model) -> None:
    first, *_ = cascade.services.serve(EXAMPLE)

    expect_working(cascade, cascade.open(model))

    cascade.bench.record("RunService", "returns" if first.call and first.call.returned_within(0) else "blocks")


@pytest.mark.requirement("CAS-SVC-002")
def test_null_configuration_serves(cascade: Cascade, model: Model) -> None:
    cascade.services.serve(None)

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-SVC-003")
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_few_threads_serve_more_channels(cascade: Cascade, model: Model, threads: int) -> None:
    cascade.services.serve(EXAMPLE | {"u32MaxWorkThread": threads})

    for channel in [cascade.open(model), cascade.open(model)]:
        expect_working(cascade, channel)


@pytest.mark.requirement("CAS-SVC-009")
@pytest.mark.destructive
def test_thread_count_beyond_8_bits_is_refused_or_serves(cascade: Cascade, model: Model) -> None:
    with cascade.may_refuse("256 threads") as attempt:
        cascade.services.serve(EXAMPLE | {"u32MaxWorkThread": 2**8})

    if attempt.accepted:
        expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-SVC-004")
def test_stopped_service_takes_no_rc(cascade: Cascade, model: Model) -> None:
    for service in cascade.services.serve(EXAMPLE):
        service.stop()

    with cascade.refuses(NO_LINK | BAD_SOC_COUNT):
        cascade.open(model)


@pytest.mark.requirement("CAS-SVC-004")
def test_stopped_service_drops_its_rc(cascade: Cascade, model: Model) -> None:
    services = cascade.services.serve(EXAMPLE)
    tensors = cascade.infer(channel := cascade.open(model))

    for service in services:
        service.stop()

    with cascade.refuses(DISCONNECTED):
        cascade.invoke(channel, tensors, timeout=longest_wait(cascade, model))


@pytest.mark.requirement("CAS-SVC-005", "CAS-SVC-006")
def test_stopping_releases_what_the_service_held(cascade: Cascade, model: Model) -> None:
    """Each time, it is stopped while an RC has a channel on it."""
    services = cascade.services.take_for_agent()
    libraries = [service.load() for service in services]

    def serve_and_stop() -> None:
        for service in services:
            service.run(EXAMPLE)
        cascade.services.await_ready()
        expect_working(application := cascade.another(), application.open(model))
        for service in services:
            service.stop()
        application.process.kill()

    serve_and_stop()
    expect_no_leak(cascade, lambda: from_the_host(cascade, serve_and_stop, 9, 1), libraries)


@pytest.mark.requirement("CAS-SVC-006")
def test_service_runs_again_after_a_stop(cascade: Cascade, model: Model) -> None:
    services = cascade.services.serve(EXAMPLE)

    for config in (None, EXAMPLE, None):
        expect_working(application := cascade.another(), application.open(model))
        move_both_ways(transfer_beside(application, model))
        application.close()
        for service in services:
            service.stop()
            service.run(config)
        cascade.services.await_ready()

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-SVC-007")
def test_next_rc_is_served_after_a_tidy_one(cascade: Cascade, model: Model) -> None:
    """By the bench's own service. test_history.py has the other ways to leave."""
    earlier = cascade.another()
    earlier.infer(earlier.open(model))
    earlier.close()

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-SVC-008")
@pytest.mark.parametrize("history", ["never-run", "stopped"])
def test_stopping_no_service_does_no_harm(cascade: Cascade, model: Model, history: str) -> None:
    services = cascade.services.serve(None) if history == "stopped" else cascade.services.take_for_agent()
    for service in services:
        if history == "stopped":
            service.stop()
        with cascade.may_refuse("stopping no service"):
            (service.library or service.load()).call("StopService")
        service.run(None)
    cascade.services.await_ready()

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-SVC-008")
def test_second_run_service_leaves_a_working_one(cascade: Cascade, model: Model) -> None:
    library = cascade.services.serve(None)[0].library
    assert library

    with cascade.may_refuse("a second RunService"):
        if (call := library.start("RunService", None)).returned_within(REFUSAL_WAIT):
            library.finish(call)
    cascade.services.await_ready()

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-SVC-009")
@pytest.mark.parametrize(
    "case", [pytest.param(name, marks=[pytest.mark.destructive] * ("huge" in name)) for name in DOUBTFUL]
)
def test_doubtful_configuration_is_survived(cascade: Cascade, case: str) -> None:
    """A huge thread count could use up a board's processes."""
    service = cascade.services.take_for_agent()[0]
    config: dict[str, Any] = EXAMPLE | DOUBTFUL[case]

    with cascade.may_refuse(case):
        service.run(config)
        call, service.call = service.call, None
        assert call and service.library
        if call.returned_within(REFUSAL_WAIT):
            service.library.finish(call)
