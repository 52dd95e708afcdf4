"""One contract, whichever way a board is reached, with the hub and without."""

import os
import random
import re
import shutil
import subprocess
import sys
import threading
import zlib

import pytest

import hil
from hil.bench.locks import BenchLock
from hil.board.real import RealBoard
from hil.clock import Clock
from hil.config.load import load_lab
from tests.conftest import is_running, needs_compiler, path_without, state_of

HUB = {"sdk": {"cc": "cc"}}
WAYS = [
    pytest.param(("ssh", HUB), id="ssh-hub", marks=needs_compiler),
    pytest.param(("ssh", {}), id="ssh-shell"),
    pytest.param(("serial", HUB), id="serial-hub", marks=needs_compiler),
    pytest.param(("serial", {}), id="serial-shell"),
]
over_ssh = pytest.mark.parametrize("way", WAYS[:2], indirect=True)
ended = lambda pid: Clock().wait_until(lambda: not is_running(pid), 15)  # noqa: E731


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def file(lab, way):
    part = lab.server(chatter="echo motd; echo warning >&2; ") if way[0] == "ssh" else lab.console()
    return lab.write({"rc": lab.board(part, silence_timeout=4)}, **way[1])


@pytest.fixture
def rc(file):
    with hil.connect(file, bench="desk") as bench:
        yield bench.rc


def test_commands(rc):
    done = rc.run(r"printf 'a\377\n'; printf 中 >&2; exit 3")
    assert (done.returncode, done.stdout_bytes, done.stdout, done.stderr) == (3, b"a\xff\n", "a\ufffd\n", "中")
    assert rc.run("kill -SEGV $$").returncode == 139
    assert rc.run("cat").stdout == ""
    words = ["it's", 'a "b"', "$HOME `x` \\n", "two\nlines", "x" * 1500]
    assert rc.run(["printf", "%s|", *words]).stdout == "|".join(words) + "|"


def test_output_by_the_name_of_its_stream_keeps_what_came_before(rc):
    done = rc.run("echo 1; echo 2 >/dev/stdout; echo 3; echo a >/dev/stderr; echo b >/dev/stderr")
    assert (done.stdout, done.stderr) == ("1\n2\n3\n", "a\nb\n")
    process = rc.start("echo first; echo second >/dev/stderr; echo third")
    assert process.wait(15) == 0 and re.search(r"first(.|\n)*second(.|\n)*third", process.log)


def test_child_that_keeps_the_output_open_is_not_waited_for(rc):
    done = rc.run("sleep 600 & echo all; exit 4", timeout=20)
    assert (done.returncode, done.stdout) == (4, "all\n")
    process = rc.start("sleep 600 & echo all; exit 4")
    assert process.wait(20) == 4 and "all" in process.log


def test_command_may_end_its_own_process_group(rc):
    done = rc.run("""trap 'trap "" TERM; kill 0' EXIT; sleep 600 & echo hi""", timeout=20)
    assert (done.returncode, done.stdout) == (0, "hi\n")
    assert rc.run("kill $$; echo still here").returncode == 143


def test_commands_have_the_logins_umask(rc):
    assert rc.run("umask").stdout == subprocess.check_output(["sh", "-c", "umask"], text=True)


def test_timeout_kills_the_command_and_its_children(rc, tmp_path):
    with pytest.raises(hil.CommandTimeout, match="so far"):
        rc.run(f"sleep 60 & echo $! >{tmp_path}/pid; echo so far; wait", timeout=1)
    assert ended(int((tmp_path / "pid").read_text()))
    assert rc.run("echo on").stdout == "on\n"


def test_processes_end_with_the_bench_and_strangers_do_not(file):
    with subprocess.Popen(["sleep", "60"]) as stranger:
        with hil.connect(file, bench="desk") as bench:
            left_behind = int(bench.rc.run("sleep 60 & echo $!", timeout=20).stdout)
            started = bench.rc.start("exec sleep 60").pid
            assert is_running(left_behind) and is_running(started)
        assert ended(left_behind) and ended(started)
        assert stranger.poll() is None
        stranger.kill()


