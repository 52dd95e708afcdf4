"""The part of a test's record that one program can act out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hil.agent.claims import Alike, AnyOf, Claim, Compares, Declares, Holds, Near, OneOf, Returns, Steady
from hil.agent.operations import (
    Allocate,
    Assume,
    AsUsual,
    Call,
    Command,
    Compared,
    Event,
    Operation,
    Put,
    Repeat,
    Wait,
    refs_of,
    value_given,
)
from hil.agent.traced import Ref, Source
from hil.board.process import Process
from hil.repro.paths import required_values, with_its_reasons


class NoProgram(Exception):
    """Says what a program would need besides."""


@dataclass(frozen=True)
class Failure:
    claim: Claim
    process: Process | None
    record: Sequence[Operation]
    """All that the test did, up to the operation that went wrong."""
    operations: list[Operation]
    """Those that the program on the RC is made from."""
    afterwards: list[Operation]
    """How the test tidied up in that process."""
    commands: Sequence[Command] = ()
    """All that the test ran before it failed."""
    last_commands: Sequence[Command | Put] = ()
    """What it did on the RC after the operation that went wrong."""
    required: Mapping[Source, int] = field(default_factory=dict)
    """What the test has insisted on for its earlier calls."""
    services: Mapping[str, list[Operation]] = field(default_factory=dict)
    """By board: what serves it in place of the usual."""
    is_staged: bool = False
    """Whether it has pauses or steps by hand, between which the waits count."""


def source_given(operation: Operation) -> Source | None:
    return operation.gives if isinstance(operation, (Allocate, Call)) else value_given(operation)


def sources_of(claim: Claim) -> Iterator[Source]:
    match claim:
        case Returns(call=call) if call:
            yield call.gives
        case OneOf(value=value):
            yield from value.source.leaves()
        case Compares(left=left, right=right):
            yield from (leaf for side in (left, right) if isinstance(side, Ref) for leaf in side.source.leaves())
        case Holds(after=look) | Near(look=look) | Steady(value=look):
            yield look
        case Alike(one=one, other=other):
            yield from (one.source, other.source)
        case AnyOf(claims=claims):
            yield from (source for each in claims for source in sources_of(each))


def needs_more_than_one_process(operations: Sequence[Operation]) -> bool:
    own = since_served(operations)
    return any(isinstance(each, Event) for each in own) or len({each.process for each in own if each.process}) > 1


def since_served(operations: Sequence[Operation]) -> Sequence[Operation]:
    first = next((at for at, each in enumerate(operations) if isinstance(each, AsUsual)), -1)
    return operations[first + 1 :]


def find_failure(before: Sequence[Operation], after: Sequence[Operation], claim: Claim, rc: str) -> Failure:
    """`before` and `after` are the record on either side of the moment at which the test failed."""
    if isinstance(claim, Declares):
        return Failure(claim, None, [], [], [])
    required, before = required_values(before), list(with_its_reasons(before))
    givers = {source: at for at, each in enumerate(before) if (source := source_given(each))}
    if any(source.depth for source in sources_of(claim)):
        raise NoProgram("the test works out what it expects in many steps, or in a way that C has not")
    if any(source not in givers for source in sources_of(claim)):
        raise NoProgram("the failure is in a callback that is written in Python, or in what an earlier test set up")
    last = max((givers[source] for source in sources_of(claim)), default=len(before) - 1)
    process = claim.process if isinstance(claim, Returns) else before[last].process
    if isinstance(loop := before[-1], Repeat) and before[last] in loop.body:
        last = len(before) - 1
    assert process
    mine = {source for source, at in givers.items() if before[at].process is process}
    reasons = {each for each in before if _is_a_reason(each) and any(ref.source in mine for ref in refs_of(each))}
    if not isinstance(claim, Returns) and not isinstance(before[last], Repeat):
        last = max([last, *(at for at, each in enumerate(before) if each in reasons)])
    if process.board != rc:
        raise NoProgram(f"the failure is in the {process.name} on {process.board}, and hil writes only for the RC")
    record = before[: last + 1]
    begun = next((at for at, each in enumerate(record) if each.process is process), 0)
    own = [
        each
        for at, each in enumerate(record)
        if (each.process is process and not isinstance(each, Event))
        or (isinstance(each, Command | Put) and each.board == rc)
        or (isinstance(each, Wait) and at > begun)
        or each in reasons
    ]
    tidying = [each for each in after if each.process is process and not getattr(each, "helper", False)]
    commands = [each for each in before if isinstance(each, Command)]
    later = [each for each in [*before[last + 1 :], *after] if isinstance(each, Command | Put) and each.board == rc]
    return Failure(claim, process, record, own, tidying, commands, later, required)


def _is_a_reason(operation: Operation) -> bool:
    return isinstance(operation, Compared) or (isinstance(operation, Assume) and operation.is_the_tests)
