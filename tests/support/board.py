"""A whole board: SSH, a console and a kernel, with a power switch. Tests in another process give it orders."""

import json
import shlex
import sys
import time

from tests.support.console import FakeConsole
from tests.support.kernel import Kernel
from tests.support.ssh_server import SshServer, spawn

OOPS = ("Internal error: Oops: 17 [#1] SMP ARM", "PC is at pcie_irq+0x2c/0x118", "Call trace:")
PANIC = (*OOPS, "Kernel panic - not syncing: Fatal exception")
_ORDER = """import json, os, sys, time
order = f"{os.path.dirname(__file__)}/{os.getpid()}.order"
with open(order + ".part", "w") as file:
    json.dump(sys.argv[1:], file)
os.rename(order + ".part", order)
deadline = time.monotonic() + 30
while os.path.exists(order) and time.monotonic() < deadline:
    time.sleep(0.01)
"""


class FakeBoard:
    def __init__(self, folder, readable_log=True):
        self.folder, self.kernel = folder, Kernel(folder, readable_log)
        self.server, self.console = SshServer(self.kernel), FakeConsole(folder, self.kernel)
        self.switched, self.is_on, self.boot_time, self.boots_to = [], True, 0.3, "login"
        self.keys_in_the_countdown = 0
        self._closed = False
        (folder / "order.py").write_text(_ORDER)
        self._orders = spawn(self._obey)

    @property
    def power(self):
        order = shlex.join([sys.executable, "-S", str(self.folder / "order.py")])
        return {"on": f"{order} on", "off": f"{order} off", "off_time": 0}

    def close(self):
        self._closed = True
        self._orders.join()
        self.server.close()
        self.console.close()

    def off(self):
        self.switched.append("off")
        self.is_on = False
        self._halt()

    def on(self):
        self.switched.append("on")
        if not self.is_on:
            self.is_on = True
            spawn(self._boot)

    def reboot(self):
        self._halt()
        spawn(self._boot)

    def freeze(self):
        self.server.thawed.clear()
        self.console.frozen = True

    def drop(self):
        """Its SSH connections, and nothing else."""
        self.server.drop()

    def cut_network(self):
        self.server.mute_connections = 10**6
        self.server.drop()

    def kernel_says(self, *lines, priority=4):
        self.console.prints(self.kernel.logs(*lines, priority=priority))

    def program_logs(self, *lines):
        self.kernel_says(*lines, priority=12)

    def program_prints(self, *lines):
        self.console.prints("".join(f"{line}\r\n" for line in lines))

    def panic(self):
        self.freeze()
        self.kernel_says(*PANIC)

    def _halt(self):
        self.cut_network()
        self.console.stop_login()
        self.server.thawed.set()
        self.console.frozen = False

    def _boot(self):
        self.kernel.boot()
        self.console.unheard.clear()
        self.console.prints("U-Boot 2023.01\r\nHit any key to stop autoboot:  9 ")
        until = time.monotonic() + self.boot_time
        while time.monotonic() < until:
            time.sleep(0.3)
            self.console.prints("\b\b\b 1 ")
        self.keys_in_the_countdown += len(self.console.unheard)
        self.console.prints("\r\nStarting kernel ...\r\n")
        if self.boots_to == "panic":
            self.kernel_says("Kernel panic - not syncing: No working init found")
        elif self.boots_to == "login" and self.is_on and not self._closed:
            self.console.start_login()
            self.server.mute_connections = 0

    def _obey(self):
        while not self._closed:
            for order in self.folder.glob("*.order"):
                name, *arguments = json.loads(order.read_text())
                getattr(self, name)(*arguments)
                order.unlink()
            time.sleep(0.01)
