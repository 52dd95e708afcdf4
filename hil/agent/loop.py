"""Run a block once, then have the board repeat it with no round trips."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Self

from hil.agent.abi import Pointer
from hil.agent.base import Agent
from hil.agent.claims import OPPOSITES, Claim, Compares, Returns, Steady, claiming
from hil.agent.operations import (
    Call,
    Callback,
    Command,
    Compared,
    Escaped,
    Event,
    Inspect,
    Operation,
    Put,
    Read,
    Repeat,
    show,
    value_given,
)
from hil.agent.pending import Running
from hil.agent.pointers import Address
from hil.agent.protocol import OPERATORS, Likeness
from hil.agent.scalars import from_number
from hil.agent.steps import Step, Steps
from hil.agent.traced import Ref, Source, source_of
from hil.agent.uses import let_go, watching
from hil.agent.view import View, address_of
from hil.errors import ProductFailure, WrongData
from hil.transport.wire import Decoder, encode

_FROM_OUTSIDE = (Command, Put, Event, Repeat)
MOST_STEPS = 20_000
_PROGRESS_TIME = 0.25  # PROGRESS_EVERY of hil/c/loop.c
_CANNOT_TELL = "That is right for a handle and wrong for other numbers, and hil cannot tell, because a board cannot"


@dataclass
class Latency:
    """Of the calls of one round together, in seconds on the board's clock, to within 1%. Set as the block ends."""

    rounds: int = 0
    """How many were timed: all but the first."""
    p50: float = 0
    p90: float = 0
    p99: float = 0
    max: float = 0


class Loop(Running):
    def __init__(self, lane: int, steps: Sequence[Step], rounds: int) -> None:
        super().__init__(lane)
        self.steps, self.rounds, self.value = steps, rounds, 0

    def arrive(self, number: int, seconds: float) -> None:
        self.value, self.done = number, True

    def where(self, turn: int, step: int) -> tuple[Call | None, str]:
        if not turn or not isinstance(call := self.steps[step].operation, Call):
            return None, f"a loop of {self.rounds:,} rounds"
        return call, f"{call}, in round {turn:,} of {self.rounds:,}"


@contextmanager
def repeating(agent: Agent, rounds: int) -> Iterator[Latency]:
    if isinstance(rounds, bool) or not isinstance(rounds, int) or not 0 < rounds < 2**63:
        raise ValueError(f"repeat takes a whole number of rounds, from 1, and not {rounds!r}")
    agent.settle()
    let_go(source_of(rounds))
    rounds, latency, journal = int(rounds), Latency(), agent.context.journal
    with agent.heap.frozen(), _CallbackRounds(agent, rounds) as callbacks:
        with journal.capturing() as body, watching(journal.note_use):
            yield latency
            agent.settle()
        _require_repeatable(agent, body)
        journal.record(Repeat(agent.process, body, rounds))
        if rounds > 1:
            plan = Steps(body)
            callbacks.end_first_round({source.value for source in plan.loose})
            _run(agent, body, plan, rounds, latency)


class _CallbackRounds:
    """A callback must get in each round what it got in the first, pointers aside. The block may have checked that."""

    def __init__(self, agent: Agent, rounds: int) -> None:
        self._caller, self._rounds = agent.caller, rounds
        self._first: list[tuple[Callback, list[object]]] = []
        self._later: int | None = None
        self._handles: set[object] = set()

    def __enter__(self) -> Self:
        self._caller.on_callback = self._take
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._caller.on_callback = None
        if not error and self._later not in (None, expected := len(self._first) * (self._rounds - 1)):
            raise WrongData(
                f"the later rounds of {self._rounds:,} made {self._later:,} callbacks, and not {expected:,}"
            )

    def end_first_round(self, handles: set[object]) -> None:
        """`handles` are the first round's values of the numbers that are free to change."""
        self._later, self._handles = 0, handles

    def _take(self, callback: Callback, arguments: list[object]) -> None:
        plain = [each for each in arguments if not isinstance(each, Address | View)]
        if self._later is None:
            self._first.append((callback, plain))
            return
        turn, position = divmod(self._later, len(self._first) or 1)
        self._later += 1
        if self._first[position : position + 1] != [(callback, plain)]:
            if turn == 0 and self._first and self._differs_only_in_handles(position, callback, plain):
                raise ValueError(
                    f"a callback got {self._first[position][1]} in round 1 and {plain} in round 2. {_CANNOT_TELL} "
                    "repeat the block's checks of it; use a for loop"
                )
            expected = self._first[position][1] if self._first else "no callback"
            raise WrongData(
                f"a callback's arguments differ in round {turn + 2:,} of {self._rounds:,}, by their count"
                f"\n  expected: {expected}\n  got:      {plain}"
            )

    def _differs_only_in_handles(self, position: int, callback: Callback, arguments: list[object]) -> bool:
        first_callback, first_arguments = self._first[position]
        return first_callback == callback and all(
            first in self._handles for first, now in zip(first_arguments, arguments, strict=True) if first != now
        )


