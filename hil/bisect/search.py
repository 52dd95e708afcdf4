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
        self._sought: dict[str, list[Failure]] = {}
        """For each test, how it fails on the bad end."""
        self._bad_end = self._passes_needed = self._trouble_in_a_row = 0

    def find(self, good_guesses: Callable[[Collection[str]], Sequence[int]] = lambda _: [0]) -> Answer:
        """`good_guesses` gives the builds to try as the good end for these tests, newest first."""
        bad, good = self._find_bad_end(), -1
        for guess in good_guesses(self._sought):
            if guess >= bad:
                continue
            if (verdict := self._judge(guess, is_an_end=True)) is Verdict.GOOD:
                good = guess
                break
            bad = guess if verdict is Verdict.BAD else bad
        good, bad = self._narrow(good, bad)
        # Lab trouble says nothing about a build, and may have passed by now.
        self._skipped = {build: why for build, why in self._skipped.items() if why.party is not Party.LAB}
        good, bad = self._narrow(good, bad)
        met_lab_trouble = any(self._skipped[build].party is Party.LAB for build in range(good + 1, bad))
        if good < 0:
            cause = f"{self._names[bad]}, the oldest build that can be judged, fails in the same way"
            raise LabError(cause, _CONTINUE) if met_lab_trouble else ConfigError(cause, "give older builds too")
        return Answer(range(good + 1, bad + 1), met_lab_trouble)

    def _narrow(self, good: int, bad: int) -> tuple[int, int]:
        while untried := [build for build in range(good + 1, bad) if build not in self._skipped]:
            middle = untried[(len(untried) - 1) // 2]
            if (verdict := self._judge(middle)) is Verdict.GOOD:
                good = middle
            elif verdict is Verdict.BAD:
                bad = middle
        return good, bad

    def _find_bad_end(self) -> int:
        for build in reversed(range(len(self._names))):
            obstacle = self._measure(build)
            rounds = self._rounds_with_a_verdict(build)
            for failure in (failure for each in rounds for failure in each.failures):
                self._sought.setdefault(failure.test, []).append(failure)
            if self._sought:
                self._bad_end, self._trouble_in_a_row = build, 0
                for test, failures in self._sought.items():
                    self._say(f"{self._names[build]}: bad: {test}: {failures[0].message}")
                self._set_passes_needed()
                return build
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
            if failed >= FAILURES_TO_MEASURE or len(rounds) >= self._most_rounds:
                return None
            obstacle = self._trials.add_rounds(
                build, Rounds(self._most_rounds - len(rounds), FAILURES_TO_MEASURE - failed)
            )
            if len(self._rounds_with_a_verdict(build)) == len(rounds):
                return obstacle or _NO_VERDICT

    def _rounds_with_a_verdict(self, build: int) -> list[Round]:
        return [each for each in self._trials.rounds(build) if each.has_a_verdict]

    def _set_passes_needed(self) -> None:
        rounds = self._trials.rounds(self._bad_end)
        failed = sum(any(each.test in self._sought for each in round_.failures) for round_ in rounds)
        tried = failed + sum(map(self._is_a_pass, rounds))
        self._passes_needed = passes_needed(failed, tried, len(self._names))
        self._say(
            f"The failure showed in {failed} of {tried} rounds. To be {1 - RISK:.0%} sure, "
            f"a build is called good only after {self._passes_needed} passes."
        )

    def _judge(self, build: int, *, is_an_end: bool = False) -> Verdict:
        name, obstacle, passes_before = self._names[build], None, -1
        while True:
            rounds = self._trials.rounds(build)
            failures = [each for round_ in rounds for each in round_.failures if each.test in self._sought]
            same = [each for each in failures if self._is_sought(each)]
            if is_an_end and self._drop_old_failures(name, {each.test for each in same}):
                passes_before = -1
                continue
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
                obstacle = self._trials.add_rounds(build, Rounds(self._passes_needed - passes, 1, tuple(self._sought)))
                continue
            self._trouble_in_a_row = 0
            return verdict

    def _drop_old_failures(self, name: str, tests: set[str]) -> bool:
        """Tests that fail on both ends would hide the others."""
        if not tests or tests == self._sought.keys():
            return False
        for test in sorted(tests):
            self._say(f"{name}: {test} fails here too, so it is left out")
            del self._sought[test]
        self._set_passes_needed()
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
            trouble = self._trials.add_rounds(self._bad_end, Rounds(1, 1))
            if not any(each.has_a_verdict for each in self._trials.rounds(self._bad_end)[before:]):
                raise LabError(f"the bench no longer works: {(trouble or obstacle).reason}", _CONTINUE)
        self._trouble_in_a_row = 0

    def _no_build_can_be_judged(self) -> ConfigError | LabError:
        last = list(self._skipped.values())[-1]
        cause = f"none of the {len(self._skipped)} newest builds can be judged: {last.reason}"
        return LabError(cause, _CONTINUE) if last.party is Party.LAB else ConfigError(cause)


_NO_VERDICT = Obstacle(reason="the tests gave no verdict", party=Party.SETUP)
_CONTINUE = "mend the lab; the same command then continues"
