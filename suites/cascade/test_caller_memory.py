"""Every call of the suite is checked for what it does to the caller's memory (see the binding's lending.py).

These tests add what that cannot show: that outputs are the same whatever they held before.
"""

import pytest

from hil.agent.pattern import Pattern
from hil.agent.untouched import Untouched
from hil.agent.view import address_of, type_of
from hil.apis.cascade import Cascade, Channel, names
from hil.apis.cascade.tensors import Tensors
from hil.bench.model import Model
from hil.errors import WrongData
from hil.suites.cascade.checks import QUEUES, expect_working
from hil.suites.cascade.dma import move_both_ways, transfer_beside

ONES = Pattern.solid(0xFF)


def after_inference(cascade: Cascade, channel: Channel, tensors: Tensors, before: Pattern | None) -> list[int]:
    tensors.clear_outputs(before)
    cascade.invoke(channel, tensors)
    return tensors.result().checksums


def unwritten_bytes(cascade: Cascade, channel: Channel, tensors: Tensors) -> list[tuple[int, int]]:
    """By output and offset. Any other byte must be the same whether it was all zeros or all ones before."""
    seen = []
    for before in (None, ONES):
        after_inference(cascade, channel, tensors, before)
        seen.append([tensors.buffer.read(*span) for span in tensors.outputs()])
    unwritten = []
    for index, (on_zeros, on_ones) in enumerate(zip(*seen, strict=True)):
        for at, pair in enumerate(zip(bytes(on_zeros), bytes(on_ones), strict=True)):
            if pair == (0, 0xFF):
                unwritten.append((index, at))
            elif pair[0] != pair[1] and not tensors.model.config.compare:
                raise WrongData(f"byte {at} of output {index} is {pair[0]:#x} or {pair[1]:#x}, by what it held before")
    return unwritten


@pytest.mark.requirement("CAS-MEM-002")
def test_output_tensors_do_not_depend_on_what_they_held(cascade: Cascade, any_model: Model) -> None:
    """Padding may be left as it was, but then it is the same bytes for every input."""
    tensors, paddings = cascade.tensors(channel := cascade.open(any_model)), []

    for variant in range(4):
        tensors.load(variant)
        is_all_written = len({tuple(after_inference(cascade, channel, tensors, each)) for each in (None, ONES)}) == 1
        paddings.append([] if is_all_written else unwritten_bytes(cascade, channel, tensors))

    for index, at in sorted(set().union(*paddings) - set(paddings[0]).intersection(*paddings)):
        raise WrongData(f"byte {at} of output {index} is written for some inputs, and left as it was for others")
    cascade.bench.record("bytes of the outputs that are never written", len(paddings[0]))


@pytest.mark.requirement("CAS-MEM-002")
def test_results_do_not_depend_on_what_their_structs_held(cascade: Cascade, model: Model) -> None:
    """The examples clear them first. The binding fills them with junk."""
    cascade.call("GetOfflineStaticInfo", None, model.path, info := cascade.new(names.STATIC_INFO))
    assert cascade.read_static_info(info) == cascade.static_info(model)

    if cascade.bench.api_version != "1.0" and (
        buffers := cascade.remote_inputs((channel := cascade.open(model, **QUEUES)).id)
    ):
        cascade.call("QueryRemoteInputBufInfo", channel.id, 0, description := cascade.new(names.INPUT_DESC))
        assert cascade.read_remote_inputs(description) == buffers


@pytest.mark.requirement("CAS-MEM-001", "CAS-MEM-003")
def test_arguments_are_only_borrowed(cascade: Cascade, model: Model) -> None:
    """Each function twice, so that whatever the first call has kept is used. No later call may write to an output."""
    cascade.create_device(model)
    transfer = transfer_beside(cascade, model)
    outputs = {name: cascade.output(name) for name in (names.STATIC_INFO, "MI_IPU_CHN", names.RUNTIME_INFO)}
    info, number, runtime = outputs.values()
    cascade.call("GetOfflineStaticInfo", None, model.path, info, timeout=model.config.timeout)
    attributes = cascade.channel_attributes()
    cascade.call("CreateCHN", number, attributes, None, model.path, cascade.rc_mode, timeout=model.config.timeout)
    tensors = cascade.tensors(channel := Channel(number.value, model), room=4096)
    if transfer:
        outputs[names.INPUT_DESC] = cascade.output(names.INPUT_DESC)
        cascade.call("QueryRemoteInputBufInfo", transfer.channel.id, transfer.ep, outputs[names.INPUT_DESC])

    for _ in range(2):
        move_both_ways(transfer)
        tensors.clear_outputs()
        with cascade.may_refuse("positions"):
            cascade.invoke(channel, tensors, moved := {0: 4096})
            tensors.expect_right(moved)
        tensors.clear_outputs()
        cascade.invoke(channel, tensors, info=runtime)
        tensors.expect_right()
    earlier = {(address_of(view), type_of(view).size): f"an earlier call's {name}" for name, view in outputs.items()}
    for start, size in earlier:
        cascade.agent.scrub(start, size)
    untouched = Untouched(cascade.agent, earlier)

    move_both_ways(transfer)
    cascade.destroy_channel(channel.id)
    expect_working(cascade, cascade.create_channel(model))
    for channel_id in sorted(cascade.channels):
        cascade.destroy_channel(channel_id)
    cascade.destroy_device()
    untouched.look_again()
    untouched.check("a later call")
