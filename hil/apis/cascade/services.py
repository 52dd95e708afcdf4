"""The service on each EP. It is kept from test to test, unless a test touched it or did not pass."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from hil.agent.base import Crashed
from hil.agent.operations import AsUsual, Call
from hil.agent.pending import PendingCall
from hil.apis.cascade.codes import NO_LINK, CascadeError
from hil.apis.cascade.library import Library
from hil.apis.cascade.names import SERVICE_CONFIG, Err
from hil.bench.base import Bench
from hil.board.base import Board
from hil.board.process import Process, describe_exit
from hil.errors import LabError, ProductFailure, Unsupported
from hil.text import last_lines

_FAILED_STARTS = 3  # after so many in a row, the later tests get the same answer without the wait
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class ServiceLeft(LabError):
    """The user's service program exited with status 0 instead of serving."""


class Service:
    def __init__(self, bench: Bench, board: Board) -> None:
        self._bench, self.board = bench, board
        self.process: Process | None = None
        self.library: Library | None = None
        """Set when hil's agent serves."""
        self.call: PendingCall | None = None
        """RunService, which may or may not block."""

    def load(self) -> Library:
        """A fresh process on the EP that does not serve yet."""
        self.end()
        self.library = Library(self._bench, self.board, "service")
        self._bench.kept.append(process := self.library.process)
        self.process = process
        return self.library

    def run(self, config: Mapping[str, Any] | None) -> None:
        """Call RunService in the process that is there, or in a new one. None is a NULL configuration."""
        library = self.library or self.load()
        self.call = library.start("RunService", None if config is None else library.argument(SERVICE_CONFIG, **config))

    def run_program(self, *arguments: str) -> None:
        self.end()
        self.process = self._bench.start_program(self.board, "service", *arguments)
        self._bench.kept.append(self.process)

    def stop(self) -> None:
        """Call StopService. A RunService that blocked must then return."""
        assert self.library and self.call
        self.library.call("StopService")
        self.library.finish(self.call)
        self.call = None

    def kill(self) -> None:
        if self.process:
            self.process.kill()
        self.process = self.library = self.call = None

    def end(self) -> None:
        """Give a program the chance to release its hardware."""
        if self.process and not self.library and self.process in self.board.processes:
            self.process.stop()
        if self.process in self.board.processes:
            self.kill()
        self.process = self.library = self.call = None

    def check(self) -> None:
        """Raise if the service has died, or RunService has failed."""
        if self.process not in self.board.processes:
            return
        if self.library and self.call:
            if not self.call.returned_within(0):
                return  # asking would have raised if the process had died
            self.library.finish(self.call)
        if not self.process or (status := self.process.returncode) is None:
            return
        cause = (
            f"the service on {self.board.name} {describe_exit(status)}. It printed:\n{last_lines(self.process.log, 5)}"
        )
        if self.library:
            raise Crashed(cause)
        self._bench.check_started(self.board, "service", self.process)
        if status:
            raise Crashed(cause)
        raise ServiceLeft(cause, "the example service only works where RunService blocks; use service: agent")


class Services:
    def __init__(self, bench: Bench, probe: Callable[[], Callable[[], object]]) -> None:
        """`probe` makes a function that raises CascadeError until the RC can create a device."""
        self._bench, self._probe = bench, probe
        self.all = [Service(bench, board) for board in bench.eps if board.config.service != "external"]
        self.disturbed = True
        """Whether they need starting afresh for the next test."""
        self.failure: ProductFailure | None = None
        """Why the usual start failed. It is raised in the tests that need a service, and only there."""
        self._failures: list[ProductFailure] = []
        self._restarts: list[int] = []

    def provide(self) -> None:
        """Have every EP served as boards.yaml says."""
        self._restarts = [each.board.restarts for each in self.all]
        if len(self._failures) >= _FAILED_STARTS:
            self.failure = self._failures[-1]
            return
        if not self._bench.eps or not (
            self.disturbed or any(each.process not in each.board.processes for each in self.all)
        ):
            return
        try:
            for service in self.all:
                service.end()
                if service.board.config.service == "program":
                    service.run_program()
                else:
                    service.run(None)
            self.await_ready()
        except ProductFailure as failure:
            self._failures.append(failure)
            self.failure = failure
            for service in self.all:
                service.end()
        else:
            self._failures, self.disturbed = [], False
            self._bench.journal.record(AsUsual(None))

    def provide_after_restarts(self) -> None:
        """If the test has restarted an EP, which took its service with it."""
        restarted = [
            each.board.name
            for each, restarts in zip(self.all, self._restarts, strict=True)
            if each.board.restarts != restarts and each.process and each.process not in each.board.processes
        ]
        if not restarted or any(board.is_off for board in self._bench.eps):
            return
        self.provide()
        if failure := self.failure:
            self.failure = None
            cause = f"{restarted[0]} has restarted without the RC, which may find its cards only as it boots: {failure}"
            raise LabError(cause, "restart both, with bench.reboot()")

    def take(self) -> list[Service]:
        """For a test that pauses, kills or replaces them."""
        if not self.all or len(self.all) < len(self._bench.eps):
            raise Unsupported("this test controls the service on every EP", "list EPs whose service is not external")
        self.disturbed = True
        return self.all

    def take_for_agent(self) -> list[Service]:
        """For a test that calls the service's own functions. Whatever served before has ended."""
        if any(board.config.service != "agent" for board in self._bench.eps):
            raise Unsupported("this test calls RunService itself", "give every EP service: agent")
        for service in self.take():
            service.end()
        self.failure = None
        return self.all

    def serve(self, config: Mapping[str, Any] | None) -> list[Service]:
        """Serve every EP anew with this configuration, and wait until the RC can connect."""
        for service in self.take_for_agent():
            service.run(config)
        self.await_ready()
        return self.all

    def check(self) -> None:
        for service in self.all:
            service.check()

    def patiently(self, create_device: Callable[[], Call], busy: Collection[Err]) -> Call:
        """An EP may need seconds after its last client. Until `ready_timeout`, these codes mean to try again."""
        clock, pause = self._bench.clock, _FIRST_PAUSE
        deadline = clock.now() + self._bench.config.ready_timeout
        while True:
            try:
                return create_device()
            except CascadeError as refusal:
                if refusal.code not in busy or clock.now() > deadline:
                    raise
                refusal.call.was_refused = True
            self.check()
            clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def await_ready(self, timeout: float | None = None) -> None:
        connect, refusals = self._probe(), []

        def ready() -> bool:
            try:
                connect()
            except CascadeError as refusal:
                refusals.append(refusal)
                self.check()
                return False
            return True

        timeout = timeout or self._bench.config.ready_timeout
        if self._bench.clock.wait_until(ready, timeout):
            self.failure = None
            return
        cause = f"the RC could not create a device for {timeout:g} s"
        if len(self.all) < len(self._bench.eps) and refusals[-1].code in NO_LINK:
            raise LabError(f"{cause}: {refusals[-1].call.result}", "start the external service on each EP")
        for refusal in refusals[:-1]:
            refusal.call.was_refused = True
        failure = ProductFailure(f"{cause} after the services had started: {refusals[-1]}")
        failure.claim = refusals[-1].claim
        raise failure
