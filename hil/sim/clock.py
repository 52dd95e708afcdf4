"""A clock that moves only in waits. The simulated threads take turns in them."""

import heapq
import itertools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from hil.clock import Clock
from hil.sim.task import Owner, Task


class VirtualClock(Clock):
    def __init__(self) -> None:
        self._now = 0.0
        self._turn = threading.RLock()
        self._order = itertools.count()
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._tasks: list[Task] = []
        self._resumed: Task | None = None

    @property
    def turn(self) -> AbstractContextManager[object]:
        """Held by whichever of the test's threads is in the simulation. A task runs on the turn of that thread."""
        return nullcontext() if self._own_task() else self._turn

    def now(self) -> float:
        return self._now

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (self._now + seconds, next(self._order), action))

    def spawn(self, owner: Owner, action: Callable[[], object]) -> None:
        """Run this on a simulated thread: now until it first waits, and then whenever another waits."""
        with self.turn:
            self._tasks.append(task := Task(owner, action))
            self._resume(task)

    def sleep(self, seconds: float) -> None:
        with self.turn:
            if self._tasks or (self._timers and self._timers[0][0] <= self._now + seconds):
                self.wait_until(bool, seconds)
            else:  # nothing can happen meanwhile
                self._now += max(seconds, 0)

    def wait_until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Nothing changes between timers and the steps of tasks, so the condition is asked after each."""
        deadline = self._now + timeout
        if task := self._own_task():
            if not condition():
                self.after(timeout, bool)
                task.wait_until(lambda: self._now >= deadline or condition())
            return bool(condition())
        with self._turn:
            while not condition():
                if self._tasks and (task := next((each for each in self._tasks if each.can_go_on), None)):
                    self._resume(task)
                elif self._timers and self._timers[0][0] <= deadline:
                    due, _, action = heapq.heappop(self._timers)
                    self._now = max(self._now, due)
                    action()
                else:
                    self._now = max(self._now, deadline)
                    return bool(condition())
        return True

    def _own_task(self) -> Task | None:
        task = self._resumed
        return task if task and task.thread is threading.current_thread() else None

    def _resume(self, task: Task) -> None:
        outer, self._resumed = self._resumed, task
        try:
            task.resume()
        finally:
            self._resumed = outer
            if task.is_finished:
                self._tasks.remove(task)
