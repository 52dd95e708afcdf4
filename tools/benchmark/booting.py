"""Booting and installing on an emulated board with a real U-Boot, beside labgrid's U-Boot driver."""

import logging
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import serial

from hil.bench.real import RealBench
from hil.config.load import load_lab
from tools.benchmark.peers import labgrid_uboot
from tools.benchmark.table import heading, medians, seconds, timed_row
from tools.rig import VM, Rig, running_rig, vm_image
from tools.rig_boards import LOADER_STEPS, through_the_loader

ROUNDS = 3
OWN_TIME = "the board's own time"
Timed = Callable[[], float]


def measure(_sdk: Path, scratch: Path) -> None:
    heading("Booting and installing")
    logging.disable(logging.CRITICAL)
    (build := scratch / "build").mkdir()
    vm_image(build / "firmware.img")
    with running_rig("--eps", 0, control=VM) as vm:
        for skips, remark in ((False, ""), (True, ", countdown skipped")):
            board = Board(vm, build, skips_countdown=skips)
            _compare(f"power-on to a first command{remark}", board, board.hil_boots, board.labgrid_boots, board.boots)
            _compare(f"a whole install{remark}", board, board.hil_installs, board.labgrid_installs, board.installs)


def _compare(work: str, board: Board, ours: Callable[[str], float], labgrid: Timed, bare: Timed) -> None:
    ways = {via: partial(ours, via) for via in ("ssh", "serial")}
    times = medians({**ways, "labgrid": labgrid, OWN_TIME: bare}, ROUNDS, before=partial(board.power, "off"))
    for via, label in (("ssh", "over SSH"), ("serial", "with serial alone")):
        compared = {"hil": times[via], "labgrid": times["labgrid"], OWN_TIME: times[OWN_TIME]}
        timed_row(f"{work}, {label}", compared, ("labgrid", 1), (OWN_TIME, 1 / 1.1))


class Board:
    """Each contender starts with the board off, uses the same switch, and returns the seconds that count."""

    def __init__(self, vm: Rig, build: Path, *, skips_countdown: bool) -> None:
        self._skips_countdown = skips_countdown
        self._vm, self._build, self._console = vm, build, vm.boards["rc"]["serial"]
        bench = vm.bench(None, power=True)
        bench["boards"]["rc"]["power"]["off_time"] = 0
        bench["boards"]["rc"]["install"] = through_the_loader(vm.folder, "rc")
        bench["boards"]["rc"]["loader"] = {"skip_countdown": skips_countdown}
        self._file = vm.write(bench)
        self._commands = [step.format(board="rc") for step in LOADER_STEPS]

    def power(self, action: str) -> None:
        self._vm("power", "rc", action)

    def hil_boots(self, via: str) -> float:
        with self._bench(via) as bench:
            return seconds(partial(bench.rc.power, "on"), partial(bench.rc.run, "true", check=True))

    def hil_installs(self, via: str) -> float:
        with self._bench(via) as bench:
            return seconds(partial(bench.install, again=True))  # which ends with a command of its own

    def labgrid_boots(self) -> float:
        with labgrid_uboot(self._console) as drivers:
            return seconds(partial(self.power, "on"), partial(self._labgrid_logs_in, *drivers))

    def labgrid_installs(self) -> float:
        def install(target: Any, uboot: Any, shell: Any) -> None:
            self._publish()
            self._cycle()
            target.activate(uboot)
            for command in self._commands:
                uboot.run_check(command)
            target.deactivate(uboot)
            self._cycle()
            self._labgrid_logs_in(target, uboot, shell)

        with labgrid_uboot(self._console) as drivers:
            return seconds(partial(install, *drivers))

    def boots(self) -> float:
        """Only to the login prompt."""
        with self._port() as port:
            return seconds(partial(self.power, "on"), partial(self._await_login, port))

    def installs(self) -> float:
        """The same commands with nothing checked, and only to the login prompt."""
        with self._port() as port:
            begun = time.perf_counter()
            self._publish()
            self._cycle()
            _await(port, b"autoboot")
            for command in ("", *self._commands):
                port.write(f"{command}\r".encode())
                _await(port, b"\n=> ")
            self._cycle()
            self._await_login(port)
            return time.perf_counter() - begun

    def _labgrid_logs_in(self, target: Any, uboot: Any, shell: Any) -> None:
        if self._skips_countdown:  # as its UBootStrategy does
            target.activate(uboot)
            uboot.boot("")
            uboot.await_boot()
        target.activate(shell)
        shell.run_check("true")

    def _await_login(self, port: serial.Serial) -> None:
        if self._skips_countdown:
            _await(port, b"autoboot")
            port.write(b"\r")
            _await(port, b"\n=> ")
            port.write(b"boot\r")
        _await(port, b"login: ")

    def _bench(self, via: str) -> RealBench:
        bench = RealBench(load_lab(self._file, self._build), "rig", via)
        bench.notify, bench.installs_build = lambda _: None, False
        bench.real_rc.open_console()
        return bench

    def _port(self) -> serial.Serial:
        return serial.Serial(self._console["port"], timeout=60)

    def _publish(self) -> None:
        shutil.copy(self._build / "firmware.img", self._vm.folder / "tftp" / "rc.img")

    def _cycle(self) -> None:
        self.power("off")
        self.power("on")


def _await(port: serial.Serial, text: bytes) -> None:
    if not port.read_until(text).endswith(text):
        raise TimeoutError(f"the board did not print {text!r}")
