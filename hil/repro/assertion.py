"""What a plain `assert` expected. Its values know where they came from."""

import ast
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from types import TracebackType
from typing import Any, NamedTuple

from hil.agent.abi import Pointer
from hil.agent.claims import AnyOf, Claim, Compares, Holds, OneOf
from hil.agent.operations import Call, Inspect, Operation
from hil.agent.pointers import Address, pointed_to
from hil.agent.traced import LAST_TESTED, Data, Ref, offset_of, source_of
from hil.agent.view import View, comparable, operand_of

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Comparison(NamedTuple):
    operator: str
    left: Any
    right: Any


def as_compared(how: str, left: Any, right: Any) -> Comparison:
    """With a pointer or a View replaced by what Python has compared of it. Call it while the process lives."""

    def contents(value: Any, other: Any) -> Any:
        if isinstance(value, Address) and isinstance(other, (str, bytes)) and int(value):
            return pointed_to(value, other, as_text=True)
        return found if isinstance(value, View) and (found := comparable(value, other)) is not NotImplemented else value

    return Comparison(how, contents(left, right), contents(right, left))


def claim_of_assert(
    statement: str, where: TracebackType, last: Comparison | None, record: Sequence[Operation]
) -> Claim | None:
    """`last` is the last comparison that pytest has explained. In `a and b`, only the last part can be false."""
    try:
        node = ast.parse(statement.strip()).body[0]
    except SyntaxError:
        return None
    if not isinstance(node, ast.Assert):
        return None
    parts = node.test.values if isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And) else [node.test]
    # Of `a or b` and of `any(...)`, one part alone would be too strict.
    inner = [each for part in parts for each in ast.walk(part)]
    if any(isinstance(each, ast.BoolOp | ast.IfExp) or getattr(each, "id", "") == "any" for each in inner):
        return None
    if last and any(isinstance(part, ast.Compare) for part in parts) and (claim := _Reader(record).claim(*last)):
        return claim
    asked = LAST_TESTED.get((where.tb_frame.f_code.co_filename, where.tb_lineno))
    if isinstance(asked, Ref) and not all(isinstance(part, ast.Compare) for part in parts):
        return Compares(asked, "==" if asked.value else "!=", 0)
    return None


class _Reader:
    def __init__(self, record: Sequence[Operation]) -> None:
        self._looks = {each.gives: each for each in record if isinstance(each, Inspect)}
        self._last_call = next((each for each in reversed(record) if isinstance(each, Call)), None)

    def claim(self, how: str, left: Any, right: Any) -> Claim | None:
        """None unless the comparison is false, and of something that the process gave."""
        if how in _ORDERS:
            return None if _ORDERS[how](left, right) else self._numbers(left, how, right)
        if how in ("in", "not in"):
            return self._membership(how, left, right)
        if hasattr(right, "tolerance") and isinstance(right.expected, int | float):  # pytest.approx
            return self.claim(">=", left, right.expected - right.tolerance) or self.claim(
                "<=", left, right.expected + right.tolerance
            )
        pairs = list(_pairs(left, right))
        if how in ("==", "is"):
            return next((self._leaf(one, "==", other) for one, other in pairs if one != other), None)
        claims = [self._leaf(one, "!=", other) for one, other in pairs if one is not None or other is not None]
        claims = claims or [self._leaf(None, "!=", None)]
        if left != right or not (found := [claim for claim in claims if claim]):
            return None
        return found[0] if len(found) == 1 else AnyOf(found) if all(isinstance(c, Compares) for c in found) else None

    def _membership(self, how: str, value: Any, among: Any) -> Claim | None:
        if not isinstance(ref := operand_of(value), Ref) or (value in among) == (how == "in"):
            return None
        if how == "not in":
            return Compares(ref, "!=", int(value))
        if isinstance(among, range) and among.step == 1:
            return self.claim(">=", value, among.start) or self.claim("<", value, among.stop)
        return (
            OneOf(ref, sorted(among))
            if all(type(each) is not bool and isinstance(each, int) for each in among)
            else None
        )

    def _leaf(self, one: Any, how: str, other: Any) -> Claim | None:
        if not source_of(one) and (source_of(other) or other is None):
            one, other = other, one
        if one is None:  # a char * that is NULL comes back as None
            call = self._last_call
            is_null = call and isinstance(call.gives.type, Pointer) and call.gives.value == 0
            return Compares(Ref(call.gives), "!=", 0) if call and is_null else None
        source = source_of(one)
        if isinstance(one, str | bytes) and source in self._looks and source:
            start = self._looks[source].address
            if other is None:
                return Compares(start, how, 0)
            content = other.encode(errors="surrogateescape") if isinstance(other, str) else other
            offset = offset_of(one) if isinstance(one, Data) else 0
            if not isinstance(content, bytes) or (isinstance(one, bytes) and len(one) != len(content)):
                return None
            address = Ref(start.source, start.offset + offset) if isinstance(start, Ref) else start + offset
            return Holds(address, bytes(content), source, is_negated=how == "!=")
        if isinstance(one, Address) and isinstance(other, str | bytes):
            return self._numbers(one, "!=", 0)
        return self._numbers(one, how, 0 if other is None else other)

    def _numbers(self, left: Any, how: str, right: Any) -> Claim | None:
        if not all(isinstance(side, int | float) for side in (left, right)) or not (
            source_of(left) or source_of(right)
        ):
            return None
        return Compares(operand_of(left), how, operand_of(right))  # type: ignore[arg-type]


def _pairs(left: Any, right: Any) -> Iterator[tuple[Any, Any]]:
    """The corresponding parts of two values of the same shape."""
    if is_dataclass(left) and type(left) is type(right):
        left, right = ([getattr(side, field.name) for field in fields(left)] for side in (left, right))
    elif isinstance(left, Mapping) and isinstance(right, Mapping) and left.keys() == right.keys():
        left, right = list(left.values()), [right[key] for key in left]
    if isinstance(left, list | tuple) and isinstance(right, list | tuple) and len(left) == len(right):
        for one, other in zip(left, right, strict=True):
            yield from _pairs(one, other)
    else:
        yield left, right
