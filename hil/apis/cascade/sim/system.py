"""MI_SYS: device memory, and mappings of it."""

from hil.agent.view import View, address_of
from hil.apis.cascade.sim.fabric import Fabric
from hil.sim.memory import Mapping
from hil.sim.process import SimProcess

_REFUSED = -1


class System:
    def __init__(self, fabric: Fabric, process: SimProcess) -> None:
        self.fabric, self.process = fabric, process
        self._memory = fabric.memory(process.board)
        self._blocks: set[int] = set()
        self._initialised = False
        process.at_exit.append(self._free_all)

    def MI_SYS_Init(self, soc: int) -> int:
        self._initialised = True
        return 0

    def MI_SYS_Exit(self, soc: int) -> int:
        self._initialised = False
        return 0

    def MI_SYS_MMA_Alloc(self, soc: int, heap: View | None, size: int, address: View | None) -> int:
        if not self._initialised or address is None or (block := self._memory.allocate(size)) is None:
            return _REFUSED
        self._blocks.add(block)
        address.value = block
        return 0

    def MI_SYS_MMA_Free(self, soc: int, address: int) -> int:
        if address not in self._blocks:
            return _REFUSED
        self._blocks.remove(address)
        self._memory.free(address)
        return 0

    def MI_SYS_Mmap(self, address: int, size: int, mapped: View | None, cached: int) -> int:
        if mapped is None or not size or (window := self._memory.window(address, size)) is None:
            return _REFUSED
        self.process.mappings.append(mapping := Mapping(self.process.memory, window, cached=bool(cached)))
        mapped.value = mapping.address
        return 0

    def MI_SYS_Munmap(self, start: View | None, size: int) -> int:
        if not (mapping := self._mapping(start, size)):
            return _REFUSED
        self.process.mappings.remove(mapping)
        mapping.close()
        return 0

    def MI_SYS_FlushInvCache(self, start: View | None, size: int) -> int:
        if start is None or not (mapping := self._mapping(start, size)):
            return _REFUSED
        mapping.flush(address_of(start), size)
        return 0

    def _mapping(self, start: View | None, size: int) -> Mapping | None:
        address = 0 if start is None else address_of(start)
        return next((mapping for mapping in self.process.mappings if mapping.covers(address, size)), None)

    def _free_all(self) -> None:
        while self._blocks:
            self._memory.free(self._blocks.pop())
