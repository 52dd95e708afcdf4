"""Turns the operations of one round into the steps that a board repeats. hil/c/loop.c takes them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import xxhash

from hil.agent.abi import Float, Int, Pointer, Struct
from hil.agent.operations import (
    Allocate,
    Assume,
    Call,
    Callback,
    Errno,
    Fill,
    Inspect,
    Load,
    Object,
    Operand,
    Operation,
    Read,
    Store,
    Write,
)
from hil.agent.protocol import CALL_ARGUMENTS, CALL_STUB, NUMBER_BITS, Likeness, Op
from hil.agent.scalars import widened
from hil.agent.traced import Ref, Source

_LOWEST_ADDRESS = 2**16
_CHUNK = 2**19  # well within a message
REPEATABLE = (Allocate, Write, Store, Fill, Load, Read, Inspect, Errno, Call, Assume)


@dataclass
class Step:
    op: Op
    numbers: list[int]
    operation: Operation
    blob: bytes = b""


def steps_of(operations: Sequence[Operation]) -> list[Step]:
    """A value that the round gives, and passes on, is passed on in every round."""
    drafts = [(op, operands, blob, each) for each in operations for op, operands, blob in _draft(each)]
    given = {source: each for each in operations if (source := value_given(each))}
    uses: dict[Source, list[tuple[int, int, int]]] = {source: [] for source in given}
    for index, (_, operands, _, _) in enumerate(drafts):
        for position, operand in enumerate(operands):
            if isinstance(operand, Ref) and operand.source in given:
                uses[operand.source].append((index, position, operand.offset & NUMBER_BITS))
    _require_followed(operations, [operand for _, operands, _, _ in drafts for operand in operands], given)
    steps: list[Step] = []
    positions = []
    for op, operands, blob, operation in drafts:
        positions.append(len(steps))
        steps.append(Step(op, [_number(operand) for operand in operands], operation, blob))
        if source := value_given(operation):
            if (check := _check(operation, source, is_passed_on=bool(uses[source]))) is not None:
                steps.append(Step(Op.EXPECT, check, operation))
            steps += [Step(Op.PASS, list(use), operation) for use in uses[source]]
    for step in steps:
        if step.op is Op.PASS:
            step.numbers[0] = positions[step.numbers[0]]
    return steps


def _require_followed(operations: Sequence[Operation], operands: list[Ref | int], given: Collection[Source]) -> None:
    """A board passes on an address with an offset, and no other arithmetic: that would keep the first round's."""
    fresh = {source for source in given if source.varies or isinstance(source.type, Pointer)}
    worked_out = {
        leaf for each in operands if isinstance(each, Ref) and each.source.depth for leaf in each.source.leaves()
    }
    bare = {each for each in operands if not isinstance(each, Ref) and each >= _LOWEST_ADDRESS}
    if fresh & worked_out or bare & {source.value for source in fresh}:
        raise ValueError("in a block that is repeated, only add plain numbers to an address or an id that it gets")


def value_given(operation: Operation) -> Source | None:
    if isinstance(operation, Call):
        return operation.gives if operation.gives.value is not None else None
    return operation.gives if isinstance(operation, (Read, Inspect, Errno)) else None


def _check(operation: Operation, source: Source, *, is_passed_on: bool) -> list[int] | None:
    """An address or a handle may be new in each round, unless the test has compared it with a number."""
    if source.varies:
        return None
    if isinstance(operation, Inspect):
        return [Likeness.SAME, operation.checksum]
    if isinstance(operation, Read) and _is_summed(operation):
        return [Likeness.SAME, xxhash.xxh64_intdigest(operation.data)]
    first = widened(source.type, source.value)
    if source.equals is None and isinstance(source.type, Pointer):
        return [Likeness.SAME_NULLNESS, first]
    is_handle = source.equals is None and is_passed_on and isinstance(source.type, Int)
    return [Likeness.SAME_SIGN if is_handle else Likeness.SAME, first]


def _is_summed(read: Read) -> bool:
    return bool(read.bits) or isinstance(read.gives.type, Float) or len(read.data) > 8


def _draft(operation: Operation) -> Iterator[tuple[Op, list[Ref | int], bytes]]:
    match operation:
        case Allocate(gives=gives, size=size, content=content):
            yield Op.FILL, [Ref(gives), size], b""
            yield from _stores(Ref(gives), content or b"")
        case Write(address=address, bits=None, type=Int() | Pointer() as kind, value=value) if kind.size <= 8:
            yield Op.POKE, [address, kind.size, _operand(value)], b""
        case Write(address=address, data=data) | Store(address=address, data=data):
            yield from _stores(address, data)
        case Fill(address=address, size=size, pattern=pattern):
            parts = pattern.parts if pattern else ()
            yield Op.FILL, [address, size, *map(len, parts)], b"".join(parts)
        case Load(address=address, size=size, path=path, offset=offset):
            yield Op.LOAD, [address, size, offset], path.encode()
        case Read(address=address, data=data, gives=gives) if not _is_summed(operation):
            yield Op.PEEK, [address, len(data), isinstance(gives.type, Int) and gives.type.signed], b""
        case Read(address=address, data=data):
            yield Op.SUM, [address, len(data)], b""
        case Inspect(address=address, size=size):
            yield Op.SUM, [address, size], b""
        case Errno(gives=gives, value=value):
            yield Op.ERRNO, [] if gives else [value], b""
        case Call():
            yield Op.CALL, _call(operation), b""


def _call(call: Call) -> list[Ref | int]:
    numbers: list[Ref | int] = [*[0] * CALL_STUB, call.stub, call.pointer or 0]
    for kind, argument in zip(call.signature.parameters, call.arguments, strict=True):
        if isinstance(kind, Float):  # the same in every round, or an earlier step would have ended the loop
            numbers.append(widened(kind, argument.value if isinstance(argument, Ref) else argument))
        else:
            numbers.append(_operand(argument))
    numbers += [0] * (CALL_ARGUMENTS + call.stub_takes - len(numbers))
    return [*numbers, call.place] if isinstance(call.signature.result, Struct) and call.place else numbers


def _stores(address: Ref | int, data: bytes) -> Iterator[tuple[Op, list[Ref | int], bytes]]:
    for at in range(0, len(data), _CHUNK):
        moved = Ref(address.source, address.offset + at) if isinstance(address, Ref) else address + at
        yield Op.WRITE, [moved], data[at : at + _CHUNK]


def _operand(value: Operand) -> Ref | int:
    if isinstance(value, (Object, Callback)):
        return value.address
    return value if isinstance(value, Ref) else int(value or 0)


def _number(operand: Ref | int) -> int:
    return widened(operand.source.type, operand.value) if isinstance(operand, Ref) else operand & NUMBER_BITS
