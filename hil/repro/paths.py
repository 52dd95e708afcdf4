"""Why a test went the way that it did. A program goes the same way on any firmware, so it checks those reasons."""

from collections.abc import Iterator, Sequence

from hil.agent.abi import Pointer
from hil.agent.operations import Assume, Compared, Escaped, Operation
from hil.agent.traced import Ref, Source
from hil.repro.source_lines import assert_at, is_hils_own, is_plain


def required_values(record: Sequence[Operation]) -> dict[Source, int]:
    """What the test or its binding has insisted on, and got."""
    found: dict[Source, int] = {}
    for each in record:
        if isinstance(each, Compared) and _is_insisted_on(each):
            left, how, right, outcome = each.comparison
            if (how, outcome) in (("==", True), ("!=", False)) and isinstance(left, Ref) and isinstance(right, int):
                found |= {} if left.offset else {left.source: right}
    return found


def with_its_reasons(record: Sequence[Operation]) -> Iterator[Operation]:
    """The record with just the user's own branches, and with an assumption for each value that hil lost sight of."""
    for each in record:
        if isinstance(each, Escaped):
            if not (each.line and is_hils_own(each.line)) and not isinstance(each.source.type, Pointer):
                yield Assume(None, list(each.source.leaves()), is_the_tests=True)
        elif not (isinstance(each, Compared) and _is_insisted_on(each)):
            yield each


def _is_insisted_on(compared: Compared) -> bool:
    statement = None if is_hils_own(compared.line) else assert_at(compared.line)
    return is_hils_own(compared.line) or bool(statement and is_plain(statement.test))