def test_background_process(rc):
    # The child starts with &: a shell that is paused inside vfork shows as D, not T.
    script = "trap 'echo bye; exit 7' TERM; sleep 600 & echo child $! ready; while :; do wait; done"
    process = rc.start(script, ready="ready")
    family = (process.pid, int(process.wait_for(r"child (\d+) ready")[1]))
    process.pause()
    assert Clock().wait_until(lambda: all(state_of(pid) == "T" for pid in family), 15)
    process.resume()
    assert Clock().wait_until(lambda: all(state_of(pid) == "S" for pid in family), 15)
    assert process.pause_for(0.1) >= 0.1 and process.returncode is None
    assert process.stop() == 7 and "bye" in process.log
    with pytest.raises(hil.LabError, match=r"exited with status 1 without printing(.|\n)*no luck"):
        rc.start("echo no luck; exit 1", ready="ready")


def test_files_and_folders(rc, tmp_path):
    (source := tmp_path / "from").joinpath("a b/empty").mkdir(parents=True)
    (source / "a b/it's $x 文件").write_bytes(random.Random(0).randbytes(3000))
    (source / "tool").write_text("#!/bin/sh\necho ran\n")
    (source / "tool").chmod(0o755)
    (source / "nothing").touch()

    assert (rc.put(source, "there"), rc.put(source, "there")) == (3, 0)
    assert rc.run([rc.path("there/tool")]).stdout == "ran\n"
    assert (rc.get("there", tmp_path / "back"), rc.get("there", tmp_path / "back")) == (3, 0)
    assert subprocess.run(["diff", "-r", source, tmp_path / "back"]).returncode == 0


@over_ssh
def test_files_that_share_a_crc_are_told_apart(rc):
    first, second = (body + zlib.crc32(body).to_bytes(4, "little") for body in (b"firmware 1", b"firmware 2"))
    assert zlib.crc32(first) == zlib.crc32(second)
    rc.write("image", first)
    assert rc.run(["cat", rc.write("image", second)]).stdout_bytes == second


@over_ssh
def test_running_program_can_be_replaced(rc):
    rc.put(shutil.which("bash"), "program")
    process = rc.start([rc.path("program"), "-c", "echo running; sleep 600 & wait"], ready="running")
    assert rc.put(shutil.which("true"), "program") == 1
    assert process.returncode is None and rc.run([rc.path("program")]).returncode == 0


@over_ssh
def test_failed_transfer_names_the_cause_and_spoils_nothing(rc, tmp_path):
    (local := tmp_path / "kept").write_text("kept")
    rc.write("folder/file", b"")
    with pytest.raises(hil.LabError, match="No such file"):
        rc.get("absent", local)
    with pytest.raises(hil.LabError, match="it is a folder"):
        rc.put(local, "folder")
    with pytest.raises(hil.ConfigError, match="cannot read"):
        rc.put(tmp_path / "absent", "x")
    assert local.read_text() == "kept" and not list(tmp_path.rglob(".hil-part*"))


@over_ssh
def test_megabytes_on_both_streams(rc):
    done = rc.run("head -c 6000000 /dev/zero >&2 & head -c 6000000 /dev/zero; wait")
    assert (done.stdout_bytes, done.stderr_bytes) == (bytes(6_000_000),) * 2


