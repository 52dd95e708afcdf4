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

SCRIPTS = 4


@pytest.mark.requirement("CAS-END-004")
@efforts(soak=100)
def test_any_sequence_of_calls_obeys_the_rules(cascade: Cascade, model: Model, effort: Effort) -> None:
    cascade.require_service()
    models = (model.name, neighbour_of(cascade, model).name)
    opening = [step(Script.create_device, *models), *(step(Script.create_channel, at, bool(at)) for at in (0, 1))]
    scripts = choices.random_scripts(models, allowed_bad_calls(cascade), SCRIPTS * effort.times, cascade.bench.seed)

    done = sum(len(play(cascade, model, opening, each, effort.seconds / len(scripts)).steps) for each in scripts)

    cascade.bench.covered("steps", f"{done:,} of {sum(map(len, scripts)):,}, in {len(scripts):,} scripts")
