"""The search on made-up builds, and the command on a bench."""

import random
import signal
import subprocess
from pathlib import Path

import pytest

import hil
from hil.bisect.odds import passes_needed
from hil.bisect.rounds import Failure, Round, rounds_of
from hil.bisect.search import Obstacle, Search
from hil.clock import Clock
from hil.results.model import Attempt, Run
from hil.verdict.parties import Party
from tests.conftest import hil_command, run_hil, write_tests
from tests.support.builds import build, by_the_host, installs, with_steps


class MadeUp:
    """A letter for each build: good, bad, fails Otherwise, does Not boot, or meets Lab trouble (l: only once)."""

    def __init__(self, builds, rate=1, seed=0):
        self.builds, self._rate, self._random = list(builds), rate, random.Random(seed)
        self._rounds, self.installs = {number: [] for number in range(len(builds))}, []

    def rounds(self, build):
        return self._rounds[build]

    def add_rounds(self, build, wanted):
        self.installs += [build] * (self.installs[-1:] != [build])
        if (kind := self.builds[build]) in "NLl":
            self.builds[build] = "g" if kind == "l" else kind
            return Obstacle(reason=kind, party=Party.PRODUCT if kind == "N" else Party.LAB)
        for _ in range(wanted.most):
            fails = kind == "O" or (kind == "b" and self._random.random() < self._rate)
            failure = Failure(test="t", kind=kind, wording="", message="")
            self._rounds[build].append(Round(failures=[failure]) if fails else Round(passed=["t"]))
            if fails:
                break
        return None

    def search(self, *guesses):
        names = list(map(str, range(len(self.builds))))
        return Search(names, self, 100, lambda _: None).find(lambda _: guesses or [0])


@pytest.mark.parametrize("first_bad", range(1, 20))
def test_twenty_builds_need_seven_installs_besides_the_one_put_back(first_bad):
    trials = MadeUp("g" * first_bad + "b" * (20 - first_bad))
    assert list(trials.search().suspects) == [first_bad] and len(trials.installs) <= 7


@pytest.mark.parametrize("rate", [0.1, 0.2, 0.5, 0.9])
def test_failure_that_comes_and_goes_is_traced_99_times_in_100(rate):
    right = 0
    for seed in range(300):
        first_bad = 1 + seed % 19
        right += list(MadeUp("g" * first_bad + "b" * (20 - first_bad), rate, seed).search().suspects) == [first_bad]
    assert right >= 297


class WithAnOldFlakyTest(MadeUp):
    def add_rounds(self, build, wanted):
        for _ in range(wanted.most):
            fails = {"t": self.builds[build] == "b", "old": self._random.random() < self._rate}
            failures = [Failure(test=test, kind="", wording="", message="") for test in fails if fails[test]]
            self._rounds[build].append(Round(passed=[test for test in fails if not fails[test]], failures=failures))
            if any(fails[test] for test in wanted.watched or fails):
                break


@pytest.mark.parametrize("rate", [1 / 6, 0.9, 1])
def test_old_flaky_test_marks_no_build(rate):
    answers = [list(WithAnOldFlakyTest("gggggggb", rate, seed).search().suspects) for seed in range(100)]
    assert answers.count([7]) >= 99


def test_passes_needed():
    # After 10 of 10, three passes have a chance of 1/12 * 2/13 * 3/14 = 0.0027, and a fourth makes that 0.0007.
    assert [passes_needed(10, 10, builds) for builds in (2, 8, 20)] == [3, 3, 4]


@pytest.mark.parametrize(
    ("builds", "suspects", "by_the_lab"),
    [
        ("gggNNbbb", [3, 4, 5], False),
        ("gggOgbbb", [5], False),
        ("gggObbbb", [3, 4], False),
        ("NggggbbN", [5], False),
        ("gggLbbbb", [3, 4], True),
        ("ggglbbbb", [4], False),
        ("gLLLLggb", [7], False),
    ],
)
def test_build_that_cannot_be_judged_is_skipped(builds, suspects, by_the_lab):
    answer = MadeUp(builds).search()
    assert (list(answer.suspects), answer.met_lab_trouble) == (suspects, by_the_lab)


@pytest.mark.parametrize(
    ("builds", "error", "words"),
    [
        ("gggg", hil.ConfigError, "nothing fails in 100 rounds on 3"),
        ("bbbg", hil.ConfigError, "oldest first"),
        ("Nbbb", hil.ConfigError, "1, the oldest build that can be judged, fails"),
        ("NNNb", hil.ConfigError, "no build before 3 can be judged"),
        ("gggLLL", hil.LabError, "none of the 3 newest"),
    ],
)
def test_ends_that_do_not_fit_give_no_answer(builds, error, words):
    with pytest.raises(error, match=words):
        MadeUp(builds).search()


