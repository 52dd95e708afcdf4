"""Heartbeats cannot be watched, only provoked: by silencing the RC, in a trial with a service of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hil.apis.cascade import Cascade, CascadeError
from hil.apis.cascade.codes import DISCONNECTED
from hil.bench.model import Model
from hil.errors import LabError, ProductFailure, WrongData
from hil.suites.cascade.checks import longest_wait
from hil.suites.cascade.timing import BRISK, STRICT, Heartbeat

BUSY_BOARD = 0.25
"""A trial does not count if a board stood still for this many seconds."""
MOST_TRIALS = 16
TRIALS_AFTER_DOUBT = 5
"""One undisturbed bad trial may be noise that hil cannot see. It takes so many good ones to believe that."""
SCALES = (1, 10, 50)


class Trial:
    def __init__(self, cascade: Cascade, model: Model, beat: Heartbeat) -> None:
        self.application, self.beat, self._model = cascade.another(), beat, model
        self.silences: list[float] = []
        """The most that each can have lasted."""
        self.has_overrun = False

    def connect(self) -> None:
        self.channel = self.application.open(self._model)
        self.tensors = self.application.tensors(self.channel)

    def pause(self, seconds: float) -> None:
        self.silences.append(longest := _silence(self.application, seconds))
        self.has_overrun |= seconds < self.beat.longest_forgiven < longest

    def fall_silent(self, seconds: float, *, is_forgiven: bool) -> None:
        """Then check that the RC is still connected, or that it is not."""
        self.pause(seconds)
        if is_forgiven:
            self.expect_connected()
        else:
            with self.application.refuses(DISCONNECTED, "after a long silence"):
                self.application.invoke(self.channel, self.tensors, timeout=longest_wait(self.application, self._model))

    @contextmanager
    def beside_another_client(self) -> Iterator[None]:
        """If the firmware admits two. The other one's heartbeats must count for it alone, and keep it connected."""
        if "rc_silent" in self.application.bench.config.faults:  # that would silence both
            yield
            return
        other = Trial(self.application, self._model, self.beat)
        with self.application.may_refuse("a second client") as attempt:
            other.connect()
        yield
        if attempt.accepted:
            other.expect_connected()
            other.application.process.kill()

    def expect_connected(self) -> None:
        self.tensors.clear_outputs()
        self.application.invoke(self.channel, self.tensors)
        self.tensors.expect_right()


def run_trials(
    cascade: Cascade,
    model: Model,
    beat: Heartbeat,
    provoke: Callable[[Trial], object],
    *,
    starts: int = 1,
    after: Heartbeat | None = None,
) -> Trial:
    """One for each of so many starts of the service, in a row. Fails once two undisturbed trials have.

    With `after`, the service's process has first served with that setting.
    """
    bench, wanted, is_in_doubt = cascade.bench, starts, False
    for _ in range(MOST_TRIALS):
        _serve(cascade, beat, after)
        trial = Trial(cascade, model, beat)
        bench.stood_still()
        try:
            trial.connect()
            provoke(trial)
        except WrongData:
            raise
        except ProductFailure as failure:
            is_undisturbed = not trial.has_overrun and bench.stood_still() < BUSY_BOARD
            if (is_undisturbed and is_in_doubt) or trial.application.process.ended:
                silences = [round(each, 2) for each in trial.silences]
                failure.add_note(f"  with heartbeats of {beat}, after silences of {silences} s")
                raise
            if is_undisturbed:
                wanted, is_in_doubt = TRIALS_AFTER_DOUBT, True
        else:
            wanted -= 1
        cascade.services.check()
        if not wanted:
            return trial
        trial.application.process.kill()
    raise LabError(f"the boards were too busy to time heartbeats in {MOST_TRIALS} trials", "run this on an idle bench")


def brisk_heartbeats(cascade: Cascade, model: Model) -> Heartbeat:
    return BRISK.slowed(scale_of(cascade, model))


def scale_of(cascade: Cascade, model: Model) -> int:
    """An RC need not take its pace from the EP, so this finds a period that it can keep. If none, the tests say why."""
    state = cascade.bench.state
    if "heartbeat scale" not in state:
        kept = (scale for scale in SCALES if any(_stays_connected(cascade, model, scale) for _ in range(3)))
        state["heartbeat scale"] = next(kept, SCALES[0])
    cascade.bench.covered(
        "shortest heartbeat period that the RC keeps", f"{BRISK.period_ms * state['heartbeat scale']} ms"
    )
    return int(state["heartbeat scale"])


def _stays_connected(cascade: Cascade, model: Model, scale: int) -> bool:
    beat, is_connected = STRICT.slowed(scale), False
    trial = Trial(cascade, model, beat)
    with suppress(CascadeError):
        cascade.services.serve(beat.config)
        trial.connect()
        cascade.bench.clock.sleep(3 * (beat.limit + beat.period))  # two beats could be luck
        trial.application.invoke(trial.channel, trial.tensors)
        is_connected = True
    trial.application.process.kill()
    return is_connected


def _serve(cascade: Cascade, beat: Heartbeat, after: Heartbeat | None) -> None:
    services = cascade.services.serve((after or beat).config)
    if after:
        for service in services:
            service.stop()
            service.run(beat.config)
        cascade.services.await_ready()


def _silence(application: Cascade, seconds: float) -> float:
    """Returns the most that it can have lasted."""
    bench = application.bench
    if "rc_silent" not in bench.config.faults:
        return application.process.pause_for(seconds)
    begun = bench.clock.now()
    with bench.fault("rc_silent"):
        bench.clock.sleep(seconds)
    return bench.clock.now() - begun
