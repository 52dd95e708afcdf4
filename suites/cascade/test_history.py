"""After every kind of event, inference and transfers are checked in full. Each comes twice in one service's life."""

from collections.abc import Sequence

import pytest

from hil.apis.cascade import Cascade
from hil.bench.model import Model
from hil.suites.cascade import choices
from hil.suites.cascade.bad_calls import BAD_CALLS, allowed_bad_calls
from hil.suites.cascade.checks import neighbour_of, runnable_models
from hil.suites.cascade.dma import DIRECTIONS
from hil.suites.cascade.script import WAYS_TO_LEAVE, Script
from hil.suites.cascade.search import Step, play, step
from hil.suites.cascade.trials import brisk_heartbeats
from hil.suites.cascade.volume import Effort, efforts

PLAIN, QUEUED = 0, 1
"""The slots of the channel for inference, and of that for transfers."""
CLOSE = [step(Script.destroy_channel, PLAIN), step(Script.destroy_channel, QUEUED)]


def channels(model: int = 0, subnet: int = 0) -> list[Step]:
    return [step(Script.create_channel, slot, slot == QUEUED, model, subnet) for slot in (PLAIN, QUEUED)]


def check(turn: int, first: str = "invoke") -> list[Step]:
    """What an event leaves behind may harm only the next call, so `first` says which that is."""
    infer = step(Script.infer, PLAIN, turn % 2)
    transfer = step(Script.transfer, QUEUED, first if first in DIRECTIONS else DIRECTIONS[turn % 2], turn)
    return [transfer, infer] if first in DIRECTIONS else [infer, transfer]


def play_events(
    cascade: Cascade, model: Model, opening: list[Step], events: Sequence[list[Step]], effort: Effort
) -> None:
    cascade.require_service()
    steps = [each for event in events for each in event]
    played = play(cascade, model, [*opening, *check(1), *check(0)], steps, 2 * effort.seconds)
    cascade.bench.covered("steps", f"{len(played.steps):,} of {len(steps):,}, for {len(events):,} events")


@pytest.mark.requirement("CAS-ERR-004")
@efforts()
def test_all_is_right_after_each_refusal(cascade: Cascade, model: Model, effort: Effort) -> None:
    events = []
    for turn, order in enumerate(choices.orders(allowed_bad_calls(cascade), 2 * effort.times, cascade.bench.seed)):
        for at, name in enumerate(order):
            kind, slot = BAD_CALLS[name].kind, (PLAIN, QUEUED)[turn % 2]
            anew = [step(Script.infer, PLAIN, 0), CLOSE[slot], channels()[slot]] if kind == "channel" else []
            first = "set" if turn % 2 and kind == "get" else "get" if turn % 2 and kind == "set" else kind
            events.append([step(Script.bad_call, name), *anew, *check(at, first)])

    play_events(cascade, model, [step(Script.create_device), *channels()], events, effort)


@pytest.mark.requirement("CAS-END-005")
@efforts()
def test_all_is_right_after_each_change(cascade: Cascade, model: Model, effort: Effort) -> None:
    """Of channel, subnet, model or device. The ids of destroyed channels are likely to be used again."""
    device = step(Script.create_device, model.name, neighbour_of(cascade, model).name)
    no_device = [*CLOSE, step(Script.destroy_device)]
    changes = [
        [CLOSE[PLAIN]],
        [CLOSE[QUEUED]],
        [step(Script.resend, QUEUED)],
        [*CLOSE, *reversed(channels())],
        [*CLOSE, *channels(subnet=1)],
        [*CLOSE, *reversed(channels(subnet=-1))],
        [*CLOSE, *channels(model=1), *check(0), *CLOSE, *channels()],
        [step(Script.destroy_device), device, *channels()],
        [*no_device, step(Script.bad_devices), device, *channels()],
    ]
    for other in runnable_models(cascade)[1:]:
        own = [*no_device, step(Script.create_device, other.name)]
        changes.append(
            [*own, *channels(), *check(0), *CLOSE, *channels(subnet=-1), *check(1), *no_device, device, *channels()]
        )
    orders = choices.orders(changes, 2 * effort.times, cascade.bench.seed)
    events = [[*change, *check(turn), *CLOSE, *channels()] for turn, order in enumerate(orders) for change in order]

    play_events(cascade, model, [device, *channels()], [*events, check(0)], effort)


@pytest.mark.requirement("CAS-SVC-007")
@efforts()
def test_all_is_right_after_each_client(cascade: Cascade, model: Model, effort: Effort) -> None:
    connect = [step(Script.create_device), *channels()]
    orders = choices.orders(WAYS_TO_LEAVE, 2 * effort.times, cascade.bench.seed)
    events = [
        [step(Script.next_client, way), *connect, *check(at, DIRECTIONS[at % 2] if turn % 2 else "invoke")]
        for turn, order in enumerate(orders)
        for at, way in enumerate(order)
    ]

    play_events(cascade, model, [step(Script.serve, brisk_heartbeats(cascade, model).config), *connect], events, effort)
