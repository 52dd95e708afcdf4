"""A simulated thread. Only one runs at a time, and it gives way only where it waits, so every run is the same."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol


class Owner(Protocol):
    """The process that a task belongs to."""

    @property
    def alive(self) -> bool: ...

    @property
    def running(self) -> bool: ...


class _Ended(BaseException):
    """Unwinds a task whose process has ended."""


class Task:
    def __init__(self, owner: Owner, action: Callable[[], object]) -> None:
        self.is_finished = False
        self._owner, self._action = owner, action
        self._is_awake: Callable[[], object] = lambda: True
        self._error: BaseException | None = None
        self._go, self._back = threading.Lock(), threading.Lock()
        self._go.acquire()
        self._back.acquire()
        self.thread = threading.Thread(target=self._run, name="hil simulated thread", daemon=True)
        self.thread.start()

    @property
    def can_go_on(self) -> bool:
        return not self._owner.alive or bool(self._owner.running and self._is_awake())

    def resume(self) -> None:
        """Let it run until it waits or ends."""
        self._go.release()
        self._back.acquire()
        if self._error:
            raise self._error

    def wait_until(self, is_awake: Callable[[], object]) -> None:
        """On the task's own thread."""
        self._is_awake = is_awake
        self._back.release()
        self._go.acquire()
        if not self._owner.alive:
            raise _Ended

    def _run(self) -> None:
        self._go.acquire()
        try:
            with suppress(_Ended):
                self._action()
        except BaseException as error:
            self._error = error
        self.is_finished = True
        self._back.release()
