"""Installs on boards with a real boot loader and kernel."""

import subprocess
from pathlib import Path

import pytest

from hil.clock import Clock
from tests.conftest import hil_command, results, run_hil, run_tests
from tools.rig import vm_image
from tools.rig_boards import through_the_loader

WRITE = {"board": "dd if=/tmp/new.img of=/dev/vda1 bs=1M conv=fsync"}
UPLOAD = {"put": {"file": "${HIL_BUILD}/firmware.img", "to": "/tmp/new.img"}}


def build(name, *options):
    (folder := Path("the builds", name)).mkdir(parents=True)
    vm_image(folder / "firmware.img", *options, version=name)
    return folder


def write_bench(vm, steps, *, power=True, **entries):
    bench = vm.bench(None, power=power, version=". /etc/os-release; echo $VERSION", boot_timeout=60, **entries)
    for name, board in bench["boards"].items():
        board["install"] = steps[name]
    vm.write(bench, Path("boards.yaml"))


@pytest.mark.parametrize(
    "has_ssh", [True, pytest.param(False, marks=pytest.mark.extended)], ids=["ssh and power", "serial alone"]
)
def test_through_the_loader_and_from_linux(start_vm, has_ssh):
    vm = start_vm()
    fetch = [through_the_loader(vm.folder, "ep0")[0], {"board": "tftp -g -b 1428 -r ep0.img -l /tmp/new.img 10.0.2.2"}]
    steps = {"rc": through_the_loader(vm.folder, "rc"), "ep0": [*([UPLOAD] if has_ssh else fetch), WRITE]}
    write_bench(vm, steps, power=has_ssh, **({} if has_ssh else {"ssh": None}))

    assert run_tests("def test_a(rc): pass", "--build", folder := build("2.0"), timeout=600) == (0, ["passed"])

    assert [results("out")["identity"][f"{name} version"] for name in steps] == ["2.0", "2.0"]
    assert "already" in run_hil("install", "--build", folder).output


@pytest.mark.extended
def test_each_bad_image_fails_and_is_undone(start_vm):
    kinds = {
        "truncated": "Bad Data CRC",
        "kernel-panic": "sysrq triggered",
        "no-init": "No working init",
        "hang": "Starting Lab firmware hang",
    }
    vm = start_vm("--eps", 0)
    write_bench(vm, {"rc": through_the_loader(vm.folder, "rc")})
    assert run_hil("install", "--build", build("2.0")).returncode == 0
    for kind, text in kinds.items():
        done = run_hil("install", "--build", build(kind, "--bad", kind), timeout=600)
        assert done.returncode == 1 and text in done.output, done.output
        assert run_tests("def test_a(rc): pass") == (0, ["passed"]) and results("out")["build"] == "2.0"


@pytest.mark.extended
def test_power_cut_with_the_flash_half_written(start_vm):
    publish, load, count, write = through_the_loader((vm := start_vm("--eps", 0)).folder, "rc")
    half = {"loader": "virtio write $loadaddr 800 3c00"}
    write_bench(vm, {"rc": [publish, load, count, half, {"loader": "sleep 3"}, write]})
    command = hil_command("install", "--build", build("2.0"), "--logs", "logs")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = Path("logs/rc.console.log")
        assert Clock().wait_until(lambda: log.exists() and "sleep 3" in log.read_text(), 120)
        vm("power", "rc", "cycle")
        printed = process.communicate(timeout=300)[1]

    assert process.returncode == 0 and "starting its steps again" in printed and "rc: 2.0" in printed, printed
