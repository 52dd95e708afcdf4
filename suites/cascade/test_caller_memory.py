"""Every call of the suite is checked for what it does to the caller's memory (see the binding's lending.py).

These tests add what that cannot show: that outputs are the same whatever they held before.
"""

import re

import pytest

from hil.agent.pattern import Pattern
from hil.agent.untouched import Untouched
from hil.agent.view import address_of, type_of
from hil.apis.cascade import Cascade, Channel, names
from hil.apis.cascade.answers import read_remote_inputs, read_static_info
from hil.apis.cascade.outputs import Outputs
from hil.apis.cascade.tensors import Span, Tensors
from hil.bench.model import Model
from hil.suites.cascade.checks import QUEUES, expect_working
from hil.suites.cascade.dma import move_both_ways, transfer_beside

ONES = Pattern.solid(0xFF)


def infer_over(before: Pattern | None, cascade: Cascade, channel: Channel, tensors: Tensors) -> Outputs:
    tensors.clear_outputs(before)
    cascade.invoke(channel, tensors)
    return tensors.result()


def padding_of(cascade: Cascade, channel: Channel, tensors: Tensors) -> list[Span]:
    """The stretches of the outputs that stay zeros if they were, and ones if they were."""
    on_zeros, on_ones = (infer_over(before, cascade, channel, tensors).checksums for before in (None, ONES))
    spans = [span for span, one, other in zip(tensors.outputs(), on_zeros, on_ones, strict=True) if one != other]
    ones = [tensors.buffer.read(*span) for span in spans]
    infer_over(None, cascade, channel, tensors)
    padding = []
    for (start, size), after_ones in zip(spans, ones, strict=True):
        pairs = zip(tensors.buffer.read(start, size), after_ones, strict=True)
        is_unwritten = bytes(pair == (0, 0xFF) for pair in pairs)
        padding += [(start + found.start(), len(found[0])) for found in re.finditer(b"\1+", is_unwritten)]
    return padding


@pytest.mark.requirement("CAS-MEM-002")
def test_output_tensors_do_not_depend_on_what_they_held(cascade: Cascade, any_model: Model) -> None:
    """Padding may be left as it was, but then it is the same bytes for every input."""
    tensors = cascade.tensors(channel := cascade.open(any_model))
    padding = padding_of(cascade, channel, tensors)
    cascade.bench.record("bytes of the outputs that are never written", sum(size for _, size in padding))

    for variant in range(4):
        tensors.load(variant)
        expected = infer_over(None, cascade, channel, tensors)
        infer_over(ONES, cascade, channel, tensors)
        for start, size in padding:
            cascade.agent.fill(tensors.buffer.virtual + start, size)
        tensors.expect(expected, "the same inference into outputs that were zero")


@pytest.mark.requirement("CAS-MEM-002")
def test_results_do_not_depend_on_what_their_structs_held(cascade: Cascade, model: Model) -> None:
    """The examples clear them first. The binding fills them with junk."""
    cascade.call("GetOfflineStaticInfo", None, model.path, info := cascade.new(names.STATIC_INFO))
    assert read_static_info(cascade.agent, info) == cascade.static_info(model)

    if cascade.bench.api_version != "1.0" and (
        buffers := cascade.remote_inputs((channel := cascade.open(model, **QUEUES)).id)
    ):
        cascade.call("QueryRemoteInputBufInfo", channel.id, 0, description := cascade.new(names.INPUT_DESC))
        assert read_remote_inputs(cascade.agent, description) == buffers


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
