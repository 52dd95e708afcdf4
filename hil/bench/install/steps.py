"""Carry out one board's install steps."""

import re
import threading
import time
from collections.abc import Callable, Sequence

from hil.bench.install.plan import Plan
from hil.board import listed
from hil.board.boot_loader import enter_loader
from hil.board.host import HostCommandFailed, run_on_host
from hil.board.real import RealBoard
from hil.config.build import BUILD_VARIABLE
from hil.config.schema import InstallStep
from hil.config.written import Expanded, as_written, variables_of, without_values
from hil.errors import ConfigError, KernelPanic, LabError, LinkLost
from hil.text import last_lines
from hil.transport.board_state import Event
from hil.transport.loader import LoaderCommand

LOADER_SILENCE = 120
"""Seconds for which a loader's step with no timeout of its own may print nothing, as while it erases flash."""
_NOT_FOUND = (126, 127)
_ENDS_IN_A_REBOOT = re.compile(r"(^|[;&\n])\s*(/sbin/)?reboot( -\w+)*\s*$")
_ENDS_IN_A_RESET = re.compile(r"(^|[;&])\s*reset$")
_USUAL_BOOTS = ("boot", "run bootcmd")


class DidNotBoot(Exception):
    """A board did not come up with what had just been installed."""

    def __init__(self, error: LinkLost | KernelPanic) -> None:
        self.error = error


class Steps:
    def __init__(self, board: RealBoard, plan: Plan, notify: Callable[[str], object], stop: threading.Event) -> None:
        self.board, self._plan, self._notify, self._stop = board, plan, notify, stop
        self._steps = plan.steps[board]
        self._preparations = plan.preparations(board)
        self._is_under_way = False
        self._boot_id: str | None = None
        """Of the boot in which the next step must run, because the last may have left something in memory."""

    def prepare(self) -> None:
        """The steps for the host that come before all others."""
        self._run_all(range(self._preparations))
        self._plan.check_files(self.board, done=self._preparations)

    def carry_out(self) -> None:
        """The rest. They start again, once, if the board is lost meanwhile."""
        rest = range(self._preparations, len(self._steps))
        try:
            self._run_all(rest)
        except LinkLost as loss:
            if not self._is_under_way or self._stop.is_set():
                raise
            self._notify(f"{loss.board}: {loss.cause}\n{self.board.name}: starting its steps again")
            self.board.loader = None
            self._run_all(rest)

    def _run_all(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if self._stop.is_set():
                raise LabError("the install was interrupted", board=self.board.name)
            step, later = self._steps[number], self._steps[number + 1 :]
            self._notify(f"{self.board.name}: step {number + 1} of {len(self._steps)}: {_title(step)}")
            output = self._run(step, is_last_on_board=all(each.host for each in later))
            if step.expect and step.expect not in output:
                shown = last_lines(without_values(output, step.command))
                cause = f"`{as_written(step.command)}` did not print '{step.expect}':\n{shown}"
                raise LabError(cause, "check its output, and the step's expect", board=self.board.name)

    def _run(self, step: InstallStep, *, is_last_on_board: bool) -> str:
        """Returns its output."""
        board, timeout = self.board, step.timeout or listed.TIMEOUT
        boot_id, self._boot_id = self._boot_id, None
        if step.loader:
            return self._run_in_loader(step, is_last_on_board=is_last_on_board)
        command = _ending_at_a_failure(step.command)
        if step.host:
            return self._run_on_host(command, timeout)
        self._reach()
        if boot_id not in (None, board.boot_id):
            raise LinkLost("it has restarted between two steps", "check its power", board=board.name)
        self._is_under_way, output = True, ""
        if step.put:
            board.put(step.put.file, step.put.to)
        elif step.reboots or _ENDS_IN_A_REBOOT.search(step.command):
            return self._run_to_a_reboot(command, timeout)
        else:
            output = self._run_on_board(command, timeout)
        board.run("sync", listed.TIMEOUT, check=True)  # what comes next may cut the power
        self._boot_id = board.boot_id
        return output

    def _run_on_host(self, command: str, timeout: float) -> str:
        plan, name = self._plan, self.board.name
        try:
            return run_on_host(
                command, plan.folder, "install", name, timeout, {BUILD_VARIABLE: str(plan.build.folder)}, self._stop
            )
        except HostCommandFailed as failure:
            if failure.status in _NOT_FOUND:
                raise ConfigError(failure.cause, "install that program, or correct the step", board=name) from failure
            raise

    def _run_on_board(self, command: str, timeout: float) -> str:
        done = self.board.try_listed(command, timeout)
        if done.returncode in _NOT_FOUND:
            shown = last_lines(without_values(done.stdout, command))
            cause = f"`{as_written(command)}` needs a program that the board lacks:\n{shown}"
            raise ConfigError(cause, "correct that step", board=self.board.name)
        listed.require_success(self.board.name, command, done, "try it with `hil exec`")
        return done.stdout

    def _run_to_a_reboot(self, command: str, timeout: float) -> str:
        """The board may go on writing its flash long after the connection has ended, so nothing may switch it."""
        output = ""
        with self.board.rebooting():
            done = self.board.try_listed(command, timeout)
            if done.returncode < 128:  # else the shutdown has ended it
                listed.require_success(self.board.name, command, done, "try it with `hil exec`")
            output = done.stdout
        try:
            self.board.connect(timeout)
        except (LinkLost, KernelPanic) as error:
            raise DidNotBoot(error) from error
        return output

    def _run_in_loader(self, step: InstallStep, *, is_last_on_board: bool) -> str:
        board, command, self._is_under_way = self.board, step.command, True
        loader = board.loader_at_prompt or enter_loader(board)
        board.log.write(f"loader: {as_written(command)}")
        begun, line = time.monotonic(), command.strip()
        waits = (step.timeout or listed.TIMEOUT, step.timeout or LOADER_SILENCE)
        resets = step.reboots or bool(_ENDS_IN_A_RESET.search(line))
        output = loader.run(LoaderCommand(line, as_written(command).strip(), *waits, step.expect, resets))
        has_started_a_kernel = board.state.last_seen(Event.KERNEL_STARTED) > begun and not resets
        if has_started_a_kernel and is_last_on_board and line not in _USUAL_BOOTS:
            raise ConfigError(
                f"`{as_written(command)}` has started a kernel, which the restart after the last step would discard",
                "end with a step that puts the build where the board boots from by itself",
                board=board.name,
            )
        return output

    def _reach(self) -> None:
        board, config = self.board, self.board.config
        try:
            board.reach(config.boot_timeout if self._is_under_way else 0)  # it may still be writing its flash
        except LinkLost, KernelPanic:
            if not config.power:
                raise
            self._notify(f"{board.name} does not answer, so hil power-cycles it")
            board.power("cycle")
            board.connect(config.boot_timeout)


def _ending_at_a_failure(command: str) -> str:
    """Or only the last command of a step would count."""
    return Expanded.of(f"set -e;{command}", as_written(command), variables_of(command))


def _title(step: InstallStep) -> str:
    if step.put:
        return f"put {step.put.file.name} to {step.put.to}"
    where = "host" if step.host else "loader" if step.loader else "board"
    return f"{where}: {as_written(step.command).strip().partition(chr(10))[0]}"