def test_good_end_that_passed_by_luck_is_moved_back():
    assert list(MadeUp("ggbbbbbb").search(6, 5, 3, 0).suspects) == [2]


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ("assert 1 == 0", "assert 127 == 0", False),
        ("\nassert 2 == 0", "\nassert 139 == 0", False),
        ("it broke\nassert 2 == 0", "it broke\nassert 139 == 0", False),
        ("assert 17 == 0", "assert 18 == 0", True),  # the builds' own numbers
        ("assert 2.17 < 2.1", "assert 2.3 < 2.1", True),
        ("assert 'BUG-g77ab01c' == ''", "assert 'BUG-gfe01a' == ''", True),
        ("assert 'slow' == ''", "assert 'absent' == ''", False),
        ("assert x\n  at test.py:1", "assert x\n  at test.py:2", False),
    ],
)
def test_which_failures_are_alike(one, other, are_alike):
    seen = []
    for name, message in (("b17", one), ("b18", other)):
        attempt = Attempt(id="t", outcome="failed", message=message)
        run = Run(format=1, target="boards", bench="desk", complete=True, build=name, tests=[attempt])
        seen.append(rounds_of(run)[0].failures[0].model_dump(exclude={"message"}))
    assert (seen[0] == seen[1]) == are_alike


TESTS = """
def firmware(): return open('rc/running').read()
def every_other_time():
    with open('tries', 'a') as tries:
        return tries.write('.') and tries.tell() % 2
def test_steady(rc): assert firmware().split()[0] == 'good', f'{firmware().split()[0]} in {firmware().split()[1]}'
def test_flaky(rc): assert 'bad' not in firmware() or every_other_time()
def test_never_passed(rc): assert False
"""


@pytest.fixture
def builds(lab):
    lab.write({"rc": with_steps(lab, by_the_host, ways="ssh")[1]})
    write_tests(TESTS)
    return lambda *kinds: [build(f"b{number}", f"{kind} {number}") for number, kind in enumerate(kinds)]


def test_command_names_the_build_and_puts_the_benchs_own_back(builds):
    listed = builds("good", "good", "odd", "good", "bad", "bad")
    Path("builds/latest").symlink_to(listed[-1])
    run_hil("install", "--build", build("own", "good own"))

    done = run_hil("bisect", "test_own.py", "--builds", *listed, "builds/latest", "--", "-k", "not flaky")

    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "First bad build: b4"), done.output
    assert "b2: skipped: test_own.py::test_steady fails in another way" in done.stdout
    assert "test_never_passed fails here too" in done.stdout
    assert installs() == ["own", "b5", "b0", "b2", "b3", "b4", "own"]


def test_interrupted_search_is_continued(builds):
    arguments = ["bisect", "test_own.py::test_flaky", "--builds", *builds("good", "good", "good", "bad", "bad")]
    run_hil("install", "--build", build("own", "good own"))
    for ending, seen in ((signal.SIGINT, "b0"), (signal.SIGTERM, "b2")):
        with subprocess.Popen(hil_command(*arguments)) as process:
            assert Clock().wait_until(lambda seen=seen: seen in installs(), 300)
            process.send_signal(ending)
        assert (process.returncode, installs()[-1]) == (130, "own")

    done = run_hil(*arguments)

    assert done.stdout.splitlines()[-1] == "First bad build: b3" and "To be 99% sure" in done.stdout, done.output
    assert installs().count("b4") == 1 and installs()[-1] == "own"


def test_failure_that_lasts_until_the_next_boot_counts_once(builds):
    write_tests("""
def test_a(rc):
    with open('rc/kmsg', 'a+') as log:  # a boot empties it
        log.write('14,1,1,-;round\\n')
    assert 'good' in open('rc/running').read() or open('rc/kmsg').read().count('round') < 5
""")
    done = run_hil("bisect", "test_own.py", "--builds", *builds("good", "bad", "bad"), "--most-rounds", 20)
    assert "in 4 of 20 rounds" in done.stdout and done.stdout.splitlines()[-1] == "First bad build: b1", done.output


def test_builds_of_past_nights(builds):
    for folder in builds("good", "good", "bad", "bad"):
        run_hil("nightly", "test_own.py::test_steady", "--history", "history", "--build", folder)
    assert "## desk, build b3: FAILED" in Path("history/latest.md").read_text()

    done = run_hil("bisect", "test_own.py::test_steady", "--history", "history")

    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "First bad build: b2"), done.output
    assert installs()[4:] == ["b1", "b2", "b3"]
    build("b2", "good again")
    done = run_hil("bisect", "test_own.py::test_steady", "--history", "history")
    assert done.stdout.splitlines()[-1] == "First bad build is one of: b2, b3" and "changed since" in done.stdout


def test_wrong_test_name_installs_nothing(builds):
    done = run_hil("bisect", "test_own.py::test_none", "--builds", *builds("good", "bad"))
    assert done.returncode == 2 and "test_none" in done.output and not installs(), done.output
