"""A pytest plugin that runs a failed test again with its whole record, and makes the program while the bench is up."""

import json
import tempfile
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import pytest

from hil.agent.claims import Claim
from hil.agent.operations import Operation
from hil.agent.source_lines import Line
from hil.agent.uses import watching
from hil.bench.api import find_api
from hil.bench.base import Bench
from hil.bench.hardware import Hardware
from hil.errors import HilError, ProductFailure
from hil.fixtures.activation import activate
from hil.fixtures.selection import api_of, result_id
from hil.repro.assertion import Comparison, as_compared, claim_at
from hil.repro.failure import NoProgram, find_failure
from hil.repro.program import write_program
from hil.repro.shrink import find_program
from hil.repro.stages import OnBoards, OnTheSimulator, Stage
from hil.repro.trials import Trial, Trials
from hil.results.model import Attempt
from hil.text import clean, printable


@dataclass
class Outcome:
    attempt: Attempt
    record: list[Operation] = field(default_factory=list)
    """Up to the failure."""
    trial: Trial | None = None
    """Set only if the program has shown the failure."""
    missing: str = ""
    """Why else there is none."""
    build_commands: list[str] = field(default_factory=list)
    run_prefix: str = ""
    environment: str = ""
    trouble: HilError | None = None


@dataclass
class _Seen:
    """At the moment of an attempt's first failure."""

    bench: Bench
    record: list[Operation]
    is_whole: bool
    claim: Claim | None


class Replay:
    def __init__(self, test: str, cause: str, good: Path | None, deadline: float) -> None:
        self._test, self._cause, self._good, self._deadline = test, cause, good, deadline
        self._comparison: Comparison | None = None
        self._seen: _Seen | None = None
        self._failed: tuple[_Seen | None, Attempt, list[Operation]] | None = None
        self.outcome: Outcome | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if result_id(item) == self._test]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._comparison = self._seen = None
        activate(item.config).bench(api_of(item)).calls.keeps_all = True

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        self._comparison = as_compared(op, left, right)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        current = activate(item.config).attempts.current
        if call.excinfo and current and current.bench and not self._seen:
            journal = current.bench.journal
            record = list(journal.operations)
            is_whole, claim = len(record) == journal.recorded, self._claim(call.excinfo, record)
            self._seen = _Seen(current.bench, record, is_whole, claim)
        return (yield)

    def pytest_runtest_logfinish(self) -> None:
        current = self._session.attempts.current
        if current and current.result and current.result.outcome == "failed" and not self._failed:
            seen = self._seen
            self._failed = seen, current.result, list(seen.bench.journal.operations)[len(seen.record) :] if seen else []

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        self._session = activate(session.config)
        with watching(self._note_use):
            result = yield
        if self._failed:
            seen, attempt, afterwards = self._failed
            self.outcome = Outcome(attempt, seen.record if seen else [])
            try:
                self._make_program(self.outcome, seen, afterwards)
            except NoProgram as reason:
                self.outcome.missing = str(reason)
            except HilError as trouble:
                self.outcome.trouble, self.outcome.missing = trouble, f"it could not be tried: {trouble}"
            except ProductFailure as failure:  # as when a kernel panics
                self.outcome.missing = f"the bench failed as the program was tried: {failure}"
            except Exception as error:  # pytest would report it only in the replay's output, which nobody sees
                self.outcome.missing = clean(f"an error in hil itself: {type(error).__name__}: {error}")
        return result

    def _note_use(self, use: Any, line: Line | None) -> None:
        if (current := self._session.attempts.current) and current.bench:
            current.bench.journal.note_use(use, line)

    def _claim(self, raised: pytest.ExceptionInfo[BaseException], record: list[Operation]) -> Claim | None:
        if isinstance(raised.value, ProductFailure):
            return cast(Claim | None, raised.value.claim)
        if not raised.errisinstance((AssertionError, pytest.fail.Exception)):
            return None
        entry = (raised.traceback.filter(raised) or raised.traceback)[-1]  # not inside pytest.fail
        return claim_at(Line(str(entry.path), entry.lineno + 1), self._comparison, record)

    def _make_program(self, outcome: Outcome, seen: _Seen | None, afterwards: list[Operation]) -> None:
        if outcome.attempt.cause != self._cause:
            raise NoProgram(f"run by itself, the test failed in another way than with: {self._cause}")
        if not seen or not seen.claim:
            raise NoProgram(
                "hil cannot say in C what the test expects. It can for a crash or a hang in a call, and where the test "
                "compares a result, a member, text or bytes as they came, with no `or`, `in` or conversion"
            )
        if not seen.is_whole:
            raise NoProgram("the test makes more operations than hil keeps; write its long loop with repeat")
        bench, api = seen.bench, find_api(seen.bench.api.name)
        interface = api.interface(bench.config)
        if not interface or interface.adapter:
            raise NoProgram(f"the {api.name} API is reached through hil's own adapter, which no SDK has")
        failure = find_failure(seen.record, afterwards, seen.claim, bench.rc.name)
        with tempfile.TemporaryDirectory(prefix="hil-repro-") as scratch:
            if isinstance(bench, Hardware):
                stage: Stage = OnBoards(bench, api, Path(scratch), self._good)
            else:
                stage = OnTheSimulator(api, self._session.sim_settings, interface, Path(scratch))
            title, trials = printable(self._test).replace("\n", " "), Trials(stage)
            write = partial(write_program, bench, stage.headers, title)
            outcome.trial = find_program(failure, api, write, trials, self._deadline)
            outcome.build_commands = trials.build_commands(outcome.trial.program)
        outcome.run_prefix = bench.rc.config.run_prefix
        if isinstance(bench, Hardware):  # as written, since a variable may hold a secret
            written = json.loads(bench.lab.describe(bench.name))["boards"][bench.rc.name].get("env") or {}
            outcome.environment = "\n".join(f"{name}={written.get(name, '...')}" for name in bench.rc.config.env)
