"""Draws scripts at random with Hypothesis, and shrinks one that fails."""

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from hil.apis.cascade import Cascade
from hil.bench.model import Model
from hil.errors import WrongData
from hil.suites.cascade.script import SLOTS, Script

SHRINK_TIME = 20.0
"""Seconds on the bench's clock; and at most so many scripts are tried."""
SHRINK_TRIES = 150
_SLOT = st.integers(0, SLOTS - 1)


class _Stop(BaseException):
    """Passes through Hypothesis untouched."""


def explore(cascade: Cascade, model: Model, scripts: int, steps: int) -> None:
    failures: list[tuple[list[str], AssertionError]] = []
    clock, first_failure_at, tries = cascade.bench.clock, 0.0, 0

    class Calls(RuleBasedStateMachine):
        def __init__(self) -> None:
            nonlocal tries
            super().__init__()
            tries += bool(failures)
            if failures and (tries > SHRINK_TRIES or clock.now() > first_failure_at + SHRINK_TIME):
                raise _Stop
            self.lines: list[str] = []
            self.application: Cascade | None = None
            self.failed = False

        def step(self, name: str, *arguments: object) -> None:
            nonlocal first_failure_at
            self.lines.append(f"script.{name}({', '.join(map(repr, arguments))})")
            try:
                if not self.application:
                    cascade.services.provide()
                    self.application = cascade.another()
                    self.script = Script(self.application, model)
                getattr(self.script, name)(*arguments)
            except AssertionError as failure:
                first_failure_at, self.failed = first_failure_at if failures else clock.now(), True
                failures.append((self.lines, failure))
                raise
            except Exception as trouble:  # the lab's, which no shorter script would explain
                self.failed = True
                raise _Stop from trouble

        @initialize(channels=st.sampled_from([2, 1, 0, -1]), queues=st.booleans())
        def begin(self, channels: int, queues: bool) -> None:
            """Most scripts start with something to act on."""
            if channels >= 0:
                self.step("create_device")
            for slot in range(channels):
                self.step("create_channel", slot, queues and slot == 0)

        @rule(keep=st.booleans())
        def cycle_device(self, keep: bool) -> None:
            self.step("create_device" if keep else "destroy_device")

        @rule(slot=_SLOT, queues=st.booleans())
        def create_channel(self, slot: int, queues: bool) -> None:
            self.step("create_device")
            self.step("create_channel", slot, queues)

        @rule(slot=_SLOT, queues=st.booleans())
        def replace_channel(self, slot: int, queues: bool) -> None:
            self.step("destroy_channel", slot)
            self.step("create_channel", slot, queues)

        @rule(slot=_SLOT)
        def destroy_channel(self, slot: int) -> None:
            self.step("destroy_channel", slot)

        @rule(slot=_SLOT, variant=st.integers(0, 2))
        def use_channel(self, slot: int, variant: int) -> None:
            self.step("infer", slot, variant)
            self.step("transfer", slot)

        def teardown(self) -> None:
            if self.application and self.failed:
                cascade.services.disturbed = True
                self.application.board.end_processes(keep=[cascade.process])
            elif self.application:
                self.application.close()

    chosen = settings(
        max_examples=scripts,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=(Phase.generate, Phase.shrink),
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    try:
        run_state_machine_as_test(seed(cascade.bench.seed)(Calls), settings=chosen)
    except _Stop as stop:
        if stop.__cause__ and not failures:
            raise stop.__cause__ from None
    except AssertionError, Flaky:
        if not failures:
            raise
    if failures:
        # Wrong data comes first, because lab trouble could excuse anything else.
        lines, failure = min(failures, key=lambda found: (not isinstance(found[1], WrongData), len(found[0])))
        body = "".join(
            f"\n      {line}" for line in ["script = Script(cascade, cascade.bench.model('cascade'))", *lines]
        )
        failure.add_note(
            "The shortest script found, to save in a file for pytest:\n"
            f"  from hil.suites.cascade.script import Script\n  def test_replay(cascade):{body}"
        )
        raise failure
