"""One process that is linked to the Cascade library, on the RC or on an EP."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from hil.agent.abi import Abi
from hil.agent.claims import wrong_result
from hil.agent.differences import OtherResult
from hil.agent.operations import Call
from hil.agent.pending import PendingCall
from hil.agent.view import View
from hil.apis.cascade.codes import SUCCESS, CascadeError, HelperError, UnknownCode
from hil.apis.cascade.lending import Lender, Loan
from hil.apis.cascade.names import EP_MODE, LATER_FUNCTIONS, PREFIX, RC_MODE, Err
from hil.bench.base import Bench
from hil.bench.status_calls import CODE_BITS
from hil.board.base import Board
from hil.errors import Unsupported, WrongData

_MOST_PAGES = 2**31 // 4096


@cache
def _codes(abi: Abi) -> dict[int, Err]:
    return {abi.constants[code.c_name] & CODE_BITS: code for code in Err if code.c_name in abi.constants}


@contextmanager
def _ending(loan: Loan) -> Iterator[None]:
    """After any other failure, the process may be gone."""
    try:
        yield
    except CascadeError:
        loan.end()
        raise
    loan.end()


class Library:
    def __init__(self, bench: Bench, board: Board, name: str) -> None:
        self.bench, self.board = bench, board
        self.agent = bench.agent(board, name)
        self.abi, self.process = self.agent.abi, self.agent.process
        self._lender = Lender(self.agent)
        self._loans: dict[PendingCall, Loan] = {}
        self.agent.name_result = self._name_result
        self.helper_later("MI_SYS_Init", 0)

    @property
    def rc_mode(self) -> int:
        return self.abi.constant(RC_MODE)

    @property
    def ep_mode(self) -> int:
        return self.abi.constant(EP_MODE)

    def new(self, c_type: str, /, **members: Any) -> View:
        """A zeroed struct of the SDK, with any raw values in its members."""
        return self.agent.new(c_type, **members)

    def argument(self, c_type: str, /, *, spare: int = 0, **members: Any) -> View:
        """The same for one call, after which it is overwritten."""
        return self._lender.argument(c_type, spare, members)

    def reusable(self, argument: View) -> View:
        return self._lender.reusable(argument)

    def output(self, c_type: str) -> View:
        """For a call to write to. It holds junk before each, and has guard bytes on either side."""
        return self._lender.output(self.abi.type(c_type), c_type)

    def call(self, function: str, *arguments: object, timeout: float | None = None) -> Call:
        """Call MI_IPU_PCIECasWrapper_<function> with any values (None is NULL); a failure raises CascadeError."""
        with _ending(loan := Loan(self._lender, function, arguments)):
            return self._call(function, loan, timeout)

    def start(self, function: str, *arguments: object) -> PendingCall:
        """The same on a thread of its own. Pass the result to `finish`."""
        name, loan = self._full_name(function), Loan(self._lender, function, arguments)
        loan.begin()
        self._loans[pending := self.agent.start(name, *loan.arguments)] = loan
        return pending

    def finish(self, pending: PendingCall, timeout: float | None = None) -> Call:
        if not (loan := self._loans.pop(pending, None)):
            return self._judge(pending, timeout)
        with _ending(loan):
            return self._finish_loan(pending, loan, timeout)

    def refusal_in(self, other: OtherResult) -> Err:
        """The code with which a loop's call was refused. Anything else that has changed is raised."""
        if other.call.function.startswith(PREFIX) and (code := self._code(other.result)) is not None:
            if isinstance(code, Err):
                return code
            failure = WrongData(str(other))
            failure.claim = other.claim
            raise failure from None
        raise other

    def helper(self, function: str, *arguments: object) -> None:
        """Call an MI_SYS or MI_IPU function, which must succeed."""
        self._check_helper(self.agent.begin(function, *arguments))

    def helper_later(self, function: str, *arguments: object) -> None:
        """The same for a call with no output: it is made, and judged, before whatever is asked next."""
        self.agent.queue(self._check_helper, function, *arguments)

    def largest_block(self, guess: int = 0) -> int:
        """The most device memory that can be allocated at once, to the page. A right `guess` saves many calls."""
        address = self.agent.new_for("MI_SYS_MMA_Alloc", 3)

        def refused(pages: int) -> bool:
            with self.agent.output(address):
                if not (status := self.agent.call("MI_SYS_MMA_Alloc", 0, None, pages * 4096, address)):
                    self.helper("MI_SYS_MMA_Free", 0, address.value)
            return bool(status)

        if guess and refused(guess // 4096 + 1) and not refused(guess // 4096):
            return guess
        return 4096 * bisect_left(range(1, _MOST_PAGES), True, key=refused)

    def _call(self, function: str, loan: Loan, timeout: float | None) -> Call:
        name = self._full_name(function)
        loan.begin()
        return self._finish_loan(self.agent.begin_holding(name, *loan.arguments), loan, timeout)

    def _finish_loan(self, pending: PendingCall, loan: Loan, timeout: float | None) -> Call:
        if not pending.holds:  # or else the look waits on the board, which saves a round trip
            pending.result(timeout)
        loan.look_again()
        pending.result(timeout)
        loan.check(pending.record)
        return self._judge(pending, timeout)

    def _judge(self, pending: PendingCall, timeout: float | None) -> Call:
        code = self._code(pending.result(timeout))
        if code is not None:
            raise (CascadeError if isinstance(code, Err) else UnknownCode)(pending.record, code)
        return pending.record

    def _check_helper(self, pending: PendingCall) -> None:
        pending.record.helper = pending.record.function.startswith("MI_SYS_")
        if pending.result() != self.abi.constant("MI_SUCCESS"):
            raise wrong_result(HelperError, pending.record, "MI_SUCCESS", [SUCCESS])

    def require_version_1_1(self, feature: str) -> None:
        if self.bench.api_version == "1.0":
            raise Unsupported(f"not applicable: {feature} came with version 1.1, and the bench has 1.0")

    def _full_name(self, function: str) -> str:
        if function in LATER_FUNCTIONS:
            self.require_version_1_1(function)
        return PREFIX + function

    def _code(self, result: int) -> Err | int | None:
        return (
            None if result == self.abi.constant("MI_SUCCESS") else _codes(self.abi).get(result & CODE_BITS, int(result))
        )

    def _name_result(self, function: str, result: Any) -> str:
        code = self._code(result)
        if not function.startswith(PREFIX):
            return "MI_SUCCESS" if code is None else str(result)
        if isinstance(code, int):
            return f"{result} ({result & CODE_BITS:#x}), which is not in the table of codes"
        self.bench.journal.codes.add(code.name if code else "MI_SUCCESS")
        return f"{code.name} ({result})" if code else "MI_SUCCESS"
