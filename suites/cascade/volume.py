"""The same work many times over, within a time budget for slow cards."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from hil.apis.cascade import Cascade
from hil.bench.model import Model

BUDGET = 20.0
"""Seconds after which one loop or search of the default run stops early."""


class Effort(NamedTuple):
    times: int
    """How much further than the default run a test goes."""

    @property
    def seconds(self) -> float:
        return BUDGET * self.times


SHORT = Effort(1)


def efforts(soak: int = 10) -> pytest.MarkDecorator:
    cases = [pytest.param(SHORT, id="short"), pytest.param(Effort(soak), id="soak", marks=pytest.mark.soak)]
    return pytest.mark.parametrize("effort", cases)


def on_the_board(cascade: Cascade, work: Callable[[], object], rounds: int, seconds: float) -> int:
    """Returns how many rounds were done."""
    with cascade.repeat(rounds, seconds=seconds) as latency:
        work()
    return 1 + latency.rounds


def from_the_host(cascade: Cascade, work: Callable[[], object], rounds: int, seconds: float) -> int:
    """For work that a board cannot repeat by itself."""
    deadline = cascade.bench.clock.now() + seconds
    for done in range(1, rounds + 1):
        work()
        if cascade.bench.clock.now() > deadline:
            return done
    return rounds


def loop_for(model: Model) -> Callable[[Cascade, Callable[[], object], int, float], int]:
    """For work that checks this model's outputs. A board compares only exactly."""
    return from_the_host if model.config.compare else on_the_board
