"""Random call sequences, seeded by --seed."""

import pytest

from hil.apis.cascade import Cascade
from hil.bench.model import Model
from hil.suites.cascade import choices
from hil.suites.cascade.bad_calls import allowed_bad_calls
from hil.suites.cascade.checks import neighbour_of
from hil.suites.cascade.script import Script
from hil.suites.cascade.search import play, step
from hil.suites.cascade.volume import Effort, efforts

SCRIPTS, INFERENCES, LARGEST_BATCH = 2, 25, 4


@pytest.mark.requirement("CAS-END-004")
@efforts(soak=100)
def test_any_sequence_of_calls_obeys_the_rules(cascade: Cascade, model: Model, effort: Effort) -> None:
    cascade.require_service()
    models = (model.name, neighbour_of(cascade, model).name)
    opening = [step(Script.create_device, *models), *(step(Script.create_channel, at, bool(at)) for at in (0, 1))]
    scripts = choices.random_scripts(models, allowed_bad_calls(cascade), SCRIPTS * effort.times, cascade.bench.seed)

    done = sum(len(play(cascade, model, opening, each, effort.seconds / len(scripts)).steps) for each in scripts)

    cascade.bench.covered("steps", f"{done:,} of {sum(map(len, scripts)):,}, in {len(scripts):,} scripts")


@pytest.mark.requirement("CAS-END-004", "CAS-RUN-004")
@efforts()
def test_any_mix_of_inferences_is_right(cascade: Cascade, model: Model, effort: Effort) -> None:
    """On a channel for the first subnet, and on one for the last. Each input is first run alone."""
    cascade.require_service()
    batch = 1 if model.config.batches == [1] else LARGEST_BATCH
    opening, steps = [step(Script.create_device)], []
    for subnet in (0, -1):
        opening += [step(Script.create_channel, 0, False, 0, subnet)]
        opening += [*(step(Script.infer, 0, variant) for variant in range(4)), step(Script.destroy_channel, 0)]
        # The second applies only if a channel for batches is refused.
        steps += [step(Script.create_channel, 0, False, 0, subnet, most) for most in (batch, 1)]
        steps += choices.mixed_inferences(0, batch, INFERENCES * effort.times, f"{cascade.bench.seed} {subnet}")
        steps += [step(Script.destroy_channel, 0)]

    played = play(cascade, model, opening, steps, 2 * effort.seconds)

    cascade.bench.covered("steps", f"{len(played.steps):,} of {len(steps):,}")
