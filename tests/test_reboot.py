"""Restarts that a test asks for."""

import pytest

import hil
from tests.conftest import AFTERWARDS, HUB, messages, needs_compiler, run_tests
from tests.support.library import own_sdk


@pytest.mark.parametrize("power", [True, False], ids=["power", "reboot"])
@pytest.mark.parametrize(
    ("ways", "sdk"), [("ssh", None), ("serial", None), pytest.param("serial", HUB, marks=needs_compiler)]
)
def test_restarts_are_no_failure_and_setup_runs_again(lab, tmp_path, ways, sdk, power):
    made = {
        name: lab.whole_board(name, ways=ways, power=power, setup=f"echo {name} >>{tmp_path}/setups")
        for name in ("rc", "ep0")
    }
    lab.write({name: entry for name, (_, entry) in made.items()}, sdk=sdk)
    booted = []
    for name, (board, _) in made.items():
        board.on_boot = lambda name=name: booted.append(name)
    tests = """
def test_a(bench, rc):
    rc.start('exec sleep 60')
    bench.reboot()
    assert sorted(open('setups').read().split()) == ['ep0', 'ep0', 'rc', 'rc']
    rc.reboot()
    assert open('setups').read().split()[4:] == ['rc']
"""
    assert run_tests(tests + AFTERWARDS) == (0, ["passed", "passed"])
    assert booted == ["ep0", "rc", "rc"] and not any(board.keys_in_the_countdown for board, _ in made.values())


@needs_compiler
def test_binding_works_again_and_earlier_evidence_stays(lab):
    sdk = own_sdk("int count(void) { static int n; return ++n; }", ["int count(void)"])
    lab.write({"rc": lab.whole_board(ways="ssh", power=True)[1]}, sdk=sdk)
    tests = """
def test_a(bench, capi):
    assert (capi.count(), capi.count()) == (1, 2)
    bench.reboot()
    assert capi.count() == 1
    bench.rc.reboot()
    assert capi.count() == 1
def test_b(bench, capi):
    order('rc', 'kernel_says', 'BUG: before the restart')
    bench.reboot()
"""
    assert run_tests(tests) == (1, ["passed", "failed"]) and "before the restart" in messages()[1]


def test_warning_before_a_boards_restart_is_not_lost_with_its_log(lab):
    lab.write({"rc": lab.whole_board(ways="ssh", power=True)[1]})
    assert run_tests("def test_a(rc): order('rc', 'kernel_says', 'BUG: x'); rc.reboot()") == (1, ["failed"])


@pytest.mark.parametrize(("firmware", "verdict"), [("panic", (1, ["failed"])), ("hang", (3, ["error"]))])
def test_board_that_does_not_come_back(lab, firmware, verdict):
    board, entry = lab.whole_board(boot_timeout=2, connect_timeout=2)
    board.flash.write_text(firmware)
    lab.write({"rc": entry})
    assert run_tests("def test_a(bench): bench.reboot()") == verdict


def test_reboot_that_is_refused_or_ignored_is_named(lab):
    server = lab.server()
    with hil.connect(lab.write({"rc": lab.board(server)}), "desk") as bench:
        with pytest.raises(hil.LabError, match="Operation not permitted"):
            bench.reboot()
        (lab.folder / "part0/bin/reboot").write_text("#!/bin/sh\n")
        with pytest.raises(hil.LabError, match="was told to reboot, and has not"):
            bench.rc.reboot()


def test_misspelt_power_action_is_the_tests_error(lab):
    lab.write({"rc": lab.whole_board(ways="ssh", power=True)[1]})
    assert run_tests("def test_a(rc): rc.power('OFF')") == (2, ["error"])


def test_simulator_restarts_too():
    tests = """
def test_a(cascade, bench):
    model = bench.model('cascade')
    note = bench.rc.write('note', b'')
    cascade.open(model)
    bench.reboot()
    assert bench.rc.run(['cat', note]).returncode
    cascade.infer(cascade.open(model)).expect_golden()
@pytest.mark.parametrize('board', ['rc', 'ep0'])
def test_one_board(cascade, bench, board):
    bench.boards[board].reboot()
    cascade.infer(cascade.open(bench.model('cascade'))).expect_golden()
def test_b(ep): ep.power('cycle')
def test_c(cascade): cascade.infer(cascade.open(cascade.bench.model('cascade'))).expect_golden()
"""
    assert run_tests(tests, "--sim") == (0, ["passed"] * 3 + ["skipped", "passed"])
