"""What op_build generates for each way of calling HcclServerType."""

import pytest

from hil.apis.hccl import Hccl
from hil.apis.hccl.binding import RUNTIME_TYPE, server_type
from hil.errors import Unsupported

WARNING = "none of the MC2 SOC names"
UNKNOWN_SOC = '"ascend_no_such_soc"'
HAND_OVERS = ("NnopbaseSetHcclServerTypeBySocName", "NnopbaseSetHcclServerTypeList")


@pytest.mark.requirement("HCCL-001")
def test_enum_has_its_values(hccl: Hccl) -> None:
    values = enumerate(("AICPU", "AICORE", "CCU", "MAX"))
    checks = [
        f'static_assert(static_cast<uint32_t>(HcclServerType::{name}) == {value}, "{name}");' for value, name in values
    ]

    hccl.compile([], declarations="\n".join(checks))


@pytest.mark.requirement("HCCL-002")
@pytest.mark.parametrize("soc", [None, "nullptr", '""'], ids=["omitted", "null", "empty"])
def test_no_soc_means_every_soc(hccl: Hccl, soc: str | None) -> None:
    assert hccl.build(server_type("AICORE", soc)).types == dict.fromkeys(hccl.socs, "MTE")


@pytest.mark.requirement("HCCL-003")
@pytest.mark.parametrize("step", [1, -1], ids=["global-first", "global-last"])
@pytest.mark.parametrize("which", [0, 1], ids=["first-soc", "second-soc"])
def test_named_soc_beats_the_global_setting(hccl: Hccl, which: int, step: int) -> None:
    calls = [server_type("AICORE"), server_type("AICPU", f'"{hccl.socs[which]}"')]

    assert hccl.build(*calls[::step]).types == dict.fromkeys(hccl.socs, "MTE") | {hccl.socs[which]: "AICPU"}


@pytest.mark.requirement("HCCL-004")
@pytest.mark.parametrize(("kind", "generated"), [("AICPU", "AICPU"), ("AICORE", "MTE"), ("CCU", "CCU")])
def test_each_type_has_its_run_time_name(hccl: Hccl, kind: str, generated: str) -> None:
    built = hccl.build(server_type(kind))

    assert set(built.types.values()) == {generated}
    names = ["".join(item.split()).removeprefix(RUNTIME_TYPE) for item in built.items("NnopbaseHcclServerType")]
    assert [name.removesuffix(f"={at}") for at, name in enumerate(names)] == ["AICPU", "MTE", "CCU", "END"]


@pytest.mark.requirement("HCCL-005")
def test_soc_without_a_type_gets_end(hccl: Hccl) -> None:
    first, second = hccl.socs

    assert hccl.build(server_type("AICPU", f'"{first}"')).types == {first: "AICPU", second: "END"}


@pytest.mark.requirement("HCCL-006")
def test_no_match_is_a_warning(hccl: Hccl) -> None:
    built = hccl.build(server_type("AICPU", UNKNOWN_SOC))

    assert WARNING in built.log
    assert built.types == dict.fromkeys(hccl.socs, "END")
    assert WARNING not in hccl.build(server_type("AICPU")).log


@pytest.mark.requirement("HCCL-007")
def test_list_is_handed_over_only_if_a_type_is_set(hccl: Hccl) -> None:
    with_type, without = hccl.build(server_type("AICPU")), hccl.build()

    assert [name for name in HAND_OVERS if not with_type.hands_list_to(name)] == []
    assert "hcclServerTypeList" not in without.source


@pytest.mark.requirement("HCCL-008")
def test_unknown_soc_changes_nothing_for_the_others(hccl: Hccl) -> None:
    """The article promises a warning for any wrong name, and the generator's source does not, so that is recorded."""
    built = hccl.build(server_type("AICORE"), server_type("CCU", UNKNOWN_SOC))

    hccl.bench.record("a warning", WARNING in built.log)
    assert built.types == dict.fromkeys(hccl.socs, "MTE")


@pytest.mark.requirement("HCCL-009")
def test_group_that_is_no_string_stops_the_build(hccl: Hccl) -> None:
    done = hccl.run_generator(server_type("AICPU"), group_type="Int")

    assert done.returncode == 1 and "must be String attr name" in done.stdout + done.stderr


@pytest.mark.requirement("HCCL-010")
def test_project_supports_mc2(hccl: Hccl) -> None:
    if not hccl.settings.project:
        raise Unsupported("no operator project is named", "add settings.project")

    supports_mc2 = b"_build_mc2_ctx" in hccl.bench.rc.read(f"{hccl.settings.project}/cmake/util/ascendc_impl_build.py")

    assert supports_mc2, "the project is from a CANN release without MC2, and must be generated again"
