"""CreateCHN and DestroyCHN, and models that are damaged, cut, missing or foreign."""

import pytest

from hil.apis.cascade import Cascade, Channel, Err
from hil.apis.cascade.codes import BAD_ARGUMENT, INVOKE_FAILED, NO_MODEL, UNREADABLE
from hil.apis.cascade.reader import Reader
from hil.bench.model import Model
from hil.suites.cascade.checks import QUEUES, cut_model, expect_working, working_reader
from hil.suites.cascade.volume import BUDGET, from_the_host

MANY_CHANNELS = 70


@pytest.mark.requirement("CAS-CHN-002")
def test_read_function_supplies_the_model(cascade: Cascade, model: Model) -> None:
    """The path is the model's in both cases, so only the one that fails shows that the function is used."""
    expect_working(cascade, cascade.open(model, reader=working_reader(cascade, model)))

    with cascade.refuses(NO_MODEL | INVOKE_FAILED):
        cascade.infer(cascade.open(model, reader=Reader(cascade, model, length=0)))


@pytest.mark.requirement("CAS-CHN-003")
@pytest.mark.parametrize("other", ["cascade", "remote"])
def test_two_channels_work_side_by_side(cascade: Cascade, model: Model, other: str) -> None:
    models = (model, cascade.bench.model(other))
    cascade.create_device(*models)

    first, second = (cascade.create_channel(each) for each in models)

    assert first.id != second.id
    for channel in (first, second, first):
        expect_working(cascade, channel)


@pytest.mark.requirement("CAS-CHN-005")
@pytest.mark.parametrize("which", [0, 1], ids=["older", "newer"])
def test_destroying_one_channel_spares_the_other(cascade: Cascade, channel: Channel, which: int) -> None:
    channels = [channel, cascade.create_channel(channel.model)]

    cascade.destroy_channel(channels.pop(which).id)
    expect_working(cascade, channels[0])
    replacement = cascade.create_channel(channel.model)

    assert replacement.id != channels[0].id
    expect_working(cascade, replacement)


@pytest.mark.requirement("CAS-CHN-007")
@pytest.mark.parametrize("null", ["id", "attributes", "path"])
def test_null_pointer_is_refused(cascade: Cascade, model: Model, null: str) -> None:
    cascade.create_device(model)
    arguments = {
        "id": cascade.output("MI_IPU_CHN"),
        "attributes": cascade.channel_attributes(),
        "reader": None,
        "path": model.path,
    }

    with cascade.refuses(UNREADABLE if null == "path" else BAD_ARGUMENT):
        cascade.call("CreateCHN", *(arguments | {null: None}).values(), cascade.rc_mode, timeout=model.config.timeout)


@pytest.mark.requirement("CAS-CHN-008")
def test_missing_model_is_refused(cascade: Cascade, model: Model) -> None:
    with cascade.refuses(UNREADABLE):
        cascade.open(model, path=f"{model.path}.missing")


@pytest.mark.requirement("CAS-CHN-008")
@pytest.mark.parametrize(
    "damage",
    [
        "empty",
        "zeros",
        *(pytest.param(name, marks=pytest.mark.destructive) for name in ("start-only", "read-fails-halfway")),
    ],
)
def test_broken_model_is_never_run(cascade: Cascade, model: Model, damage: str) -> None:
    """Firmware that runs half a model could harm the IPU."""
    half, path, reader = cascade.bench.model_size(model) // 2, None, None
    if damage == "read-fails-halfway":
        reader = Reader(cascade, model, returns_size=working_reader(cascade, model).returns_size, length=half)
    elif damage == "start-only":
        path = cut_model(cascade, model)
    else:
        path = cascade.board.write(f"models/{damage}.bad", bytes(2048 if damage == "zeros" else 0))

    with cascade.refuses(NO_MODEL | INVOKE_FAILED):
        cascade.infer(cascade.open(model, path=path, reader=reader))


@pytest.mark.requirement("CAS-CHN-009")
def test_foreign_model_is_never_run(cascade: Cascade) -> None:
    foreign = cascade.bench.model("foreign")

    with cascade.refuses(BAD_ARGUMENT | INVOKE_FAILED | {Err.MISMATCH_MODEL}):
        cascade.infer(cascade.open(foreign))


@pytest.mark.requirement("CAS-CHN-014")
@pytest.mark.parametrize("length", [300, 1100, 4000])
def test_long_path_is_refused_or_loaded(cascade: Cascade, model: Model, length: int) -> None:
    path = "/." * ((length - len(model.path)) // 2) + model.path

    with cascade.may_refuse("such a path"):
        assert cascade.static_info(path) == cascade.static_info(model)
        expect_working(cascade, cascade.open(model, path=path))


@pytest.mark.requirement("CAS-CHN-010")
def test_queue_depths_of_the_example_are_accepted(cascade: Cascade, model: Model) -> None:
    cascade.destroy_channel(cascade.open(model, batch=0, **QUEUES).id)


@pytest.mark.requirement("CAS-CHN-011")
@pytest.mark.parametrize("where", ["first", "ninth", "middle", "last"])
def test_one_damaged_byte_is_refused_or_loaded(cascade: Cascade, model: Model, where: str) -> None:
    """It is only loaded: running damaged code could harm the IPU."""
    size = cascade.bench.model_size(model)
    flip = {"first": 0, "ninth": 8, "middle": size // 2, "last": size - 1}[where]
    reader = Reader(cascade, model, returns_size=working_reader(cascade, model).returns_size, flip=flip)

    with cascade.may_refuse("a damaged byte"):
        cascade.destroy_channel(cascade.open(model, reader=reader).id)

    expect_working(cascade, cascade.open(model))


@pytest.mark.requirement("CAS-CHN-012", "CAS-CHN-003")
def test_running_out_of_channels_does_no_harm(cascade: Cascade, channel: Channel) -> None:
    tensors, channels = cascade.tensors(channel), [channel]

    with cascade.may_refuse(f"up to {MANY_CHANNELS} channels"):
        from_the_host(
            cascade, lambda: channels.append(cascade.create_channel(channel.model)), MANY_CHANNELS - 1, BUDGET
        )

    assert len({each.id for each in channels}) == len(channels), "two live channels have the same id"
    for each in channels:
        tensors.clear_outputs()
        cascade.invoke(each, tensors)
        tensors.expect_right()
    for each in channels[1:]:
        cascade.destroy_channel(each.id)
    expect_working(cascade, channel)
    expect_working(cascade, cascade.create_channel(channel.model))
