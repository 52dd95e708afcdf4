"""Run a block once, then have the board repeat it with no round trips."""

import math
import operator
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from hil.agent.base import Agent
from hil.agent.claims import Returns
from hil.agent.differences import Differences, cannot_tell
from hil.agent.handles import Handles
from hil.agent.operations import (
    Call,
    Callback,
    Command,
    Event,
    Operation,
    Put,
    Repeat,
)
from hil.agent.pending import Running
from hil.agent.pointers import Address
from hil.agent.steps import Step, Steps
from hil.agent.traced import source_of
from hil.agent.uses import let_go, watching
from hil.agent.view import View, address_of
from hil.errors import WrongData
from hil.transport.wire import Decoder, encode

_FROM_OUTSIDE = (Command, Put, Event, Repeat)
MOST_STEPS = 20_000
_MOST_TIMED_ROUNDS = 1_000_000
_PROGRESS_TIME = 0.25  # PROGRESS_EVERY of hil/c/loop.c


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
    def __init__(self, lane: int, steps: Sequence[Step], rounds: int, timeout: float) -> None:
        """`timeout` is for each of its calls."""
        super().__init__(lane)
        self.steps, self.rounds, self.timeout, self.value = steps, rounds, timeout, 0

    def arrive(self, number: int, seconds: float) -> None:
        self.value, self.done = number, True

    def where(self, turn: int, step: int) -> tuple[Call | None, str]:
        if not turn or not isinstance(call := self.steps[step].operation, Call):
            return None, f"a loop of {self.rounds:,} rounds"
        return call, f"{call}, in round {turn:,} of {self.rounds:,}"


class Round:
    """A block that has run once, in the form in which a board repeats it. The agent's heap must stay frozen."""

    def __init__(self, agent: Agent, body: list[Operation], given_to_callbacks: Sequence[object] = ()) -> None:
        self._agent, self._body, self._given_to_callbacks = agent, body, given_to_callbacks
        self._handles = handles = Handles(body)
        if handles.lost_pointers:
            line = handles.lost_pointers[0].line
            raise ValueError(
                f"the block uses an address{f' at {line}' if line else ''} in a way that a board cannot repeat, as "
                "with int(), a set or text; use plain arithmetic and comparisons on it, or write a for loop in place "
                "of repeat"
            )
        self._steps = steps = Steps(body, handles).steps
        if len(steps) > MOST_STEPS:
            raise ValueError(f"the block has {len(steps):,} steps, and a board repeats at most {MOST_STEPS:,}")
        self._timeout = max(each.timeout or agent.context.call_timeout for each in body if isinstance(each, Call))
        with agent.context.journal.muted():
            self._program = agent.buffer(b"".join(encode(step.op, step.numbers, step.blob) for step in steps))

    @property
    def seconds(self) -> float:
        """How long its calls took."""
        return sum(each.seconds for each in self._body if isinstance(each, Call))

    def start(self, lane: int, rounds: int | None, seconds: float | None) -> Loop:
        """The first of the `rounds` is done already. No further one begins after so many `seconds`."""
        rounds = rounds or _MOST_TIMED_ROUNDS
        loop, most_time = Loop(lane, self._steps, rounds, self._timeout), math.ceil((seconds or 0) * 1e9)
        numbers = (operator.index(address_of(self._program)), len(self._program), len(self._steps), rounds, most_time)
        self._agent.launch(loop, 0, 0, numbers, is_loop=True)
        return loop

    def finish(self, loop: Loop) -> Latency:
        agent = self._agent
        with agent.context.journal.muted():
            if not agent.wait_for(loop, self._timeout + _PROGRESS_TIME):
                hang = f"a call in a loop of {loop.rounds:,} rounds did not return within {self._timeout:g} s"
                raise agent.give_up(hang, Returns(agent.process, None, hung=True))
            agent.take_result(loop)
            (_, (turn, step), _), *times = Decoder().feed(loop.output)
            if step < len(self._steps):
                differences = Differences(
                    self._body, self._handles, self._given_to_callbacks, loop.rounds, agent.name_result
                )
                raise differences.error_for(self._steps[step], loop.value, turn)
        for source in self._handles.loose:
            source.is_outdated = True
        totals = list(accumulate(count for _, (_, count), _ in times))
        percentiles = (times[bisect_left(totals, share * totals[-1])][1][0] / 1e9 for share in (0.5, 0.9, 0.99, 1))
        return Latency(totals[-1], *percentiles)


