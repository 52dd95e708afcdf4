"""The hardware that the simulated boards share: their memories, and the link between them."""

from collections.abc import Mapping

from hil.sim.memory import DeviceMemory
lazy from hil.apis.cascade.sim.service import Service

CONDITIONS = (
    "link_down",
    "message_damage",
    "rc_invoke_fail",
    "ep_invoke_fail",
    "no_memory",
    "no_buffers",
    "no_threads",
)
"""Trouble that a lab can cause: a bench's `faults`. Sound firmware must report it."""
_MEMORY = 64 * 2**20


class Fabric:
    def __init__(self, settings: Mapping[str, int]) -> None:
        self.settings = settings
        self.services: dict[str, Service] = {}
        """By board."""
        self.conditions: set[str] = set()
        self._memories: dict[str, DeviceMemory] = {}

    def memory(self, board: str) -> DeviceMemory:
        if board not in self._memories:  # above 4 GiB, so that an address cut to 32 bits is wrong
            self._memories[board] = DeviceMemory((len(self._memories) + 1) << 40, _MEMORY)
        return self._memories[board]

    def allocate(self, board: str, size: int) -> int | None:
        return None if "no_memory" in self.conditions else self.memory(board).allocate(size)

    def set_condition(self, name: str, on: bool) -> None:
        (self.conditions.add if on else self.conditions.discard)(name)
