"""Boards that boot, die and come back, and what is left on afterwards."""

import os
import re
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

import hil
from hil.clock import Clock
from tests.conftest import (
    AFTERWARDS,
    HUB,
    hil_command,
    messages,
    needs_compiler,
    outcomes,
    results,
    run_hil,
    run_tests,
    write_tests,
)
from tests.support.library import own_sdk

pytestmark = needs_compiler
over_both = pytest.mark.parametrize("ways", ["ssh", "serial"])


@over_both
def test_unasked_reboot_is_the_labs_once_and_the_products_twice(lab, ways):
    lab.write({"rc": lab.whole_board(ways=ways, setup=f"echo >>{lab.folder}/set-up")[1]}, sdk=HUB)
    tests = """
def test_once(rc): first_time() and order('rc', 'reboot'); rc.run('true')
def test_twice(rc): order('rc', 'reboot'); rc.run('true')
"""
    assert run_tests(tests + AFTERWARDS) == (1, ["error", "passed", "error", "failed", "passed"])
    assert all(messages()[at].startswith("rc restarted unasked") for at in (0, 2, 3))
    assert Path("set-up").read_text() == "\n" * 4


def test_board_that_freezes_twice_has_failed_and_is_power_cycled_eps_first(lab):
    (rc, rc_entry), (ep, ep_entry) = (lab.whole_board(name, power=True, connect_timeout=2) for name in ("rc", "ep0"))
    rc.switched = ep.switched = []
    ep.on = lambda real=ep.on: (rc.switched.append("ep0"), real())
    lab.write({"rc": rc_entry, "ep0": ep_entry}, sdk=HUB)

    assert run_tests("def test_a(rc): order('ep0', 'freeze')" + AFTERWARDS) == (1, ["error", "failed", "passed"])
    assert "ep0 fell silent" in messages()[1]
    assert rc.switched == ["off", "off", "ep0", "on", "on"] * 2


def test_network_that_goes_twice_is_never_the_products(lab):
    lab.write({"rc": lab.whole_board(power=True, connect_timeout=2)[1]}, sdk=HUB)
    tests = "def test_blip(rc): order('rc', 'drop')\ndef test_cable(rc): order('rc', 'cut_network')"
    assert run_tests(tests + AFTERWARDS) == (3, ["error"] * 4 + ["passed"])


@over_both
def test_power_cycle_that_the_test_asks_for_is_nothing(lab, ways):
    lab.write({"rc": lab.whole_board(ways=ways, power=True)[1]}, sdk=HUB)
    tests = "def test_cycle(rc): rc.power('cycle'); rc.run('true', check=True)\ndef test_off(rc): rc.power('off')"
    assert run_tests(tests + AFTERWARDS) == (0, ["passed"] * 3)


@over_both
def test_board_that_is_still_booting_is_waited_for(lab, ways):
    board, entry = lab.whole_board(ways=ways, connect_timeout=2, boot_timeout=30)
    lab.write({"rc": entry}, sdk=HUB)
    board.boot_time = 6
    board.reboot()

    assert run_tests(AFTERWARDS, "--bench", "desk") == (0, ["passed"])
    assert board.keys_in_the_countdown == 0


def test_panic_at_boot_is_the_products(lab):
    board, entry = lab.whole_board(power=True, boot_timeout=3)
    lab.write({"rc": entry}, sdk=HUB)
    board.boots_to = "panic"
    board.off()

    assert run_tests("def test_a(rc): pass" + AFTERWARDS, "--bench", "desk") == (1, ["failed", "error"])
    assert "rc panicked while booting" in messages()[0] and "No working init" in messages()[0]
    knocks = board.server.connections
    # The panic is printed once, so it waits until doctor is listening.
    board.on_boot = lambda: Clock().wait_until(lambda: board.server.connections > knocks + 1, 60)
    board.reboot()
    done = run_hil("doctor")
    assert done.returncode == 1 and "panicked while booting" in done.stdout


def test_failure_is_on_record_before_the_recovery_and_no_board_stays_off(lab):
    (rc, rc_entry), (ep, ep_entry) = (lab.whole_board(name, power=True, boot_timeout=60) for name in ("rc", "ep0"))
    lab.write({"rc": rc_entry, "ep0": ep_entry}, sdk=HUB)
    ep.boots_to = "nothing"
    with subprocess.Popen(
        hil_command("run", write_tests("def test_a(rc): order('rc', 'panic')"), "--out", "out")
    ) as run:
        assert Clock().wait_until(lambda: ep.switched == ["off", "on"], 60)
        assert not rc.is_on and outcomes("out") == ["failed"]
        run.terminate()

    assert (run.returncode, outcomes("out"), rc.is_on) == (130, ["failed"], True)