@over_ssh
def test_commands_from_several_threads(rc):
    answers = {}
    threads = [
        threading.Thread(target=lambda n=n: answers.update({n: rc.run(f"sleep 0.1; echo {n}").stdout}))
        for n in range(6)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert answers == {n: f"{n}\n" for n in range(6)}


@over_ssh
def test_frozen_board_is_a_lost_link_and_not_a_slow_command(rc, lab):
    lab.parts[0].thawed.clear()
    with pytest.raises(hil.LinkLost):
        rc.run("true", timeout=1)


@over_ssh
def test_link_lost_between_commands_is_renewed_and_during_one_is_not(rc, lab, tmp_path):
    lab.parts[0].drop()
    Clock().sleep(0.4)
    assert rc.run("echo back").stdout == "back\n"
    threading.Thread(target=lambda: Clock().wait_until((tmp_path / "count").exists, 10) and lab.parts[0].drop()).start()

    with pytest.raises(hil.LinkLost):
        rc.run(f"echo ran >>{tmp_path}/count; sleep 20")

    assert rc.run(f"cat {tmp_path}/count").stdout == "ran\n"
    assert rc.log.since().count("connected over ssh") == 3


def test_next_run_clears_what_a_killed_one_left(file):
    script = """import hil, os, sys
print(hil.connect(sys.argv[1], 'desk').rc.start('exec sleep 60').pid, flush=True)
os.kill(os.getpid(), 9)"""
    pid = int(subprocess.run([sys.executable, "-c", script, file], capture_output=True, timeout=120).stdout)

    with hil.connect(file, bench="desk") as bench:
        assert bench.rc.run("echo usable").stdout == "usable\n"
        assert ended(pid)


def test_second_user_waits_and_names_the_holder(lab):
    file = lab.write({"rc": lab.board(lab.server())}, lock_timeout=0.2)
    with hil.connect(file, bench="desk"), pytest.raises(hil.LabError, match=f"rc is in use by process {os.getpid()}"):
        hil.connect(file, bench="desk")
    hil.connect(file, bench="desk").close()


def lock_on(lab, port):
    config = load_lab(lab.write({"rc": {"role": "rc", "serial": {"port": str(port)}}})).benches["desk"]
    return BenchLock([RealBoard("rc", config.boards["rc"], None, None, lab.folder)], 0)


def test_device_is_locked_under_any_name_while_its_holders_name_leads_to_it(lab, tmp_path):
    device, first, second = (tmp_path / name for name in ("ttyUSB0", "by-id-first", "by-id-second"))
    device.touch()
    first.symlink_to(device)
    by_number, by_first, by_second = (lock_on(lab, port) for port in (device, first, second))
    assert by_first.try_acquire()
    assert not by_number.try_acquire()

    first.unlink()  # it is pulled out, and another bench's adapter gets its number
    second.symlink_to(device)
    assert by_second.try_acquire()
    assert not lock_on(lab, second).try_acquire()
    assert not lock_on(lab, first).try_acquire()

    by_first.release()
    by_second.release()
    assert by_number.try_acquire()
    assert not by_second.try_acquire()
    by_number.release()


def test_setup_runs_once_a_boot_and_its_daemon_stays(lab, tmp_path):
    file = lab.write({"rc": lab.board(lab.server(), setup=[f"sleep 60 & echo $! >>{tmp_path}/daemons"])})
    for _ in range(2):
        hil.connect(file, bench="desk").close()
    (daemon,) = map(int, (tmp_path / "daemons").read_text().split())
    assert is_running(daemon)
    os.kill(daemon, 9)
    with pytest.raises(hil.LabError, match=r"status 4:\n +no module"):
        hil.connect(lab.write({"rc": lab.board(lab.server(), setup="echo no module; exit 4")}), bench="desk")


def test_board_without_a_checksum_tool_is_told_so(lab, tmp_path):
    server = lab.server(path=path_without(tmp_path / "bin", "md5sum", "sha1sum", "sha256sum", "crc32"))
    with (
        hil.connect(lab.write({"rc": lab.board(server)})) as bench,
        pytest.raises(hil.LabError, match="none of md5sum"),
    ):
        bench.rc.write("x", b"x")


@needs_compiler
@pytest.mark.parametrize(
    ("flags", "entries", "cause"),
    [
        ("-Wl,--dynamic-linker=/lib/ld-uClibc.so.0", {}, "needs the dynamic loader /lib/ld-uClibc.so.0"),
        ("", {"run_prefix": "no-such-emulator"}, "cannot run `no-such-emulator`"),
        ("", {"workdir": "/proc/hil"}, "cannot write /proc/hil"),
    ],
)
def test_program_that_does_not_start_is_explained(lab, flags, entries, cause):
    with pytest.raises(hil.LabError if "workdir" in entries else hil.ConfigError, match=cause):
        hil.connect(lab.write({"rc": lab.board(lab.server(), **entries)}, sdk={"cc": f"cc {flags}"}))


def test_noexec_folder_and_wrong_architecture_are_explained():
    from pathlib import Path

    from hil.board.diagnose import why_it_does_not_start
    from hil.transport.base import Completed

    def explain(mounts, machine):
        answers = {"cat /proc/mounts": mounts, "uname -m": machine}
        run = lambda command: Completed(0, answers.get(command, "").encode(), b"")  # noqa: E731
        return str(why_it_does_not_start("rc", run, Path(shutil.which("true")), "/tmp/hil/agent", "", ""))

    assert "noexec" in explain("root / ext4 rw 0 0\ntmpfs /tmp tmpfs rw,noexec 0 0\n", "x86_64")
    assert "architecture is m68k" in explain("tmpfs /tmp2 tmpfs rw,noexec 0 0\n", "m68k")
