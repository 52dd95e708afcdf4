"""A clock that moves only in waits."""

import heapq
import itertools
import threading
from collections.abc import Callable

from hil.clock import Clock


class VirtualClock(Clock):
    def __init__(self) -> None:
        self._now = 0.0
        self.turn = threading.RLock()
        """Held by whichever of the test's threads is in the simulation."""
        self._order = itertools.count()
        self._timers: list[tuple[float, int, Callable[[], object]]] = []

    def now(self) -> float:
        return self._now

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (self._now + seconds, next(self._order), action))

    def sleep(self, seconds: float) -> None:
        self.wait_until(bool, seconds)

    def wait_until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Nothing changes between timers, so the condition is asked after each."""
        deadline = self._now + timeout
        with self.turn:
            while not condition():
                if not self._timers or self._timers[0][0] > deadline:
                    self._now = max(self._now, deadline)
                    return bool(condition())
                due, _, action = heapq.heappop(self._timers)
                self._now = max(self._now, due)
                action()
        return True
