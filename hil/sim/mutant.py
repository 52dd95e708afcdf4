"""Change a simulated model from outside, to see whether the suite notices."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from hil.sim.memory import Fault
from hil.sim.refusal import Refusal

Change = tuple[object, str, Callable[..., Any]]
"""A class or module, one of its functions, and a stand-in that gets the real one before the arguments."""


@dataclass(frozen=True)
class Mutant:
    name: str
    breaks: str | None
    """The requirement that a fault breaks. None for a lawful variation."""
    changes: tuple[Change, ...]
    settings: Mapping[str, int] = field(default_factory=dict)
    may_skip: str = ""
    """For a variation that takes away what some tests need: a part of the reason that they give."""

    @contextmanager
    def seeded(self) -> Iterator[None]:
        originals = [(owner, name, getattr(owner, name)) for owner, name, _ in self.changes]
        for owner, name, stand_in in self.changes:
            setattr(owner, name, _around(getattr(owner, name), stand_in))
        try:
            yield
        finally:
            for owner, name, original in reversed(originals):
                setattr(owner, name, original)


def fault(name: str, breaks: str, *changes: Change, **settings: int) -> Mutant:
    return Mutant(name, breaks, changes, settings)


def variation(name: str, *changes: Change, may_skip: str = "", **settings: int) -> Mutant:
    return Mutant(name, None, changes, settings, may_skip)


def _around(real: Callable[..., Any], stand_in: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **keywords: stand_in(real, *arguments, **keywords)


def does_nothing(owner: object, method: str) -> Change:
    return owner, method, lambda _real, *_arguments, **_keywords: None


def result_of(owner: object, method: str, alter: Callable[..., Any]) -> Change:
    """`alter` gets the real result, then the arguments."""
    return owner, method, lambda real, *arguments, **keywords: alter(real(*arguments, **keywords), *arguments)


def argument_of(owner: object, method: str, position: int, alter: Callable[[Any], Any]) -> Change:
    """Position 0 is the first argument after self."""

    def call(real: Callable[..., Any], this: object, *arguments: Any, **keywords: Any) -> Any:
        return real(this, *arguments[:position], alter(arguments[position]), *arguments[position + 1 :], **keywords)

    return owner, method, call


def then(_effect: object, result: Any) -> Any:
    """Lets a lambda do one thing and return another."""
    return result


def refuses_when(owner: object, method: str, condition: Callable[..., object], code: object) -> Change:
    def check(real: Any, *arguments: Any, **keywords: Any) -> Any:
        if condition(*arguments):
            raise Refusal(code)
        return real(*arguments, **keywords)

    return owner, method, check


def crashes_when(owner: object, method: str, condition: Callable[..., object]) -> Change:
    def check(real: Any, *arguments: Any, **keywords: Any) -> Any:
        if condition(*arguments):
            raise Fault
        return real(*arguments, **keywords)

    return owner, method, check


def tolerates(owner: object, method: str, instead: Callable[..., Any] = lambda *_: None) -> Change:
    """Where the method would refuse, it carries on with this result."""

    def forgive(real: Any, *arguments: Any, **keywords: Any) -> Any:
        with suppress(Refusal):
            return real(*arguments, **keywords)
        return instead(*arguments)

    return owner, method, forgive