@contextmanager
def first_round(agent: Agent) -> Iterator[list[Operation]]:
    """Gives what the block does, for a Round."""
    journal = agent.context.journal
    agent.settle()
    with journal.capturing() as body, watching(journal.note_use):
        yield body
        agent.settle()
    _require_repeatable(agent, body)


@contextmanager
def repeating(agent: Agent, rounds: int, seconds: float | None = None) -> Iterator[Latency]:
    if isinstance(rounds, bool) or not isinstance(rounds, int) or not 0 < rounds < 2**63:
        raise ValueError(f"repeat takes a whole number of rounds, from 1, and not {rounds!r}")
    if seconds is not None and not 0 < seconds < 2**32:
        raise ValueError(f"repeat takes a number of seconds above 0, and not {seconds!r}")
    agent.settle()
    let_go(source_of(rounds))
    rounds, latency = int(rounds), Latency()
    with agent.heap.frozen(), _CallbackRounds(agent, rounds) as callbacks:
        with first_round(agent) as body:
            yield latency
        agent.context.journal.record(record := Repeat(agent.process, body, rounds))
        if rounds > 1:
            callbacks.end_first_round()
            recorded = Round(agent, body, callbacks.first_arguments)
            vars(latency).update(vars(recorded.finish(recorded.start(agent.caller.lane, rounds, seconds))))
            record.rounds = 1 + latency.rounds
            callbacks.expect_all(record.rounds)


class _CallbackRounds:
    """A callback must get in each round what it got in the first, pointers aside. The block may have checked that."""

    def __init__(self, agent: Agent, rounds: int) -> None:
        self._caller, self._rounds = agent.caller, rounds
        self._first: list[tuple[Callback, list[object]]] = []
        self._later: int | None = None

    def __enter__(self) -> Self:
        self._caller.on_callback = self._take
        return self

    def __exit__(self, *_: object) -> None:
        self._caller.on_callback = None

    def expect_all(self, rounds: int) -> None:
        if self._later != (expected := len(self._first) * (rounds - 1)):
            raise WrongData(f"the later rounds of {rounds:,} made {self._later:,} callbacks, and not {expected:,}")

    @property
    def first_arguments(self) -> list[object]:
        return [each for _, arguments in self._first for each in arguments]

    def end_first_round(self) -> None:
        if any(callback.asks for callback, _ in self._first):
            raise ValueError(
                "a callback in the block reads the board's memory or makes a call, and a board cannot repeat what the "
                "block does with that; write a for loop in place of repeat: callbacks cost round trips in both"
            )
        self._later = 0

    def _take(self, callback: Callback, arguments: list[object]) -> None:
        plain = [each for each in arguments if not isinstance(each, Address | View)]
        if self._later is None:
            self._first.append((callback, plain))
            return
        turn, position = divmod(self._later, len(self._first) or 1)
        self._later += 1
        when = f"in round {turn + 2:,} of {self._rounds:,}"
        if not self._first or self._first[position][0] is not callback:
            raise WrongData(f"the library calls a callback {when}, where it did not in the first")
        if (expected := self._first[position][1]) == plain:
            return
        if turn == 0:  # new at once, as a handle is
            raise cannot_tell(
                f"a callback got {expected} in round 1, and {plain} {when}", "what the block does with it"
            )
        raise WrongData(f"a callback's arguments differ {when}\n  expected: {expected}\n  got:      {plain}")


def _require_repeatable(agent: Agent, body: list[Operation]) -> None:
    calls = [each for each in body if isinstance(each, Call)]
    is_plain = all(each.process in (agent.process, None) and not isinstance(each, _FROM_OUTSIDE) for each in body)
    if not calls or not is_plain or any(call.lane != agent.caller.lane for call in calls):
        raise ValueError(
            "a board can repeat only the calls and the memory of one thread of one process, with at least one call; "
            "move commands, files, faults, other processes and any inner repeat out of the block"
        )
