"""SubNetInvoke. Beyond the golden files, results are checked against each other, under the model's own rule."""

import pytest

from hil.apis.cascade import Cascade, Channel, names
from hil.apis.cascade.codes import BAD_ADDRESS, BAD_ARGUMENT, INVOKE_FAILED
from hil.apis.cascade.names import Err
from hil.apis.cascade.tensors import PAGE, Outputs, Tensors
from hil.bench.model import Model
from hil.suites.cascade.checks import JUNK, expect_right, expect_working, guarded

RUNTIME_FIELDS = ("u64IpuTime", "u64BandWidth", "u64BandWidthRead", "u64BandWidthWrite")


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
        channel = cascade.create_channel(any_model, subnet_id)
        tensors = cascade.tensors(channel)
        tensors.load(1, from_file=False)
        before, blank = tensors.surroundings(), tensors.result()
        cascade.invoke(channel, tensors)
        assert tensors.surroundings() == before, f"subnet {subnet_id} changed its inputs, or memory around its tensors"
        result = tensors.result()
        assert result != blank, f"subnet {subnet_id} wrote no output"
        for twin in [at for at, other in enumerate(subnets[:subnet_id]) if other == subnet]:
            assert result.checksums != results[twin].checksums, (
                f"subnet {subnet_id} gives the very output of subnet {twin}"
            )
        results.append(result)
        cascade.destroy_channel(channel.id)


@pytest.mark.requirement("CAS-RUN-004")
def test_batch_equals_its_items_run_singly(cascade: Cascade, any_model: Model) -> None:
    declared = any_model.config.batches
    if not (sizes := [size for size in declared or (2, 3) if size > 1]):
        pytest.skip(f"not applicable: the model '{any_model.name}' takes one item at a time")
    single = cascade.open(any_model)
    expected = [cascade.infer(single, variant).result() for variant in range(max(sizes))]
    cascade.destroy_channel(single.id)

    def run(size: int) -> None:
        channel = cascade.create_channel(any_model, batch=size)
        tensors = cascade.tensors(channel, *range(size))
        before = tensors.surroundings()
        cascade.invoke(channel, tensors)
        for item in range(size):
            tensors.expect(expected[item], "the same input run alone", item)
        assert tensors.surroundings() == before, "the batch changed its inputs, or memory around its tensors"
        cascade.destroy_channel(channel.id)

    accepted = bool(declared)
    for size in sizes:
        if declared:
            run(size)
        else:
            with cascade.may_refuse(f"a batch of {size}"):
                run(size)
                accepted = True
    if not accepted:
        pytest.skip(f"batches were refused; if the model takes them, say so in models.{any_model.name}.batches")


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
    expect_right(tensors)


@pytest.mark.requirement("CAS-RUN-005", "CAS-RUN-006")
def test_inference_uses_the_buffers_of_its_own_call(cascade: Cascade, channel: Channel) -> None:
    first = cascade.infer(channel, 1)
    kept = first.result()

    expect_working(cascade, channel)

    assert first.result() == kept, "an inference changed the outputs of the one before"


@pytest.mark.requirement("CAS-RUN-007")
def test_priority_does_not_change_the_output(cascade: Cascade, channel: Channel) -> None:
    tensors = cascade.tensors(channel)
    for priority in (-10, -1, 1, 20, 39):
        tensors.clear_outputs()
        cascade.invoke(channel, tensors, s32TaskPrio=priority)
        expect_right(tensors)


@pytest.mark.requirement("CAS-RUN-008")
def test_runtime_info_is_filled_in(cascade: Cascade, channel: Channel) -> None:
    """No unit is given, so the values are only required to be new, and the time not to be zero."""
    info, check_guard = guarded(cascade, names.RUNTIME_INFO)

    send(cascade, channel, cascade.invoke_parameters(cascade.tensors(channel)), info)

    values = {name: getattr(info, name) for name in RUNTIME_FIELDS}
    for name, value in values.items():
        assert value != int.from_bytes(JUNK.take(8)), f"{name} was not written"
    assert values["u64IpuTime"] > 0
    check_guard()


