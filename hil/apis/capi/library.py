"""The `capi` fixture."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from hil.agent.abi import Abi, Array, Float, Int, Pointer, Struct, is_bool
from hil.agent.arguments import Wide
from hil.agent.base import Agent, LibraryFunction
from hil.agent.loop import Latency, repeating
from hil.agent.pointers import Address, Text, address
from hil.agent.scalars import fitted
from hil.agent.traced import Constant, Ref, Source, ref, source_of
from hil.agent.type_names import parse_type
from hil.agent.uses import let_go
from hil.agent.view import View, address_of, cast, pointer_number
from hil.text import did_you_mean

GRACE = 16 * 2**20
"""An object that the test has dropped stays valid until it has dropped so many more bytes."""


def _always_fits(value: object, kind: Int) -> bool:
    """Whether it is a result as it came, of a type whose every value this one holds."""
    if not (isinstance(value, int) and isinstance(found := ref(value), Ref) and not found.offset):
        return False
    own = found.source.type
    if not isinstance(own, Int) or is_bool(kind):
        return False
    return own.size <= kind.size if own.signed == kind.signed else kind.signed and own.size < kind.size


def _holds_any_address(kind: Int, abi: Abi) -> bool:
    return not kind.signed and kind.size == abi.pointer_size


class CLibrary:
    """The library's functions and constants are attributes."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        agent.exact, agent.heap.grace = True, GRACE
        for name in {"cast", "repeat"} & agent.abi.functions.keys():  # the library's own come first
            setattr(self, name, LibraryFunction(agent, name))

    @property
    def errno(self) -> Any:
        """As this thread's last call left it. The next call starts with it."""
        return self.agent.errno

    @errno.setter
    def errno(self, value: int) -> None:
        self.agent.errno = value

    def new(self, c_type: str, value: Any = None, /, **members: Any) -> View:
        """A zeroed object on the board, to pass where a pointer to it is wanted."""
        kind = parse_type(self.agent.abi, c_type)
        return self.agent.new_spelt(kind, c_type, value, 0, members)

    def buffer(self, content: int | bytes) -> View:
        return self.agent.buffer(content)

    def sizeof(self, c_type: str) -> int:
        if not (size := parse_type(self.agent.abi, c_type).size):
            raise TypeError(f"the headers give {c_type} no size")
        return Constant(size, f"sizeof({c_type})")

    def cast(self, c_type: str, value: Any) -> Any:
        """A number as C converts it; a pointer with another type; or the struct or array that an address holds."""
        kind = parse_type(self.agent.abi, c_type)
        if isinstance(kind, Int) and isinstance(value, Text):
            value = value.address
        if isinstance(kind, Int) and isinstance(value, Address) and _holds_any_address(kind, self.agent.abi):
            return value + 0  # a plain number that still knows its source
        if isinstance(kind, Int) and kind.size <= self.agent.abi.pointer_size and _always_fits(value, kind):
            return value
        if isinstance(kind, Float | Int):
            let_go(source_of(value))
        if isinstance(kind, Float):
            return float(value)
        if isinstance(kind, Int):
            number = kind.wrap(int(value))
            return Wide(number) if kind.size > self.agent.abi.pointer_size else number
        if isinstance(value, View) and isinstance(kind, (Struct, Array)):
            return cast(value, kind)
        if isinstance(kind, Pointer) and callable(value):
            value = pointer_number(self.agent.pointer_to(value, kind))
        start = address_of(value) if isinstance(value, View) else value.address if isinstance(value, Text) else value
        if not source_of(start):
            start = fitted(0 if start is None else start, self.agent.abi.pointer(kind))
        elif start < 0:
            start %= 1 << 8 * self.agent.abi.pointer_size
        if isinstance(kind, Pointer):
            return address(self.agent, kind, start, source_of(start) or Source(kind, start), value)
        return View(self.agent, kind, start)

    def repeat(self, rounds: int) -> AbstractContextManager[Latency]:
        """Run the block once, then have the board repeat it, until a round differs from the first."""
        return repeating(self.agent, rounds)

    def __repr__(self) -> str:
        return "capi"

    def __getattr__(self, name: str) -> Any | Callable[..., Any]:
        abi = self.agent.abi
        if name in abi.functions:
            return LibraryFunction(self.agent, name)
        if name in abi.constants:
            return Constant(abi.constants[name], name)
        if name in abi.literals:
            return abi.literals[name]
        if name in abi.function_macros:
            raise AttributeError(
                f"{name} is a macro with arguments, which cannot be called; list it in sdk.functions if it is a "
                "function too, or else wrap it in a static inline function, in a header of your own"
            )
        guess = did_you_mean(name, [*abi.functions, *abi.constants, *abi.literals])
        hint = guess if guess.endswith("?") else "is it listed in sdk.functions?"
        raise AttributeError(f"the headers have no function or constant {name}; {hint}")
