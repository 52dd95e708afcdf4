"""What the host and the agent say to each other. hil/c/agent_parts.h has the same numbers."""

import operator
from collections.abc import Callable
from enum import IntEnum


class Op(IntEnum):
    """Each comment gives the numbers, then the blob, then what the REPLY holds."""

    RESERVE = 0  # size -> address
    WRITE = 1  # address; data
    FILL = 2  # address, size, the length of each part of a pattern; the parts
    LOAD = 3  # address, size, offset; path -> bytes copied, errno
    READ = 4  # address, size -> data
    SUM = 5  # address, size -> XXH64
    TEXT = 6  # address, most bytes, whether some came before -> text
    TARGET = 7  # stub -> the address of its function
    OPEN = 8  # path of more stubs -> what went wrong
    CALL = 9  # ticket, lane, holds, errno, address and size of an output, stub, function or 0, arguments
    REPEAT = 10  # as CALL; its arguments are the address, size and count of the steps, and the rounds
    ANSWER = 11  # what a callback returns, lane, errno. It ends the lane.
    EXIT = 12
    STACKS = 13

    # From the agent.
    REPLY = 14
    RETURNED = 15  # ticket, result, microseconds, errno; the output
    NO_THREAD = 16  # ticket, errno
    CALLBACK = 17  # its lane, the ticket of the call that it is in or 0, its address, errno, arguments
    PROGRESS = 18  # ticket
    THREAD = 19  # id, whether it crashed, at which address, whether it is a lane, ticket, round, step; where it waits
    FRAME = 20  # how it was found, offset, whether it is in code, the 8 bytes before it; library and symbol
    STACKS_END = 21  # threads left out

    # Only as steps of a loop, beside WRITE, FILL, LOAD, SUM and CALL. The value is what the last step gave.
    PEEK = 22  # address, size, whether it is signed
    POKE = 23  # address, size, number
    ERRNO = 24  # nothing, or a new errno
    EXPECT = 25  # a Likeness, the value of the first round
    PASS = 26  # a later step, which of its numbers the value becomes, an offset
    COMPUTE = 27  # which of the OPERATORS, and two signed numbers


class Likeness(IntEnum):
    SAME = 0
    SAME_NULLNESS = 1
    SAME_SIGN = 2


CALL_STUB, CALL_TARGET, CALL_ARGUMENTS = 6, 7, 8
MAX_ARGUMENTS = 32  # what is left of MAX_NUMBERS in hil/c/wire.h
NUMBER_BITS = 2**64 - 1
OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv, "%": operator.mod,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def compute(how: str, left: int, right: int) -> int:
    """As the step does."""
    left, right = ((number ^ 2**63) - 2**63 for number in (left, right))
    if how in ("/", "%") and right <= 0:
        return 0
    return int(OPERATORS[how](left, right & 63 if how in ("<<", ">>") else right)) & NUMBER_BITS
