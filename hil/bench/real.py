"""A bench of real boards, and its life cycle: bring up, attempt, recover."""

from contextlib import suppress
from functools import partial

from hil.bench import checks, identity, presence
from hil.bench.base import Purpose, Step, just_do
from hil.bench.faults import Faults
from hil.bench.hardware import Hardware
from hil.bench.install.installer import Installer
from hil.bench.install.notes import Notes
from hil.bench.install.plan import Plan
from hil.bench.recovery import revive
from hil.bench.restart import restart_and_log_in, switch_on
from hil.bench.watch import BoardWatch, look_at
from hil.board.parallel import on_each
from hil.board.real import RealBoard
from hil.config.load import Lab
from hil.errors import ConfigError, HilError, KernelPanic, LabError, LinkLost
from hil.verdict.judge import Recovery, Ruling

MAX_LOSSES_IN_A_ROW = 4
_TESTING = (Purpose.TESTS, Purpose.API_TESTS)


class RealBench(Hardware):
    def __init__(self, lab: Lab, name: str, via: str | None) -> None:
        """Where `lab` has no build, `${HIL_BUILD}` is the one that hil last installed on this bench."""
        self.installs_build = lab.build is not None
        """Whether bringing it up begins with an install."""
        self._last_good = None if lab.build else Notes(name, lab.take(name)).last_good()
        if self._last_good and lab.depends_on_build(name):
            lab = lab.with_build(self._last_good.build)
        super().__init__(lab, name, via)
        self.build = lab.build if self.installs_build else None
        self.needs_a_fresh_boot = False
        """Whether an install restarts it even if it has the build."""
        self.was_named = True
        """Whether the user asked for this very bench. If not, and all its boards are dark, they are left so."""
        self._watches = [BoardWatch(board, self.witness) for board in self.reachable]
        self._faults = Faults(self.config.faults, self.real_boards, lab.folder)
        self._purpose: Purpose | None = None
        self._losses_in_a_row = 0
        self._recovery = Recovery.NONE

    # Bring up

    def bring_up(self, purpose: Purpose, step: Step = just_do) -> None:
        """Raises what stops it, unless `step` catches that. It switches no power."""
        self._purpose = purpose
        is_built = self._prepare_host(step)
        if not step("lock", partial(self.lock.acquire, self.notify)):
            return
        self.via = "+".join(dict.fromkeys(board.via for board in self.reachable))
        for board in self.reachable:
            board.reconnects_itself = purpose is Purpose.SCRIPT
            if not is_built:
                board.uses_hub = False
        if self.installs_build:
            self.install()
        elif self._faults.left_on:
            step("faults", partial(self._faults.clear, self.notify, on_boards_too=False))  # one may bar the way in
        on_each(self.reachable, lambda board: step(f"{board.name} {board.via} login", partial(self.log_in, board)))
        self._provision(step, with_api=is_built and purpose is Purpose.API_TESTS)

    def plan_install(self) -> Plan:
        return Plan(self.lab, self.name, self.real_boards)

    def install(self, *, again: bool = False) -> None:
        """Put the lab's build on the boards, which must be locked. With `again`, even if they have it."""
        plan = self.plan_install()
        self._faults.clear(self.notify, on_boards_too=False)
        Installer(self).install(plan, again=again, needs_a_fresh_boot=self.needs_a_fresh_boot)

    def prepare_for_tests(self, purpose: Purpose) -> None:
        try:
            self.bring_up(purpose)
        except (LinkLost, KernelPanic) as error:
            self.note_what_is_known()
            never_answered = [board for board in self.reachable if not board.connections]
            can_switch = all(board.config.power for board in never_answered)
            may_switch = self.was_named or (can_switch and any(map(presence.shows_itself, self.reachable)))
            if isinstance(error, LinkLost) and never_answered == self.reachable and not may_switch:
                remedy = f"switch it on, or use --sim for the simulator; with --bench {self.name}, hil tries its power"
                self._give_up(LabError(f"no board of {self.name} answers: {error.board}: {error.cause}", remedy))
            elif can_switch:
                self.notify(str(error).splitlines()[0].rstrip(":"))
                self._recovery = Recovery.POWER_CYCLE if never_answered else Recovery.RECONNECT
                self.recover()
            else:
                self._give_up(error)
        except LabError as error:
            self._give_up(error)

    def _prepare_host(self, step: Step) -> bool:
        """A compiler's complaint comes before any board is touched."""
        if self._purpose is not Purpose.SCRIPT and not step("files on this host", partial(checks.files, self)):
            return False
        if self.toolchain and not step("compiler", partial(checks.compiler, self)):
            return False
        if self._purpose is Purpose.API_TESTS and self.makes_c_calls:
            return step("headers", partial(checks.headers, self)) and step(
                "libraries link", lambda: self.agent_build.program
            )
        return True

    def log_in(self, board: RealBoard) -> None:
        patience = board.config.boot_timeout
        waiting = f"{board.name} does not answer; waiting up to {patience:g} s in all, in case it is booting"
        board.connect(patience, partial(self.notify, waiting))
        if self._purpose in _TESTING:
            board.await_console(0)  # without it, a panic could go by as lab trouble
        presence.remember(self.lab, self.name)

    def _provision(self, step: Step = just_do, *, with_api: bool, in_a_test: bool = False) -> None:
        """After each login: what makes boards that are up into a bench that is ready."""
        up = [watch for watch in self._watches if watch.board.connections]
        if self._purpose in _TESTING:  # first, because setup loads the drivers
            on_each(up, lambda watch: step(f"{watch.board.name} kernel log", partial(self._start_watching, watch)))
        set_up: dict[BoardWatch, bool] = {}
        on_each(up, lambda watch: set_up.update({watch: step(f"{watch.board.name} setup", watch.board.run_setup)}))
        if self._faults.left_on and up == self._watches and not in_a_test:
            step("faults", partial(self._faults.clear, self.notify))
        if self._purpose is Purpose.SCRIPT:
            return
        ready = [watch for watch in up if set_up[watch]]
        if not self.identity and ready == self._watches:
            self._recognise_build()
        found = identity.of_boards([watch.board for watch in ready], self.config)
        for watch in ready if with_api else ():
            self._check_product(watch, step, found)
        if changed := [name for name, value in self.identity.items() if found.get(name, value) != value]:
            raise LabError(f"the bench is not the same as before: {', '.join(changed)} changed", "start a new run")
        self.identity = self.identity | found
        self.why_simulated = found.get(identity.SIMULATED_KEY, "")
        self.reset()
        self.observe()
        for watch in ready:
            if watch.loss:
                raise LinkLost(watch.loss.text)

    def _recognise_build(self) -> None:
        """A run that names no build is of the last one installed, as long as the boards show that they still run it."""
        if not (last_good := self._last_good):
            return
        with_steps = [board for board in self.real_boards.values() if board.config.install]
        if not all(Installer(self).has_build(board, last_good.fingerprints.get(board.name)) for board in with_steps):
            self.notes.add(f"the boards are not known to have {last_good.build.name}, the last build installed here")
        elif with_steps and self.lab.build and last_good.stamp != last_good.build.stamp():
            self.notes.add(f"the folder of {last_good.build.name} has changed since that build was installed")
        elif with_steps or self.lab.build:
            self.build = last_good.build

    def _check_product(self, watch: BoardWatch, step: Step, found: dict[str, str]) -> None:
        board = watch.board
        if board.role == "ep" and (board.config.service == "external" or not self.makes_c_calls):
            return
        if self.makes_c_calls and not step(f"{board.name} libraries", partial(checks.libraries, self, board, found)):
            return
        if self.makes_c_calls or not self.api.interface(self.config):
            step(f"{board.name} first call", partial(checks.first_call, self, board, watch.uptime))
        if board.role == "rc":
            step(f"{board.name} models", partial(checks.models, self, found))

    def _start_watching(self, watch: BoardWatch) -> str:
        watch.start()
        if watch.reads_kernel_log or watch.board.console:
            return "read after each test" if watch.reads_kernel_log else "read on the console"
        note = f"the kernel log of {watch.board.name} cannot be read, so an oops there would go unnoticed"
        self.notes.add(note)
        return f"{note}; log in as root, or add serial"

    # Attempt

    def begin_attempt(self) -> None:
        self.recover()
        super().begin_attempt()
        for watch in self._watches:
            watch.begin_attempt()

    def observe(self) -> None:
        self.stood_still()
        super().observe()
        if any(watch.loss for watch in self._watches):
            self.reset()  # or the fixtures' clean-up would wait for the lost board, call by call

    def stood_still(self) -> float:
        return 0 if self.down else look_at([watch for watch in self._watches if watch.has_started])

    def diagnose(self) -> None:
        if not self.down:
            on_each([watch for watch in self._watches if watch.loss], BoardWatch.diagnose)

    def note_what_is_known(self) -> None:
        for watch in self._watches:
            if watch.has_started:
                watch.report_kernel(has_asked=False)
        super().note_what_is_known()

    def end_attempt(self, ruling: Ruling) -> None:
        was_lost = any(watch.loss for watch in self._watches) and ruling.recovery is Recovery.RECONNECT
        self._losses_in_a_row = self._losses_in_a_row + 1 if was_lost else 0
        self._recovery = ruling.recovery
        super().end_attempt(ruling)

    # Recover

    def recover(self) -> None:
        recovery, self._recovery = self._recovery, Recovery.NONE
        if self.down:
            return
        try:
            if recovery is Recovery.NONE:
                self._faults.clear(self.notify)
                return
            self.reset()
            self.state.clear()
            self._faults.clear(self.notify, on_boards_too=False)
            boards = list(self.real_boards.values())
            revive(boards, self._watches, self.notify, power_cycle=recovery is Recovery.POWER_CYCLE)
            presence.remember(self.lab, self.name)
            if self._losses_in_a_row > MAX_LOSSES_IN_A_ROW:
                raise LabError(f"a board was lost {self._losses_in_a_row} times in a row", "check its power and cables")
            self._provision(with_api=self._purpose is Purpose.API_TESTS)
        except (HilError, KernelPanic) as error:
            if isinstance(error, ConfigError) and not self.identity:
                raise
            self._give_up(LabError(f"the bench {self.name} could not be recovered: {error}"))

    def _give_up(self, error: Exception) -> None:
        self.observe()  # the kernel may know why
        self.down = error if isinstance(error, LabError) else LabError(str(error))
        for watch in self._watches:
            watch.report_boot()

    def close(self) -> None:
        try:
            if self._purpose and self.lock.is_held:
                for board in self.reachable:
                    board.reconnects_itself = True  # an interrupt may have cost it its link
                with suppress(HilError):
                    self._faults.clear(self.notify, on_boards_too=not self.down)
            if self._purpose in _TESTING or self.installs_build:
                switch_on(list(self.real_boards.values()))
            with suppress(LabError):
                on_each(self.real_boards.values(), RealBoard.close)
        finally:
            self.lock.release()

    def _restart(self) -> None:
        on_each(self.reachable, RealBoard.flush_to_disk)
        restart_and_log_in(list(self.real_boards.values()))
        self._provision(with_api=self._purpose is Purpose.API_TESTS, in_a_test=True)

    def _switch_fault(self, name: str, *, on: bool) -> None:
        if on:
            self._faults.start(name)
        else:
            self._faults.stop(name)
