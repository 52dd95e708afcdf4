"""Silences of the RC, and an EP that is dead or paused. The settings in the ids are slowed for an RC that needs it."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import cycle

import pytest

from hil.agent.pending import PendingCall
from hil.apis.cascade import Cascade, Channel, names
from hil.apis.cascade.codes import DISCONNECTED
from hil.bench.model import Model
from hil.suites.cascade.checks import expect_working, longest_wait
from hil.suites.cascade.dma import Move, Transfer, move_both_ways, no_buffers, transfer_beside
from hil.suites.cascade.leaks import expect_no_leak
from hil.suites.cascade.timing import BRISK, MORE_BEATS, RAPID, SLOWER_BEATS, Heartbeat
from hil.suites.cascade.trials import Trial, brisk_heartbeats, run_trials
from hil.suites.cascade.volume import Effort, efforts, from_the_host, on_the_board

PAUSED_EP_WAIT, PAUSES_TIME = 8.0, 4.0
SETTINGS = [
    pytest.param(BRISK, id=str(BRISK)),
    pytest.param(MORE_BEATS, id=str(MORE_BEATS), marks=pytest.mark.requirement("CAS-HB-004")),
    pytest.param(SLOWER_BEATS, id=str(SLOWER_BEATS), marks=pytest.mark.requirement("CAS-HB-005")),
]


def try_a_silence(cascade: Cascade, model: Model, setting: Heartbeat, *, is_forgiven: bool) -> None:
    """The first setting is tried on two starts in a row, and the others in a process that has served with the first."""
    brisk = brisk_heartbeats(cascade, model)
    beat = setting.slowed(brisk.scale)

    def provoke(trial: Trial) -> None:
        with trial.beside_another_client() if beat != brisk and not is_forgiven else nullcontext():
            trial.fall_silent(beat.short if is_forgiven else beat.long, is_forgiven=is_forgiven)

    if beat == brisk:
        trial = run_trials(cascade, model, beat, provoke, starts=2)
    else:
        trial = run_trials(cascade, model, beat, provoke, after=brisk)

    if is_forgiven:
        cascade.bench.measure(f"silence forgiven at {beat}", trial.silences[-1], "s", high=beat.limit)
    else:
        cascade.bench.measure(f"silence not forgiven at {beat}", trial.silences[-1], "s", low=beat.limit)


@pytest.mark.requirement("CAS-HB-001")
def test_idle_rc_stays_connected(cascade: Cascade, model: Model) -> None:
    """Through more than 2^8 heartbeats, if the service takes so short a period."""
    brisk = brisk_heartbeats(cascade, model)
    beat = RAPID.slowed(brisk.scale)
    with cascade.may_refuse("a very short period") as attempt:
        cascade.services.serve(beat.config)

    def stay_idle(trial: Trial) -> None:
        cascade.bench.clock.sleep(2**8 * beat.period + trial.beat.long)
        trial.expect_connected()

    run_trials(cascade, model, beat if attempt.accepted else brisk, stay_idle)


@pytest.mark.requirement("CAS-HB-001")
@pytest.mark.parametrize("seconds", [1, pytest.param(120, marks=pytest.mark.soak)])
def test_idle_rc_stays_connected_to_the_benchs_own_service(cascade: Cascade, channel: Channel, seconds: int) -> None:
    cascade.bench.clock.sleep(seconds)

    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-HB-010")
@pytest.mark.parametrize("work", ["invoke", "transfer"])
def test_rc_that_is_never_idle_stays_connected(cascade: Cascade, model: Model, work: str) -> None:
    def stay_busy(trial: Trial) -> None:
        application = trial.application
        if work == "invoke":
            parameters = application.reusable(application.invoke_parameters(trial.tensors))
            arguments = (trial.channel.id, parameters, application.new(names.RUNTIME_INFO), 0, application.rc_mode)
            once = partial(application.call, "SubNetInvoke", *arguments, timeout=model.config.timeout)
        elif transfer := transfer_beside(application, model):
            once = partial(transfer.send, application.reusable(transfer.linklist([Move(0, 0, transfer.size)])))
        else:
            raise no_buffers(cascade)
        cascade.bench.covered(
            "calls", f"{on_the_board(application, once, 10**7, trial.beat.limit + 3 * trial.beat.period):,}"
        )
        trial.expect_connected()

    run_trials(cascade, model, brisk_heartbeats(cascade, model), stay_busy)


@pytest.mark.requirement("CAS-HB-002")
@pytest.mark.parametrize("beat", SETTINGS)
def test_silence_below_the_limit_is_forgiven(cascade: Cascade, model: Model, beat: Heartbeat) -> None:
    try_a_silence(cascade, model, beat, is_forgiven=True)


@pytest.mark.requirement("CAS-HB-003", "CAS-HB-004", "CAS-HB-005")
@pytest.mark.parametrize("beat", [BRISK, MORE_BEATS, pytest.param(SLOWER_BEATS, marks=pytest.mark.soak)], ids=str)
def test_silence_beyond_the_limit_disconnects(cascade: Cascade, model: Model, beat: Heartbeat) -> None:
    try_a_silence(cascade, model, beat, is_forgiven=False)


@pytest.mark.parametrize(
    "member",
    [
        pytest.param("threshold", marks=pytest.mark.requirement("CAS-HB-004")),
        pytest.param("period", marks=pytest.mark.requirement("CAS-HB-005")),
    ],
)
def test_setting_beyond_16_bits_is_refused_or_kept(cascade: Cascade, model: Model, member: str) -> None:
    """Cut to 8 or 16 bits, it would give a limit of 100 ms."""
    cut = Heartbeat(1, 100)
    beat = cut._replace(threshold=2**16 + 1) if member == "threshold" else cut._replace(period_ms=2**16 + 100)
    for service in cascade.services.take_for_agent():
        service.run(beat.config)

    with cascade.may_refuse("such a setting") as attempt:
        cascade.services.await_ready()

    if attempt.accepted:
        (trial := Trial(cascade, model, beat)).connect()
        trial.fall_silent(cut.limit + 3 * cut.period, is_forgiven=True)
        trial.application.process.kill()  # to tidy up could take a whole period


@pytest.mark.requirement("CAS-HB-006")
def test_short_silences_do_not_add_up(cascade: Cascade, model: Model) -> None:
    def fall_silent_often(trial: Trial) -> None:
        for _ in range(2):
            trial.pause(trial.beat.short)
            cascade.bench.clock.sleep(2 * trial.beat.period)
        trial.fall_silent(trial.beat.short, is_forgiven=True)

    run_trials(cascade, model, brisk_heartbeats(cascade, model), fall_silent_often)


@pytest.mark.requirement("CAS-HB-007", "CAS-SVC-012")
def test_disconnected_rc_can_start_again(cascade: Cascade, model: Model) -> None:
    """Twice in one service's life, and nothing may be left of either time: no leak, and no missed heartbeats."""

    def use(trial: Trial) -> None:
        trial.expect_connected()
        move_both_ways(transfer_beside(trial.application, model))

    def drop_and_start_again(trial: Trial) -> int:
        application = trial.application
        trial.fall_silent(trial.beat.long, is_forgiven=False)
        for channel_id in sorted(application.channels):
            with application.may_refuse("destroying a disconnected channel"):
                application.destroy_channel(channel_id)
        with application.may_refuse("destroying a disconnected device"):
            application.destroy_device()
        application.forget_device()
        cascade.services.await_ready()  # every EP, or a spare one could hide one that stays busy
        trial.connect()
        use(trial)
        return 1

    def provoke(trial: Trial) -> None:
        use(trial)
        expect_no_leak(trial.application, partial(drop_and_start_again, trial))
        trial.fall_silent(trial.beat.short, is_forgiven=True)

    run_trials(cascade, model, brisk_heartbeats(cascade, model), provoke)


