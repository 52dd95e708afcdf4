"""The part of a test's record that one program can act out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hil.agent.claims import AnyOf, Claim, Compares, Declares, Holds, Near, OneOf, Returns, Steady
from hil.agent.operations import Allocate, AsUsual, Call, Command, Event, Operation, Put, Repeat
from hil.agent.steps import value_given
from hil.agent.traced import Ref, Source
from hil.board.process import Process


class NoProgram(Exception):
    """Says what a program would need besides."""


@dataclass(frozen=True)
class Failure:
    claim: Claim
    process: Process | None
    operations: list[Operation]
    """Of that process and its board, up to the one that went wrong."""
    afterwards: list[Call]
    """How the test tidied up."""
    elsewhere: dict[Source, Operation]
    """What gave each value that came from another process."""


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
        case Holds(after=look) | Near(look=look) | Steady(look=look):
            yield look
        case AnyOf(claims=claims):
            yield from (source for each in claims for source in sources_of(each))


def needs_more_than_one_process(operations: Sequence[Operation]) -> bool:
    own = since_served(operations)
    return any(isinstance(each, Event) for each in own) or len({each.process for each in own if each.process}) > 1


def since_served(operations: Sequence[Operation]) -> Sequence[Operation]:
    first = next((at for at, each in enumerate(operations) if isinstance(each, AsUsual)), -1)
    return operations[first + 1 :]


def find_failure(
    before: Sequence[Operation], after: Sequence[Operation], claim: Claim, rc: str, *, trouble_only_harms: bool
) -> Failure:
    """`before` and `after` are the record on either side of the moment at which the test failed."""
    if isinstance(claim, Declares):
        return Failure(claim, None, [], [], {})
    givers = {source: at for at, each in enumerate(before) if (source := source_given(each))}
    if any(source.depth for source in sources_of(claim)):
        raise NoProgram("the test works out what it expects in more steps than hil follows")
    if any(source not in givers for source in sources_of(claim)):
        raise NoProgram("the failure is in a callback that is written in Python, or in what an earlier test set up")
    last = max((givers[source] for source in sources_of(claim)), default=len(before) - 1)
    process = claim.process if isinstance(claim, Returns) else before[last].process
    if isinstance(loop := before[-1], Repeat) and before[last] in loop.body:
        last = len(before) - 1
    assert process
    if process.board != rc:
        raise NoProgram(f"the failure is in the {process.name} on {process.board}, and hil writes only for the RC")
    record = before[: last + 1]
    may_rest_on_others = not trouble_only_harms or (isinstance(claim, OneOf) and claim.needs_a_reason)
    if may_rest_on_others and (helpers := what_else_was_done(record, process)):
        raise NoProgram(f"what the test expects rests on more than one program can do: {helpers}")
    return Failure(
        claim,
        process,
        [each for each in record if each.process is process or (isinstance(each, Command | Put) and each.board == rc)],
        [each for each in after if isinstance(each, Call) and each.process is process and not each.helper],
        {source: record[at] for source, at in givers.items() if at <= last and record[at].process is not process},
    )


def what_else_was_done(record: Sequence[Operation], process: Process) -> str:
    """All that was done besides, since the bench was last as usual, and that has not ended before `process` began."""
    usual = max((at for at, each in enumerate(record) if isinstance(each, AsUsual)), default=-1)
    begun = next((at for at, each in enumerate(record) if each.process is process), 0)
    gone = {each.process for each in record[:begun] if isinstance(each, Event) and "SIGKILL" in each.text}
    found = []
    for each in record[usual + 1 :]:
        if each.process and each.process in gone and each.process.board == process.board:
            continue
        if isinstance(each, Event):
            found.append(each.text)
        elif isinstance(each, Command | Put) and each.board != process.board:
            found.append(f"a command or a file on {each.board}")
        elif isinstance(each, Call) and each.process and each.process is not process and not each.helper:
            found.append(f"calls in a second process, the {each.process.name} on {each.board}")
    telling_first = sorted(dict.fromkeys(found), key=lambda text: "SIGKILL" in text)  # most kills only tidy up
    return "; ".join(telling_first[:5])
