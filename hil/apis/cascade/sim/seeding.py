"""Common ways to change the simulated firmware, for faults and for lawful variations."""

from collections.abc import Callable
from typing import Any

from hil.agent.abi import Abi
from hil.apis.cascade.names import Err
from hil.apis.cascade.sim import headers
from hil.apis.cascade.sim.firmware import Firmware
from hil.sim.mutant import Change, crashes_when, result_of, then


def in_headers(edit: Callable[[Abi], object]) -> Change:
    return result_of(headers, "declare", lambda abi, _settings: then(edit(abi), abi))


def code_instead(code: Err, other: Err | int, function: str = "") -> Change:
    """With 0 for `other`, the call reports success although it did nothing."""

    def error_number(real: Any, firmware: Firmware, name: str, refusal: Err) -> Any:
        if refusal is not code or function not in ("", name):
            return real(firmware, name, refusal)
        return real(firmware, name, other) if isinstance(other, Err) else other

    return Firmware, "error_number", error_number


def crashes_on_null(function: str, position: int) -> Change:
    return crashes_when(Firmware, function, lambda _firmware, *arguments: arguments[position] is None)
