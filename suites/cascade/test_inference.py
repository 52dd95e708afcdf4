"""SubNetInvoke. Beyond the golden files, results are checked against each other, under the model's own rule."""

from contextlib import nullcontext, suppress
from typing import Any

import pytest

from hil.agent.memory import JUNK
from hil.apis.cascade import Cascade, Channel, names
from hil.apis.cascade.codes import BAD_ADDRESS, BAD_ARGUMENT, INVOKE_FAILED, HelperError
from hil.apis.cascade.names import Err
from hil.apis.cascade.outputs import Outputs
from hil.apis.cascade.tensors import PAGE
from hil.bench.model import Model
from hil.suites.cascade.checks import expect_working

RUNTIME_FIELDS = ("u64IpuTime", "u64BandWidth", "u64BandWidthRead", "u64BandWidthWrite")
LARGER_BATCHES = (5, 9, 33)
VARIANTS = 7
"""How many different inputs a batch has. As a prime, it shows an index that wraps at a power of two."""
OFFSETS = (1, 4, 64, 2**8, 2**8 + 64, PAGE - 64, 2**16, 2**16 + PAGE, 2**20 + 2**8)
LAYOUTS: dict[str, dict[str, Any]] = {
    "packed": {"is_packed": True},
    "reversed": {"is_reversed": True},
    "packed-reversed": {"is_packed": True, "is_reversed": True},
}


def alone(cascade: Cascade, model: Model, variant: int, subnet_id: int = 0) -> Outputs:
    """What an input gives as the first and only inference of a new process."""
    other = cascade.another()
    result = other.infer(other.open(model, subnet_id), variant).result()
    other.close()
    return result


def send(cascade: Cascade, channel: Channel, parameters: object, info: object = None) -> None:
    cascade.call(
        "SubNetInvoke",
        channel.id,
        parameters,
        info,
        channel.subnet_id,
        cascade.rc_mode,
        timeout=channel.model.config.timeout,
    )


@pytest.mark.requirement("CAS-RUN-001", "CAS-RUN-002")
def test_model_gives_its_golden_output(cascade: Cascade, any_model: Model) -> None:
    channel = cascade.open(any_model)
    tensors, times = cascade.tensors(channel), []

    for _ in range(3):
        tensors.clear_outputs()
        times.append(cascade.invoke(channel, tensors).seconds)
        tensors.expect_golden()

    cascade.bench.measure(f"latency of {any_model.name}", sorted(times)[1] * 1000, "ms")


@pytest.mark.requirement("CAS-RUN-003", "CAS-RUN-006")
def test_each_subnet_writes_its_own_outputs_and_nothing_else(cascade: Cascade, any_model: Model) -> None:
    channel = cascade.open(any_model)
    subnets = cascade.subnets(channel)
    results: list[Outputs] = []
    cascade.destroy_channel(channel.id)

    for subnet_id, subnet in enumerate(subnets):
        tensors = cascade.tensors(channel := cascade.create_channel(any_model, subnet_id))
        # On other inputs, such as zeros, two subnets may well give the same.
        has_real_input = subnet == subnets[0] and any_model.config.input is not None
        tensors.load(0, from_file=has_real_input)
        cascade.invoke(channel, tensors)
        tensors.expect_right()
        results.append(tensors.result())
        for twin in [at for at in range(subnet_id) if has_real_input and subnets[at] == subnet]:
            assert results[-1].checksums != results[twin].checksums, (
                f"subnet {subnet_id} gives the very output of subnet {twin}"
            )
        cascade.destroy_channel(channel.id)


@pytest.mark.requirement("CAS-RUN-004")
def test_batch_equals_its_items_run_singly(cascade: Cascade, any_model: Model) -> None:
    """Sizes that the bench does not list for the model may be refused."""
    declared = [size for size in any_model.config.batches or () if size > 1]
    if any_model.config.batches and not declared:
        pytest.skip(f"not applicable: the model '{any_model.name}' takes one item at a time")
    single = cascade.open(any_model)
    tensors, most = cascade.tensors(single), cascade.largest_batch(single)
    larger = LARGER_BATCHES if any_model.name == "cascade" else LARGER_BATCHES[:1]
    sizes = sorted({*declared, *(min(size, most) for size in (2, 3, *larger))} - {1})
    for variant in range(VARIANTS):
        tensors.load(variant)
        cascade.invoke(single, tensors)
        tensors.expect_right()
    cascade.destroy_channel(single.id)
    accepted = []

    for size in sizes:
        with (
            nullcontext() if size in declared else cascade.may_refuse(f"a batch of {size}"),
            suppress(*[HelperError] * (size not in declared)),
        ):
            channel = cascade.create_channel(any_model, batch=size)
            cascade.infer(channel, *(item % VARIANTS for item in range(size))).expect_right()
            accepted.append(size)
            with cascade.may_refuse("a batch below the channel's maximum"):
                cascade.infer(channel, *((item + 1) % VARIANTS for item in range(min(size - 1, 2)))).expect_right()
        for channel_id in sorted(cascade.channels):
            cascade.destroy_channel(channel_id)

    cascade.bench.covered("batches", ", ".join(map(str, accepted)))
    if not accepted:
        pytest.skip(f"batches were refused; if the model takes them, say so in models.{any_model.name}.batches")


