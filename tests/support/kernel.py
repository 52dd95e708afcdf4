"""A kernel log and a boot id of a board's own, in place of this machine's."""

import itertools
import os
import shutil
import sys
import uuid
from functools import cache
from pathlib import Path

from tests.support.library import compile_library

_REDIRECTION = r"""#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int open(const char *path, int flags, ...) __attribute__((alias("redirect")));
int open64(const char *path, int flags, ...) __attribute__((alias("redirect")));
int redirect(const char *path, int flags, int mode)
{
    char own[4096];
    if (!strcmp(path, "/dev/kmsg") || !strcmp(path, "/proc/sys/kernel/random/boot_id")) {
        snprintf(own, sizeof own, "%s%s", getenv("BOARD_KERNEL"), strrchr(path, '/'));
        path = own;
    }
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}"""
_REBOOT = """#!/bin/sh
[ -e "$BOARD_KERNEL/order.py" ] || {{ echo 'reboot: Operation not permitted'; exit 1; }}
(sleep 0.3; {python} -S "$BOARD_KERNEL/order.py" reboot) >/dev/null 2>&1 &
"""


@cache
def _redirection():
    """Without a compiler there is no hub either, and so nothing that opens /dev/kmsg."""
    if not shutil.which("cc"):
        return ""
    return compile_library(Path(os.environ["XDG_CACHE_HOME"], "libboard.so"), _REDIRECTION)


class Kernel:
    def __init__(self, folder, readable=True):
        self.folder, self._readable, self._stamps = folder, readable, itertools.count(100)
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/dmesg").write_text('#!/bin/sh\necho "$@" >>"$BOARD_KERNEL/asked"; cat "$BOARD_KERNEL/dmesg"\n')
        (folder / "bin/dmesg").chmod(0o755)
        # Always first on the PATH, so that no test can reach this machine's own.
        (folder / "bin/reboot").write_text(_REBOOT.format(python=sys.executable))
        (folder / "bin/reboot").chmod(0o755)
        self.boot()

    def environment(self, path=None):
        own = {"BOARD_KERNEL": str(self.folder), "LD_PRELOAD": _redirection()}
        return os.environ | own | {"PATH": f"{self.folder}/bin:{path or os.environ['PATH']}"}

    def boot(self):
        (self.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        for name in ("kmsg", "dmesg"):
            (self.folder / name).unlink(missing_ok=True)
        self.logs("Booting Linux", priority=6)

    def logs(self, *lines, priority=4):
        """Returns the lines as a console shows them. A program's have a priority of 8 or more."""
        stamped = [(next(self._stamps), line) for line in lines]
        if self._readable:
            with open(self.folder / "kmsg", "a") as kmsg, open(self.folder / "dmesg", "a") as dmesg:
                kmsg.write("".join(f"{priority},{at},{at}000000,-;{line}\n" for at, line in stamped))
                dmesg.write("".join(f"<{priority}>[{at:5}.000000] {line}\n" for at, line in stamped))
        return "".join(f"[{at:5}.000000] {line}\r\n" for at, line in stamped)
