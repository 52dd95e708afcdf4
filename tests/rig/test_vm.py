"""Verdicts on boards with a real boot loader and kernel."""

from functools import partial
from pathlib import Path

import pytest

from tests.conftest import AFTERWARDS, messages, outcomes, run_hil, run_tests
from tests.rig.backtraces import expect_backtraces
from tests.support.library import own_sdk
from tools.rig import build_sdk, vm_image

ARM = "arm-linux-gnueabihf-gcc"
PATIENT = {"boot_timeout": 180, "connect_timeout": 60, "silence_timeout": 20}  # the host is busy with other tests


def write_bench(vm, sdk=None, **entries):
    vm.write(vm.bench(None, power=True, **PATIENT | entries) | {"sdk": sdk or {"cc": ARM}}, Path("boards.yaml"))


@pytest.mark.parametrize(
    ("tests", "at_least"),
    [
        (["cascade/test_flow.py", "cascade/test_inference.py", "cascade/test_linklist.py"], 30),
        pytest.param([], 280, marks=pytest.mark.extended),
    ],
    ids=["part", "whole"],
)
def test_cascade_suite(start_vm, tmp_path, tests, at_least):
    vm = start_vm()
    boards = vm.write(vm.bench(build_sdk(tmp_path / "sdk", "--cc", ARM), ARM, power=True, **PATIENT))

    done = run_hil("run", *tests, "--boards", boards, "--out", "out", timeout=2400)

    assert done.returncode == 0 and outcomes("out").count("passed") >= at_least, done.output


def test_kernel_is_read_over_ssh_alone_and_told_from_programs(start_vm):
    source = "#include <string.h>\nint grow(void) { for (char *volatile p;;) p = memset(malloc(1 << 20), 1, 1 << 20); }"
    write_bench(vm := start_vm("--eps", 0), own_sdk(source, ["int grow(void)"], cc=ARM), serial=None)
    tests = f"""
def test_halted(rc):
    if first_time():
        subprocess.run({vm.command_line("freeze", "rc")})
        time.sleep(3)
        subprocess.run({vm.command_line("thaw", "rc")})
        raise hil.ProductFailure('a timeout')
def test_words(rc): rc.run('echo "BUG: in my program" >/dev/kmsg')
def test_memory(capi): capi.grow(timeout=120)
def test_oops(rc): rc.run('insmod /lib/modules/oops.ko')
"""
    assert run_tests(tests + AFTERWARDS, timeout=600) == (
        1,
        ["error", "passed", "passed", "failed", "failed", "passed"],
    )
    assert "ran out of memory, and killed agent" in messages()[3] and "LR is at do_one_initcall" in messages()[4]


def test_backtraces_name_the_librarys_functions(start_vm):
    expect_backtraces(partial(write_bench, start_vm("--eps", 0)), ARM)


@pytest.mark.extended
def test_console_from_power_on_through_a_reboot_and_a_panic(start_vm):
    write_bench(start_vm("--eps", 0, "--no-wait"), ssh=None)
    tests = """
def test_words(rc): rc.run('echo "[    9.000000] Internal error: Oops: 17 [#1]" >/dev/console')
def test_reboot(rc): first_time() and rc.run('reboot; sleep 60')
def test_panic(rc): rc.run('echo c >/proc/sysrq-trigger')
"""
    assert run_tests(tests + AFTERWARDS, timeout=600) == (1, ["passed", "error", "passed", "failed", "passed"])
    assert "rc restarted unasked" in messages()[1] and "sysrq triggered crash" in messages()[3]


def test_kernel_that_panics_as_it_boots(start_vm, tmp_path):
    write_bench(start_vm("--eps", 0, "--no-wait", "--image", vm_image(tmp_path / "bad.img", "--bad", "no-init")))
    assert run_tests("def test_a(rc): pass" + AFTERWARDS, timeout=600) == (1, ["failed", "error"])
    assert "rc panicked while booting" in messages()[0] and "No working init" in messages()[0]
