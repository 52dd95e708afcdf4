import os
import random
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import serial

import hil
from hil.clock import Clock
from tests.conftest import needs_compiler, path_without, run_hil
from tests.support.console import GETTY

both_ways = pytest.mark.parametrize(
    "sdk", [pytest.param({"cc": "cc"}, id="hub", marks=needs_compiler), pytest.param(None, id="shell")]
)


def type_at(console, keys, until):
    heard = bytearray()
    with serial.Serial(str(console.port), timeout=0.05) as port:
        port.write(keys)
        return Clock().wait_until(lambda: heard.extend(port.read(4096)) or until in heard, 20)


@both_ways
def test_noise_gives_no_wrong_result_and_runs_nothing_twice(lab, sdk, tmp_path):
    console = lab.console()
    console.corrupt, console.printk = 0.0003, 0.03
    data = random.Random(0).randbytes(30_000 if sdk else 1000)
    with hil.connect(lab.write({"rc": lab.board(console, connect_timeout=40)}, sdk=sdk), bench="desk") as bench:
        for number in range(10):
            assert bench.rc.run(f"echo {number} >>{tmp_path}/count; echo {number}").stdout == f"{number}\n"
        bench.rc.get(bench.rc.write("data", data), tmp_path / "back")
        assert "pcie: link retrained" in bench.rc.console_log.since()
    assert (tmp_path / "count").read_text().split() == [str(number) for number in range(10)]
    assert (tmp_path / "back").read_bytes() == data
    assert type_at(console, b"\x03\necho $((6*7))\n" * 3, b"42")


@both_ways
@pytest.mark.parametrize("key", "CDSZ\\")
def test_noise_that_makes_a_control_key_leaves_nothing_behind(lab, sdk, key):
    console = lab.console()
    with hil.connect(lab.write({"rc": lab.board(console)}, sdk=sdk), bench="desk") as bench:
        assert bench.rc.run("echo before").stdout == "before\n"
        console.board_hears(bytes([ord(key) ^ 0x40]))
        assert bench.rc.run("echo after").stdout == "after\n"
    assert type_at(console, b'echo "<$(jobs)>"\n', b"<>")


@pytest.mark.parametrize("key", "CDSZ\\")
@pytest.mark.parametrize("place", [b"busybox", b"umask"], ids=["in-the-first-command", "in-the-first-request"])
def test_control_key_while_hil_takes_the_console_leaves_nothing_behind(lab, key, place):
    console, hits = lab.console(), []

    def damage(data):
        if hits or place not in data:
            return data
        hits.append(data)
        return data.replace(place, bytes([ord(key) ^ 0x40]), 1)

    console.damage = damage
    with hil.connect(lab.write({"rc": lab.board(console, boot_timeout=30)})) as bench:
        assert bench.rc.run("echo in").stdout == "in\n"
    assert hits and type_at(console, b'echo "<$(jobs)>"\n', b"<>")


def test_console_is_given_back_though_noise_damages_the_last_request(lab):
    console, hits = lab.console(), []

    def damage(data):
        if len(hits) == 3 or b"073exit" not in data or not data.startswith(b"\n#"):
            return data
        hits.append(data)
        return data.replace(b"073exit", b"073exi", 1)

    with hil.connect(lab.write({"rc": lab.board(console)}), bench="desk") as bench:
        console.damage = damage
    assert hits and not Path(bench.rc.workdir, ".console").exists()


@pytest.mark.parametrize(
    ("sent", "damaged"), [(b"123456", b"12345"), (b"MTIzNDU2", b"MTIzNDU3")], ids=["request", "answer"]
)
def test_same_damage_to_two_copies_is_noticed(lab, sent, damaged):
    console, hits = lab.console(), []

    def damage(data):
        if hits or data.count(sent) < 2:
            return data
        hits.append(data)
        return data.replace(sent, damaged, 2)

    with hil.connect(lab.write({"rc": lab.board(console)})) as bench:
        console.damage = damage
        for _ in range(10):  # until the line has carried both copies in one piece
            assert hits or bench.rc.run("echo 123456").stdout == "123456\n"
    assert hits


def test_command_arrives_whole_wherever_it_is_split(lab):
    """A shell takes a bare number before `>` for a file descriptor."""
    with hil.connect(lab.write({"rc": lab.board(lab.console())})) as bench:
        for length in range(1, 170, 7):
            digits = ("1234567890" * 17)[:length]
            assert bench.rc.run(f"echo {digits}").stdout == f"{digits}\n"


def test_removed_workdir_is_named_and_made_again(lab):
    with hil.connect(lab.write({"rc": lab.board(lab.console())})) as bench:
        with pytest.raises(hil.LabError, match="has been removed"):
            bench.rc.run(["rm", "-r", bench.rc.workdir], timeout=20)
        assert bench.rc.run("echo on").stdout == "on\n"
        shutil.rmtree(bench.rc.workdir)
        assert Clock().wait_until(lambda: answers(bench.rc), 30)


def answers(board):
    with suppress(hil.LinkLost):
        return board.run("echo on").stdout == "on\n"
    return False


