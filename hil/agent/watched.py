"""The numbers that a test gets while hil watches what it does with them."""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

from hil.agent import uses
from hil.agent.abi import is_bool
from hil.agent.protocol import OPERATORS
from hil.agent.traced import Real, Traced, ref, source_of


def watched(number: Any) -> Any:
    return Watched(number) if type(number) in (Traced, Real) else number


def for_the_test(number: int) -> int:
    """An id or an address that a binding hands out."""
    return cast(int, watched(number)) if uses.watchers else number


def _unwrapped(value: Any) -> Any:
    return value._number if type(value) is Watched else value


def _plain(value: Any) -> Any:
    if type(value) is not Watched:
        return value
    return bool(value._number.real) if is_bool(value._source.type) else value._number.real


def _current(value: Any) -> Any:
    """As `_plain`, for a use on which a verdict may rest."""
    if type(value) is Watched and any(leaf.is_outdated for leaf in value._source.leaves()):
        raise ValueError(
            f"{_plain(value)} is from the first round of a repeat, and later rounds were free to give another number; "
            "check it and use it inside the block"
        )
    return _plain(value)


def _arithmetic(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator, and its reflection."""

    def apply(*operands: Any) -> Any:
        if not source_of(result := function(*map(_unwrapped, operands))):
            for each in operands:
                uses.let_go(source_of(each))
        return watched(result)

    return apply, lambda right, left, *modulus: apply(left, right, *modulus)


def _comparing(symbol: str) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        outcome = OPERATORS[symbol](_current(left), _current(right))
        if isinstance(left, int) and isinstance(right, int):
            uses.tell(uses.Comparison(ref(left), symbol, ref(right), bool(outcome)))
        elif type(right) in (int, float) and _plain(left) == left._source.value:
            uses.tell(uses.Examined(left._source, (symbol, right, bool(outcome))))
        else:
            for source in filter(None, map(source_of, (left, right))):
                uses.tell(uses.Examined(source))
        return outcome

    return apply


def _converting(function: Any, *, may_be_shown: bool = False) -> Callable[..., Any]:
    def apply(value: Any, *arguments: Any) -> Any:
        uses.tell(uses.Formatted(value._source) if may_be_shown else value._source)
        return function(_plain(value) if function in (repr, str, format) else _current(value), *arguments)

    return apply


class Watched:
    """Acts as an int or a float without being one. Python reads a real one unseen, as in `range(n)` and `names[n]`."""

    def __new__(cls, number: Any) -> Any:
        """`statistics` gives its result, a Fraction, to the type of its data."""
        if source_of(number):
            return super().__new__(cls)
        return int(number) if number == int(number) else float(number)

    def __init__(self, number: Traced | Real) -> None:
        self._number, self._source, self._owner = number, number._source, getattr(number, "_owner", None)
        self._source.is_watched = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(self._number)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __divmod__, __rdivmod__ = _arithmetic(divmod)
    __pow__, __rpow__ = _arithmetic(pow)
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __xor__, __rxor__ = _arithmetic(operator.xor)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparing, ("==", "!=", "<", "<=", ">", ">="))
    __neg__, __invert__ = _arithmetic(operator.neg)[0], _arithmetic(operator.invert)[0]
    __float__, __hash__ = _converting(float), _converting(hash)
    __abs__, __pos__ = _converting(abs), _converting(operator.pos)
    __round__, __trunc__, __floor__, __ceil__ = map(_converting, (round, math.trunc, math.floor, math.ceil))
    __repr__, __str__, __format__, __index__, __int__ = (
        _converting(each, may_be_shown=True) for each in (repr, str, format, operator.index, int)
    )

    def __bool__(self) -> bool:
        outcome = bool(_current(self))
        is_whole = isinstance(self._number, int)
        uses.tell(uses.Comparison(ref(self._number), "!=", 0, outcome) if is_whole else uses.Examined(self._source))  # type: ignore[arg-type]
        return outcome

    def __getattr__(self, name: str) -> Any:
        found = getattr(_plain(self), name)
        uses.tell(self._source)
        return found

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        uses.let_go(self._source)
        return type(_plain(self)), (_plain(self),)
