"""Heartbeats cannot be watched, only provoked: by silencing one side, in a fresh trial each time."""

import pytest

from hil.apis.cascade import Cascade, Channel
from hil.apis.cascade.codes import DISCONNECTED
from hil.bench.model import Model
from hil.errors import LabError, ProductFailure, WrongData
from hil.suites.cascade.checks import expect_right, expect_working
from hil.suites.cascade.dma import Move, Transfer
from hil.suites.cascade.timing import BRISK, EARLY_TOLERANCE, MORE_BEATS, SLOWER_BEATS, Heartbeat

TRIALS = 6
BUSY_BOARD = 0.25
"""A trial does not count if a board stood still for this many seconds."""
PAUSED_EP_WAIT = 8.0
SETTINGS = [
    pytest.param(BRISK, id=str(BRISK)),
    pytest.param(MORE_BEATS, id=str(MORE_BEATS), marks=pytest.mark.requirement("CAS-HB-004")),
    pytest.param(SLOWER_BEATS, id=str(SLOWER_BEATS), marks=pytest.mark.requirement("CAS-HB-005")),
]


def silence(application: Cascade, seconds: float) -> float:
    """Returns the most that it can have lasted."""
    bench = application.bench
    if "rc_silent" not in bench.config.faults:
        return application.process.pause_for(seconds)
    begun = bench.clock.now()
    with bench.fault("rc_silent"):
        bench.clock.sleep(seconds)
    return bench.clock.now() - begun


def after_silences(
    cascade: Cascade, model: Model, beat: Heartbeat, silences: list[float], *, connected: bool
) -> Cascade:
    """The application of a trial that ended as it should. Fails once two undisturbed trials have not."""
    bench, contradictions = cascade.bench, 0
    for _ in range(TRIALS):
        cascade.services.serve(beat.config)
        application = cascade.another()
        tensors = application.tensors(channel := application.open(model))
        bench.stood_still()
        longest = 0.0
        for seconds in silences:
            bench.clock.sleep(3 * beat.period_ms / 1000 * (longest > 0))
            longest = max(longest, silence(application, seconds))
        if not silences:
            bench.clock.sleep(2 * beat.long)
        try:
            if connected:
                application.invoke(channel, tensors)
                expect_right(tensors)
            else:
                with application.refuses(DISCONNECTED, "after a long silence"):
                    application.invoke(channel, tensors)
        except WrongData:
            raise
        except ProductFailure as contradiction:
            late = connected and longest > beat.short + EARLY_TOLERANCE
            contradictions += not late and bench.stood_still() < BUSY_BOARD
            if contradictions == 2 or application.process.ended:
                contradiction.add_note(
                    f"  with heartbeats of {beat}, after silences of {[round(each, 2) for each in silences]} s"
                )
                raise
            application.process.kill()
        else:
            if longest:
                bench.measure(
                    f"silence {'forgiven' if connected else 'not forgiven'} at {beat}",
                    longest,
                    "s",
                    **{"high" if connected else "low": beat.limit},
                )
            return application
        cascade.services.check()
    raise LabError(f"the boards were too busy to time heartbeats in {TRIALS} trials", "run this on an idle bench")


@pytest.mark.requirement("CAS-HB-001")
def test_idle_rc_stays_connected(cascade: Cascade, model: Model) -> None:
    after_silences(cascade, model, BRISK, [], connected=True)


@pytest.mark.requirement("CAS-HB-001")
@pytest.mark.parametrize("seconds", [2, pytest.param(120, marks=pytest.mark.soak)])
def test_idle_rc_stays_connected_to_the_benchs_own_service(cascade: Cascade, channel: Channel, seconds: int) -> None:
    cascade.bench.clock.sleep(seconds)

    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-HB-002")
@pytest.mark.parametrize("beat", SETTINGS)
def test_silence_below_the_limit_is_forgiven(cascade: Cascade, model: Model, beat: Heartbeat) -> None:
    after_silences(cascade, model, beat, [beat.short], connected=True)


@pytest.mark.requirement("CAS-HB-003", "CAS-HB-004", "CAS-HB-005")
@pytest.mark.parametrize("beat", SETTINGS)
def test_silence_beyond_the_limit_disconnects(cascade: Cascade, model: Model, beat: Heartbeat) -> None:
    after_silences(cascade, model, beat, [beat.long], connected=False)


@pytest.mark.requirement("CAS-HB-006")
def test_short_silences_do_not_add_up(cascade: Cascade, model: Model) -> None:
    after_silences(cascade, model, BRISK, [BRISK.short] * 4, connected=True)


@pytest.mark.requirement("CAS-HB-007")
def test_disconnected_rc_can_start_again(cascade: Cascade, model: Model) -> None:
    application = after_silences(cascade, model, BRISK, [BRISK.long], connected=False)

    with application.may_refuse("destroying a disconnected channel"):
        application.destroy_channel(*application.channels)
    with application.may_refuse("destroying a disconnected device"):
        application.destroy_device()
    cascade.services.await_ready(10)  # every EP, or a spare one could hide one that stays busy
    application.create_device(model)

    expect_working(application, application.create_channel(model))


@pytest.mark.requirement("CAS-HB-008")
def test_inference_with_a_dead_ep_is_refused(cascade: Cascade, channel: Channel) -> None:
    tensors = cascade.infer(channel)
    for service in cascade.services.take():
        service.kill()

    for _ in range(2):
        with cascade.refuses(DISCONNECTED):
            cascade.invoke(channel, tensors)


@pytest.mark.requirement("CAS-HB-008")
def test_transfer_with_a_dead_ep_is_refused_or_right(cascade: Cascade, transfer: Transfer) -> None:
    """DMA may need no process on the EP."""
    for service in cascade.services.take():
        service.kill()

    with cascade.may_refuse("a transfer with a dead EP") as attempt:
        call = transfer.send(transfer.linklist(moves := [Move(0, 0, transfer.size)]))

    if attempt.accepted:
        transfer.expect(moves, call)


@pytest.mark.requirement("CAS-HB-009")
def test_paused_ep_never_causes_a_wrong_output(cascade: Cascade, channel: Channel) -> None:
    """The call may time out, or wait. Either way its late answer must not be taken for the next call's."""
    expected = cascade.infer(channel, 1).result()
    stale, fresh = cascade.tensors(channel, 1), cascade.tensors(channel, 0)
    paused = [service.process for service in cascade.services.take() if service.process]
    for process in paused:
        process.pause()

    call = cascade.start(
        "SubNetInvoke",
        channel.id,
        cascade.invoke_parameters(stale),
        cascade.new("MI_IPU_RuntimeInfo_t"),
        0,
        cascade.rc_mode,
    )
    cascade.bench.record(
        "while the EP is paused, the call", "returns" if call.returned_within(PAUSED_EP_WAIT) else "waits"
    )
    for process in paused:
        process.resume()

    with cascade.may_refuse("an inference on a paused EP"):
        cascade.finish(call, channel.model.config.timeout)
        stale.expect(expected, "the same inference made earlier")
    with cascade.may_refuse("the next inference"):
        cascade.invoke(channel, fresh)
        expect_right(fresh)
