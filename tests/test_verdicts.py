"""Whose fault it was, as results, reports and exit codes tell it."""

import json
import os
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hil.clock import Clock
from tests.conftest import HUB, hil_command, is_running, needs_compiler, outcomes, results, run_hil, write_tests


def when(name, action):
    """Acts once a test has created this file, and then lets the test go on."""

    def watch():
        if Clock().wait_until(Path(name).absolute().exists, 60):
            action()
            done.touch()

    done = Path(f"{name}.done").absolute()
    threading.Thread(target=watch, daemon=True).start()


MEETING = """
def meet(name):
    first = not os.path.exists(name)
    open(name, "w").close()
    while not os.path.exists(name + ".done"):
        time.sleep(0.02)
    return first
"""


def allure_results(folder):
    return [json.loads(path.read_text()) for path in Path(folder, "allure-results").glob("*-result.json")]


def test_every_outcome_agrees_in_every_report():
    done = run_hil("run", "--out", "out", write_tests("""
def test_passes(rc): assert rc.run("echo hi").stdout == "hi\\n"
def test_fails(rc): assert 1 == 2, "<b>\\x1b[31m\\x00\\udcff & text"
def test_lab(rc): raise hil.LabError("cable")
@pytest.mark.xfail
def test_lab_in_xfail(rc): raise hil.LabError("cable")
def test_bug(rc): {}["key"]
def test_cannot(rc): rc.run("ls | wc")
@pytest.mark.needs(eps=9)
def test_needs(rc): pass
@pytest.fixture
def broken_firmware(rc): raise hil.ProductFailure("in a fixture")
def test_fixture(broken_firmware): pass
"""))  # fmt: skip

    assert done.returncode == 1
    assert outcomes("out") == ["passed", "failed", *["error"] * 5, "skipped", "skipped", "failed"]
    assert Counter(each["status"] for each in allure_results("out")) == {
        "passed": 1,
        "failed": 2,
        "broken": 5,
        "skipped": 2,
    }
    totals = ElementTree.parse("out/junit.xml").getroot().attrib
    assert [totals[name] for name in ("tests", "failures", "errors", "skipped")] == ["10", "2", "5", "2"]
    assert "\x1b" not in done.output and "\x00" not in done.output


def test_fallback_says_simulated_first_and_last(lab):
    server = lab.server()
    server.close()
    lab.write({"rc": lab.board(server, ssh={"password": "${NOT_SET_HERE}"})})

    done = run_hil("run", "cascade/test_header.py", "--out", "out")

    lines = done.stdout.splitlines()
    assert done.returncode == 0 and results("out")["target"] == "simulator"
    assert all(line.startswith("SIMULATED, because no board of desk is present") for line in (lines[0], lines[-1]))
    assert (
        "SIMULATED" in Path("out/junit.xml").read_text()
        and "SIMULATED" in Path("out/allure-results/environment.properties").read_text()
    )


@pytest.mark.parametrize(
    "option", [["--no-sim"], ["--bench", "desk"], ["--via", "ssh"], []], ids=["no-sim", "bench", "via", "partly-there"]
)
def test_absent_board_is_lab_trouble_where_there_is_no_fallback(lab, option):
    rc, ep = lab.server(), lab.server()
    for server in (rc, ep) if option else (ep,):
        server.close()
    lab.write({"rc": lab.board(rc), "ep0": lab.board(ep, role="ep")})

    done = run_hil("run", write_tests("def test_a(rc): pass\ndef test_b(rc): pass"), "--out", "out", *option)

    assert done.returncode == 3 and "SIMULATED" not in done.output and "cannot reach" in done.output
    assert set(outcomes("out")) == {"error"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "casade"], "did you mean 'cascade'"),
        (["run", "cascade", "--", "-k", "nothing_is_called_this"], "no test was selected"),
        (["run", "--boards", "absent.yaml"], "cannot read absent.yaml"),
        (["run", "--no-sim"], "no boards.yaml"),
        (["run", "--sim", "--bench", "x"], "cannot go with"),
        (["run", "--fault", "set-does-nothin"], "did you mean 'set-does-nothing'"),
        (["run", "--out", "/proc/out"], "cannot write"),
        (["run", "--", "--no-such-option"], "unrecognized"),
        (["exec", "rc", "--", "true"], "hil init"),
    ],
)
def test_wrong_command_line_exits_2(arguments, cause):
    done = run_hil(*arguments)
    assert done.returncode == 2 and cause in done.output


def test_run_in_which_everything_skips_is_no_pass():
    assert run_hil("run", write_tests("@pytest.mark.needs(eps=9)\ndef test_a(rc): pass")).returncode == 2


def test_failure_says_what_and_how_to_rerun():
    run_hil("run", "cascade", "--fault", "set-takes-one-node-too-many", "--requirement", "CAS-DMA-004", "--out", "out")
    failure = next(test for test in results("out")["tests"] if test["outcome"] == "failed")

    for part in (
        "CAS-DMA-004 (section 3.11",
        "SetRemoteInputBuf(0, 0, &{u32LinklistCount=33",
        "expected: one of INVALID_PARAM",
        "got:      MI_SUCCESS",
    ):
        assert part in failure["message"]
    rerun = subprocess.run(
        failure["message"].rpartition("Rerun: hil")[2].join([" ".join(hil_command()), " --out again"]),
        shell=True,
        capture_output=True,
    )
    assert rerun.returncode == 1 and [test["id"] for test in results("again")["tests"]] == [failure["id"]]
    entry = next(each for each in allure_results("out") if each["status"] == "failed")
    assert entry["links"][0]["name"] == "CAS-DMA-004" and entry["attachments"]
    assert any("SetRemoteInputBuf" in step["name"] for step in entry["steps"])


