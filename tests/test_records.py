"""Results and history stay readable, and true, whatever goes wrong on the host."""

import os
import resource
import shutil
import sqlite3
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hil.results.history import History
from hil.results.model import read_run
from tests.conftest import ROOT, hil_command, outcomes, results, run_hil, run_tests, write_tests

STORED = ROOT / "tests/stored/version-1"


@pytest.fixture
def night(lab):
    lab.write({"rc": lab.board(lab.server())})
    write_tests("def test_a(rc): pass\ndef test_b(rc): assert not os.path.exists('broken')")
    return lambda *words: run_hil("nightly", *words or ["test_own.py"], "--history", "history")


def latest():
    return Path("history/latest.md").read_text()


def test_full_disk_ends_the_run_and_leaves_valid_results():
    def limit_file_size():  # writes then fail part of the way, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    tests = "@pytest.mark.parametrize('n', range(50))\ndef test_a(bench, n): bench.record('seen', 'x' * 1500)"
    done = run_hil("run", write_tests(tests), "--out", "out", preexec_fn=limit_file_size)

    assert done.returncode == 3 and "cannot write to" in done.stdout
    assert 5 < len(outcomes("out")) < 50 and not results("out")["complete"]


def test_night_that_cannot_be_read_stops_no_later_one(night):
    os.close(History(Path("history")).expect(folder := Path("history/runs/0/desk")))
    (folder / "results.json").write_text('{"format": 1, "tests": [{"id"')

    assert night().returncode == 0 and "left out of the history" in latest()
    assert night().returncode == 0 and "left out" not in latest() and (folder / "results.json").exists()


def test_infinite_measurement_is_kept_as_text():
    tests = "def test_a(bench): bench.measure('rate', 1e999, 'B/s'); bench.measure('time', 1, 's', high=1e999)"
    assert run_tests(tests) == (0, ["passed"]) and run_hil("report", "out").returncode == 0
    assert results("out")["tests"][0]["observations"] == {"rate": "inf B/s"}
    Path("out/results.json").write_text(Path("out/results.json").read_text().replace('"value":1.0', '"value":null'))
    assert read_run(Path("out")).tests[0].measurements == []


def test_night_that_ends_early_replaces_yesterdays_summary(night):
    assert night().returncode == 0 and "PASSED" in latest()
    Path("boards.yaml").write_text("benches: [")

    assert night().returncode == 2
    assert "PASSED" not in latest() and "not valid YAML" in latest()


def test_night_outlives_its_reader(night):
    write_tests("@pytest.mark.parametrize('n', range(30))\ndef test_a(rc, n): pytest.fail(f'{chr(65 + n)} ' * 4000)")
    command = hil_command("nightly", "test_own.py", "--history", "history")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.readline()
        run.stdout.close()
        try:
            assert (run.wait(60), run.stderr.read()) == (1, b"")
        finally:
            run.kill()
    assert "60 failed" in latest()


def test_partial_night_forgets_no_other_verdict(night):
    Path("broken").touch()
    night()
    night("test_own.py::test_a")
    assert "Stopped" not in latest()
    Path("broken").unlink()
    night()
    assert "### Fixed" in latest()


def test_pruning_removes_logs_alone(night):
    night("test_own.py", "--prune-logs", 0)
    (folder,) = Path("history/runs").glob("*/desk")
    assert not (folder / "logs").exists() and len(list(folder.glob("allure-results/*-result.json"))) == 2


def test_damaged_rows_and_night_file_cost_only_the_comparison(night):
    night()
    (folder,) = Path("history/runs").glob("*/desk")
    (folder / "night.json").write_text("{")
    with sqlite3.connect("history/history.sqlite") as database:
        database.execute("UPDATE standing SET attempt = '{' WHERE test LIKE '%test_a'")
        database.execute("UPDATE runs SET figures = '[1]'")
        database.execute("UPDATE identities SET identity = NULL")

    assert night().returncode == 0 and "3 damaged rows" in latest()
    assert run_hil("report", folder).returncode == 0 and "it is damaged" in (folder / "report.html").read_text()


def test_junit_shows_a_run_that_could_not_be_collected():
    assert run_tests("def broken(") == (2, [])
    root = ElementTree.parse("out/junit.xml").getroot()
    assert root.get("errors") == "1" and "SyntaxError" in root.find(".//error").text


@pytest.mark.parametrize("command", [["run", "test_own.py"], ["list", "test_own.py"], ["doctor"]], ids=lambda w: w[0])
def test_closed_or_ascii_output(night, command):
    write_tests("def test_中(rc): pytest.skip('因为')\ndef test_b(rc): pass")
    Path("boards.yaml").write_text(Path("boards.yaml").read_text().replace('"desk"', '"台"'))

    assert run_hil(*command, env=os.environ | {"PYTHONIOENCODING": "ascii"}).returncode == 0
    assert run_hil(*command, preexec_fn=lambda: os.close(1)).returncode == 0


def test_user_with_no_name_and_no_home(night):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import pwd\npwd.getpwuid = {}.__getitem__")
    kept = {name: os.environ[name] for name in ("PATH",)} | {"TMPDIR": os.getcwd(), "PYTHONPATH": "site"}
    assert run_hil("run", "test_own.py", env=kept).returncode == 0


def test_what_the_first_release_stored_still_opens(lab):
    shutil.copytree(STORED, "old")
    first, second = sorted(Path("old/history/runs").glob("*/rack1"))

    verified = run_hil("verify", "old/certificate.zip", "--key", "old/signer.pub")
    assert verified.returncode == 0 and "Verdict: conformant with waivers" in verified.stdout
    assert [(run.verdict, run.totals) for run in map(read_run, (first, second))] == [
        ("PASSED", "6 passed, 1 skipped"),
        ("PASSED", "5 passed, 2 failed, 1 skipped"),
    ]
    assert run_hil("report", second).returncode == 0 and "Known failures" in (second / "report.html").read_text()
    assert "Known failures" in run_hil("compare", first, second).stdout
    changes, trends = History(Path("old/history")).add(Path("old/history/runs/next").absolute(), read_run(first))
    assert [len(changes.entries[kind]) for kind in ("fixed", "identity")] == [1, 1] and "notes" not in changes.entries
    assert trends["failed tests"] == [0, 2, 0]
    known = ["--known-failures", "old/history/known-failures.yaml"]
    fault = ["--requirement", "CAS-FLOW-001", "--fault", "invoke-does-nothing"]
    assert [run_hil("run", "cascade", *fault, *words).returncode for words in ([], known)] == [1, 0]


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "os._exit(0)"])
def test_failure_sets_the_nights_exit_code_though_its_process_dies(night, end):
    write_tests(f"def test_a(rc): assert False\ndef test_b(rc): {end}")
    assert night().returncode == 1


def test_failure_is_told_though_the_history_cannot_take_it(night):
    write_tests("def test_a(rc): open('history/history.sqlite', 'w').write('spoilt' * 100); assert False")
    assert night().returncode == 1 and "FAILED" in latest() and "not added to the history" in latest()


@pytest.mark.parametrize("words", [["--no-such-option"], ["no_such_file.py"], ["test_own.py", "--prune-logs", "x"]])
def test_wrong_command_line_replaces_yesterdays_summary(night, words):
    night()
    assert night(*words).returncode == 2 and "ENDED EARLY" in latest()
