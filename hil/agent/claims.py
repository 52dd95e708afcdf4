"""What a failed test expected, in terms that a C program can check. It travels with the exception."""

from collections.abc import Sequence
from dataclasses import dataclass

from hil.agent.operations import Call, Where
from hil.agent.traced import Ref, Source
from hil.board.process import Process
from hil.errors import ProductFailure

OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


@dataclass(frozen=True)
class Returns:
    """The call comes back, without a crash or a hang. With no call, the process lives on."""

    process: Process
    call: Call | None
    hung: bool = False


@dataclass(frozen=True)
class OneOf:
    value: Ref
    allowed: Sequence[int]
    needs_a_reason: bool = False
    """Whether it is a refusal, which only the state of the bench may call for."""


@dataclass(frozen=True)
class Compares:
    """With one of C's operators."""

    left: Ref | float
    operator: str
    right: Ref | float


@dataclass(frozen=True)
class Holds:
    """Memory holds these bytes, or else must not."""

    address: Where
    content: bytes
    after: Source
    """The look at which it did not."""
    is_negated: bool = False


@dataclass(frozen=True)
class Near:
    """One element of the bytes that were looked at is within these bounds."""

    look: Source
    c_type: str
    position: int
    low: float
    high: float


@dataclass(frozen=True)
class Steady:
    """A value of a loop, or the bytes that it looks at, are in every round what they were in the first."""

    value: Source


@dataclass(frozen=True)
class Alike:
    """Two texts that the process gave are the same, or so many of its bytes are. Each Ref is a place in a look."""

    one: Ref
    other: Ref
    size: int | None
    is_negated: bool = False


@dataclass(frozen=True)
class Declares:
    """A condition on the headers, in C."""

    condition: str
    expected: str


@dataclass(frozen=True)
class AnyOf:
    claims: Sequence[Claim]


type Claim = Returns | OneOf | Compares | Holds | Near | Steady | Alike | Declares | AnyOf


def claiming[Failure: ProductFailure](failure: Failure, claim: Claim | None) -> Failure:
    failure.claim = claim
    return failure


def wrong_result[Failure: ProductFailure](
    kind: type[Failure], call: Call, expected: str, allowed: Sequence[int] = (0,), *, needs_a_reason: bool = False
) -> Failure:
    return claiming(kind(mismatch(call, expected)), OneOf(Ref(call.gives), allowed, needs_a_reason))


def mismatch(call: Call, expected: str) -> str:
    return f"{call}\n  expected: {expected}\n  got:      {call.result}"
