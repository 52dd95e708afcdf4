"""Plays a script in a fresh process, and shrinks one that fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hil.apis.cascade import Cascade
from hil.bench.model import Model
from hil.errors import HilError
from hil.suites.cascade.script import Script

SHRINK_TIME, SHRINK_TRIES = 30.0, 80
"""Seconds on the bench's clock, and how many shorter scripts are tried at most."""


@dataclass(frozen=True)
class Step:
    method: Callable[..., None]
    arguments: tuple[Any, ...]

    def __str__(self) -> str:
        return f"script.{self.method.__name__}({', '.join(map(repr, self.arguments))})"


def step(method: Callable[..., None], *arguments: object) -> Step:
    return Step(method, arguments)


@dataclass(frozen=True)
class Played:
    steps: Sequence[Step]
    """Those that were begun."""
    script: Script
    failure: AssertionError | None = None


def play(cascade: Cascade, model: Model, opening: Sequence[Step], steps: Sequence[Step], seconds: float) -> Played:
    """It stops early after so many seconds. A failure is raised with the shortest script that was found for it."""
    played = _play(cascade, model, [*opening, *steps], seconds)
    if not played.failure:
        return replace(played, steps=played.steps[len(opening) :])
    shortest = _Shrinker(cascade, model, played).shrink(len(opening))
    assert shortest.failure
    lines = [f"script = Script(cascade, cascade.bench.model({model.name!r}))", *map(str, shortest.steps)]
    shortest.failure.add_note(
        f"Found with --seed {cascade.bench.seed}. The shortest script, to save in a file for pytest:\n"
        "  from hil.suites.cascade.script import Script\n  def test_replay(cascade):"
        + "".join(f"\n      {line}" for line in lines)
    )
    raise shortest.failure


def _play(cascade: Cascade, model: Model, steps: Sequence[Step], seconds: float) -> Played:
    cascade.services.provide()
    clock, application = cascade.bench.clock, cascade.another()
    script, deadline, begun = Script(application, model), clock.now() + seconds, list[Step]()
    try:
        for each in steps:
            begun.append(each)
            each.method(script, *each.arguments)
            if clock.now() > deadline:
                break
    except AssertionError as failure:
        cascade.services.disturbed = True
        application.board.end_processes(keep=[cascade.process])
        return Played(begun, script, failure)
    application.close()
    return Played(begun, script)


class _Shrinker:
    def __init__(self, cascade: Cascade, model: Model, failed: Played) -> None:
        self._cascade, self._model = cascade, model
        self._best = self._latest = failed
        self._deadline, self._tries_left = cascade.bench.clock.now() + SHRINK_TIME, SHRINK_TRIES

    def shrink(self, opening: int) -> Played:
        """Most failures need only the opening and the last few steps, so those are tried first."""
        steps, tail = self._best.steps, 1
        while opening + tail < len(steps) and not self._still_fails([*steps[:opening], *steps[-tail:]]):
            tail *= 2
        _leave_out(lambda: self._best.steps, self._still_fails)
        if self._best.steps[-1].method is Script.move:
            _leave_out(lambda: self._best.steps[-1].arguments[-1], self._still_fails_with_nodes)
        if self._latest is not self._best:  # so that the last calls in the report are those of this script
            self._tries_left, self._deadline = self._tries_left + 1, self._deadline + SHRINK_TIME
            self._still_fails(self._best.steps)
        return self._best

    def _still_fails_with_nodes(self, nodes: Sequence[Any]) -> bool:
        *earlier, last = self._best.steps
        return self._still_fails([*earlier, Step(last.method, (*last.arguments[:-1], nodes))])

    def _still_fails(self, steps: Sequence[Step]) -> bool:
        """In the same way: wrong data must not give way to a failure that lab trouble could excuse."""
        left = self._deadline - self._cascade.bench.clock.now()
        if left <= 0 or not self._tries_left:
            return False
        self._tries_left -= 1
        try:
            self._latest = played = _play(self._cascade, self._model, steps, left)
        except HilError:  # what has been found stands
            self._tries_left, self._latest = 0, self._best
            return False
        if type(played.failure) is type(self._best.failure):
            self._best = played
        return self._best is played


def _leave_out[Part](current: Callable[[], Sequence[Part]], still_fails: Callable[[Sequence[Part]], bool]) -> None:
    """Tries it without ever smaller stretches."""
    size = len(current()) // 2
    while size:
        start = 0
        while start < len(parts := current()):
            fewer = [*parts[:start], *parts[start + size :]]
            if not (fewer and still_fails(fewer)):
                start += size
        size //= 2
