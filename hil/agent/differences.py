"""What it means that a later round of a loop differs from the first: a failure, or something that hil cannot judge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hil.agent.abi import Float, Int, Pointer, Struct
from hil.agent.claims import OPPOSITES, Claim, Compares, Steady, claiming
from hil.agent.handles import Handles
from hil.agent.journal import NameResult
from hil.agent.operations import (
    Allocate,
    Call,
    Compared,
    Escaped,
    Inspect,
    Operation,
    Read,
    Unchanged,
    Write,
    ref_in,
    refs_of,
    show,
    value_given,
)
from hil.agent.protocol import OPERATORS, Likeness
from hil.agent.scalars import from_number
from hil.agent.source_lines import Line, is_a_choice, is_hils_own
from hil.agent.steps import Step
from hil.agent.traced import Ref, Source
from hil.agent.untouched import changed
from hil.errors import ProductFailure, WrongData


class OtherResult(ProductFailure):
    """A call of a loop has returned something else than in the first round."""

    def __init__(self, message: str, call: Call, result: Any) -> None:
        super().__init__(message)
        self.call, self.result = call, result


def cannot_tell(seen: str, obstacle: str) -> ValueError:
    return ValueError(
        f"{seen}. hil cannot tell whether that is wrong, because a board cannot repeat {obstacle}\n"
        "  To fix: take that out of the block, or write a for loop in place of repeat"
    )


@dataclass
class Differences:
    body: Sequence[Operation]
    handles: Handles
    given_to_callbacks: Sequence[object]
    """In the first round. These look like fixed numbers, and may not be."""
    rounds: int
    name_result: NameResult

    def error_for(self, step: Step, number: int, turn: int) -> Exception:
        """`number` is what the step gave in that round."""
        when = f"in round {turn:,} of {self.rounds:,}"
        if isinstance(operation := step.operation, Compared):
            return _changed_comparison(operation, when)
        if isinstance(operation, Unchanged):
            return changed(operation, when)
        source = value_given(operation)
        assert source
        if isinstance(operation, Inspect):
            seen = f"{operation.size:,} bytes that the block compares differ {when}"
            if self._may_hold_a_handle(operation, turn):
                return cannot_tell(seen, "a comparison of bytes that may hold a pointer or a handle")
            return claiming(WrongData(seen), Steady(source))

        is_exact = step.numbers[0] == Likeness.SAME
        is_a_checksum = isinstance(operation, Read) and isinstance(source.type, Float)
        now = None if is_a_checksum else from_number(source.type, number)
        expected, got = self._text(operation, source.value), self._text(operation, now)
        subject = _subject(operation, source)
        broken = self._broken_demand(source, now)
        # What is new at once may be a handle or a counter. What has stayed the same for a while is not.
        may_be_right = turn == 2 if is_exact else isinstance(source.type, Int)
        if not broken and may_be_right and (obstacle := self._use_that_needs_python(source)):
            return cannot_tell(f"{subject} gave {expected} in round 1, and {got} {when}", obstacle)

        wanted = expected if is_exact else f"one like {show(source.value)}"
        message = f"{subject} differs {when}\n  expected: {wanted}\n  got:      {got}"
        if not isinstance(operation, Call) or (operation.was_refused and not number):
            return claiming(WrongData(message), broken or Steady(source))
        return claiming(OtherResult(message, operation, now), broken or Steady(source))

    def _may_hold_a_handle(self, look: Inspect, turn: int) -> bool:
        """If the block has put or found one there, or if it is a whole struct that is new at once."""
        if not isinstance(start := look.address, Ref):
            return False
        for each in self.body:
            match each:
                case Allocate(type=Struct(), gives=gives, size=size) if turn == 2:
                    if (start, look.size) == (Ref(gives), size):
                        return True
                case Write(address=Ref() as at, value=value) | Read(address=Ref() as at, gives=value):
                    held = value if isinstance(value, Source) else (ref := ref_in(value)) and ref.source
                    is_inside = at.source is start.source and 0 <= at.offset - start.offset < look.size
                    if is_inside and held and not self.handles.loose.isdisjoint(held.leaves()):
                        return True
        return False

    def _text(self, operation: Operation, value: object) -> str:
        if value is None:
            return "another value"
        return self.name_result(operation.function, value) if isinstance(operation, Call) else show(value)

    def _broken_demand(self, source: Source, now: float | None) -> Claim | None:
        """What shows the new value to be wrong, whatever else the block does with it."""
        if isinstance(source.type, Pointer):
            return Compares(Ref(source), "!=" if source.value else "==", 0)
        if now is None:
            return None
        given = list(map(value_given, self.body))
        unknown = {*given[given.index(source) :], *self.handles.loose}

        def value_now(side: Ref | float) -> Any:
            """None if it may have changed too."""
            if not isinstance(side, Ref):
                return None if side in self.given_to_callbacks else side
            if side.source is source:
                return now + side.offset
            return side.value if unknown.isdisjoint(side.source.leaves()) else None

        for left, how, right in self._demands():
            one, other = value_now(left), value_now(right)
            if one is not None and other is not None and not OPERATORS[how](one, other):
                return Compares(left, how, right)
        if isinstance(source.type, Int) and (now < 0) != (source.value < 0):
            return Compares(Ref(source), "<" if source.value < 0 else ">=", 0)
        return None

    def _demands(self) -> Iterator[tuple[Ref | float, str, Ref | float]]:
        """The comparisons that must hold for the block to get to its end."""
        for each in self.body:
            match each:
                case Compared(comparison=(left, how, right, outcome), line=line) if not is_a_choice(line):
                    yield left, how if outcome else OPPOSITES[how], right
                case Escaped(bound=(how, bound, outcome), line=Line() as line) if not is_a_choice(line):
                    yield Ref(each.source), how if outcome else OPPOSITES[how], bound

    def _use_that_needs_python(self, source: Source) -> str | None:
        """None for a number that the test does nothing with, except to have the loop hold it steady."""
        if source in self.handles.assumed:
            return None
        lines = [each.line for each in self.body if isinstance(each, Escaped) and source in each.source.leaves()]
        comparisons = [each for each in self.body if isinstance(each, Compared)]
        lines += [each.line for each in comparisons if any(ref.source is source for ref in refs_of(each))]
        if own := next((line for line in lines if line and not is_hils_own(line)), None):
            return f"its use at {own}"
        if source in self.handles.passed_on:
            return "the way that the block passes it on"
        return "what the block works out from it" if source.is_watched and None in lines else None


def _changed_comparison(compared: Compared, when: str) -> Exception:
    left, how, right, outcome = compared.comparison
    seen = f"a comparison at {compared.line} comes out otherwise {when}"
    if is_a_choice(compared.line):
        return cannot_tell(seen, "the choice that is made there")
    return claiming(ProductFailure(seen), Compares(left, how if outcome else OPPOSITES[how], right))


def _subject(operation: Operation, source: Source) -> str:
    if isinstance(operation, Call):
        return str(operation)
    return f"{source.name or 'a value'} that the block reads" if isinstance(operation, Read) else "errno"