@pytest.mark.requirement("CAS-RUN-009")
@pytest.mark.parametrize("which", ["first", "last", "all"])
def test_positions_move_their_outputs(cascade: Cascade, channel: Channel, which: str) -> None:
    """The document does not say which outputs can be moved, so a refusal is recorded."""
    expected = cascade.infer(channel).result()
    count = len(expected.checksums)
    chosen = {"first": [0], "last": [count - 1], "all": list(reversed(range(count)))}[which]
    positions = {index: PAGE * (1 + index % 2) for index in chosen}
    moved, tensors = ([positions.get(index, 0) for index in range(count)], cascade.tensors(channel, room=2 * PAGE))
    before = tensors.surroundings(moved)

    with cascade.may_refuse("positions") as attempt:
        cascade.invoke(channel, tensors, positions)

    if attempt.accepted:
        tensors.expect(expected, "the output without positions", moved=moved)
        assert tensors.surroundings(moved) == before, "bytes outside the moved outputs changed"
    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-RUN-011")
@pytest.mark.parametrize("null", ["parameters", "positions"])
def test_null_pointer_is_refused(cascade: Cascade, channel: Channel, null: str) -> None:
    parameters = cascade.invoke_parameters(cascade.tensors(channel))
    parameters.u32PositionNum = 1

    with cascade.refuses(BAD_ARGUMENT | INVOKE_FAILED):
        send(cascade, channel, None if null == "parameters" else parameters, cascade.new(names.RUNTIME_INFO))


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
        send(cascade, channel, parameters, cascade.new(names.RUNTIME_INFO))


@pytest.mark.requirement("CAS-RUN-014")
@pytest.mark.parametrize("case", ["priority-below", "priority-above", "null-runtime-info", "batch-beyond-maximum"])
def test_doubtful_call_is_refused_or_right(cascade: Cascade, channel: Channel, case: str) -> None:
    tensors = cascade.tensors(channel, *[0] * (2 if case == "batch-beyond-maximum" else 1))
    parameters = cascade.invoke_parameters(
        tensors, s32TaskPrio={"priority-below": -11, "priority-above": 40}.get(case, 0)
    )

    with cascade.may_refuse(case):
        send(cascade, channel, parameters, None if case == "null-runtime-info" else cascade.new(names.RUNTIME_INFO))
        tensors.expect(tensors.result(0), "the first item, which has the same input", tensors.batch - 1)
        expect_right(tensors)

    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-RUN-014")
def test_empty_batch_does_no_harm(cascade: Cascade, channel: Channel) -> None:
    with cascade.may_refuse("an empty batch"):
        cascade.invoke(channel, cascade.tensors(channel), u32BatchN=0)

    expect_working(cascade, channel)


@pytest.mark.requirement("CAS-RUN-015")
@pytest.mark.parametrize("other", ["cascade", "remote"])
def test_concurrent_inferences_keep_apart(cascade: Cascade, model: Model, other: str) -> None:
    models = (model, cascade.bench.model(other))
    cascade.create_device(*models)
    jobs: list[tuple[Channel, Tensors, Outputs, tuple[object, ...]]] = []
    for variant, each in enumerate(models):
        channel = cascade.create_channel(each)
        tensors = cascade.infer(channel, variant)
        arguments = (
            channel.id,
            cascade.invoke_parameters(tensors),
            cascade.new(names.RUNTIME_INFO),
            0,
            cascade.rc_mode,
        )
        jobs.append((channel, tensors, tensors.result(), arguments))

    for _ in range(5):
        for _, tensors, _, _ in jobs:
            tensors.clear_outputs()
        with cascade.agent.together():
            calls = [cascade.start("SubNetInvoke", *arguments) for *_, arguments in jobs]
        for call, (channel, tensors, expected, _) in zip(calls, jobs, strict=True):
            with cascade.may_refuse("concurrent inferences"):
                cascade.finish(call, 2 * channel.model.config.timeout)
                tensors.expect(expected, "the same inference made alone")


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
        send(cascade, channel, parameters, cascade.new(names.RUNTIME_INFO))
