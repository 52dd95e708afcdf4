"""Bad ids, modes and call orders, and the trouble that a lab can cause."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import permutations

import pytest

from hil.agent.view import View
from hil.apis.cascade import Cascade, Channel, Err, names
from hil.apis.cascade.codes import (
    BAD_CHANNEL,
    BAD_MODE,
    BAD_SUBNET,
    DISCONNECTED,
    INVOKE_FAILED,
    NO_DEVICE,
    HelperError,
)
from hil.bench.model import Model
from hil.suites.cascade.checks import expect_working, longest_wait
from hil.suites.cascade.dma import Move, Transfer, move_both_ways, transfer_beside

CHANNEL_CALLS = ("SubNetInvoke", *names.LATER_FUNCTIONS[:3], "DestroyCHN")
FAULTS = {
    "rc_invoke_fail": ("CAS-ERR-001", {Err.RC_INVOKE_FAIL, Err.TIMEOUT, Err.DEVICE_NOT_READY}),
    "ep_invoke_fail": ("CAS-ERR-001", {Err.EP_INVOKE_FAIL, Err.TIMEOUT, Err.DEVICE_NOT_READY}),
    "link_down": ("CAS-ERR-002", DISCONNECTED),
    "message_damage": ("CAS-ERR-002", DISCONNECTED),
    "no_memory": ("CAS-ERR-003", {Err.NOMEM, Err.NOBUF, Err.MAP}),
    "no_buffers": ("CAS-ERR-003", {Err.NOMEM, Err.NOBUF}),
    "no_threads": ("CAS-ERR-003", {Err.NOMEM, Err.RESPONSE_THREAD_FAIL, Err.PCIE_INIT_FAIL, Err.CONNECTION_FAIL}),
}


def prepare(cascade: Cascade, model: Model, function: str) -> tuple[Channel, Callable[[int], object]]:
    """A live channel, and a way to make the call with any id and all its other arguments valid for that channel."""
    if function in ("SetRemoteInputBuf", "GetRemoteInputBuf"):
        transfer = Transfer.open(cascade, model, function[:3].lower())
        linklist = cascade.reusable(transfer.linklist([Move(0, 0, transfer.size)]))
        return transfer.channel, lambda number: transfer.send(linklist, channel_id=number)
    if function == "QueryRemoteInputBufInfo":
        cascade.require_version_1_1(function)
        return cascade.open(model), lambda number: cascade.call(function, number, 0, cascade.output(names.INPUT_DESC))
    channel = cascade.open(model)
    if function == "DestroyCHN":
        return channel, cascade.destroy_channel
    tensors = cascade.tensors(channel)
    return channel, lambda number: cascade.invoke(Channel(number, model), tensors)


@pytest.mark.requirement("CAS-CHN-004")
@pytest.mark.parametrize("function", CHANNEL_CALLS)
def test_destroyed_channel_is_refused(cascade: Cascade, model: Model, function: str) -> None:
    channel, call = prepare(cascade, model, function)
    cascade.destroy_channel(channel.id)

    with cascade.refuses(BAD_CHANNEL):
        call(channel.id)


@pytest.mark.requirement("CAS-CHN-006")
@pytest.mark.parametrize("function", CHANNEL_CALLS)
def test_unknown_channel_is_refused(cascade: Cascade, model: Model, function: str) -> None:
    """Some of the ids equal the live one once their high bits are cut off."""
    channel, call = prepare(cascade, model, function)

    for step in (1, -1, 64, 2**8, 2**16, 2**31):
        with cascade.refuses(BAD_CHANNEL):
            call((channel.id + step) % 2**32)

    cascade.destroy_channel(channel.id)


@pytest.mark.requirement("CAS-DEV-007")
@pytest.mark.parametrize("function", CHANNEL_CALLS)
def test_channel_call_after_the_device_is_refused(cascade: Cascade, model: Model, function: str) -> None:
    channel, call = prepare(cascade, model, function)
    cascade.destroy_channel(channel.id)
    cascade.destroy_device()

    with cascade.refuses(NO_DEVICE):
        call(channel.id)


@pytest.mark.requirement("CAS-DEV-007")
@pytest.mark.parametrize("function", CHANNEL_CALLS)
def test_channel_call_before_any_device_is_refused(cascade: Cascade, function: str) -> None:
    if function in names.LATER_FUNCTIONS:
        cascade.require_version_1_1(function)
        arguments: tuple[object, ...] = (0, cascade.agent.new_for(names.PREFIX + function, 2))
    elif function == "SubNetInvoke":
        arguments = (cascade.new(names.INVOKE_PARAMETERS), cascade.output(names.RUNTIME_INFO), 0, cascade.rc_mode)
    else:
        arguments = (cascade.rc_mode,)

    with cascade.refuses(NO_DEVICE):
        cascade.call(function, 0, *arguments)


@pytest.mark.requirement("CAS-DEV-007", "CAS-DEV-002")
@pytest.mark.parametrize("history", ["never-created", "destroyed"])
def test_channel_needs_a_device(cascade: Cascade, model: Model, history: str) -> None:
    if history == "destroyed":
        cascade.create_device(model)
        cascade.destroy_device()

    with cascade.refuses(NO_DEVICE | {Err.INVALID_SOC_NUM}):
        cascade.create_channel(model)


@pytest.mark.requirement("CAS-DEV-006")
@pytest.mark.parametrize("function", names.FIRST_FUNCTIONS[1:])
def test_unknown_work_mode_is_refused(cascade: Cascade, model: Model, function: str) -> None:
    channel = None
    if function == "CreateDevice":
        arguments: tuple[object, ...] = (cascade.device_attributes(cascade.buffer_sizes(model)), None, None)
    elif function == "DestroyDevice":
        cascade.create_device(model)
        arguments = ()
    elif function == "CreateCHN":
        cascade.create_device(model)
        arguments = (cascade.output("MI_IPU_CHN"), cascade.channel_attributes(), None, model.path)
    else:
        channel = cascade.open(model)
        invocation = (cascade.invoke_parameters(cascade.tensors(channel)), cascade.output(names.RUNTIME_INFO), 0)
        arguments = (channel.id, *(invocation if function == "SubNetInvoke" else ()))

    arguments = tuple(cascade.reusable(each) if isinstance(each, View) else each for each in arguments)

    for mode in (2, -1, 2**8, 2**16):
        with cascade.refuses(BAD_MODE):
            cascade.call(function, *arguments, mode, timeout=model.config.timeout)

    expect_working(cascade, channel or cascade.open(model))


@pytest.mark.requirement("CAS-RUN-010")
def test_invoking_a_subnet_that_the_model_lacks_is_refused(cascade: Cascade, channel: Channel) -> None:
    tensors = cascade.tensors(channel)

    for tensors.subnet_id in (len(cascade.subnets(channel)), 2**8, 2**16, 2**31, 2**32 - 1):
        with cascade.refuses(BAD_SUBNET | INVOKE_FAILED):
            cascade.invoke(channel, tensors)

    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-RUN-010")
@pytest.mark.parametrize("subnet", ["count", "2^32-1"])
def test_channel_for_a_subnet_that_the_model_lacks_never_runs(cascade: Cascade, channel: Channel, subnet: str) -> None:
    tensors = cascade.tensors(channel)
    tensors.subnet_id = len(cascade.subnets(channel)) if subnet == "count" else 2**32 - 1

    with cascade.refuses(BAD_SUBNET | INVOKE_FAILED):
        cascade.invoke(cascade.create_channel(channel.model, tensors.subnet_id), tensors)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(name, marks=[pytest.mark.requirement(cited), pytest.mark.needs(fault=name)])
        for name, (cited, _) in FAULTS.items()
    ],
)
def test_fault_of_the_lab_gives_a_fitting_code(cascade: Cascade, model: Model, fault: str) -> None:
    tensors = cascade.tensors(channel := cascade.open(model))
    cascade.destroy_channel(channel.id)
    cascade.destroy_device()
    cascade.services.disturbed = True

    with cascade.bench.fault(fault), cascade.refuses(FAULTS[fault][1]):
        cascade.invoke(cascade.open(model), tensors, timeout=longest_wait(cascade, model))


@pytest.mark.parametrize("fault", [pytest.param(name, marks=pytest.mark.needs(fault=name)) for name in FAULTS])
@pytest.mark.requirement("CAS-ERR-004")
def test_fault_of_the_lab_leaves_no_wrong_data(cascade: Cascade, channel: Channel, fault: str) -> None:
    """Calls may be refused after it, but what succeeds must be right."""
    transfer = transfer_beside(cascade, channel.model)
    checks = [partial(move_both_ways, transfer), partial(expect_working, cascade, channel)]
    cascade.services.disturbed = True

    for harmed, first in permutations(checks):
        with cascade.bench.fault(fault), cascade.may_refuse("calls during the fault"), suppress(HelperError):
            harmed()
        with cascade.may_refuse("calls after the fault"):
            if transfer:
                transfer.renew()
                transfer.expect()
            first()
            harmed()
