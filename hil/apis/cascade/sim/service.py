"""The EP's side: a service, and its session with one RC."""

from dataclasses import dataclass

from hil.apis.cascade.names import Err
from hil.apis.cascade.sim.fabric import Fabric
from hil.sim.process import Blocked, SimProcess
from hil.sim.refusal import Refusal, require

ANSWER_TIMEOUT = 3.0


@dataclass(frozen=True)
class Settings:
    threads: int = 2
    threshold: int = 30
    period: float = 1.0


class Service:
    def __init__(self, fabric: Fabric, process: SimProcess, settings: Settings) -> None:
        self.fabric, self.process, self.settings = fabric, process, settings
        self.memory = fabric.memory(process.board)
        self.session: Session | None = None
        self.run_call = Blocked()
        fabric.services[process.board] = self
        process.threads += settings.threads
        process.open_files += 1

    def is_free(self) -> bool:
        return self.process.running and self.session is None

    def accept(self, rc: SimProcess, buffer_size: int) -> Session:
        session = Session(self, rc)
        if buffer_size:
            session.allocate(buffer_size, Err.NOMEM)
        self.session = session
        session.await_heartbeat()
        return session

    def drop(self, session: Session, why: Err) -> None:
        """End a session. `why` is what its RC is told from then on."""
        session.ended = session.ended or why
        while session.blocks:
            self.memory.free(session.blocks.pop())
        if self.session is session:
            self.session = None

    def stop(self) -> None:
        if self.fabric.services.get(self.process.board) is self:
            del self.fabric.services[self.process.board]
            if self.session:
                self.drop(self.session, Err.CONNECTION_FAIL)
            self.end_threads()

    def end_threads(self) -> None:
        self.process.threads -= self.settings.threads
        self.process.open_files -= 1


class Session:
    def __init__(self, service: Service, rc: SimProcess) -> None:
        self.service, self.rc = service, rc
        self.ended: Err | None = None
        self.blocks: list[int] = []
        self.missed = 0

    def allocate(self, size: int, shortage: Err) -> int:
        if (address := self.service.fabric.allocate(self.service.process.board, size)) is None:
            raise Refusal(shortage)
        self.blocks.append(address)
        return address

    def free(self, address: int) -> None:
        if address in self.blocks:
            self.blocks.remove(address)
            self.service.memory.free(address)

    def exchange(self) -> None:
        """One request from the RC, and its answer."""
        conditions, process = self.service.fabric.conditions, self.service.process
        require("link_down" not in conditions, Err.CONNECTION_FAIL)
        require("message_damage" not in conditions, Err.MISMATCH_MSG)
        answered = process.clock.wait_until(lambda: self.ended or process.running, ANSWER_TIMEOUT)
        if self.ended:
            raise Refusal(self.ended)
        require(answered, Err.TIMEOUT)

    def period(self) -> float:
        return self.service.settings.period

    def threshold(self) -> int:
        return self.service.settings.threshold

    def rc_beats(self) -> bool:
        return self.rc.running and "link_down" not in self.service.fabric.conditions

    def await_heartbeat(self) -> None:
        self.rc.clock.after(self.period(), self._count_heartbeat)

    def heard_heartbeat(self) -> None:
        self.missed = 0

    def _count_heartbeat(self) -> None:
        if self.ended:
            return
        if self.rc_beats():
            self.heard_heartbeat()
        elif self.service.process.running:
            self.missed += 1
        if self.missed > self.threshold():
            self.service.drop(self, Err.CONNECTION_TIMEOUT)
        else:
            self.await_heartbeat()
