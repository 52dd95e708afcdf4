"""The caller's memory around each call: inputs stay as they are, and nothing is written beside an output.

Outputs hold junk before the call, and arguments hold junk after it. That shows a library which reads either.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from hil.agent.abi import CType
from hil.agent.base import Agent
from hil.agent.memory import Range
from hil.agent.operations import Call
from hil.agent.untouched import Untouched
from hil.agent.view import Block, View, address_of, place_of, type_of
lazy from hil.apis.cascade.memory import Buffer

MARGIN = 64
_OUTPUTS = {"GetOfflineStaticInfo": 2, "CreateCHN": 0, "SubNetInvoke": 2, "QueryRemoteInputBufInfo": 2}
"""Which argument a function writes to. The document calls all others inputs."""


@dataclass
class Terms:
    """What holds for one object that is lent to calls."""

    has_margins: bool = False
    behind: int = 0
    """How many bytes behind an input must stay as they are too."""
    is_for_one_call: bool = False
    is_made_in_a_loop: bool = False
    is_overwritten: bool = False
    buffer: Buffer | None = None
    untouched: Sequence[Range] = ()
    """The parts of that buffer which a call must leave alone."""


class Lender:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._terms = WeakKeyDictionary[Block, Terms]()

    def terms(self, view: View) -> Terms:
        block = place_of(view).block
        return self._terms.setdefault(block, Terms()) if block else Terms()

    def argument(self, c_type: str, spare: int, members: Mapping[str, object]) -> View:
        view = self.agent.new(c_type, members, spare=spare + MARGIN)
        self.agent.scrub(address_of(view) + type_of(view).size + spare, MARGIN)
        self.terms(view).behind = spare + MARGIN
        return self.for_one_call(view)

    def for_one_call(self, view: View) -> View:
        terms = self.terms(view)
        terms.is_for_one_call, terms.is_made_in_a_loop = True, self.agent.heap.is_frozen
        return view

    def reusable(self, view: View) -> View:
        for each in _reached_from(view):
            self.terms(each).is_for_one_call = False
        return view

    def output(self, kind: CType, spelling: str) -> View:
        self.terms(view := self.agent.new_with_margins(kind, spelling, MARGIN)).has_margins = True
        return view


class Loan:
    """The arguments of one call."""

    def __init__(self, lender: Lender, function: str, arguments: Sequence[object]) -> None:
        self._lender, self._agent = lender, lender.agent
        self.arguments = [
            lender.for_one_call(self._agent.lasting_copy(each)) if type(each) is str else each for each in arguments
        ]
        self._inputs: list[View] = []
        self._outputs: list[View] = []
        self._ranges: dict[Range, str] = {}
        self._buffers: list[Buffer] = []
        for position, each in enumerate(self.arguments):
            if isinstance(each, View) and place_of(each).block and place_of(each).memory is self._agent:
                lend = self._lend_output if position == _OUTPUTS.get(function) else self._lend_input
                lend(each, f"argument {position + 1}")

    def begin(self) -> None:
        """Just before the call."""
        for view in self._outputs:
            self._agent.scrub(address_of(view) - MARGIN, type_of(view).size + 2 * MARGIN)
        self._untouched = Untouched(self._agent, self._ranges)

    def look_again(self) -> None:
        """Behind the call, whatever its code will be."""
        for buffer in self._buffers:
            buffer.flush()
        self._untouched.look_again()

    def check(self, call: Call) -> None:
        self._untouched.check(call)

    def end(self) -> None:
        for view in self._inputs:
            terms = self._lender.terms(view)
            # The later rounds of a loop need what was made before it.
            if terms.is_for_one_call and (terms.is_made_in_a_loop or not self._agent.heap.is_frozen):
                self._agent.scrub(address_of(view), type_of(view).size)
                terms.is_overwritten = True

    def _lend_input(self, argument: View, name: str) -> None:
        for view in _reached_from(argument):
            terms = self._lender.terms(view)
            if terms.is_overwritten:
                raise ValueError(f"{name} was overwritten after its first call; make it anew, or with reusable()")
            self._inputs.append(view)
            role = (
                f"{name}, which is an input, or the bytes behind it"
                if view is argument
                else f"the input that {name} points to"
            )
            self._ranges[address_of(view), type_of(view).size + terms.behind] = role
            if terms.buffer and not terms.buffer.is_freed:
                self._buffers.append(terms.buffer)
                self._ranges |= dict.fromkeys(terms.untouched, "an input tensor, or other memory that is no output")

    def _lend_output(self, view: View, name: str) -> None:
        if self._lender.terms(view).has_margins:
            self._outputs.append(view)
            start = address_of(view)
            self._ranges[start - MARGIN, MARGIN] = f"the bytes in front of {name}"
            self._ranges[start + type_of(view).size, MARGIN] = f"the bytes behind {name}"


def _reached_from(view: View) -> Iterator[View]:
    """Itself, and the objects that its members point to."""
    yield view
    if block := place_of(view).block:
        yield from (each for each in block.kept.values() if isinstance(each, View))