def test_output_that_found_no_room_is_lab_trouble(lab):
    console = lab.console(getty=GETTY.replace("PS1=", "ulimit -f 8; PS1="))
    with hil.connect(lab.write({"rc": lab.board(console)})) as bench:
        with pytest.raises(hil.LabError, match="read-only or full"):
            bench.rc.run("seq 9000")
        assert bench.rc.run("echo on").stdout == "on\n"


def test_shell_that_echoes_through_a_burst_of_noise_is_not_silent(lab):
    console = lab.console()
    with hil.connect(lab.write({"rc": lab.board(console, silence_timeout=6, connect_timeout=60)})) as bench:
        until = time.monotonic() + 9
        console.damage = lambda data: data.replace(b"\\040", b"?", 1) if time.monotonic() < until else data
        assert bench.rc.run("echo still here").stdout == "still here\n"
        assert time.monotonic() > until and bench.rc.connections == 1


@both_ways
def test_output_that_looks_like_a_panic_is_only_output(lab, sdk):
    with hil.connect(lab.write({"rc": lab.board(lab.console())}, sdk=sdk), bench="desk") as bench:
        line = "[    1.000000] Kernel panic - not syncing"
        assert bench.rc.run(["printf", r"%s\r\n", line]).stdout == line + "\r\n"
        assert not bench.rc.console_log.has_sightings


@pytest.mark.parametrize(
    "state",
    [b"", b"root\n", b"root\ns3cret-word\n", b"root\ns3cret-word\ncat\n", b"root\ns3cret-word\necho 'open"],
    ids=["login", "password", "shell", "program", "half-typed"],
)
def test_login_from_any_state_never_types_code_as_a_name(lab, state):
    console = lab.console(prompt="odd prompt >> ")
    with serial.Serial(str(console.port)) as port:
        for line in state.splitlines(keepends=True):
            port.write(line)
            Clock().sleep(0.3)

    with hil.connect(lab.write({"rc": lab.board(console)}), bench="desk") as bench:
        assert bench.rc.run("echo in").stdout == "in\n"

    assert set(console.names.read_text().split()) == {"root"}


def test_wrong_password_is_refused(lab):
    with pytest.raises(hil.LabError, match="refused the login"):
        hil.connect(lab.write({"rc": lab.board(lab.console(), serial={"password": "mistaken"})}), bench="desk")


def test_silent_line_shows_the_last_text(lab, tmp_path):
    near, far = os.openpty()
    file = lab.write({"rc": lab.board(serial={"port": os.ttyname(far)}, connect_timeout=1)})
    with pytest.raises(hil.LinkLost, match=r"no shell answers(.|\n)*serial.baud"):
        hil.connect(file, bench="desk")
    os.close(near), os.close(far)


def test_board_without_base64_or_od_and_a_paced_line(lab, tmp_path):
    console = lab.console(path=path_without(tmp_path / "bin", "base64"))
    board = lab.board(console, serial={"char_delay": 0.00001, "dtr": False, "rts": False})
    with hil.connect(lab.write({"rc": board}), bench="desk") as bench:
        assert (
            bench.rc.run(["cat", bench.rc.write("x", bytes(range(256)) + b"a")]).stdout_bytes
            == bytes(range(256)) + b"a"
        )


def test_port_by_url(lab):
    console = lab.console()
    with hil.connect(
        lab.write({"rc": lab.board(console, serial={"port": console.serve_on_socket()})}), bench="desk"
    ) as bench:
        assert bench.rc.run("echo in").stdout == "in\n"
    with pytest.raises(hil.ConfigError, match="telnet:// or rfc2217://"):
        hil.connect(lab.write({"rc": lab.board(serial={"port": "ssh://127.0.0.1:1"})}), bench="desk")


def test_port_that_another_program_has_open_is_refused(lab):
    console = lab.console()
    with open(console.port, "rb") as port, subprocess.Popen(["sleep", "60"], stdin=port) as holder:
        port.close()
        with pytest.raises(hil.LabError, match=rf"is open in \w+ \(process {holder.pid}\)"):
            hil.connect(lab.write({"rc": lab.board(console)}), bench="desk")
        holder.kill()


@both_ways
def test_adapter_that_comes_back_under_another_number(lab, sdk):
    console = lab.console()
    with hil.connect(lab.write({"rc": lab.board(console)}, sdk=sdk), bench="desk") as bench:
        console.unplug()
        with pytest.raises(hil.LinkLost, match="has gone"):
            bench.rc.run("true", timeout=0.1)
        console.plug()
        assert bench.rc.run("echo back").stdout == "back\n"


def test_console_and_power_commands(lab, tmp_path):
    power = {"on": "echo on >>switched", "off": "echo off >>switched", "off_time": 0}
    lab.write({"rc": lab.board(lab.console(), power=power)})

    assert "board login:" in run_hil("console", "rc", input="\n").stdout
    assert run_hil("power", "rc", "cycle").returncode == 0
    assert (tmp_path / "switched").read_text() == "off\non\n"
