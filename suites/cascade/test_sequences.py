"""Random call sequences, seeded by --seed."""

import pytest

from hil.apis.cascade import Cascade
from hil.bench.model import Model


@pytest.mark.requirement("CAS-END-004")
@pytest.mark.parametrize("scripts", [pytest.param(8, id="short"), pytest.param(400, id="soak", marks=pytest.mark.soak)])
def test_any_sequence_of_calls_obeys_the_rules(cascade: Cascade, model: Model, scripts: int) -> None:
    from hil.suites.cascade.machine import explore  # Hypothesis is slow to import, and only this test needs it

    cascade.require_service()
    explore(cascade, model, scripts, steps=20)
