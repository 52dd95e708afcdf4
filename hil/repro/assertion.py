"""What a plain `assert` expected. Its values know where they came from."""

import ast
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from hil.agent.abi import Pointer
from hil.agent.claims import OPPOSITES, Alike, AnyOf, Claim, Compares, Holds, OneOf
from hil.agent.operations import Call, Compared, Inspect, Operation
from hil.agent.pointers import Address, pointed_to
from hil.agent.source_lines import Line, assert_at, condition_for, is_plain, spans
from hil.agent.traced import Data, Ref, length_given, offset_of, source_of
from hil.agent.traced import ref as ref_of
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


def claim_at(line: Line, last: Comparison | None, record: list[Operation]) -> Claim | None:
    """Of an `assert`, or of an `if` that fails the test. `last` is the last comparison that pytest has explained."""
    statement = assert_at(line)
    if not (test := statement.test if statement else condition_for(line)) or not is_plain(test):
        return None
    parts = test.values if isinstance(test, ast.BoolOp) else [test]  # of `a and b`, only the last can be false
    is_compared = [isinstance(part, ast.Compare) for part in parts]
    if statement and last and any(is_compared) and (claim := _Reader(record).claim(*last)):
        return claim
    # What is left is the truth of a number, or one comparison of numbers before pytest.fail.
    at = next((at for at in reversed(range(len(record))) if isinstance(record[at], Compared)), None)
    if (
        at is None
        or len(parts) > 1
        or (statement and any(is_compared))
        or not isinstance(decisive := record[at], Compared)
    ):
        return None
    bare = test.operand if isinstance(test, ast.UnaryOp) else test
    is_simple = not isinstance(bare, ast.BoolOp) and sum(
        isinstance(node, ast.cmpop) for node in ast.walk(bare)
    ) == isinstance(bare, ast.Compare)
    if decisive.line.file != line.file or not spans(statement or test, decisive.line.number) or not is_simple:
        return None
    record[at] = Operation(None)  # it is the check now, and no longer a reason to get there
    left, how, right, outcome = decisive.comparison
    return Compares(left, OPPOSITES[how] if outcome else how, right)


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
            return self._numbers(value, "!=", next(each for each in among if each == value))
        if isinstance(among, range) and among.step == 1:
            return self.claim(">=", value, among.start) or self.claim("<", value, among.stop)
        if not all(type(each) is not bool and isinstance(each, int) for each in among):
            return None
        if any(map(source_of, among)):
            return AnyOf([Compares(ref, "==", ref_of(each)) for each in among])
        return OneOf(ref, sorted(among))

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
            offset = _offset(one)
            if not isinstance(content, bytes):
                return None
            if isinstance(one, Data) and len(one) != len(content):
                length = None if source_of(other) else length_given(one)
                return self._numbers(length, ">=" if len(one) < len(content) else "<=", len(content))
            if (other_source := source_of(other)) and other_source in self._looks:
                size = None if isinstance(one, str) else len(content)
                return Alike(Ref(source, offset), Ref(other_source, _offset(other)), size, is_negated=how == "!=")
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


def _offset(value: str | bytes) -> int:
    return offset_of(value) if isinstance(value, Data) else 0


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