@pytest.mark.requirement("CAS-RUN-006")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_tensors_may_lie_anywhere(cascade: Cascade, channel: Channel, layout: str) -> None:
    """Packed, they lie as in the example client."""
    for variants in ((0,), (1, 0)):
        with cascade.may_refuse("a batch of 2") if variants[1:] else nullcontext():
            channel = cascade.create_channel(channel.model, batch=2) if variants[1:] else channel
            cascade.invoke(channel, tensors := cascade.tensors(channel, *variants, **LAYOUTS[layout]))
            tensors.expect_right()


@pytest.mark.requirement("CAS-RUN-020")
def test_unaligned_tensors_are_refused_or_right(cascade: Cascade, channel: Channel) -> None:
    """The example client can put its tensors a few bytes off. The last ones cross into their next page."""
    for shift in (1, 2, 4, 8, 16, 32, 64, 256, PAGE - 64, PAGE - 1):
        with cascade.may_refuse(f"tensors at {shift} in their pages"):
            cascade.invoke(channel, tensors := cascade.tensors(channel, shift=shift))
            tensors.expect_right()


@pytest.mark.requirement("CAS-RUN-005")
def test_second_input_does_not_give_the_first_output(cascade: Cascade, any_model: Model) -> None:
    expected = alone(cascade, any_model, 1)
    channel = cascade.open(any_model)
    tensors = cascade.infer(channel, 0)

    tensors.load(1)
    cascade.invoke(channel, tensors)
    tensors.expect(expected, "the same input as a process's first")

    tensors.load(0)
    cascade.invoke(channel, tensors)
    tensors.expect_right()


@pytest.mark.requirement("CAS-RUN-005", "CAS-RUN-006")
def test_inference_uses_the_buffers_of_its_own_call(cascade: Cascade, channel: Channel) -> None:
    first = cascade.infer(channel, 1)
    kept = first.result()

    expect_working(cascade, channel)

    assert first.result() == kept, "an inference changed the outputs of the one before"


@pytest.mark.requirement("CAS-RUN-007")
def test_priority_does_not_change_the_output(cascade: Cascade, channel: Channel) -> None:
    tensors = cascade.tensors(channel)
    for priority in range(-10, 40):
        tensors.clear_outputs()
        cascade.invoke(channel, tensors, s32TaskPrio=priority)
        tensors.expect_right()


@pytest.mark.requirement("CAS-RUN-019")
@pytest.mark.parametrize("cores", [1, 2, 3])
def test_affinity_is_refused_or_does_not_change_the_output(cascade: Cascade, model: Model, cores: int) -> None:
    """As with -a, the example client gives the same number to the device and to each inference."""
    sizes = cascade.buffer_sizes(model)
    attributes = cascade.device_attributes(sizes)
    attributes.stIPUDevAttr.u32CoreMask = cores

    with cascade.may_refuse("such an affinity"):
        cascade.call("CreateDevice", attributes, None, None, cascade.rc_mode)
        tensors = cascade.tensors(channel := cascade.create_channel(model))
        for variant in (0, 1, 0):
            tensors.load(variant)
            cascade.invoke(channel, tensors, u32IpuAffinity=cores)
            tensors.expect_right()


@pytest.mark.requirement("CAS-RUN-008")
def test_runtime_info_is_filled_in(cascade: Cascade, channel: Channel) -> None:
    """No unit is given, so the values are only required to be new in both halves, and the time not to be zero."""
    tensors, junk = cascade.tensors(channel), int.from_bytes(JUNK.take(4))

    send(cascade, channel, cascade.invoke_parameters(tensors), info := cascade.output(names.RUNTIME_INFO))

    values = {name: getattr(info, name) for name in RUNTIME_FIELDS}
    for name, value in values.items():
        assert value >> 32 != junk, f"{name} still has a part of what it held before"
        assert value & 0xFFFF_FFFF != junk, f"{name} was not written"
    assert values["u64IpuTime"] > 0