def test_recovery_that_fails_leaves_the_healthy_boards_on(lab):
    (rc, rc_entry), (ep, ep_entry) = (lab.whole_board(name, power=True, boot_timeout=3) for name in ("rc", "ep0"))
    lab.write({"rc": rc_entry, "ep0": ep_entry}, sdk=HUB)
    ep.boots_to = "nothing"

    assert run_tests("def test_a(rc): order('ep0', 'panic')" + AFTERWARDS) == (1, ["failed", "error"])
    assert rc.switched == ["off", "on"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_signal_in_the_clean_up_loses_no_failure(lab, number):
    lab.write({"rc": lab.board(lab.server())})
    tests = """
@pytest.fixture
def slow(): yield; first_time(); time.sleep(60)
def test_a(rc, slow): assert False
"""
    with subprocess.Popen(hil_command("run", write_tests(tests), "--out", "out")) as run:
        assert Clock().wait_until(Path("seen").exists, 60)
        run.send_signal(number)
    assert outcomes("out") == ["failed"]


@pytest.mark.parametrize(
    ("event", "number", "kept"),
    [
        ("order('rc', 'kernel_says', 'BUG: seen')", signal.SIGTERM, ["failed"]),
        ("order('rc', 'panic')", signal.SIGKILL, ["failed"]),
        ("os.kill(capi.agent.process.pid, 11)", signal.SIGINT, ["failed"]),
        ("order('rc', 'reboot')", signal.SIGINT, ["error"]),
        ("order('rc', 'program_logs', 'BUG: mine')", signal.SIGINT, ["skipped"]),
    ],
    ids=["oops", "panic", "crash", "death", "false-alarm"],
)
def test_signal_in_a_test_loses_nothing_that_has_happened(lab, event, number, kept):
    lab.write({"rc": lab.whole_board()[1]}, sdk=own_sdk("int f(void) { return 0; }", ["int f(void)"]))
    tests = f"def test_a(capi): {event}; time.sleep(1); first_time(); time.sleep(60)"
    with subprocess.Popen(hil_command("run", write_tests(tests), "--out", "out")) as run:
        assert Clock().wait_until(Path("seen").exists, 60)
        run.send_signal(number)
    assert outcomes("out") == kept and results("out")["tests"][0].get("died", False) == (kept == ["error"])


def test_hung_bench_that_is_present_is_power_cycled_unasked(lab):
    board, entry = lab.whole_board(power=True, boot_timeout=4, connect_timeout=2)
    lab.write({"rc": entry}, sdk=HUB)
    board.freeze()
    assert run_tests(AFTERWARDS) == (0, ["passed"]) and board.switched == ["off", "on"]


def test_dark_bench_falls_back_only_where_it_was_never_reached(lab, monkeypatch):
    lab.write({"rc": lab.board(server := lab.server(), power={"on": "touch switched", "off": "touch switched"})})
    assert run_tests("def test_a(rc): pass") == (0, ["passed"])
    server.close()

    assert run_tests("def test_a(rc): pass") == (3, ["error"])
    assert "--sim" in messages()[0] and not Path("switched").exists()
    with pytest.raises(hil.LabError, match="cannot reach"):
        hil.connect()
    monkeypatch.setenv("XDG_STATE_HOME", str(lab.folder / "another machine"))
    assert run_tests("def test_a(rc): pass") == (0, ["passed"]) and results("out")["target"] == "simulator"


def test_second_run_does_not_knock_on_a_serial_url_that_is_in_use(lab, monkeypatch):
    console, knocks = lab.console(), []
    url = console.serve_on_socket()
    lab.write({"rc": lab.board(console, serial={"port": url})}, lock_timeout=0)
    with hil.connect(bench="desk"), socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))) as port:
        threading.Thread(target=lambda: knocks.append(port.accept()), daemon=True).start()
        monkeypatch.setenv("XDG_STATE_HOME", str(lab.folder / "another user"))

        assert run_tests("def test_a(rc): pass") == (3, ["error"])
        assert "is in use" in messages()[0] and knocks == []


FAULT_TESTS = """
def test_a(bench):
    with bench.fault('jam'):
        first_time() and time.sleep(float(os.environ.get('PAUSE', 0)))
def test_b(bench): assert not os.path.exists('jammed')
"""


def write_fault(lab, stop="sleep 0.5; rm -f jammed", **entries):
    """Commands on a board start where its server did, which is here too."""
    lab.write({"rc": lab.board(lab.server())}, faults={"jam": {"start": "touch jammed", "stop": stop, **entries}})


@pytest.mark.parametrize("where", [{}, {"board": "rc"}], ids=["host", "board"])
def test_fault_that_a_killed_run_left_on_is_cleared_first(lab, where):
    write_fault(lab, **where)
    with subprocess.Popen(hil_command("run", write_tests(FAULT_TESTS)), env=os.environ | {"PAUSE": "60"}) as run:
        assert Clock().wait_until(Path("seen").exists, 60)
        run.kill()
    assert Path("jammed").exists()
    assert run_tests(FAULT_TESTS, "--", "-k", "test_b") == (0, ["passed"])


def test_fault_left_on_is_found_through_a_file_that_lists_only_the_console(lab):
    entry, faults = lab.whole_board()[1], {"jam": {"start": "touch jammed", "stop": "rm -f jammed"}}
    lab.write({"rc": entry}, faults=faults)
    run_tests("def test_a(bench):\n    with bench.fault('jam'): os._exit(9)")
    for board in (entry | {"ssh": None}, entry):
        lab.write({"rc": board}, faults=faults)
        assert run_tests(FAULT_TESTS, "--", "-k", "test_b") == (0, ["passed"])


def test_one_ctrl_c_on_nightly_stops_the_fault(lab):
    write_fault(lab)
    command = hil_command("nightly", write_tests(FAULT_TESTS), "--history", "history")
    with subprocess.Popen(command, env=os.environ | {"PAUSE": "60"}, start_new_session=True) as night:
        assert Clock().wait_until(Path("seen").exists, 60)
        os.killpg(night.pid, signal.SIGINT)
    assert night.returncode == 130 and not Path("jammed").exists()


def test_no_verdict_while_a_fault_cannot_be_stopped(lab):
    write_fault(lab, stop="test -e repaired && rm jammed")
    try:
        assert run_tests(FAULT_TESTS) == (3, ["error", "error"])
        assert run_tests(FAULT_TESTS) == (3, ["error", "error"])
        assert re.search("the fault jam is still on(.|\n)*by hand", messages()[1])
    finally:
        Path("repaired").touch()
        assert run_tests(FAULT_TESTS) == (0, ["passed", "passed"])
