"""Return codes: which ones fit which trouble, and how a test expects one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hil.agent.claims import OneOf, mismatch, wrong_result
from hil.agent.operations import Call
from hil.agent.traced import Constant, Ref
from hil.apis.cascade.names import PREFIX, Err
from hil.bench.base import Bench
from hil.errors import ProductFailure, WrongData

# The document seldom ties a code to a case, so each set holds every code whose description fits.
# FAIL fits everything, and `refuses` adds it.
BAD_ARGUMENT = frozenset({Err.INVALID_PARAM})
BAD_CHANNEL = BAD_ARGUMENT | {Err.INVALID_CHNID}
BAD_MODE = BAD_ARGUMENT | {Err.MISMATCH_MODEL}
BAD_SUBNET = BAD_ARGUMENT | {Err.INVALID_SUBNET_ID}
BAD_SOC_COUNT = BAD_ARGUMENT | {Err.INVALID_SOC_NUM, Err.NO_ENOUGH_EP, Err.MISMATCH_MODEL}
BAD_ADDRESS = BAD_ARGUMENT | {Err.MAP, Err.NOBUF}
UNREADABLE = BAD_ARGUMENT | {Err.FILE_OPERATION}
NO_MODEL = UNREADABLE | {Err.MODEL_CORRUPTED, Err.MISMATCH_MODEL, Err.INVALID_SOC_NUM}
INVOKE_FAILED = frozenset({Err.RC_INVOKE_FAIL, Err.EP_INVOKE_FAIL})
NO_LINK = frozenset(
    {
        Err.CONNECTION_FAIL,
        Err.CONNECTION_TIMEOUT,
        Err.TIMEOUT,
        Err.PCIE_INIT_FAIL,
        Err.NO_ENOUGH_EP,
        Err.DEVICE_NOT_READY,
    }
)
NO_DEVICE = BAD_CHANNEL | {Err.DEVICE_NOT_READY, Err.PCIE_INIT_FAIL, Err.CONNECTION_FAIL, Err.NO_ENOUGH_EP, Err.NOBUF}
DISCONNECTED = NO_LINK | {Err.INVALID_CHNID, Err.EP_INVOKE_FAIL, Err.NOBUF, Err.MISMATCH_MSG, Err.RESPONSE_THREAD_FAIL}

SUCCESS = Constant(0, "MI_SUCCESS")

HOW_TO_SEE = {
    "MI_SUCCESS": "any board: test_flow.py",
    "INVALID_PARAM": "any board: test_error_codes.py, NULL pointers and bad work modes",
    "NOMEM": "any board: test_device.py, buffers of 4 GiB; or the fault no_memory",
    "NOBUF": "the fault no_buffers",
    "TIMEOUT": "any board: test_heartbeat.py, a paused EP",
    "PCIE_INIT_FAIL": "any board: test_service.py, a PCIe id that does not exist; or the fault link_down",
    "MISMATCH_MODEL": "the model foreign",
    "INVALID_SOC_NUM": "any board: test_device.py, SoC counts out of range",
    "RC_INVOKE_FAIL": "the fault rc_invoke_fail",
    "EP_INVOKE_FAIL": "the fault ep_invoke_fail",
    "FAIL": "any board: test_device.py, a second device; any refusal may use it",
    "FILE_OPERATION": "any board: test_static_info.py, a missing file",
    "CONNECTION_FAIL": "any board: test_heartbeat.py, a dead EP; or the fault link_down",
    "MISMATCH_MSG": "the fault message_damage",
    "CONNECTION_TIMEOUT": "any board: test_heartbeat.py, a silent RC",
    "RESPONSE_THREAD_FAIL": "the fault no_threads",
    "NO_ENOUGH_EP": "any board: test_device.py, more SoCs than the bench has",
    "INVALID_CHNID": "any board: test_error_codes.py, unknown and destroyed channels",
    "INVALID_SUBNET_ID": "any board: test_error_codes.py, a subnet that the model lacks",
    "MODEL_CORRUPTED": "any board: test_channel.py, cut and damaged models",
    "MAP": "a bench with destructive: true: test_transfer.py, unallocated addresses",
    "DEVICE_NOT_READY": "any board: test_error_codes.py, calls without a device",
}


class CascadeError(ProductFailure):
    """A Cascade call returned something other than MI_SUCCESS."""

    def __init__(self, call: Call, code: Err | int) -> None:
        self.call, self.code = call, code
        super().__init__(mismatch(call, "MI_SUCCESS"))
        self.claim = OneOf(Ref(call.gives), [SUCCESS])


class UnknownCode(CascadeError, WrongData):
    """The code is not in the document's table."""


class HelperError(ProductFailure):
    """An MI_SYS or MI_IPU call failed. The document does not list their codes."""


@dataclass
class Attempt:
    code: Err | int | None = None
    """What refused it."""

    @property
    def accepted(self) -> bool:
        return self.code is None


@contextmanager
def expecting(bench: Bench, fitting: Iterable[Err], topic: str, *, must_refuse: bool) -> Iterator[Attempt]:
    """The first call in the block that fails ends it, so a bad argument may be caught early or late."""
    allowed, attempt = {*fitting, Err.FAIL}, Attempt()

    def wrong(kind: type[ProductFailure], call: Call, remark: str = "") -> ProductFailure:
        codes = [code for code in Err if code in allowed]
        names = "any documented error" if len(codes) == len(Err) else ", ".join(code.name for code in codes)
        known = bench.abi.constants
        values = [Constant(known[code.c_name], code.c_name) for code in codes if code.c_name in known]
        if must_refuse:
            return wrong_result(kind, call, f"one of {names}{remark}", values, needs_a_reason=True)
        return wrong_result(kind, call, f"MI_SUCCESS or {names}", [SUCCESS, *values])

    def calls() -> list[Call]:
        return [each for each in operations if isinstance(each, Call) and each.function.startswith(PREFIX)]

    try:
        with bench.journal.capturing() as operations:
            yield attempt
    except CascadeError as refusal:
        if refusal.code not in allowed:
            raise wrong(WrongData if isinstance(refusal, UnknownCode) else ProductFailure, refusal.call) from None
        attempt.code, refusal.call.was_refused = refusal.code, True
        bench.record(topic, f"{refusal.call.function.removeprefix(PREFIX)} gives {refusal.code!r}")
    else:
        if must_refuse:
            # A board that stalls may notice too late that it should have timed out.
            failure = ProductFailure if Err.TIMEOUT in allowed else WrongData
            raise wrong(failure, calls()[-1], ", here or earlier" * (len(calls()) > 1))
        bench.record(topic, "accepted")
    finally:
        for call in calls():
            call.is_optional = not (must_refuse and call.was_refused)
