"""Turns the operations of one round into the steps that a board repeats. hil/c/loop.c takes them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import xxhash

from hil.agent import operations as ops
from hil.agent.abi import Float, Int, Pointer, Struct
from hil.agent.handles import Handles
from hil.agent.operations import Operand, Operation, Where, value_given
from hil.agent.protocol import CALL_ARGUMENTS, CALL_STUB, NUMBER_BITS, OPERATORS, Likeness, Op, compute
from hil.agent.scalars import widened
from hil.agent.traced import WORKED_OUT, Ref, Source

_LOWEST_ADDRESS = 2**16
_CHUNK = 2**19  # well within a message


@dataclass
class Step:
    op: Op
    numbers: list[int]
    operation: Operation
    blob: bytes = b""


class Steps:
    """Each value must be what it was in the first round, but for the loose ones: pointers, and numbers that are
    passed on. The board works with those as the test did, and repeats each comparison that they are in.
    """

    def __init__(self, operations: Sequence[Operation], handles: Handles) -> None:
        self._addresses, self._loose = handles.addresses, handles.loose
        self._first_addresses = {source.value for source in self._addresses if source.value >= _LOWEST_ADDRESS}
        self._drafts: list[tuple[Op, Sequence[Where], bytes, Operation, Source | None]] = []
        self._computed: set[Source] = set()
        for self._operation in operations:
            self._draft(self._operation)
        self.steps = self._link()

    def _link(self) -> list[Step]:
        """After each step that gives a value: one that puts it into each later step that takes it."""
        uses: dict[Source, list[list[int]]] = {}
        for index, (_, operands, _, _, _) in enumerate(self._drafts):
            for position, operand in enumerate(operands):
                if isinstance(operand, Ref):
                    uses.setdefault(operand.source, []).append([index, position, operand.offset & NUMBER_BITS])
        steps: list[Step] = []
        positions = []
        for op, operands, blob, operation, gives in self._drafts:
            positions.append(len(steps))
            steps.append(Step(op, list(map(_number, operands)), operation, blob))
            steps += [Step(Op.PASS, use, operation) for use in (uses.get(gives, ()) if gives else ())]
        for step in steps:
            if step.op is Op.PASS:
                step.numbers[0] = positions[step.numbers[0]]
        return steps

    def _draft(self, operation: Operation) -> None:
        match operation:
            case ops.Allocate(gives=gives, size=size, content=content):
                self._add(Op.FILL, [Ref(gives), size])
                self._store(Ref(gives), content or b"")
            case ops.Write(address=address, bits=(lowest, width), data=data, value=value) if len(data) <= 8:
                mask = (1 << width) - 1
                others = self._compute(self._peek(address, len(data)), "&", ~(mask << lowest))
                field = self._compute(self._compute(_operand(value), "&", mask), "<<", lowest)
                self._add(Op.POKE, [address, len(data), self._compute(others, "|", field)])
            case ops.Write(address=address, bits=None, type=Int() | Pointer() as kind, value=value) if kind.size <= 8:
                self._add(Op.POKE, [address, kind.size, _operand(value)])
            case ops.Write(address=address, data=data) | ops.Store(address=address, data=data):
                self._store(address, data)
            case ops.Fill(address=address, size=size, pattern=pattern):
                parts = pattern.parts if pattern else ()
                self._add(Op.FILL, [address, size, *map(len, parts)], b"".join(parts))
            case ops.Load(address=address, size=size, path=path, offset=offset):
                self._add(Op.LOAD, [address, size, offset], path.encode())
            case ops.Read():
                self._read(operation)
            case ops.Snapshot(address=address, size=size, gives=gives):
                self._add(Op.SUM, [address, size], gives=gives)
            case ops.Unchanged(address=address, size=size, since=since):
                self._add(Op.SUM, [address, size])
                self._add(Op.EXPECT, [Likeness.SAME, Ref(since)])
            case ops.Inspect(address=address, size=size, checksum=checksum):
                self._add(Op.SUM, [address, size])
                self._add(Op.EXPECT, [Likeness.SAME, checksum])
            case ops.Errno(gives=gives, value=number):
                self._add(Op.ERRNO, [] if gives else [number], gives=gives)
                self._check(gives)
            case ops.Call():
                self._add(Op.CALL, _call(operation), gives=operation.gives)
                self._check(value_given(operation))
            case ops.Compared(comparison=(left, how, right, _)) if self._rests_on_the_loose((left, right)):
                self._compute(left, how, right)
                self._add(Op.EXPECT, [Likeness.SAME, compute(how, _number(left), _number(right))])

    def _read(self, read: ops.Read) -> None:
        size, gives = len(read.data), read.gives
        if not isinstance(gives.type, Int | Pointer) or size > 8:
            self._add(Op.SUM, [read.address, size])
            self._add(Op.EXPECT, [Likeness.SAME, xxhash.xxh64_intdigest(read.data)])
            return
        is_signed = isinstance(gives.type, Int) and gives.type.signed
        if not read.bits:
            self._add(Op.PEEK, [read.address, size, is_signed], gives=gives)
        elif is_signed:
            at_the_top = self._compute(self._peek(read.address, size), "<<", 64 - sum(read.bits))
            self._compute(at_the_top, ">>", 64 - read.bits[1], gives)
        else:
            at_the_bottom = self._compute(self._peek(read.address, size), ">>", read.bits[0])
            self._compute(at_the_bottom, "&", (1 << read.bits[1]) - 1, gives)
        self._check(gives)

    def _check(self, source: Source | None) -> None:
        if source and not (source.varies and source in self._loose):
            likeness = Likeness.SAME_NULLNESS if isinstance(source.type, Pointer) else Likeness.SAME_SIGN
            self._add(
                Op.EXPECT, [likeness if source in self._loose else Likeness.SAME, widened(source.type, source.value)]
            )

    def _peek(self, address: Where, size: int) -> Ref:
        self._add(Op.PEEK, [address, size, False], gives=(gives := Source(WORKED_OUT, 0)))
        return Ref(gives)

    def _compute(self, left: Where, how: str, right: Where, gives: Source | None = None) -> Ref:
        self._add(
            Op.COMPUTE, [list(OPERATORS).index(how), left, right], gives=(gives := gives or Source(WORKED_OUT, 0))
        )
        return Ref(gives)

    def _store(self, address: Where, data: bytes) -> None:
        for at in range(0, len(data), _CHUNK):
            moved = Ref(address.source, address.offset + at) if isinstance(address, Ref) else address + at
            self._add(Op.WRITE, [moved], data[at : at + _CHUNK])

    def _add(self, op: Op, operands: Sequence[Where], blob: bytes = b"", gives: Source | None = None) -> None:
        for operand in operands if op is not Op.EXPECT else ():
            source = operand.source if isinstance(operand, Ref) else None
            if (
                (source.depth and not source.formula and self._addresses)
                if source
                else operand in self._first_addresses
            ):
                raise ValueError(
                    "the block works out an address or an id in a way that a board cannot repeat, as with int()"
                )
            if source and source.formula and source not in self._computed and self._rests_on_the_loose([operand]):
                self._computed.add(source)
                self._compute(*source.formula, source)
        self._drafts.append((op, operands, blob, self._operation, gives))

    def _rests_on_the_loose(self, operands: Iterable[Where]) -> bool:
        return any(leaf in self._loose for each in operands if isinstance(each, Ref) for leaf in each.source.leaves())


def _call(call: ops.Call) -> list[Where]:
    numbers: list[Where] = [*[0] * CALL_STUB, call.stub, call.pointer or 0]
    for kind, argument in zip(call.signature.parameters, call.arguments, strict=True):
        if isinstance(kind, Float):  # the same in every round, or an earlier step would have ended the loop
            numbers.append(widened(kind, argument.value if isinstance(argument, Ref) else argument))
        else:
            numbers.append(_operand(argument))
    numbers += [0] * (CALL_ARGUMENTS + call.stub_takes - len(numbers))
    return [*numbers, call.place] if isinstance(call.signature.result, Struct) and call.place else numbers


def _operand(value: Operand) -> Where:
    if isinstance(value, ops.Object | ops.Callback):
        return value.address
    return value if isinstance(value, Ref) else int(value or 0)


def _number(operand: Where) -> int:
    return widened(operand.source.type, operand.value) if isinstance(operand, Ref) else operand & NUMBER_BITS