def _require_repeatable(agent: Agent, body: list[Operation]) -> None:
    calls = [each for each in body if isinstance(each, Call)]
    is_plain = all(each.process in (agent.process, None) and not isinstance(each, _FROM_OUTSIDE) for each in body)
    if not calls or not is_plain or any(call.lane != agent.caller.lane for call in calls):
        raise ValueError(
            "a board can repeat only the calls and the memory of one thread of one process, with at least one call; "
            "move commands, files, faults, other processes and any inner repeat out of the block"
        )


def _run(agent: Agent, body: list[Operation], plan: Steps, rounds: int, latency: Latency) -> None:
    if len(steps := plan.steps) > MOST_STEPS:
        raise ValueError(f"the block has {len(steps):,} steps, and a board repeats at most {MOST_STEPS:,}")
    loop = Loop(agent.caller.lane, steps, rounds)
    timeout = max(each.timeout or agent.context.call_timeout for each in body if isinstance(each, Call))
    with agent.context.journal.muted():
        program = agent.buffer(b"".join(encode(step.op, step.numbers, step.blob) for step in steps))
        agent.launch(loop, 0, 0, (int(address_of(program)), len(program), len(steps), rounds), is_loop=True)
        if not agent.wait_for(loop, timeout + _PROGRESS_TIME):
            hang = f"a call in a loop of {rounds:,} rounds did not return within {timeout:g} s"
            raise agent.give_up(hang, Returns(agent.process, None, hung=True))
        agent.take_result(loop)
        (_, (turn, step), _), *times = Decoder().feed(loop.output)
        if turn <= rounds:
            source = value_given(steps[step].operation)
            is_pinned = source is not None and source in plan.pinned_handles
            if source and is_pinned and turn == 2:
                _refuse_what_may_be_a_handle(body, source, from_number(source.type, loop.value))
            when = f"in round {turn:,} of {rounds:,}"
            if is_pinned and (place := _place_that_pins(body, source)):
                when += f", and a board cannot repeat its use at {place}"
            raise _difference(agent, steps[step], loop.value, when)
    for source in plan.loose:
        source.is_outdated = True
    totals = list(accumulate(count for _, (_, count), _ in times))
    latency.rounds = totals[-1]
    latency.p50, latency.p90, latency.p99, latency.max = (
        times[bisect_left(totals, share * totals[-1])][1][0] / 1e9 for share in (0.5, 0.9, 0.99, 1)
    )


def _refuse_what_may_be_a_handle(body: Sequence[Operation], source: Source, now: int) -> None:
    """A number that is new at once gives no verdict, unless its sign or a plain comparison shows it to be wrong."""
    if (now < 0) != (source.value < 0):
        return
    for each in body:
        match each:
            case Compared(comparison=(Ref() as left, how, int(right), outcome)) if left.source is source:
                if OPERATORS[how](now + left.offset, right) != outcome:
                    return
    place = _place_that_pins(body, source)
    raise ValueError(
        f"a number that the block passes on was {source.value} in round 1 and {now} in round 2. {_CANNOT_TELL} "
        f"repeat its use {f'at {place}' if place else 'as another type or in Python'}; drop that use, or use a for loop"
    )


def _place_that_pins(body: Sequence[Operation], source: Source | None) -> str:
    for each in body:
        if isinstance(each, Escaped) and each.line and source in set(each.source.leaves()):
            return f"{Path(each.line.file).name}:{each.line.number}"
    return ""


def _difference(agent: Agent, step: Step, value: int, when: str) -> ProductFailure:
    if isinstance(operation := step.operation, Compared):
        left, how, right, outcome = operation.comparison
        where = f"{Path(operation.line.file).name}:{operation.line.number}"
        failure = ProductFailure(f"the comparison with {how} at {where} is no longer {str(outcome).lower()} {when}")
        return claiming(failure, Compares(left, how if outcome else OPPOSITES[how], right))
    source = value_given(operation)
    assert source
    first, likeness, claim = source.value, step.numbers[0], _claim(step, source)
    if isinstance(operation, Call):
        name = agent.name_result
        expected = name(operation.function, first) if likeness == Likeness.SAME else f"one like {show(first)}"
        got = name(operation.function, from_number(source.type, value))
        kind = WrongData if operation.was_refused and not value else ProductFailure
        return claiming(kind(f"{operation} differs {when}\n  expected: {expected}\n  got:      {got}"), claim)
    if isinstance(operation, Inspect):
        return claiming(WrongData(f"{operation.size:,} bytes that the block compares differ {when}"), claim)
    what = f"{source.name or 'a value'} that the block reads" if isinstance(operation, Read) else "errno"
    got = "another value" if isinstance(first, float) else show(from_number(source.type, value))
    return claiming(WrongData(f"{what} differs {when}\n  expected: {show(first)}\n  got:      {got}"), claim)


def _claim(step: Step, source: Source) -> Claim:
    if step.numbers[0] == Likeness.SAME:
        return Steady(source)
    if isinstance(source.type, Pointer):
        return Compares(Ref(source), "!=" if source.value else "==", 0)
    return Compares(Ref(source), "<" if source.value < 0 else ">=", 0)
