"""A whole board: SSH, a console and a kernel, with a power switch. Tests in another process give it orders."""

import json
import shlex
import sys
import time

from tests.support.console import FakeConsole
from tests.support.kernel import Kernel
from tests.support.loader import ScriptedLoader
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
        self.flash, self.running = folder / "flash", folder / "running"
        """The firmware is a text. `panic`, `hang` and `damaged` do not boot."""
        for file in (self.flash, self.running):
            file.write_text("factory")
        self.loader, self.on_boot = ScriptedLoader(folder, self.flash), lambda: None
        self._closed, self._boots = False, 0
        (folder / "order.py").write_text(_ORDER)
        self._orders = spawn(self._obey)

    @property
    def power(self):
        order = shlex.join([sys.executable, "-S", str(self.folder / "order.py")])
        return {"on": f"{order} on", "off": f"{order} off", "off_time": 0}

    def close(self):
        self._closed, self._boots = True, self._boots + 1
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

    def stop_in_the_loader(self, last_command=b""):
        self.reboot()
        while not self.loader.entered:
            self.console.unheard.extend(b"\x03echo\r")
            time.sleep(0.1)
        self.console.unheard.extend(last_command)
        time.sleep(0.2)
        self.loader.entered.clear()

    def _halt(self):
        self._boots += 1
        self.cut_network()
        self.console.stop_login()
        self.server.thawed.set()
        self.console.frozen = False

    def _boot(self):
        this_boot, loader = self._boots, self.loader

        def goes_on():
            time.sleep(0.002)
            return self._boots == this_boot

        self.kernel.boot()
        self.console.unheard.clear()
        self._says(f"\r\n{loader.banner}\r\n{loader.countdown} 9 ")
        is_stopped = self._count_down(goes_on)
        self._says("\r\n")
        while goes_on() and (is_stopped or self.flash.read_text() == "damaged"):
            self._says(("" if is_stopped else "Bad Data CRC\r\n") + loader.start())
            while goes_on() and not loader.leaves_by:
                self._says(loader.feed(self._take_keys()))
            is_stopped = False
            if loader.leaves_by == "reset":
                return self._boot()
        return goes_on() and self._start_kernel()

    def _count_down(self, goes_on):
        until, next_step, keys = time.monotonic() + self.boot_time, time.monotonic() + 0.3, b""
        while goes_on() and time.monotonic() < until:
            keys += (new := self._take_keys())
            self.keys_in_the_countdown += len(new)
            if keys and self.loader.key.encode() in keys:
                return True
            if time.monotonic() > next_step:
                next_step += 0.3
                self._says("\b\b\b 1 ")
        return False

    def _start_kernel(self):
        self.running.write_text(firmware := self.flash.read_text())
        self.console.prints("Starting kernel ...\r\n")
        self.on_boot()
        if "panic" in (self.boots_to, firmware):
            self.kernel_says("Kernel panic - not syncing: No working init found")
        elif self.boots_to == "login" and firmware != "hang" and self.is_on and not self._closed:
            self.console.start_login()
            self.server.mute_connections = 0

    def _take_keys(self):
        keys = bytes(self.console.unheard)
        del self.console.unheard[: len(keys)]
        return keys

    def _says(self, text):
        self.console.prints(self.console.damage(text.encode("latin-1")).decode("latin-1"))

    def _obey(self):
        while not self._closed:
            for order in self.folder.glob("*.order"):
                name, *arguments = json.loads(order.read_text())
                getattr(self, name)(*arguments)
                order.unlink()
            time.sleep(0.01)