def test_failure_points_at_the_tests_own_line():
    run_hil("run", write_tests("def test_a(rc): pytest.fail('no')\ndef test_b(rc): assert False"), "--out", "out")

    assert [test["message"].split("\n")[1] for test in results("out")["tests"]] == [
        "  at test_own.py:5",
        "  at test_own.py:6",
    ]


def test_one_fault_is_one_cause_and_spares_other_tests():
    done = run_hil("run", "cascade", "--fault", "null-config-crashes", "--out", "out")
    failed = [test for test in results("out")["tests"] if test["outcome"] == "failed"]

    assert (
        len(failed) > 100 and len({test["cause"] for test in failed}) == 1 and done.output.count("FAILED cascade/") == 1
    )
    assert all(test["outcome"] == "passed" for test in results("out")["tests"] if "test_header" in test["id"])


@needs_compiler
@pytest.mark.parametrize("body", ["assert not meet('now')", "meet('now')"], ids=["would-fail", "would-pass"])
def test_board_lost_in_a_test_is_an_error_and_the_test_runs_again(lab, body):
    ep = lab.server()
    lab.write({"rc": lab.board(lab.server()), "ep0": lab.board(ep, role="ep")}, sdk=HUB)
    when("now", ep.drop)

    done = run_hil(
        "run", write_tests(f"{MEETING}\ndef test_a(rc): {body}\ndef test_b(ep): ep.run('true')"), "--out", "out"
    )

    assert (done.returncode, outcomes("out")) == (3, ["error", "passed", "passed"])
    assert len({each["historyId"] for each in allure_results("out")}) == 3


@needs_compiler
def test_board_that_stood_still_excuses_a_failure(lab):
    lab.write({"rc": lab.board(lab.server())}, sdk=HUB)
    tests = write_tests("""
def test_a(rc):
    if not os.path.exists("seen"):
        open("seen", "w").close()
        rc.run("kill -STOP $PPID; sleep 1.5; kill -CONT $PPID")
        assert False, "a timeout"
""")
    assert (run_hil("run", tests, "--out", "out").returncode, outcomes("out")) == (3, ["error", "passed"])


def test_bench_that_stays_down_ends_the_rest_with_one_cause(lab):
    lab.write({"rc": lab.board(server := lab.server())})
    when("now", server.close)

    run_hil(
        "run",
        write_tests(f"{MEETING}\n@pytest.mark.parametrize('n', range(5))\ndef test_a(rc, n): meet('now')"),
        "--out",
        "out",
    )

    assert outcomes("out") == ["error"] * 5
    assert len({test["cause"] for test in results("out")["tests"][1:]}) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_interrupted_run_keeps_its_results(lab, number):
    lab.write({"rc": lab.board(lab.server())})
    tests = write_tests("""
def test_a(rc): pass
def test_b(rc):
    open("pid.part", "w").write(str(rc.start("exec sleep 60").pid))
    os.rename("pid.part", "pid")
    rc.run("sleep 3")
""")
    with subprocess.Popen(hil_command("run", tests, "--out", "out"), stdout=subprocess.DEVNULL) as run:
        assert Clock().wait_until(Path("pid").exists, 60)
        run.send_signal(number)
    pid = int(Path("pid").read_text())

    assert (outcomes("out"), results("out")["complete"]) == (["passed"], False)
    if number == signal.SIGKILL:
        os.kill(pid, 9)
    else:
        assert run.returncode == 130 and Clock().wait_until(lambda: not is_running(pid), 10)


def test_password_reaches_no_file_and_no_terminal(lab):
    lab.write({"rc": lab.board(lab.server(password="pa55\\w0rd"), lab.console(password="pa55\\w0rd"))})
    tests = write_tests(r"""
def test_a(rc):
    word = rc.config.ssh.password.get_secret_value()
    print(word)
    with allure.step(word):
        allure.attach(word.encode(), word)
    assert rc.run(["echo", word]).stdout + word == ""
""")
    done = run_hil("run", tests, "--out", "out", "--via", "serial")

    assert done.returncode == 1 and "pa55" not in done.output
    assert [path for path in Path("out").rglob("*") if path.is_file() and b"pa55" in path.read_bytes()] == []


def test_second_run_in_a_folder_deletes_nothing_and_counts_only_itself():
    Path("out/allure-results").mkdir(parents=True)
    Path("out/allure-results/mine.txt").write_text("mine")
    for _ in range(2):
        run_hil("run", write_tests("def test_a(rc): pass"), "--out", "out")

    assert len(allure_results("out")) == 1 and Path("out/allure-results/mine.txt").exists()
    assert len(list(Path("out/earlier").glob("*/results.json"))) == 1


def test_plugin_leaves_an_unrelated_project_alone(pytester):
    pytester.makepyfile("""
        import sys, pytest
        @pytest.fixture
        def bench(): return 5
        def test_own(bench): assert bench == 5 and not {"pydantic", "paramiko", "hil.bench"} & set(sys.modules)
        def test_bad(): raise KeyError
    """)
    done = pytester.runpytest_subprocess()

    done.assert_outcomes(passed=1, failed=1)
    assert done.ret == 1 and "SIMULATED" not in done.stdout.str() and not (pytester.path / "hil-results").exists()


def test_own_tests_get_the_fixtures_under_plain_pytest(pytester):
    pytester.makepyfile("""
        def test_own(cascade):
            cascade.infer(cascade.open(cascade.bench.model("cascade"))).expect_golden()
    """)
    done = pytester.runpytest_subprocess()

    done.assert_outcomes(passed=1)
    assert (
        done.outlines[-1].startswith("SIMULATED") and len(list(pytester.path.glob("hil-results/*/results.json"))) == 1
    )
