"""The same check of backtraces, for the rig and for the VM."""

import re

from tests.conftest import messages, run_tests
from tests.support.library import sdk_of


def expect_backtraces(write_bench, cc):
    """Optimised, and on ARM without unwind tables, as a vendor builds it. `write_bench` takes the bench's `sdk`."""
    source = """#include <unistd.h>
__attribute__((noinline)) static int store(volatile int *to) { return *to = getpid(); }
int crash(int *to) { return store(to) + 1; }
int hang(void) { for (;;) pause(); }"""
    write_bench(sdk_of("int crash(int *to);\nint hang(void);", source, "crash hang", "-O2", "-g", cc=cc))
    tests = "def test_crash(capi): capi.crash(None)\ndef test_hang(capi): capi.hang(timeout=2)"
    assert run_tests(tests, timeout=600) == (1, ["failed", "failed"])
    crash, hang = messages()
    assert re.search(r"Backtrace:\n    store at .*:3 \(libown.so\+0x\w+\)\n(.*\n)*    crash at .*:4 ", crash)
    assert re.search(r"in hang\(\):\n(.*\n)*    hang at .*:5 ", hang) and "crash at" not in hang
