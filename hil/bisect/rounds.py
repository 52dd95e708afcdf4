"""What one go at the tests showed, in a form that can be compared between builds."""

import re

from hil.results.model import Attempt, Record, Run, deciding

_PLACE = re.compile(r"^  at \S+:\d+$", re.MULTILINE)
_NUMBER = re.compile(r"(?<![^\W_])[^\W\d_]*+\d[^\W_]*")  # also a hash, or a version such as v2
_WRONG_CODE = re.compile(r"^assert -?(\d+) == -?\d+$", re.MULTILINE)


class Failure(Record):
    test: str
    kind: str
    """Equal for failures that look alike, whatever their values."""
    wording: str
    """The first line but for its numbers, which may be addresses, times or the build's own number.

    In `assert 127 == 0` the number is all that tells two failures apart, so there it stays.
    """
    message: str


class Round(Record):
    """A test that is in neither list was skipped, or got no verdict."""

    passed: list[str] = []
    failures: list[Failure] = []

    @property
    def has_a_verdict(self) -> bool:
        return bool(self.passed or self.failures)


def rounds_of(run: Run) -> list[Round]:
    attempts: dict[int, dict[str, list[Attempt]]] = {}
    for attempt in run.tests:
        attempts.setdefault(attempt.round, {}).setdefault(attempt.id, []).append(attempt)
    rounds = []
    for by_test in attempts.values():
        verdicts = [deciding(each) for each in by_test.values()]
        passed = [each.id for each in verdicts if each.outcome == "passed"]
        failures = [_failure(each, run.build) for each in verdicts if each.outcome == "failed"]
        rounds.append(Round(passed=passed, failures=failures))
    return rounds


def _failure(attempt: Attempt, build: str) -> Failure:
    text = (attempt.failures[0] if attempt.failures else attempt.message).strip()
    first_line = text.partition("\n")[0]
    # Every kernel failure opens with the same words; the kernel's own come next.
    detail = text.split("\n")[1:2] if "kernel" in attempt.kinds else _PLACE.findall(text)[:1]

    def general(line: str) -> str:
        return _NUMBER.sub("#", re.sub(rf"(?<!\w){re.escape(build)}(?!\w)", "#", line) if build else line)

    where = [each if _PLACE.match(each) else general(each) for each in detail]
    kind = " ".join([*attempt.kinds, general(attempt.cause), *where])
    code = _WRONG_CODE.search(text)  # it follows the assertion's own message, if that has one
    exact = code[0] if code and int(code[1]) not in map(int, re.findall(r"\d+", build)) else ""
    return Failure(test=attempt.id, kind=kind, wording=f"{general(first_line)} {exact}", message=first_line)
