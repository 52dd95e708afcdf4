"""A base for the binding of an API whose calls return 0 for success, and whose document ties no code to a case."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from hil.agent.claims import Compares, claiming, mismatch, wrong_result
from hil.agent.loop import Latency, repeating
from hil.agent.pending import PendingCall
from hil.agent.traced import Ref
from hil.bench.base import Bench
from hil.errors import ProductFailure, WrongData

CODE_BITS = 0xFFFFFFFF  # a header may define a code as unsigned, while calls return a signed one


class StatusCalls:
    def __init__(self, bench: Bench, prefix: str, code_names: Mapping[int, str] = {}) -> None:
        self.bench, self.agent, self._prefix, self._code_names = bench, bench.agent(), prefix, code_names
        self.abi, self.agent.name_result = self.agent.abi, self._name_result

    def call(self, function: str, *arguments: object, timeout: float | None = None) -> None:
        """`function` goes without the API's prefix. It must succeed."""
        if (pending := self._begin(function, arguments)).result(timeout):
            raise wrong_result(ProductFailure, pending.record, "0")

    def refuses(self, function: str, *arguments: object) -> None:
        """It must fail. The code is recorded."""
        if not (pending := self._begin(function, arguments)).result():
            raise claiming(
                WrongData(mismatch(pending.record, "any code but 0")), Compares(Ref(pending.record.gives), "!=", 0)
            )
        pending.record.was_refused = True
        self.bench.record("refusal", pending.record.result)

    def accepts(self, topic: str, function: str, *arguments: object) -> bool:
        """Where the document is silent: whichever happens is recorded."""
        refused = (pending := self._begin(function, arguments)).result()
        self.bench.record(topic, pending.record.result if refused else "accepted")
        pending.record.is_optional, pending.record.was_refused = True, bool(refused)
        return not refused

    def repeat(self, rounds: int) -> AbstractContextManager[Latency]:
        """Run the block once, then have the board repeat it, until a round differs from the first."""
        return repeating(self.agent, rounds)

    def _begin(self, function: str, arguments: tuple[object, ...]) -> PendingCall:
        return self.agent.begin(function if function in self.abi.functions else self._prefix + function, *arguments)

    def _name_result(self, _function: str, result: object) -> str:
        code = result & CODE_BITS if isinstance(result, int) else 0
        return self._code_names.get(code) or (f"{code:#x}" if code > 0xFFFF else str(code))
