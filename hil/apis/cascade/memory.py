"""Physically contiguous memory on the RC. It is mapped cached, and flushed as the example client does."""

import weakref
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from hil.agent.pattern import Pattern
from hil.agent.traced import owned_by
from hil.agent.watched import for_the_test
from hil.apis.cascade.codes import HelperError
lazy from hil.apis.cascade.library import Library

_MANY_BUFFERS = 100  # far more than any test of the suite holds


class Allocation(NamedTuple):
    physical: int
    virtual: int
    size: int


class _Hold:
    """Lives as long as a Buffer, or any address in it that the test has or has put in a struct."""


class DeviceHeap:
    """Frees what the test no longer holds. That waits for the next allocation, so that it comes at no random moment."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._held: dict[object, Allocation] = {}
        self._dropped: deque[object] = deque()
        self._kept: set[object] = set()

    @property
    def keys(self) -> set[object]:
        return set(self._held)

    def allocate(self, size: int) -> Buffer:
        self.free_dropped()
        try:
            allocation = self._allocate(size)
        except HelperError as refusal:
            if len(self._held) > _MANY_BUFFERS:
                raise MemoryError(f"the test holds {len(self._held)} buffers of device memory") from refusal
            raise
        self._held[key := object()] = allocation
        weakref.finalize(hold := _Hold(), self._dropped.append, key)
        return Buffer(self, key, allocation, hold)

    def free(self, key: object) -> None:
        if allocation := self._held.pop(key, None):
            self.library.helper_later("MI_SYS_Munmap", allocation.virtual, allocation.size)
            self.library.helper_later("MI_SYS_MMA_Free", 0, allocation.physical)

    def free_dropped(self) -> None:
        for _ in range(len(self._dropped)):
            with suppress(IndexError):  # another thread has taken it
                key = self._dropped.popleft()
                self._dropped.append(key) if key in self._kept else self.free(key)

    @contextmanager
    def keeping_what_is_dropped(self, keys: set[object]) -> Iterator[None]:
        """A loop must not free in every round what was allocated once."""
        self._kept = keys
        try:
            yield
        finally:
            self._kept = set()

    def free_all(self, but: Collection[object] = ()) -> None:
        for key in reversed(list(self._held)):
            if key not in but:
                self.free(key)

    def holds(self, key: object) -> bool:
        return key in self._held

    def _allocate(self, size: int) -> Allocation:
        library, agent = self.library, self.library.agent
        with agent.output(result := agent.new_for("MI_SYS_MMA_Alloc", 3, "physical")):
            library.helper("MI_SYS_MMA_Alloc", 0, None, size, result)
            physical = owned_by(None, result.value)
        with agent.output(result := agent.new_for("MI_SYS_Mmap", 2, "mapped")):
            library.helper("MI_SYS_Mmap", physical, size, result, True)
            return Allocation(physical, owned_by(None, result.value), size)


class Buffer:
    def __init__(self, heap: DeviceHeap, key: object, allocation: Allocation, hold: _Hold) -> None:
        self._heap, self._key, self.agent, self.size = heap, key, heap.library.agent, allocation.size
        self.physical = for_the_test(owned_by(hold, allocation.physical))
        self.virtual = owned_by(hold, allocation.virtual)

    @property
    def is_freed(self) -> bool:
        return not self._heap.holds(self._key)

    def flush(self) -> None:
        """Needed after the CPU writes, and before it reads what a device wrote."""
        self.check()
        self._heap.library.helper_later("MI_SYS_FlushInvCache", self.virtual, self.size)

    def fill(self, pattern: Pattern) -> bytes:
        """Returns what the buffer now holds."""
        self.check()
        self.agent.fill(self.virtual, self.size, pattern)
        self.flush()
        return pattern.take(self.size)

    def write(self, data: bytes, offset: int = 0) -> None:
        self.check(offset, len(data))
        self.agent.write(self.virtual + offset, data)
        self.flush()

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        size = self.size - offset if size is None else size
        self.check(offset, size)
        self.flush()
        return self.agent.read(self.virtual + offset, size)

    def expect(self, content: bytes, what: str, offset: int = 0) -> None:
        """Fail unless the buffer holds this. Only checksums cross the link while it does."""
        self.check(offset, len(content))
        self.flush()
        self.agent.expect(self.virtual + offset, content, f"{what} is wrong")

    def free(self) -> None:
        self._heap.free(self._key)

    def check(self, offset: int = 0, size: int = 0) -> None:
        if self.is_freed:
            raise ValueError("this buffer has been freed, by the test or at the end of its repeat")
        if not 0 <= offset <= offset + size <= self.size:
            raise ValueError(f"{size} bytes at {offset} do not fit in a buffer of {self.size}")
