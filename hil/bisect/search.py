"""Choose the builds to try, and judge each by its rounds. No I/O here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from hil.bisect.odds import RISK, passes_needed
from hil.bisect.rounds import Failure, Round
from hil.errors import ConfigError, LabError
from hil.results.model import Record
from hil.run_request import Rounds
from hil.verdict.parties import Party

FAILURES_TO_MEASURE = 10
_FAILURES_IF_STEADY = 5  # each costs a restart
_MOST_TROUBLE_IN_A_ROW = 3


class Obstacle(Record):
    """Why a build cannot be judged."""

    reason: str
    party: Party


class Trials(Protocol):
    """Builds are numbered from the oldest."""

    def rounds(self, build: int) -> Sequence[Round]:
        """All so far."""

    def add_rounds(self, build: int, wanted: Rounds) -> Obstacle | None:
        """Install it and run the tests. Returns what went wrong besides their failures."""


class Verdict(Enum):
    GOOD = auto()
    BAD = auto()
    SKIPPED = auto()


@dataclass(frozen=True)
class Answer:
    suspects: range
    """The first bad build is one of these. All but the last were skipped."""
    met_lab_trouble: bool
    """Whether that is why one of them was skipped."""


class Search:
    def __init__(self, names: Sequence[str], trials: Trials, most_rounds: int, say: Callable[[str], object]) -> None:
        self._names, self._trials, self._most_rounds, self._say = names, trials, most_rounds, say
        self._skipped: dict[int, Obstacle] = {}
        self._on_bad_end: dict[str, list[Failure]] = {}
        """For each test that has not been left out, how it fails there."""
        self._sought: dict[str, list[Failure]] = {}
        """Those of them that fail most often. The passes that make a build good would be too few for a rarer one."""
        self._bad_end = self._passes_needed = self._trouble_in_a_row = 0

    def find(self, good_guesses: Callable[[Collection[str]], Sequence[int]] = lambda _: [0]) -> Answer:
        """`good_guesses` gives the builds to try as the good end for these tests, newest first."""
        self._find_bad_end()
        while True:
            self._choose_sought()
            good, bad = self._search(good_guesses(self._sought))
            met_lab_trouble = any(self._skipped[build].party is Party.LAB for build in range(good + 1, bad))
            if good >= 0:
                return Answer(range(good + 1, bad + 1), met_lab_trouble)
            if met_lab_trouble or not self._leave_out_old_failures(bad):
                raise self._no_good_end(bad, met_lab_trouble=met_lab_trouble)

    def _search(self, good_guesses: Sequence[int]) -> tuple[int, int]:
        """Returns the last good build, or -1, and the first bad one."""
        good, bad = -1, self._bad_end
        for guess in good_guesses:
            if guess >= bad:
                continue
            if (verdict := self._judge(guess)) is Verdict.GOOD:
                good = guess
                break
            bad = guess if verdict is Verdict.BAD else bad
        good, bad = self._narrow(good, bad)
        # Lab trouble says nothing about a build, and may have passed by now.
        self._skipped = {build: why for build, why in self._skipped.items() if why.party is not Party.LAB}
        return self._narrow(good, bad)

    def _narrow(self, good: int, bad: int) -> tuple[int, int]:
        while untried := [build for build in range(good + 1, bad) if build not in self._skipped]:
            middle = untried[(len(untried) - 1) // 2]
            if (verdict := self._judge(middle)) is Verdict.GOOD:
                good = middle
            elif verdict is Verdict.BAD:
                bad = middle
        return good, bad

    def _find_bad_end(self) -> None:
        for build in reversed(range(len(self._names))):
            obstacle = self._measure(build)
            rounds = self._rounds_with_a_verdict(build)
            for failure in (failure for each in rounds for failure in each.failures):
                self._on_bad_end.setdefault(failure.test, []).append(failure)
            if self._on_bad_end:
                self._bad_end, self._trouble_in_a_row = build, 0
                for test, failures in self._on_bad_end.items():
                    self._say(f"{self._names[build]}: bad: {test}: {failures[0].message}")
                return
            if not obstacle:
                cause = f"nothing fails in {len(rounds)} rounds on {self._names[build]}, the newest that can be judged"
                if newer := [self._names[each] for each in sorted(self._skipped)]:
                    raise ConfigError(cause, f"the failure may have come with {', '.join(newer)}, skipped above")
                raise ConfigError(cause, "give the builds oldest first; for a rare failure, raise --most-rounds")
            self._skip(build, obstacle)
        raise self._no_build_can_be_judged()

    def _measure(self, build: int) -> Obstacle | None:
        while True:
            rounds = self._rounds_with_a_verdict(build)
            failed = sum(bool(each.failures) for each in rounds)
            is_steady = failed == len(rounds) >= _FAILURES_IF_STEADY
            if is_steady or failed >= FAILURES_TO_MEASURE or len(rounds) >= self._most_rounds:
                return None
            obstacle = self._trials.add_rounds(build, Rounds(self._most_rounds - len(rounds)))
            if len(self._rounds_with_a_verdict(build)) == len(rounds):
                return obstacle or _NO_VERDICT

    def _rounds_with_a_verdict(self, build: int) -> list[Round]:
        return [each for each in self._trials.rounds(build) if each.has_a_verdict]

    def _choose_sought(self) -> None:
        failed = max(map(len, self._on_bad_end.values()))
        self._sought = {test: failures for test, failures in self._on_bad_end.items() if len(failures) == failed}
        if len(self._sought) < len(self._on_bad_end):
            self._say(f"The search is for what fails most often: {', '.join(self._sought)}")
        rounds = self._trials.rounds(self._bad_end)
        tried = failed + max(sum(test in each.passed for each in rounds) for test in self._sought)
        self._passes_needed = passes_needed(failed, tried, len(self._names))
        self._say(
            f"The failure showed in {failed} of {tried} rounds. To be {1 - RISK:.0%} sure, "
            f"a build is called good only after {self._passes_needed} passes."
        )

    def _judge(self, build: int) -> Verdict:
        name, obstacle, passes_before = self._names[build], None, -1
        while True:
            rounds = self._trials.rounds(build)
            failures = self._failures_of_sought_tests(build)
            same = [each for each in failures if self._is_sought(each)]
            passes = sum(map(self._is_a_pass, rounds))
            if same:
                self._say(f"{name}: bad: {same[0].test}, in round {passes + 1}: {same[0].message}")
                verdict = Verdict.BAD
            elif failures:
                reason = f"{failures[0].test} fails in another way: {failures[0].message}"
                return self._skip(build, Obstacle(reason=reason, party=Party.PRODUCT))
            elif passes >= self._passes_needed:
                self._say(f"{name}: good, in {passes} rounds")
                verdict = Verdict.GOOD
            elif passes == passes_before:
                return self._skip(build, obstacle or _NO_VERDICT)
            else:
                passes_before = passes
                obstacle = self._trials.add_rounds(build, Rounds(self._passes_needed - passes, tuple(self._sought)))
                continue
            self._trouble_in_a_row = 0
            return verdict

    def _failures_of_sought_tests(self, build: int) -> list[Failure]:
        return [each for round_ in self._trials.rounds(build) for each in round_.failures if each.test in self._sought]

    def _leave_out_old_failures(self, oldest: int) -> bool:
        """Tests that fail on both ends would hide the others. Returns whether there are others."""
        tests = {each.test for each in self._failures_of_sought_tests(oldest) if self._is_sought(each)}
        if oldest == self._bad_end or tests == self._on_bad_end.keys():
            return False
        for test in sorted(tests):
            self._say(f"{self._names[oldest]}: {test} fails here too, so it is left out")
            del self._on_bad_end[test]
        self._skipped.clear()  # some may have been skipped for those tests
        return True

    def _is_a_pass(self, round_: Round) -> bool:
        return self._sought.keys() <= set(round_.passed)

    def _is_sought(self, failure: Failure) -> bool:
        """Its wording counts too, unless that already varies on the bad end."""
        alike = [each for each in self._sought[failure.test] if each.kind == failure.kind]
        wordings = {each.wording for each in alike}
        return failure.wording in wordings or len(wordings) > 1

    def _skip(self, build: int, obstacle: Obstacle) -> Verdict:
        self._skipped[build] = obstacle
        self._say(f"{self._names[build]}: skipped: {obstacle.reason}")
        self._trouble_in_a_row = 0 if obstacle.party is Party.PRODUCT else self._trouble_in_a_row + 1
        if self._trouble_in_a_row == _MOST_TROUBLE_IN_A_ROW:
            self._check_the_bench(obstacle)
        return Verdict.SKIPPED

    def _check_the_bench(self, obstacle: Obstacle) -> None:
        """On a bench that is down, every other build would cost its timeouts for nothing."""
        if obstacle.party is Party.LAB:
            if not self._sought:
                raise self._no_build_can_be_judged()
            before = len(self._trials.rounds(self._bad_end))
            trouble = self._trials.add_rounds(self._bad_end, Rounds(1))
            if not any(each.has_a_verdict for each in self._trials.rounds(self._bad_end)[before:]):
                raise LabError(f"the bench no longer works: {(trouble or obstacle).reason}", _CONTINUE)
        self._trouble_in_a_row = 0

    def _no_good_end(self, oldest: int, *, met_lab_trouble: bool) -> ConfigError | LabError:
        cause = f"{self._names[oldest]}, the oldest build that can be judged, fails in the same way"
        remedy = "give older builds too"
        if oldest == self._bad_end and oldest > 0:
            cause = f"no build before {self._names[oldest]} can be judged: {self._skipped[oldest - 1].reason}"
            remedy = "keep each build in a folder of its own, and give older builds that can be tested"
        return LabError(cause, _CONTINUE) if met_lab_trouble else ConfigError(cause, remedy)

    def _no_build_can_be_judged(self) -> ConfigError | LabError:
        last = list(self._skipped.values())[-1]
        cause = f"none of the {len(self._skipped)} newest builds can be judged: {last.reason}"
        return LabError(cause, _CONTINUE) if last.party is Party.LAB else ConfigError(cause)


_NO_VERDICT = Obstacle(reason="the tests gave no verdict", party=Party.SETUP)
_CONTINUE = "mend the lab; the same command then continues"
