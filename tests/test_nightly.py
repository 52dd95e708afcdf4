import os
import sqlite3
import threading
from html.parser import HTMLParser
from pathlib import Path

import pytest

from hil import ConfigError
from hil.results.digest import as_markdown
from hil.results.folder import RunWriter
from hil.results.history import History
from hil.results.html import report_html
from hil.results.model import Attempt, Measured, Run, read_run
from tests.conftest import outcomes, run_hil


def run_of(identity="a", complete=True, **tests):
    """Each test is an outcome, several in a row, or an Attempt's fields."""
    attempts = []
    for name, given in tests.items():
        each = (
            [{"outcome": outcome} for outcome in given.split()]
            if isinstance(given, str)
            else [{"outcome": "passed"} | given]
        )
        attempts += [Attempt(id=name, attempt=number, **fields) for number, fields in enumerate(each, 1)]
    return Run(
        format=1, target="boards", bench="desk", complete=complete, identity={"library": identity}, tests=attempts
    )


@pytest.fixture
def night(tmp_path):
    history, count = History(tmp_path / "history"), iter(range(1000))

    def add(*arguments, **tests):
        changes, _ = history.add(history.folder / f"runs/{next(count)}", run_of(*arguments, **tests))
        return {kind: [subject for subject, _ in entries] for kind, entries in changes.entries.items()}

    return add


def test_changes_from_night_to_night(night):
    assert night(a="passed", b="failed", c="passed", d="passed", e="passed", f="failed") == {"new_failures": ["b", "f"]}
    assert night("b", a="failed failed", b="passed", c="failed passed", d="skipped", f="failed") == {
        "new_failures": ["a"],
        "fixed": ["b"],
        "flaky": ["c"],
        "still_failing": ["f"],
        "stopped": ["d", "e"],
        "identity": ["library"],
    }


def test_night_of_lab_trouble_is_no_regression_and_hides_no_fix(night):
    night(a="passed", b="failed")
    assert night("half known", a="error", b="error") == {"no_verdict": ["2 tests"]}
    assert night("a", False, a="passed") == {}
    assert night(a="passed", b="passed") == {"fixed": ["b"]}


def test_behaviour_and_speed(night):
    def measured(latency, code="MAP"):
        return {"observations": {"refusal": code}, "measurements": [Measured(name="latency", value=latency, unit="ms")]}

    assert [night(a=measured(value)) for value in (10, 12, 9, 13)] == [{}] * 4
    assert night(a=measured(30, "FAIL")) == {"behaviours": ["a: refusal"], "outliers": ["latency (ms)"]}


def test_nights_at_once_lose_nothing(tmp_path):
    def add(number):
        History(tmp_path).add(tmp_path / f"runs/{number}", run_of(a="passed"))

    threads = [threading.Thread(target=add, args=(number,)) for number in range(8)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sqlite3.connect(tmp_path / "history.sqlite").execute("SELECT count(*) FROM runs").fetchone() == (8,)


def test_run_of_a_nightly_that_died_is_taken_up_but_a_live_one_is_not(tmp_path):
    history = History(tmp_path)
    running = history.expect(folder := tmp_path / "runs/one/desk")
    RunWriter(folder, run_of(a="failed", complete=False))
    assert list(history.abandoned()) == []
    os.close(running)

    assert [history.add(each)[0].entries["new_failures"][0][0] for each in history.abandoned()] == ["a"]
    assert list(history.abandoned()) == []


def test_damaged_or_later_history_and_results_are_refused_untouched(tmp_path):
    (tmp_path / "history.sqlite").write_text("not a database, but someone's file")
    with pytest.raises(ConfigError, match="cannot use"):
        History(tmp_path)
    (tmp_path / "results.json").write_text('{"format": 2}')
    with pytest.raises(ConfigError, match="later release"):
        read_run(tmp_path)
    assert (tmp_path / "history.sqlite").read_text().startswith("not a database")


def test_nightly_reruns_failures_knows_known_ones_and_prunes_on_request(lab):
    lab.write({"rc": lab.board(lab.server())})
    Path("test_own.py").write_text(
        "import os\ndef test_steady(rc): assert False\n"
        "def test_flaky(rc):\n    seen = os.path.exists('seen')\n    open('seen', 'w')\n    assert seen\n"
    )
    done = run_hil("nightly", "test_own.py", "--history", "history")
    (first,) = Path("history/runs").glob("*/desk")
    assert (done.returncode, outcomes(first)) == (
        1,
        ["failed", "failed", "failed", "passed"],
    ) and "Flaky" in done.stdout
    assert "Flaky" in (first / "report.html").read_text()

    for expiry, status, text in (("2999-01-01", 0, "### Known failures"), ("2001-01-01", 1, "expired on 2001-01-01")):
        Path("history/known-failures.yaml").write_text(
            f"- {{test: test_own.py::test_steady, reason: a bug, expires: {expiry}}}"
        )
        assert (first / "logs").exists()
        assert (
            run_hil("nightly", "test_own.py", "--history", "history", *["--prune-logs", 0] * status).returncode
            == status
        )
        assert text in Path("history/latest.md").read_text()
    assert not (first / "logs").exists() and (first / "results.json").exists()


def test_compare_shows_where_two_simulations_differ():
    for out, fault in (("a", []), ("b", ["--fault", "general-codes"]), ("c", ["--fault", "second-destroy-succeeds"])):
        run_hil("run", "cascade", "--requirement", "CAS-CHN-004", "--out", out, *fault)

    lawful, faulty = run_hil("compare", "a", "b"), run_hil("compare", "a", "c")

    assert (
        lawful.returncode == 0 and "DestroyCHN gives INVALID_CHNID -> DestroyCHN gives INVALID_PARAM" in lawful.stdout
    )
    assert faulty.returncode == 1 and "New failures" in faulty.stdout
    assert run_hil("compare", "a", "absent").returncode == 2


def test_worker_that_dies_is_broken_in_every_report(pytester):
    pytester.makepyfile("import os\ndef test_a(rc): pass\ndef test_b(rc): os._exit(1)\ndef test_c(rc): pass")
    assert pytester.runpytest_subprocess("-n2", "--hil-sim", "--hil-out", "out").ret == 3
    assert (
        sorted(outcomes("out")) == ["error", "passed", "passed"]
        and len(list(Path("out/allure-results").glob("*-result.json"))) == 3
    )


def test_text_stays_text_in_html_and_markdown(night, tmp_path):
    nasty = '<script>alert(1)</script><img src="//x.example/y">[a](b)'
    run = run_of(
        nasty,
        **{
            nasty: {
                "outcome": "failed",
                "message": nasty,
                "cause": nasty,
                "logs": {nasty: nasty},
                "requirements": [nasty],
            }
        },
    )
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(report_html(run))

    assert not {"script", "img"} & {tag for tag, _ in tags}
    assert all(
        attributes.get("href", "#").startswith(("#", "data:")) and "src" not in attributes for _, attributes in tags
    )
    assert r"\<script\>" in as_markdown(run, History(tmp_path).add(tmp_path / "run", run)[0])
