"""Which values of a repeated block are free to change from round to round."""

from collections.abc import Iterable, Iterator, Sequence

from hil.agent import operations as ops
from hil.agent.abi import CType, Float, Int, Pointer
from hil.agent.operations import Operand, Operation, Where, refs_of, value_given
from hil.agent.source_lines import is_a_choice, is_hils_own
from hil.agent.traced import Ref, Source


class Handles:
    """Pointers are free. So is a whole number that is passed on, unless a board cannot repeat what is done with it."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        given = {source for each in operations if (source := value_given(each))}
        acts = [each for each in operations if not isinstance(each, ops.Compared | ops.Assume | ops.Escaped)]
        comparisons = [each for each in operations if isinstance(each, ops.Compared)]
        escapes = [each for each in operations if isinstance(each, ops.Escaped)]

        self.assumed = {source for each in operations if isinstance(each, ops.Assume) for source in each.sources}
        """A binding has worked out what follows from these."""
        self.passed_on = {ref.source for each in acts for ref in refs_of(each)} & given
        self.passed_on |= set(_read_from_what_is_passed_on(acts, self.passed_on))
        self.passed_on |= set(_compared_with(comparisons, self.passed_on)) & given

        pinned = self.assumed | {leaf for each in escapes for leaf in each.source.leaves()}
        pinned |= {source for each in acts for source in _converted_by(each)}
        pinned |= {source for each in comparisons for source in _pinned_by(each)}
        lost_by_the_test = {leaf for each in escapes for leaf in each.source.leaves() if _is_the_tests(each, leaf)}
        self.lost_pointers = [
            each for each in escapes if any(_is_the_tests(each, leaf) for leaf in _pointers_in(each.source, given))
        ]
        """The uses of a pointer that a board cannot repeat."""
        self.addresses = {
            source
            for source in given
            if isinstance(source.type, Pointer) or (source.varies and source not in lost_by_the_test)
        }
        """And the ids that a binding knows to be new in each round."""
        self.loose = self.addresses | {source for source in self.passed_on - pinned if isinstance(source.type, Int)}


def _is_the_tests(use: ops.Escaped, source: Source) -> bool:
    """Arithmetic that hil loses track of has no line. Only the test does that to a pointer or a watched number."""
    return not is_hils_own(use.line) if use.line else source.is_watched or isinstance(source.type, Pointer)


def _pointers_in(source: Source, given: set[Source]) -> list[Source]:
    return [leaf for leaf in source.leaves() if leaf in given and isinstance(leaf.type, Pointer)]


def _read_from_what_is_passed_on(acts: Sequence[Operation], passed_on: set[Source]) -> Iterator[Source]:
    """Another read of the same member, or a member of a struct that a later call takes."""
    places = {(each.address, each.bits) for each in acts if isinstance(each, ops.Read) and each.gives in passed_on}
    taken_later: set[Source] = set()
    for each in reversed(acts):
        if isinstance(each, ops.Call):
            taken_later |= {ref.source for ref in refs_of(each)}
        elif isinstance(each, ops.Read) and each.gives.is_watched:
            is_taken_later = any(ref.source in taken_later for ref in refs_of(each))
            if is_taken_later or (each.address, each.bits) in places:
                yield each.gives


def _compared_with(comparisons: Sequence[ops.Compared], passed_on: set[Source]) -> Iterator[Source]:
    for each in comparisons:
        sources = {ref.source for ref in refs_of(each)}
        if sources & passed_on:
            yield from (source for source in sources if source.is_watched)


def _pinned_by(compared: ops.Compared) -> Iterator[Source]:
    left, how, right, outcome = compared.comparison
    is_equal = (how, outcome) in (("==", True), ("!=", False))
    if is_equal and isinstance(left, Ref) and isinstance(right, int) and not is_a_choice(compared.line):
        yield left.source  # the same check, but a failure can then show both values
    yield from (*_may_overflow(left), *_may_overflow(right))


def _converted_by(operation: Operation) -> Iterator[Source]:
    """What it passes as a real number, or as a narrower type that a later round's value may not fit."""
    passed: Iterable[tuple[CType, Operand]] = ()
    if isinstance(operation, ops.Call):
        passed = zip(operation.signature.parameters, operation.arguments, strict=True)
    elif isinstance(operation, ops.Write):
        passed = [(operation.type, operation.value)]
    for kind, value in passed:
        for leaf in value.source.leaves() if isinstance(value, Ref) else ():
            if isinstance(kind, Float) or kind.size < leaf.type.size:
                yield leaf


def _may_overflow(number: Where) -> Iterator[Source]:
    """The 64-bit values that it multiplies. A later round's product may need more bits than a board has."""
    if isinstance(number, Ref) and number.source.formula:
        left, symbol, right = number.source.formula
        if symbol in ("*", "<<"):
            yield from (leaf for leaf in number.source.leaves() if leaf.type.size == 8)
        else:
            yield from (*_may_overflow(left), *_may_overflow(right))
