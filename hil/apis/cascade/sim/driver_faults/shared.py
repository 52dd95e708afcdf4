"""What several kinds of fault, and the odd variations, have in common."""

import random
from collections.abc import Callable
from typing import Any

from hil.apis.cascade.names import Err
from hil.apis.cascade.sim.device import Device, Node
from hil.apis.cascade.sim.fabric import Fabric
from hil.apis.cascade.sim.firmware import Firmware
from hil.apis.cascade.sim.service import Service, Session
from hil.sim.mutant import Change
from hil.sim.process import SimProcess

SET, GET, QUERY, INVOKE = "SetRemoteInputBuf", "GetRemoteInputBuf", "QueryRemoteInputBufInfo", "SubNetInvoke"
RACE_WINDOW = 1e-4  # seconds

Rewrite = Callable[[Device, Session, list[Node]], list[Node]]
"""The nodes that the DMA engine carries out, in place of those that it was given."""


def kept[Value](owner: object, name: str, make: Callable[[], Value]) -> Value:
    """State that lives on a simulated object, and so ends with it. Each name holds a space, unlike any attribute."""
    state = vars(owner)
    if name not in state:
        state[name] = make()
    value: Value = state[name]
    return value


def remember(owner: object, name: str, value: object) -> None:
    vars(owner)[name] = value


def recall(owner: object, name: str, otherwise: Any = None) -> Any:
    return vars(owner).get(name, otherwise)


def take(owner: object, name: str, otherwise: Any = None) -> Any:
    """Recall it, and forget it."""
    return vars(owner).pop(name, otherwise)


def count(owner: object, name: str, step: int = 1) -> int:
    """Add to a counter that starts at 0, and give the sum."""
    total: int = recall(owner, name, 0) + step
    remember(owner, name, total)
    return total


def dice(fabric: Fabric) -> random.Random:
    return kept(fabric, "seeded dice", lambda: random.Random(1))


def one_in(odds: int, fabric: Fabric) -> bool:
    return dice(fabric).randrange(odds) == 0


def fitted(data: bytes, size: int) -> bytes:
    return data[:size].ljust(size, b"\0")


def spoiled(data: bytes) -> bytes:
    """With one wrong bit, in the middle."""
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 0x10]) + data[middle + 1 :]


def total_size(nodes: list[Node]) -> int:
    return sum(size for _, _, size in nodes)


def first_bytes(nodes: list[Node], budget: int) -> list[Node]:
    """The list, cut off after so many bytes."""
    cut = []
    for source, target, size in nodes:
        cut.append((source, target, min(size, budget)))
        budget -= min(size, budget)
    return cut


def is_valid(device: Device, session: Session, node: Node, to_ep: bool) -> bool:
    source, target, size = node
    local, remote = (source, target) if to_ep else (target, source)
    return bool(device.memory.window(local, size) and session.service.memory.window(remote, size))


def engine(rewrite: Rewrite, only: str = "") -> Change:
    """A bug behind the checks, so a bad list is refused as ever. `only` is SET or GET."""

    def transfer(real: Any, device: Device, session: Session, nodes: list[Node], *, to_ep: bool) -> None:
        if only in ("", SET if to_ep else GET) and all(is_valid(device, session, node, to_ep) for node in nodes):
            nodes = [node for node in rewrite(device, session, nodes) if node[2]]
        real(device, session, nodes, to_ep=to_ep)

    return Device, "transfer", transfer


def on_refusal(effect: Callable[[Firmware], object], *functions: str, code: Err | None = None) -> Change:
    """What an error path leaves behind: that of any function and any code, unless they are given."""

    def error_number(real: Any, firmware: Firmware, function: str, refusal: Err) -> Any:
        if code in (None, refusal) and (not functions or function in functions):
            effect(firmware)
        return real(firmware, function, refusal)

    return Firmware, "error_number", error_number


def on_lost_client(effect: Callable[[Session], object]) -> Change:
    """Just before the EP gives up on an RC whose heartbeats have stopped."""

    def drop(real: Any, service: Service, session: Session, why: Err) -> None:
        if why is Err.CONNECTION_TIMEOUT:
            effect(session)
        real(service, session, why)

    return Service, "drop", drop


def calls_under_way(process: SimProcess) -> list[str]:
    """Filled only where TRACKS_CALLS is seeded."""
    return kept(process, "calls under way", list)


def _track_call(real: Any, firmware: Firmware, function: str, *arguments: Any) -> Any:
    (calls := calls_under_way(firmware.process)).append(function)
    try:
        result = real(firmware, function, *arguments)
        if len(calls) > 1:  # or a short call would be over before the other thread looks
            firmware.process.clock.sleep(RACE_WINDOW)
        return result
    finally:
        calls.remove(function)


TRACKS_CALLS: Change = (Firmware, "enter", _track_call)


def clients(service: Service) -> list[Session]:
    """Filled only where ADMITS_TWO_CLIENTS is seeded."""
    return kept(service, "all clients", list)


def _has_room(_real: Any, service: Service) -> bool:
    return service.process.running and len(clients(service)) < 2


def _admit(real: Any, service: Service, *arguments: Any) -> Session:
    session: Session = real(service, *arguments)
    clients(service).append(session)
    return session


def _dismiss(real: Any, service: Service, session: Session, why: Err) -> None:
    real(service, session, why)
    if session in (remaining := clients(service)):
        remaining.remove(session)
    service.session = remaining[-1] if remaining else None


def _dismiss_all(real: Any, service: Service) -> None:
    for session in list(clients(service)):
        service.drop(session, Err.CONNECTION_FAIL)
    real(service)


ADMITS_TWO_CLIENTS: tuple[Change, ...] = (
    (Service, "is_free", _has_room),
    (Service, "accept", _admit),
    (Service, "drop", _dismiss),
    (Service, "stop", _dismiss_all),
)
