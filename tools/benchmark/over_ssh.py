"""Calls, commands and files over SSH."""

import os
import random
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import hil
from hil.bench.base import Bench
from tools.benchmark.peers import Plain, delayed, fabric_ssh, labgrid_ssh
from tools.benchmark.table import heading, in_turn, row, seconds, span, timed_row
from tools.rig import Rig, running_rig

MIB = 2**20
QUIET = {"hide": True, "in_stream": False}
_PUT_AND_REPORT = """
import hil, re, sys, time
with hil.connect(sys.argv[1], "rig") as bench:
    for name in sys.argv[2:]:
        bench.rc.put(name, "/data/large")
        bench.rc.run("rm /data/large")
    pids = [bench.agent().process.pid, "$PPID"]
    peaks = bench.rc.run("grep VmHWM " + " ".join(f"/proc/{pid}/status" for pid in pids)).stdout
print(*re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read() + peaks))
"""


def rc_alone(rig: Rig, sdk: Path, **ssh: Any) -> Path:
    bench = rig.bench(sdk, serial=None)
    bench["boards"]["rc"]["ssh"] |= ssh
    return rig.write(bench)


def measure(sdk: Path, scratch: Path) -> None:
    heading("SSH")
    with running_rig("--eps", 0, "--sftp", "--tmp-mib", 256) as rig:
        ssh, boards = rig.boards["rc"]["ssh"], rc_alone(rig, sdk)
        _connecting(ssh, boards)
        with ExitStack() as stack:
            bench, plain = stack.enter_context(hil.connect(boards, "rig")), stack.enter_context(Plain(ssh))
            labgrid, fabric = stack.enter_context(labgrid_ssh(ssh)), stack.enter_context(fabric_ssh(ssh))
            _calls_and_commands(bench, plain, labgrid, fabric)
            _files(bench, plain, labgrid, fabric, scratch)
            _bulk(bench, plain, scratch, "")
        with (
            delayed(ssh["port"], 0.02) as port,
            hil.connect(rc_alone(rig, sdk, port=port), "rig") as bench,
            Plain(ssh | {"port": port}) as plain,
        ):
            timed_row(
                "one command, 20 ms away",
                in_turn({"hil": lambda: bench.rc.run("true"), "paramiko": lambda: plain.run("true")}, 10),
            )
            _bulk(bench, plain, scratch, ", 20 ms away")
        _largest(rc_alone(rig, sdk), scratch)


def _connecting(ssh: dict[str, Any], boards: Path) -> None:
    def first_command(opener: Any, run: Any) -> None:
        with opener() as connection:
            run(connection)

    contenders = {
        "hil": lambda: first_command(lambda: hil.connect(boards, "rig"), lambda bench: bench.rc.run("true")),
        "labgrid": lambda: first_command(lambda: labgrid_ssh(ssh), lambda driver: driver.run("true")),
        "fabric": lambda: first_command(lambda: fabric_ssh(ssh), lambda connection: connection.run("true", **QUIET)),
        "paramiko": lambda: first_command(lambda: Plain(ssh), lambda plain: plain.run("true")),
    }
    timed_row("connect, first command, close", in_turn(contenders, 10), ("labgrid", 3))


def _calls_and_commands(bench: Bench, plain: Plain, labgrid: Any, fabric: Any) -> None:
    agent, echo = bench.agent(), plain.open("cat")
    contenders = {
        "hil": lambda: agent.call("MI_SYS_Init", 0),
        "a raw echo": lambda: (echo.send(b"12345678"), echo.recv(8)),
        "labgrid's command": lambda: labgrid.run("true"),
    }
    timed_row("one C call", in_turn(contenders, 15, 40), ("labgrid's command", 20), ("a raw echo", 1 / 2.5))
    commands = {
        "hil": lambda: bench.rc.run("echo hi"),
        "paramiko": lambda: plain.run("echo hi"),
        "labgrid": lambda: labgrid.run("echo hi"),
        "fabric": lambda: fabric.run("echo hi", **QUIET),
    }
    timed_row("one command", in_turn(commands, 10, 10), ("paramiko", 2))


def _files(bench: Bench, plain: Plain, labgrid: Any, fabric: Any, scratch: Path) -> None:
    for size, label in ((1, "1 byte"), (100_003, "100 kB"), (32 * MIB, "32 MiB")):
        (file := scratch / "upload").write_bytes(os.urandom(size))
        uploads = {
            "hil": lambda file=file: bench.rc.put(file, "/tmp/x"),
            "paramiko into cat": lambda file=file: plain.run("cat >/tmp/x", file),
            "labgrid": lambda file=file: labgrid.put(str(file), "/tmp/x"),
            "fabric": lambda file=file: fabric.put(str(file), "/tmp/x"),
        }
        timed_row(
            f"upload {label}",
            in_turn(uploads, 7, before=lambda: bench.rc.run("rm -f /tmp/x")),
            *[("paramiko into cat", 0.9)] * (size > MIB),
        )
    timed_row("the same 32 MiB again", in_turn({name: uploads[name] for name in ("labgrid", "hil")}, 5), ("labgrid", 3))
    downloads = {
        "hil": lambda: bench.rc.get("/tmp/x", scratch / "back"),
        "paramiko from cat": lambda: plain.run("cat /tmp/x"),
    }
    timed_row("download 32 MiB", in_turn(downloads, 5, before=lambda: (scratch / "back").unlink(missing_ok=True)))
    flood = "head -c 100000000 /dev/zero"
    timed_row(
        "100 MB of output", in_turn({"hil": lambda: bench.rc.run(flood), "paramiko": lambda: plain.run(flood)}, 3)
    )


def _bulk(bench: Bench, plain: Plain, scratch: Path, where: str) -> None:
    (folder := scratch / "many").mkdir(exist_ok=True)
    for number in range(500):
        (folder / str(number)).write_bytes(os.urandom(random.Random(number).randrange(2000)))
    subprocess.run(["tar", "cf", scratch / "many.tar", "-C", scratch, "many"], check=True)
    uploads = {
        "hil": lambda: bench.rc.put(folder, "/tmp/many"),
        "one tar into paramiko, unverified": lambda: plain.run("tar x -C /tmp", scratch / "many.tar"),
    }
    timed_row(f"500 small files{where}", in_turn(uploads, 3, before=lambda: bench.rc.run("rm -rf /tmp/many")))


def _largest(boards: Path, scratch: Path) -> None:
    """The rig takes no file over 512 MiB, so 1 GiB goes as two."""
    with (file := scratch / "large").open("wb") as large:
        for _ in range(512):
            large.write(os.urandom(MIB))
    peaks: list[bytes] = []
    taken = seconds(
        lambda: peaks.extend(
            subprocess.check_output([sys.executable, "-c", _PUT_AND_REPORT, boards, file, file]).split()
        )
    )
    host, agent, hub = (int(peak) / 1024 for peak in peaks)
    file.unlink()
    row("upload 1 GiB, as two files", f"{span(taken)}; host memory {host:.0f} MiB", "", "under 200 MiB", host < 200)
    row(
        "memory on the board, at its peak",
        f"agent {agent:.1f} MiB; hub {hub:.1f} MiB",
        "",
        "under 4 MiB",
        max(agent, hub) < 4,
    )
