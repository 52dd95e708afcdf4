"""Both sides of every limit of CreateNnEngine. No failure code is documented, so codes are only recorded."""

from typing import Any

import pytest

from hil.apis.hiva import Hiva
from hil.apis.hiva.binding import INPUT, Engine
from hil.errors import Unsupported


def case(requirement: str, name: str, valid: bool, **changes: Any) -> Any:
    return pytest.param(changes, valid, id=name, marks=pytest.mark.requirement(requirement))


@pytest.mark.parametrize(
    ("changes", "valid"),
    [
        case("HIVA-003", "name-of-1-byte", True, engine_name="e"),
        case("HIVA-003", "name-of-128-bytes", True, engine_name="e" * 128),
        case("HIVA-003", "name-of-129-bytes", False, engine_name="e" * 129),
        case("HIVA-003", "name-of-129-bytes-in-43-characters", False, engine_name="引" * 43),
        case("HIVA-003", "empty-name", False, engine_name=""),
        case("HIVA-003", "name-with-a-backslash", False, engine_name="a\\b"),
        case("HIVA-003", "name-with-an-asterisk", False, engine_name="a*b"),
        *(case("HIVA-005", f"priority-{value}", value <= 7, priority=value) for value in (0, 7, 8, 2**32 - 1)),
        *(case("HIVA-006", f"group-{value}", value <= 1, group=value) for value in (0, 1, 4, 2**32 - 1)),
        *(
            case("HIVA-007", f"{side}-{size}", 1 <= size <= 127, **{side: size})
            for side in ("input_queue", "output_queue")
            for size in (0, 1, 127, 128)
        ),
        case("HIVA-008", "input-without-a-slash", False, inputs=["hil/in"]),
        case("HIVA-008", "output-without-a-slash", False, outputs=["hil/out"]),
    ],
)
def test_limit(hiva: Hiva, changes: dict[str, Any], valid: bool) -> None:
    engine = hiva.engine(**{key.removeprefix("engine_"): value for key, value in changes.items()})
    if engine.group == 1 and hiva.settings.groups_file and not hiva.cores_by_group().get("group1"):
        raise Unsupported("not applicable: the AIGroups file gives group 1 no AI core")

    (hiva.create if valid else hiva.is_refused)(engine)


@pytest.mark.requirement("HIVA-001")
def test_only_the_documented_product_creates_an_engine(hiva: Hiva) -> None:
    if hiva.settings.supported:
        hiva.create(hiva.engine())
    elif hiva.accepts("starting OpenHiva", "init") and hiva.accepts("registering a topic", "advertise", INPUT):
        hiva.refuses("create_engine", *hiva.engine().arguments)


@pytest.mark.requirement("HIVA-004")
def test_name_is_free_again_only_once_its_engine_is_gone(hiva: Hiva) -> None:
    hiva.create(first := hiva.engine())
    hiva.call("advertise", "/hil/in2")
    twin = hiva.engine(inputs=["/hil/in2"], outputs=["/hil/out2"])

    hiva.is_refused(twin)
    hiva.destroy(first.name)
    hiva.create(twin)


@pytest.mark.requirement("HIVA-012")
def test_missing_model_is_refused(hiva: Hiva) -> None:
    hiva.is_refused(Engine(hiva.bench.rc.path("no-such-model.om")))


@pytest.mark.requirement("HIVA-011")
def test_groups_are_those_of_the_file(hiva: Hiva) -> None:
    groups = hiva.cores_by_group()
    assert set(groups) <= {f"group{number}" for number in range(4)} and any(groups.values())

    for name, cores in groups.items():
        engine = hiva.engine(name=name, group=int(name[-1]), outputs=[f"/hil/{name}"])
        if cores:
            hiva.create(engine)
            hiva.destroy(name)
        else:
            hiva.is_refused(engine)
