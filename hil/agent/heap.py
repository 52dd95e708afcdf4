"""Hands out a process's memory on the host, so that an allocation costs no round trip."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LEAST_ALIGNMENT = 16
Shape = tuple[int, int]
"""A size and an alignment."""


class Heap:
    def __init__(self, reserve: Callable[[int], tuple[int, int]]) -> None:
        """`reserve` gives the bounds of at least so many zeroed bytes."""
        self._reserve, self._lock = reserve, threading.Lock()
        self._next = self._end = self._dropped_bytes = self._freezes = 0
        self._just_dropped: deque[tuple[int, Shape]] = deque()  # by the garbage collector, which can take no lock
        self._dropped: deque[tuple[int, Shape]] = deque()
        self._free: defaultdict[Shape, list[int]] = defaultdict(list)
        self.grace = 0
        """A dropped block is left alone until so many more bytes have been dropped, as a library may still use it."""
        self.reserved = self.taken = 0
        """How many bytes the process has given, and how many of them have ever been handed out."""

    @property
    def is_frozen(self) -> bool:
        return self._freezes > 0

    def start_with(self, start: int, end: int) -> None:
        self._next, self._end = start, end

    def allocate(self, size: int, alignment: int) -> tuple[int, Callable[[], None], bool]:
        """Its address, what drops it, and whether it has been used before and so needs zeroing."""
        alignment = max(alignment, _LEAST_ALIGNMENT)
        shape = (max(size, 1) + -max(size, 1) % _LEAST_ALIGNMENT, alignment)
        with self._lock:
            if not self._freezes:
                self._collect()
            is_used = bool(self._free.get(shape))
            address = self._free[shape].pop() if is_used else self._take(*shape)
        return address, lambda: self._just_dropped.append((address, shape)), is_used

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """What is dropped in the block is not used again in it."""
        with self._lock:
            self._collect()
            self._freezes += 1
        try:
            yield
        finally:
            with self._lock:
                self._freezes -= 1

    def _take(self, size: int, alignment: int) -> int:
        if self._next + -self._next % alignment + size > self._end:
            self._next, self._end = self._reserve(size + alignment)
            self.reserved += self._end - self._next
        address = self._next + -self._next % alignment
        self._next = address + size
        self.taken += size
        return address

    def _collect(self) -> None:
        while self._just_dropped:
            self._dropped.append(block := self._just_dropped.popleft())
            self._dropped_bytes += block[1][0]
        while self._dropped and self._dropped_bytes - self._dropped[0][1][0] >= self.grace:
            address, shape = self._dropped.popleft()
            self._dropped_bytes -= shape[0]
            self._free[shape].append(address)
