"""Physically contiguous memory on the RC. It is mapped cached, and flushed as the example client does."""

from hil.agent.pattern import Pattern
from hil.apis.cascade.library import Library
from hil.errors import WrongData


class Buffer:
    def __init__(self, library: Library, size: int) -> None:
        self._library, self.agent, self.size = library, library.agent, size
        physical, virtual = self.agent.new_for("MI_SYS_MMA_Alloc", 3), self.agent.new_for("MI_SYS_Mmap", 2)
        library.helper("MI_SYS_MMA_Alloc", 0, None, size, physical)
        self.physical: int = physical.value
        library.helper("MI_SYS_Mmap", self.physical, size, virtual, True)
        self.virtual: int = virtual.value

    def flush(self) -> None:
        """Needed after the CPU writes, and before it reads what a device wrote."""
        self._library.helper_later("MI_SYS_FlushInvCache", self.virtual, self.size)

    def fill(self, pattern: Pattern) -> bytes:
        """Returns what the buffer now holds."""
        self.agent.fill(self.virtual, self.size, pattern)
        self.flush()
        return pattern.take(self.size)

    def write(self, data: bytes, offset: int = 0) -> None:
        self._check(offset, len(data))
        self.agent.write(self.virtual + offset, data)
        self.flush()

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        size = self.size - offset if size is None else size
        self._check(offset, size)
        self.flush()
        return self.agent.read(self.virtual + offset, size)

    def expect(self, content: bytes, what: str, offset: int = 0) -> None:
        """Fail unless the buffer holds this. Only checksums cross the link while it does."""
        self._check(offset, len(content))
        self.flush()
        if difference := self.agent.difference(self.virtual + offset, content):
            raise WrongData(f"{what} is wrong {difference}")

    def free(self) -> None:
        self._library.helper_later("MI_SYS_Munmap", self.virtual, self.size)
        self._library.helper_later("MI_SYS_MMA_Free", 0, self.physical)

    def _check(self, offset: int, size: int) -> None:
        if not 0 <= offset <= offset + size <= self.size:
            raise ValueError(f"{size} bytes at {offset} do not fit in a buffer of {self.size}")
