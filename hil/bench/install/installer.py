"""Install a build unless the boards have it, boot it, and put the last good one back if it does not boot."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hil.bench.hardware import Hardware
from hil.bench.install.notes import Installed, LastGood, Notes
from hil.bench.install.plan import Plan
from hil.bench.install.steps import DidNotBoot, Steps
from hil.bench.restart import restart_and_log_in
from hil.board.parallel import on_each
from hil.board.real import RealBoard
from hil.config.written import without_values
from hil.errors import BuildFailed, ConfigError, HilError, KernelPanic, LabError, LinkLost, Stuck, StuckInLoader
from hil.verdict.boot import BootFailure, LastGoodBuild, blame_for
from hil.verdict.parties import Party

_WHAT_IT_RUNS = "uname -rv;exec cat /etc/os-release /etc/version 2>/dev/null"
_LONGEST_ANSWER = 4000
_BRIEF_LOGIN_TIME = 3.0


class Installer:
    def __init__(self, bench: Hardware) -> None:
        self._bench, self._notify = bench, bench.notify
        self._boards = list(bench.real_boards.values())
        self._notes = Notes(bench.name, bench.config)
        self._has_touched_boards = False

    def install(self, plan: Plan, *, again: bool, needs_a_fresh_boot: bool) -> None:
        """Raises BuildFailed, ConfigError, or a LabError that no recovery can cure."""
        name, last_good = plan.build.name, self._notes.last_good()
        with self._taking_over():
            try:
                self._put_on(plan, again=again)
                if needs_a_fresh_boot and not self._has_touched_boards and self._may_restart():
                    restart_and_log_in(self._boards)
            except DidNotBoot as failure:
                raise self._go_back(plan, failure.error, last_good) from failure.error
            except (LabError, KernelPanic) as error:
                raise LabError(f"the build {name} could not be installed: {error}") from error
        self._note_as_last_good(plan)

    def has_build(self, board: RealBoard, fingerprint: str | None) -> bool:
        """Whether that install was the last on it, and it still says of its firmware what it said then."""
        if not (note := self._notes.installed(board.name)) or note.fingerprint != fingerprint:
            return False
        return not board.config.has_login or (board.state.is_up and note.answers.items() <= _answers(board).items())

    def _may_restart(self) -> bool:
        """Boards with neither install steps nor power switches may be machines that nobody wants restarted."""
        configs = [board.config for board in self._boards]
        return any(each.install for each in configs) or all(each.power for each in configs if each.has_login)

    @contextmanager
    def _taking_over(self) -> Iterator[None]:
        """hil's hub would take long to reach a console after each boot, and `setup` belongs to the run."""
        before = [(board, board.uses_hub, board.reconnects_itself) for board in self._boards]
        try:
            for board in self._boards:
                board.uses_hub = board.reconnects_itself = False
                with suppress(LinkLost):  # its adapter may have power only while the board has
                    board.open_console()
            yield
        finally:
            for board, uses_hub, reconnects_itself in before:
                board.uses_hub, board.reconnects_itself, board.is_reflashed = uses_hub, reconnects_itself, False
                if self._has_touched_boards:
                    board.console_log.take_sightings()  # they are of other firmware, or have been judged here
                if loader := board.loader_at_prompt:
                    with suppress(HilError):
                        loader.boot()

    def _put_on(self, plan: Plan, *, again: bool = False) -> None:
        stale = list(plan.steps) if again else self._without(plan)
        if not stale:
            if plan.steps:
                self._notify(f"The boards have the build {plan.build.name} already.")
            return
        self._notify(f"Installing the build {plan.build.name} on {', '.join(board.name for board in stale)}.")
        self._has_touched_boards, begun, stop = True, time.monotonic(), threading.Event()
        on_each([board for board in stale if all(step.host for step in plan.steps[board])], _learn_boot_id)
        before = {board: self._notes.installed(board.name) for board in stale}
        jobs = [Steps(board, plan, self._notify, stop) for board in stale]
        for board in stale:
            self._notes.note_installed(board.name, Installed())
            board.is_reflashed = True
            board.uses_hub = any(step.put for step in plan.steps[board])
        for phase in (Steps.prepare, Steps.carry_out):
            on_each(jobs, phase, on_interrupt=stop.set)
        for board in stale:
            board.uses_hub = False
        self._boot(plan)
        on_each(stale, lambda board: self._note_install(board, plan, before[board]))
        self._notify(f"The build {plan.build.name} is installed, and has booted ({time.monotonic() - begun:.0f} s).")

    def _without(self, plan: Plan) -> list[RealBoard]:
        """The boards that are not known to run this build. One that hil did not flash last gives other answers."""
        notes = {board: self._notes.installed(board.name) for board in plan.steps}
        noted = [board for board, note in notes.items() if note and note.fingerprint == plan.fingerprints[board]]
        with_login = [board for board in noted if board.config.has_login]
        try:
            on_each(with_login, RealBoard.reach)
        except LinkLost, KernelPanic:
            if len(noted) == len(plan.steps) and all(board.state.is_up or board.config.power for board in with_login):
                self._notify("Restarting the bench, to see which build it has.")
                with suppress(LinkLost, KernelPanic):
                    restart_and_log_in(self._boards)
        return [board for board in plan.steps if not self.has_build(board, plan.fingerprints[board])]

    def _boot(self, plan: Plan) -> None:
        """Silence gets a second restart where there is a switch, so that a passing fault of the lab fails no build."""
        unswitched = [board for board in self._boards if board.config.has_login and not board.config.power]
        try:
            on_each([each for each in unswitched if not each.loader_at_prompt], RealBoard.reach)
        except (LinkLost, KernelPanic) as error:
            steps = plan.steps.get(self._bench.real_boards[error.board])
            if steps and not (steps[-1].board or steps[-1].put):  # a flashing tool, or the loader, has restarted it
                raise DidNotBoot(error) from error
            raise
        self._notify("Restarting the bench.")
        try:
            self._restart()
        except DidNotBoot as failure:
            board = self._bench.real_boards[failure.error.board]
            if isinstance(failure.error, KernelPanic | Stuck) or not board.config.power:
                raise
            self._notify(f"{board.name} has not come up. Restarting the bench once more.")
            self._restart()
            self._bench.notes.add(f"{board.name} came up with the build {plan.build.name} only at the second try")

    def _restart(self) -> None:
        try:
            restart_and_log_in(self._boards)
            for board in self._boards:
                board.check_no_panic()  # after one, a watchdog may have started the other slot's firmware
        except (LinkLost, KernelPanic) as error:
            raise DidNotBoot(error) from error

    def _note_install(self, board: RealBoard, plan: Plan, before: Installed | None) -> None:
        answers = _answers(board)
        self._notes.note_installed(board.name, Installed(fingerprint=plan.fingerprints[board], answers=answers))
        if version := answers.get("version"):
            self._notify(f"{board.name}: {version.splitlines()[0]}")
        if version and before and before.fingerprint != plan.fingerprints[board] and before.answers == answers:
            self._bench.notes.add(note := f"{board.name} reports the same version as before the install")
            self._notify(f"Note: {note}. If it should not, check that the steps write where the board boots from.")

    def _note_as_last_good(self, plan: Plan) -> None:
        fingerprints = {board.name: fingerprint for board, fingerprint in plan.fingerprints.items()}
        self._notes.note_last_good(
            LastGood(folder=str(plan.build.folder), stamp=plan.build.stamp(), fingerprints=fingerprints)
        )

    def _go_back(self, plan: Plan, error: LinkLost | KernelPanic, last_good: LastGood | None) -> Exception:
        """Returns the error that tells the verdict."""
        # The words of a board on which nothing was installed prove nothing by themselves.
        was_written_to = self._bench.real_boards[error.board] in plan.steps
        failure, text = _kind_of(error) if was_written_to else BootFailure.SILENCE, self._with_console_text(error)
        has_booted = failure is BootFailure.SILENCE and self._bench.real_boards[error.board].state.has_finished_booting
        symptom = "boots to a login prompt, but lets no login through" if has_booted else "does not boot"
        self._notify(f"The build {plan.build.name} {symptom}.")
        outcome, remark = self._put_back(plan, error.board, last_good)
        if blame_for(failure, outcome) is Party.PRODUCT:
            return BuildFailed(f"the build {plan.build.name} {symptom}: {text}\n  {remark}")
        cause = f"the bench did not come up with the build {plan.build.name}, which may not be at fault: {text}"
        return LabError(f"{cause}\n  {remark}", "check the boards and the install's steps with a build that is sound")

    def _put_back(self, failed: Plan, dead_board: str, last_good: LastGood | None) -> tuple[LastGoodBuild, str]:
        if not last_good:
            return LastGoodBuild.UNKNOWN, "No earlier build is known to have booted here, so none was put back."
        build, bench = last_good.build, self._bench
        if build == failed.build:
            return LastGoodBuild.UNKNOWN, "The last build that booted was in the same folder, so none was put back."
        cannot = f"The last good build, {build.name}, cannot be put back"
        if not build.folder.is_dir():
            return LastGoodBuild.CANNOT_BE_PUT_BACK, f"{cannot}: its folder has gone."
        try:
            plan = Plan(bench.lab.with_build(build), bench.name, bench.real_boards)
            if plan.needs_it_to_boot(bench.real_boards[dead_board]):
                return LastGoodBuild.CANNOT_BE_PUT_BACK, f"{cannot}: the steps of {dead_board} need it to boot."
            self._put_on(plan)
        except DidNotBoot as failure:
            why = self._with_console_text(failure.error)
            return LastGoodBuild.DOES_NOT_BOOT, f"The last good build, {build.name}, does not boot either: {why}"
        except (LabError, ConfigError, KernelPanic) as error:
            return LastGoodBuild.CANNOT_BE_PUT_BACK, f"{cannot}: {error}"
        self._note_as_last_good(plan)
        return LastGoodBuild.BOOTS, f"The last good build, {build.name}, is back, and boots."

    def _with_console_text(self, error: LinkLost | KernelPanic) -> str:
        if isinstance(error, KernelPanic):
            return str(error)
        console, text = self._bench.real_boards[error.board].console, f"{error.board}: {error.cause}"
        return f"{text}\n  Its console last showed:\n{console.last_text()}" if console and "\n" not in text else text


def _learn_boot_id(board: RealBoard) -> None:
    """Only that can show later that it has restarted. A board that needs the build to boot is not waited for."""
    if board.config.has_login and not (board.boot_id or board.is_off or board.state.is_starting):
        with suppress(LabError, KernelPanic):
            board.connect(_BRIEF_LOGIN_TIME)


def _answers(board: RealBoard) -> dict[str, str]:
    """A `version` that needs the board's `setup` says nothing yet."""
    if not board.config.has_login:
        return {}
    answers = {"system": board.run_unlogged(_WHAT_IT_RUNS).stdout[:_LONGEST_ANSWER]}
    if board.config.version and (done := board.try_listed(board.config.version)).returncode == 0:
        answers["version"] = without_values(done.stdout, board.config.version).strip()[:_LONGEST_ANSWER]
    return {question: answer for question, answer in answers.items() if answer}


def _kind_of(error: LinkLost | KernelPanic) -> BootFailure:
    if isinstance(error, KernelPanic):
        return BootFailure.PANIC
    return BootFailure.REJECTED if isinstance(error, StuckInLoader) else BootFailure.SILENCE
