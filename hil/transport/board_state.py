"""The one state that a board is in, and every way in which it can change."""

import threading
import time
from enum import Enum, auto


class State(Enum):
    OFF = auto()
    GOING_DOWN = auto()
    """It is rebooting, and the boot loader's countdown may begin at any moment."""
    BOOT_LOADER = auto()
    """Any key could stop the boot."""
    BOOTING = auto()
    UP = auto()
    LOST = auto()
    """It does not answer, or has not been asked yet."""


class Event(Enum):
    SWITCHED_OFF = auto()
    SWITCHED_ON = auto()
    REBOOTED = auto()
    LOADER_SPOKE = auto()
    KERNEL_STARTED = auto()
    LOGIN_PROMPT = auto()
    ANSWERED = auto()
    PANICKED = auto()
    LINK_LOST = auto()


_POWERED = (State.GOING_DOWN, State.BOOT_LOADER, State.BOOTING, State.UP, State.LOST)
# An event leaves a board in any state that is not listed here as it is. Text that arrives from a board
# that is off was printed before it went off.
TRANSITIONS: dict[Event, tuple[tuple[State, ...], State]] = {
    Event.SWITCHED_OFF: (_POWERED, State.OFF),
    Event.SWITCHED_ON: ((State.OFF, State.LOST), State.BOOT_LOADER),
    Event.REBOOTED: (_POWERED, State.GOING_DOWN),
    Event.LOADER_SPOKE: (_POWERED, State.BOOT_LOADER),
    Event.KERNEL_STARTED: (_POWERED, State.BOOTING),
    Event.LOGIN_PROMPT: ((State.GOING_DOWN, State.BOOT_LOADER), State.BOOTING),
    Event.ANSWERED: (tuple(State), State.UP),
    Event.PANICKED: (_POWERED, State.LOST),
    Event.LINK_LOST: ((State.UP,), State.LOST),
}


class BoardState:
    """The console's thread and the board's users all report their events here."""

    def __init__(self) -> None:
        self.current = State.LOST
        self.since = 0.0
        """When an event last put it in this state."""
        self._last_seen: dict[Event, float] = {}
        self._lock = threading.Lock()

    def note(self, event: Event) -> None:
        sources, target = TRANSITIONS[event]
        with self._lock:
            self._last_seen[event] = now = time.monotonic()
            if self.current in sources:
                self.current, self.since = target, now

    def last_seen(self, event: Event) -> float:
        """0 if never."""
        return self._last_seen.get(event, 0)

    @property
    def is_up(self) -> bool:
        return self.current is State.UP

    @property
    def is_starting(self) -> bool:
        return self.current in (State.GOING_DOWN, State.BOOT_LOADER, State.BOOTING)

    @property
    def has_finished_booting(self) -> bool:
        """Whether its console has shown a login prompt since the last sign of a restart."""
        restarts = (Event.SWITCHED_ON, Event.REBOOTED, Event.LOADER_SPOKE, Event.KERNEL_STARTED)
        return self.last_seen(Event.LOGIN_PROMPT) > max(map(self.last_seen, restarts))
