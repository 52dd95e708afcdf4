"""What a board's kernel says during a test, and what only sounds like it."""

import sys
from pathlib import Path

import pytest

from tests.conftest import HUB, messages, needs_compiler, results, run_hil, run_tests
from tests.support.board import OOPS

WARNING = "WARNING: CPU: 0 PID: 80 at drivers/usb/hub.c:12 hub_event+0x10/0x40"
WAYS = [
    pytest.param("ssh", HUB, id="ssh-hub", marks=needs_compiler),
    pytest.param("ssh", None, id="ssh-shell"),
    pytest.param("serial", HUB, id="serial-hub", marks=needs_compiler),
    pytest.param("ssh serial", None, id="both-shell"),
]


def saying(name, order, *lines):
    return f"def test_{name}(rc): order('rc', '{order}', *{lines!r})\n"


@pytest.mark.parametrize(("ways", "sdk"), WAYS)
def test_oops_and_warning_fail_their_test_alone_on_every_bench(lab, ways, sdk):
    board, entry = lab.whole_board(ways=ways)
    board.kernel.logs("BUG: long before the run")
    lab.write({"rc": entry}, sdk=sdk)
    tests = saying("oops", "kernel_says", *OOPS) + saying("warning", "kernel_says", WARNING) + "def test_z(rc): pass"

    assert run_tests(tests) == (1, ["failed", "failed", "passed"])
    assert messages()[0].count("PC is at pcie_irq") == 1 and "gave a WARNING" in messages()[1]
    assert "Oops" in Path("out/logs/rc.kernel.log").read_text()


def test_console_alone_shows_an_oops_and_an_unwatched_kernel_is_noted(lab):
    lab.write(
        {
            "rc": lab.whole_board(readable_log=False)[1],
            "ep0": lab.whole_board("ep0", ways="ssh", readable_log=False)[1],
        }
    )
    tests = saying("oops", "kernel_says", *OOPS) + saying("program", "program_prints", "BUG: in my program")

    assert run_tests(tests) == (1, ["failed", "passed"])
    assert results("out")["notes"] == ["the kernel log of ep0 cannot be read, so an oops there would go unnoticed"]


def test_labs_known_noise_is_ignored_and_nothing_else(lab):
    lab.write({"rc": lab.whole_board()[1]}, kernel_log={"ignore": "drivers/usb/"})
    tests = saying("known", "kernel_says", WARNING) + saying("new", "kernel_says", WARNING, "refcount_t: underflow")
    assert run_tests(tests) == (1, ["passed", "failed"])

    for pattern, cause in ((".*", "matches every line"), ("hub(", "not a regular expression")):
        lab.write({"rc": lab.board(lab.server())}, kernel_log={"ignore": pattern})
        done = run_hil("doctor")
        assert done.returncode == 2 and cause in done.output


@pytest.mark.parametrize(("ways", "sdk"), [*WAYS[2:], pytest.param("ssh serial", HUB, marks=needs_compiler)])
def test_same_words_from_a_program_are_nothing(lab, ways, sdk):
    lab.write({"rc": lab.whole_board(ways=ways)[1]}, sdk=sdk)
    tests = saying("plain", "program_prints", "Internal error: no database", "BUG: todo")
    tests += saying("logged", "program_logs", *OOPS)
    tests += saying("replayed", "program_prints", *(f"[    1.000000] {line} again" for line in OOPS))
    tests += """def test_alarming(rc):
    order('rc', 'program_prints', 'Linux version 6.1.0', 'Kernel panic - not syncing: just text')
    rc.run('sleep 2.5')
"""
    assert run_tests(tests) == (0, ["passed"] * 4)


def test_link_error_is_excused_only_by_a_fault(lab):
    error = "pcieport 0000:00:00.0: AER: Uncorrected (Fatal) error received: 0000:01:00.0"
    lab.write({"rc": lab.whole_board()[1]}, faults={"link_down": {"start": "true", "stop": "true"}})
    tests = f"def test_a(bench):\n    with bench.fault('link_down'): order('rc', 'kernel_says', '{error}')\n"
    assert run_tests(tests + saying("b", "kernel_says", error)) == (1, ["passed", "failed"])


def test_link_error_under_a_fault_is_no_failure_when_hil_is_killed(lab):
    error = "pcieport 0000:00:00.0: AER: Uncorrected (Fatal) error received: 0000:01:00.0"
    lab.write({"rc": lab.whole_board()[1]}, faults={"link_down": {"start": "true", "stop": "true"}})
    tests = f"""
def test_a(bench): pass
def test_b(bench):
    with bench.fault('link_down'): order('rc', 'kernel_says', '{error}'); time.sleep(1); os.kill(os.getpid(), 9)
"""
    killed = run_tests(tests)

    assert "stopping the fault link_down" in run_hil("doctor").output
    assert killed == (-9, ["passed"])


def test_console_level_is_left_alone(lab):
    board, entry = lab.whole_board()
    lab.write({"rc": entry})
    assert run_hil("doctor").returncode == run_hil("exec", "rc", "--via", "serial", "--", "true").returncode == 0
    assert set((board.kernel.folder / "asked").read_text().split()) == {"-r"}


@pytest.mark.parametrize(("status", "expected"), [(0, ["failed", "passed"]), (139, ["failed", "error"])])
def test_driver_that_oopses_as_setup_loads_it(lab, status, expected):
    load = f"{sys.executable} -S {lab.folder}/rc/order.py kernel_says 'Internal error: Oops: 17'; exit {status}"
    lab.write({"rc": lab.whole_board(ways="ssh", setup=load)[1]})
    assert run_tests("def test_a(rc): pass\ndef test_b(rc): pass") == (1, expected) and "Oops" in messages()[0]


@needs_compiler
def test_programs_words_before_a_power_cut_are_no_crash(lab):
    lab.write({"rc": lab.whole_board()[1]}, sdk=HUB)
    tests = """
def test_a(rc):
    if first_time(): order('rc', 'freeze'); order('rc', 'program_logs', 'BUG: mine'); order('rc', 'reboot')
"""
    assert run_tests(tests) == (3, ["error", "passed"])


def test_kernel_log_that_does_not_come_is_lab_trouble(lab):
    lab.write({"rc": lab.whole_board(ways="ssh")[1]})
    tests = """
from hil.errors import CommandTimeout
def test_a(rc):
    def time_out(command):
        del rc.run_unlogged
        raise CommandTimeout('dmesg did not end')
    if first_time(): rc.run_unlogged = time_out
"""
    assert run_tests(tests) == (3, ["error", "passed"]) and "dmesg did not end" in messages()[0]