@pytest.mark.requirement("CAS-RUN-009")
def test_positions_move_their_outputs(cascade: Cascade, channel: Channel) -> None:
    """The document does not say which outputs can be moved, nor how far, so a refusal is recorded."""
    plain = cascade.infer(channel)
    plain.expect_right()
    every = list(reversed(range(len(plain.outputs()))))
    cases = [("all", every, offset) for offset in OFFSETS] + [("first", [0], PAGE), ("last", every[:1], PAGE)]

    for name, chosen, offset in [*cases, ("all", every, PAGE), *cases[:-3:-1]]:
        positions = {index: offset + PAGE * (index % 2) for index in chosen}
        tensors = cascade.tensors(channel, room=offset + 2 * PAGE)
        with cascade.may_refuse(f"moving {name} by {offset}"):
            cascade.invoke(channel, tensors, positions)
            tensors.expect_right(positions)
    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-RUN-011")
@pytest.mark.parametrize("null", ["parameters", "positions"])
def test_null_pointer_is_refused(cascade: Cascade, channel: Channel, null: str) -> None:
    parameters = cascade.invoke_parameters(cascade.tensors(channel))
    parameters.u32PositionNum = 1

    with cascade.refuses(BAD_ARGUMENT | INVOKE_FAILED):
        send(cascade, channel, None if null == "parameters" else parameters, cascade.output(names.RUNTIME_INFO))


@pytest.mark.requirement("CAS-RUN-012")
@pytest.mark.parametrize("index", ["count", "2^32-1"])
def test_position_of_no_output_is_refused(cascade: Cascade, channel: Channel, index: str) -> None:
    tensors = cascade.tensors(channel, room=PAGE)

    with cascade.refuses(BAD_ARGUMENT | INVOKE_FAILED):
        cascade.invoke(channel, tensors, {len(tensors.outputs()) if index == "count" else 2**32 - 1: PAGE})


@pytest.mark.requirement("CAS-RUN-013")
@pytest.mark.parametrize("size", ["capacity", "2^31", "2^32-1"])
def test_batch_beyond_the_parameters_is_refused(cascade: Cascade, channel: Channel, size: str) -> None:
    parameters = cascade.invoke_parameters(cascade.tensors(channel))
    batch = cascade.batch_part(parameters)
    batch.u32BatchN = {"capacity": len(batch.astArrayTensors), "2^31": 2**31, "2^32-1": 2**32 - 1}[size]

    with cascade.refuses(BAD_ADDRESS | INVOKE_FAILED | {Err.NOMEM, Err.MISMATCH_MODEL}):
        send(cascade, channel, parameters, cascade.output(names.RUNTIME_INFO))


@pytest.mark.requirement("CAS-RUN-014")
@pytest.mark.parametrize("case", ["priority-below", "priority-above", "null-runtime-info", "batch-beyond-maximum"])
def test_doubtful_call_is_refused_or_right(cascade: Cascade, channel: Channel, case: str) -> None:
    tensors = cascade.tensors(channel, *((1, 0) if case == "batch-beyond-maximum" else (0,)))
    cascade.infer(channel, 1).expect_right()
    parameters = cascade.invoke_parameters(
        tensors, s32TaskPrio={"priority-below": -11, "priority-above": 40}.get(case, 0)
    )

    with cascade.may_refuse(case):
        send(cascade, channel, parameters, None if case == "null-runtime-info" else cascade.output(names.RUNTIME_INFO))
        tensors.expect_right()

    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-RUN-014")
def test_empty_batch_does_no_harm(cascade: Cascade, channel: Channel) -> None:
    with cascade.may_refuse("an empty batch"):
        cascade.invoke(channel, cascade.tensors(channel), u32BatchN=0)

    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-RUN-016")
def test_other_subnet_is_refused_or_run(cascade: Cascade, model: Model) -> None:
    channel = cascade.open(model)
    if (last := len(cascade.subnets(channel)) - 1) == 0:
        pytest.skip("not applicable: the main model has one subnet")
    expected = cascade.infer(cascade.create_channel(model, last)).result()

    with cascade.may_refuse("another subnet than the channel's"):
        cascade.invoke(channel, tensors := cascade.tensors(channel, subnet_id=last))
        tensors.expect(expected, "that subnet on a channel of its own")


@pytest.mark.requirement("CAS-RUN-017")
@pytest.mark.destructive
@pytest.mark.parametrize("side", ["input", "output"])
def test_tensor_without_an_address_is_refused(cascade: Cascade, channel: Channel, side: str) -> None:
    parameters = cascade.invoke_parameters(tensors := cascade.tensors(channel))
    slot = cascade.batch_part(parameters).astArrayTensors[0 if side == "input" else len(tensors.spans) - 1]
    slot.phyTensorAddr[0] = slot.ptTensorData[0] = 0

    with cascade.refuses(BAD_ADDRESS | INVOKE_FAILED):
        send(cascade, channel, parameters, cascade.output(names.RUNTIME_INFO))
