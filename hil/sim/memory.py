"""A simulated process's memory, and device memory that it sees through a cache."""

import bisect
from abc import abstractmethod
from dataclasses import dataclass, field

from hil.agent.abi import Abi
from hil.agent.view import Memory

PAGE = 4096
_JUNK = b"\xa5"  # fresh device memory is not zero


class Fault(Exception):
    """What a signal would be in C: it ends the process."""

    def __init__(self, signal: int = 11) -> None:
        self.signal = signal


class ProcessMemory(Memory):
    def __init__(self, abi: Abi) -> None:
        self.abi = abi

    @abstractmethod
    def allocate(self, size: int, *, watched: bool = False) -> int:
        """Zeroed pages. `take_written` works for watched ones."""

    @abstractmethod
    def release(self, address: int) -> None: ...

    @abstractmethod
    def take_written(self, address: int, size: int) -> list[tuple[int, int]]:
        """The ranges in here that were written since this was last asked."""


@dataclass
class _Region:
    data: memoryview
    written: list[tuple[int, int]] | None


class AddressSpace(ProcessMemory):
    def __init__(self, abi: Abi) -> None:
        super().__init__(abi)
        self._starts: list[int] = []
        self._regions: dict[int, _Region] = {}
        self._top = 0x1000_0000

    @property
    def size(self) -> int:
        return sum(len(region.data) for region in self._regions.values())

    def read(self, address: int, size: int) -> bytes:
        region, at = self._find(address, size)
        return region.data[at : at + size].tobytes()

    def write(self, address: int, data: bytes) -> None:
        region, at = self._find(address, len(data))
        region.data[at : at + len(data)] = data
        if region.written is not None:
            region.written.append((address, address + len(data)))

    def allocate(self, size: int, *, watched: bool = False) -> int:
        start, size = self._top, size + -size % PAGE
        self._top += size + PAGE
        self._starts.append(start)
        self._regions[start] = _Region(memoryview(bytearray(size)), [] if watched else None)
        return start

    def release(self, address: int) -> None:
        self._starts.remove(address)
        del self._regions[address]

    def take_written(self, address: int, size: int) -> list[tuple[int, int]]:
        region, end = self._find(address, size)[0], address + size
        if not (ranges := region.written):
            return []
        if all(address <= low and high <= end for low, high in ranges):
            region.written = []
            return ranges
        outside = [(low, min(high, address)) for low, high in ranges] + [(max(low, end), high) for low, high in ranges]
        region.written = [(low, high) for low, high in outside if low < high]
        return [(max(low, address), min(high, end)) for low, high in ranges if low < end and high > address]

    def _find(self, address: int, size: int) -> tuple[_Region, int]:
        if index := bisect.bisect(self._starts, address):
            start = self._starts[index - 1]
            if address + size <= start + len((region := self._regions[start]).data):
                return region, address - start
        raise Fault


@dataclass
class DeviceMemory:
    """A board's physically contiguous memory."""

    base: int
    capacity: int
    sizes: dict[int, int] = field(default_factory=dict)
    used: int = 0
    _top: int = 0
    _starts: list[int] = field(default_factory=list)
    _contents: dict[int, memoryview] = field(default_factory=dict)  # made at first use

    def allocate(self, size: int) -> int | None:
        if not 0 < size <= self.capacity - self.used:
            return None
        address = self.base + self._top
        self._top += size + -size % PAGE + PAGE
        self.used += size
        self.sizes[address] = size
        self._starts.append(address)
        return address

    def free(self, address: int) -> bool:
        self._contents.pop(address, None)
        self.used -= (size := self.sizes.pop(address, 0))
        if size:
            self._starts.remove(address)
        return size > 0

    def window(self, address: int, size: int) -> memoryview | None:
        """None unless the whole range lies in one block."""
        if not (index := bisect.bisect(self._starts, address)):
            return None
        start = self._starts[index - 1]
        if address + size > start + self.sizes[start]:
            return None
        if start not in self._contents:
            self._contents[start] = memoryview(bytearray(_JUNK * self.sizes[start]))
        return self._contents[start][address - start : address - start + size]


class Mapping:
    """The CPU's copy of device memory. Only a flush brings the two together."""

    def __init__(self, memory: ProcessMemory, device: memoryview, *, cached: bool) -> None:
        self._memory, self._device = memory, device
        self.cached, self.size = cached, len(device)
        self.address = memory.allocate(self.size, watched=True)
        self.flush(self.address, self.size)

    def covers(self, address: int, size: int) -> bool:
        return self.address <= address and address + size <= self.address + self.size

    def flush(self, address: int, size: int) -> None:
        """Write back what the CPU wrote, then show it what the device holds."""
        for low, high in self._memory.take_written(address, size):
            self._device[low - self.address : high - self.address] = self._memory.read(low, high - low)
        self._memory.write(address, bytes(self._device[address - self.address :][:size]))
        self._memory.take_written(address, size)

    def close(self) -> None:
        self._memory.release(self.address)
