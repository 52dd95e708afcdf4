"""Why a test went the way that it did. A program goes the same way on any firmware, so it checks those reasons."""

from collections.abc import Iterator, Sequence

from hil.agent.abi import Pointer
from hil.agent.operations import Assume, Compared, Escaped, Inspect, Operation
from hil.agent.source_lines import Line, assert_at, is_hils_own, is_plain
from hil.agent.traced import Ref, Source


def required_values(record: Sequence[Operation]) -> dict[Source, int]:
    """What the test or its binding has insisted on, and got."""
    found: dict[Source, int] = {}
    for each in record:
        if isinstance(each, Compared) and _insists(each.line):
            left, how, right, outcome = each.comparison
            if (how, outcome) in (("==", True), ("!=", False)) and isinstance(left, Ref) and isinstance(right, int):
                found |= {} if left.offset else {left.source: right}
    return found


def with_its_reasons(record: Sequence[Operation]) -> Iterator[Operation]:
    """The record with just the user's own branches, and with an assumption for each value that hil lost sight of."""
    for each in record:
        if isinstance(each, Escaped):
            is_harmless = each.line and (_insists(each.line) if each.is_only_examined else is_hils_own(each.line))
            sources = [leaf for leaf in each.source.leaves() if not isinstance(leaf.type, Pointer)]
            if sources and not is_harmless:
                yield Assume(None, sources, is_the_tests=True)
        elif not (isinstance(each, Compared) and _insists(each.line)):
            yield each
        if isinstance(each, Inspect) and each.gives.is_unaccounted_for:
            yield Assume(None, [each.gives], is_the_tests=True)


def _insists(line: Line) -> bool:
    """Whether the test goes on only if what it compares there comes out as it did."""
    statement = None if is_hils_own(line) else assert_at(line)
    return is_hils_own(line) or bool(statement and is_plain(statement.test))
