"""One process that is linked to the Cascade library, on the RC or on an EP."""

from bisect import bisect_left
from functools import cache
from typing import Any

from hil.agent.abi import Abi
from hil.agent.claims import wrong_result
from hil.agent.operations import Call
from hil.agent.pending import PendingCall
from hil.agent.view import View
from hil.apis.cascade.codes import SUCCESS, CascadeError, HelperError, UnknownCode
from hil.apis.cascade.names import EP_MODE, LATER_FUNCTIONS, PREFIX, RC_MODE, Err
from hil.bench.base import Bench
from hil.bench.status_calls import CODE_BITS
from hil.board.base import Board
from hil.errors import Unsupported


@cache
def _codes(abi: Abi) -> dict[int, Err]:
    return {abi.constants[code.c_name] & CODE_BITS: code for code in Err if code.c_name in abi.constants}


class Library:
    def __init__(self, bench: Bench, board: Board, name: str) -> None:
        self.bench, self.board = bench, board
        self.agent = bench.agent(board, name)
        self.abi, self.process = self.agent.abi, self.agent.process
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

    def call(self, function: str, *arguments: object, timeout: float | None = None) -> Call:
        """Call MI_IPU_PCIECasWrapper_<function> with any values (None is NULL); a failure raises CascadeError."""
        return self.finish(self.agent.begin(self._full_name(function), *arguments), timeout)

    def start(self, function: str, *arguments: object) -> PendingCall:
        """The same on a thread of its own. Pass the result to `finish`."""
        return self.agent.start(self._full_name(function), *arguments)

    def finish(self, pending: PendingCall, timeout: float | None = None) -> Call:
        if (code := self._code(pending.result(timeout))) is not None:
            raise (CascadeError if isinstance(code, Err) else UnknownCode)(pending.record, code)
        return pending.record

    def helper(self, function: str, *arguments: object) -> None:
        """Call an MI_SYS or MI_IPU function, which must succeed."""
        self._check_helper(self.agent.begin(function, *arguments))

    def helper_later(self, function: str, *arguments: object) -> None:
        """The same for a call with no output: it is made, and judged, before whatever is asked next."""
        self.agent.queue(self._check_helper, function, *arguments)

    def largest_block(self, at_most: int = 2**31) -> int:
        """The most device memory that can be allocated at once, to the page."""
        address = self.agent.new_for("MI_SYS_MMA_Alloc", 3)

        def refused(pages: int) -> bool:
            with self.agent.output(address):
                if not (status := self.agent.call("MI_SYS_MMA_Alloc", 0, None, pages * 4096, address)):
                    self.helper("MI_SYS_MMA_Free", 0, address.value)
            return bool(status)

        return 4096 * bisect_left(range(1, at_most // 4096), True, key=refused) if refused(at_most // 4096) else at_most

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
