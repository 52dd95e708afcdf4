"""GetOfflineStaticInfo."""

import pytest

from hil.agent.claims import Compares, claiming
from hil.agent.pattern import Pattern
from hil.agent.traced import ref
from hil.apis.cascade import Cascade, names
from hil.apis.cascade.codes import BAD_ARGUMENT, BAD_SOC_COUNT, INVOKE_FAILED, NO_LINK, NO_MODEL, UNREADABLE
from hil.apis.cascade.names import Err
from hil.apis.cascade.reader import Reader
from hil.bench.model import Model
from hil.errors import WrongData
from hil.suites.cascade.checks import expect_working, working_reader


@pytest.mark.requirement("CAS-INFO-002", "CAS-INFO-004")
def test_model_runs_with_exactly_what_the_info_asks_for(cascade: Cascade, any_model: Model) -> None:
    cascade.bench.record("SoCs", cascade.static_info(any_model).soc_count)

    expect_working(cascade, cascade.open(any_model))


@pytest.mark.requirement("CAS-INFO-002")
def test_model_does_not_run_with_one_soc_fewer(cascade: Cascade, model: Model) -> None:
    sizes = cascade.buffer_sizes(model)
    assert len(sizes) > 1, "a cascade model needs an EP, but u32SocNum is 1"

    with cascade.refuses(BAD_SOC_COUNT | NO_LINK | INVOKE_FAILED | {Err.NOMEM, Err.NOBUF}):
        cascade.call("CreateDevice", cascade.device_attributes(sizes[:-1]), None, None, cascade.rc_mode)
        cascade.infer(cascade.create_channel(model))


@pytest.mark.requirement("CAS-INFO-003")
def test_size_is_that_of_the_model(cascade: Cascade, any_model: Model) -> None:
    """It may be rounded up to a page. It may leave out the file's end only if the model loads without that."""
    actual, reported = cascade.bench.model_size(any_model), cascade.static_info(any_model).model_size
    cascade.bench.record("size beyond the file's", reported - actual)

    if reported not in {actual + -actual % 2**bits for bits in range(13)}:
        with cascade.may_refuse("loading only the reported size") as attempt:
            returns_size = working_reader(cascade, any_model).returns_size
            cascade.open(any_model, reader=Reader(cascade, any_model, returns_size=returns_size, length=reported))
        if reported > actual or not attempt.accepted:
            # Another size may be lawful on other firmware, so a program rules out only the one that was not.
            claim = Compares(ref(reported), "!=", int(reported))
            raise claiming(WrongData(f"u64OfflineModelSize\n  expected: {actual}\n  got:      {reported}"), claim)


@pytest.mark.requirement("CAS-INFO-005")
def test_read_function_replaces_the_file(cascade: Cascade, model: Model) -> None:
    reader = working_reader(cascade, model)

    assert cascade.static_info(model, reader) == cascade.static_info(model)
    assert set(reader.contexts.values()) == {model.path}, "the read function did not get the caller's context"


@pytest.mark.requirement("CAS-INFO-006")
def test_result_depends_on_the_model_alone(cascade: Cascade, any_model: Model) -> None:
    expected = cascade.another().static_info(any_model)
    for name in [name for name in cascade.bench.models if name not in ("foreign", any_model.name)][:1]:
        cascade.static_info(cascade.bench.model(name))

    assert cascade.static_info(any_model) == expected


@pytest.mark.requirement("CAS-INFO-007")
@pytest.mark.parametrize("null", ["path", "result"])
def test_null_pointer_is_refused(cascade: Cascade, model: Model, null: str) -> None:
    arguments = {"path": model.path, "result": cascade.output(names.STATIC_INFO), null: None}

    with cascade.refuses(UNREADABLE if null == "path" else BAD_ARGUMENT):
        cascade.call("GetOfflineStaticInfo", None, *arguments.values())


@pytest.mark.requirement("CAS-INFO-008")
@pytest.mark.parametrize("name", ["no-such-model", "", "x" * 5000], ids=["missing", "empty-path", "long-path"])
def test_missing_file_is_refused(cascade: Cascade, name: str) -> None:
    with cascade.refuses(UNREADABLE):
        cascade.call("GetOfflineStaticInfo", None, name and cascade.board.path(name), cascade.output(names.STATIC_INFO))


@pytest.mark.requirement("CAS-INFO-008")
def test_failing_read_function_is_refused(cascade: Cascade, model: Model) -> None:
    with cascade.refuses(NO_MODEL):
        cascade.call(
            "GetOfflineStaticInfo", Reader(cascade, model, length=0), model.path, cascade.output(names.STATIC_INFO)
        )


@pytest.mark.requirement("CAS-INFO-009")
@pytest.mark.parametrize("kind", ["empty", "four-bytes", "zeros", "noise"])
def test_file_without_a_header_is_refused(cascade: Cascade, model: Model, kind: str) -> None:
    content = {"empty": b"", "zeros": bytes(2048), "noise": Pattern.noise("no model").take(2048)}.get(kind)
    path = (
        cascade.bench.model_prefix(model, 4) if content is None else cascade.board.write(f"models/{kind}.bad", content)
    )

    with cascade.refuses(NO_MODEL):
        cascade.call("GetOfflineStaticInfo", None, path, cascade.output(names.STATIC_INFO))
