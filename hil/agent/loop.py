"""Run a block once, then have the board repeat it with no round trips."""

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
            callbacks.end_first_round()
            _run(agent, body, rounds, latency, callbacks.first_arguments)


class _CallbackRounds:
    """A callback must get in each round what it got in the first, pointers aside. The block may have checked that."""

    def __init__(self, agent: Agent, rounds: int) -> None:
        self._caller, self._rounds = agent.caller, rounds
        self._first: list[tuple[Callback, list[object]]] = []
        self._later: int | None = None

    def __enter__(self) -> Self:
        self._caller.on_callback = self._take
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._caller.on_callback = None
        if not error and self._later not in (None, expected := len(self._first) * (self._rounds - 1)):
            raise WrongData(
                f"the later rounds of {self._rounds:,} made {self._later:,} callbacks, and not {expected:,}"
            )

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


def _run(agent: Agent, body: list[Operation], rounds: int, latency: Latency, given_to_callbacks: list[object]) -> None:
    if (handles := Handles(body)).lost_pointers:
        line = handles.lost_pointers[0].line
        raise ValueError(
            f"the block uses an address{f' at {line}' if line else ''} in a way that a board cannot repeat, as with "
            "int(), a set or text; use plain arithmetic and comparisons on it, or write a for loop in place of repeat"
        )
    if len(steps := Steps(body, handles).steps) > MOST_STEPS:
        raise ValueError(f"the block has {len(steps):,} steps, and a board repeats at most {MOST_STEPS:,}")
    timeout = max(each.timeout or agent.context.call_timeout for each in body if isinstance(each, Call))
    loop = Loop(agent.caller.lane, steps, rounds, timeout)
    with agent.context.journal.muted():
        program = agent.buffer(b"".join(encode(step.op, step.numbers, step.blob) for step in steps))
        agent.launch(loop, 0, 0, (int(address_of(program)), len(program), len(steps), rounds), is_loop=True)
        if not agent.wait_for(loop, timeout + _PROGRESS_TIME):
            hang = f"a call in a loop of {rounds:,} rounds did not return within {timeout:g} s"
            raise agent.give_up(hang, Returns(agent.process, None, hung=True))
        agent.take_result(loop)
        (_, (turn, step), _), *times = Decoder().feed(loop.output)
        if turn <= rounds:
            differences = Differences(body, handles, given_to_callbacks, rounds, agent.name_result)
            raise differences.error_for(steps[step], loop.value, turn)
    for source in handles.loose:
        source.is_outdated = True
    totals = list(accumulate(count for _, (_, count), _ in times))
    latency.rounds = totals[-1]
    latency.p50, latency.p90, latency.p99, latency.max = (
        times[bisect_left(totals, share * totals[-1])][1][0] / 1e9 for share in (0.5, 0.9, 0.99, 1)
    )