@pytest.mark.requirement("CAS-HB-008")
def test_inference_with_a_dead_ep_is_refused(cascade: Cascade, channel: Channel) -> None:
    tensors = cascade.infer(channel)
    for service in cascade.services.take():
        service.kill()

    for _ in range(2):
        with cascade.refuses(DISCONNECTED):
            cascade.invoke(channel, tensors, timeout=longest_wait(cascade, channel.model))


@pytest.mark.requirement("CAS-HB-008")
def test_transfer_with_a_dead_ep_is_refused_or_right(cascade: Cascade, transfer: Transfer) -> None:
    """DMA may need no process on the EP."""
    for service in cascade.services.take():
        service.kill()

    with cascade.may_refuse("a transfer with a dead EP"):
        transfer.run([Move(0, 0, transfer.size)])


def while_paused(cascade: Cascade, name: str, start: Callable[[], PendingCall]) -> PendingCall:
    paused = [service.process for service in cascade.services.take() if service.process]
    for process in paused:
        process.pause()
    call = start()
    cascade.bench.record(
        f"while the EP is paused, {name}", "returns" if call.returned_within(PAUSED_EP_WAIT) else "waits"
    )
    for process in paused:
        process.resume()
    return call


@pytest.mark.requirement("CAS-HB-009")
@efforts()
def test_paused_ep_never_causes_a_wrong_output(cascade: Cascade, channel: Channel, effort: Effort) -> None:
    """A call may time out, or wait. Either way its late answer must not be taken for a later call's.

    Inferences and transfers take turns, until the pauses have used up their time.
    """
    stale, fresh = cascade.infer(channel, 1), cascade.tensors(channel)
    stale.expect_right()
    transfer, patience = transfer_beside(cascade, channel.model), longest_wait(cascade, channel.model)

    def infer_again() -> None:
        for variant in (0, 1):
            with cascade.may_refuse("the next inferences"):
                fresh.load(variant)
                cascade.invoke(channel, fresh)
                fresh.expect_right()

    def pause_an_inference() -> None:
        stale.clear_outputs()
        call = while_paused(cascade, "an inference", partial(cascade.start_invoke, channel, stale))
        with cascade.may_refuse("an inference on a paused EP"):
            cascade.finish(call, patience)
            stale.expect_right()
        infer_again()
        with cascade.may_refuse("the next transfers"):
            move_both_ways(transfer)

    def pause_a_transfer(transfer: Transfer) -> None:
        with cascade.may_refuse("the next transfers"):
            transfer.direction = "set"
            transfer.renew()
            arguments = (transfer.channel.id, transfer.ep, transfer.linklist(moves := [Move(0, 0, transfer.size)]))
            call = while_paused(cascade, "a transfer", partial(cascade.start, transfer.function, *arguments))
            with cascade.may_refuse("a transfer to a paused EP") as attempt:
                cascade.finish(call, patience)
            if not attempt.accepted:
                transfer.renew()
            transfer.expect(moves if attempt.accepted else (), call.record)
            move_both_ways(transfer)
        infer_again()

    cascade.finish(cascade.start_invoke(channel, stale))  # what is set up once is no leak
    move_both_ways(transfer)
    pauses = cycle([pause_an_inference, partial(pause_a_transfer, transfer) if transfer else pause_an_inference])
    one_lot = partial(from_the_host, cascade, lambda: next(pauses)(), 4 * effort.times, PAUSES_TIME * effort.times)
    cascade.bench.covered("pauses", expect_no_leak(cascade, one_lot, least_lots=1))
