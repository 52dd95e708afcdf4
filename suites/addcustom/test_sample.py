"""The sample's two ways of calling the operator."""

import pytest

from hil.apis.addcustom import AddCustom
from hil.errors import Unsupported


@pytest.mark.requirement("ADD-001", "ADD-002")
@pytest.mark.parametrize("mode", ["cpu", "sim", pytest.param("npu", marks=pytest.mark.requirement("ADD-007"))])
def test_kernel_launch_adds(addcustom: AddCustom, mode: str) -> None:
    if mode not in addcustom.settings.modes:
        raise Unsupported(f"the {mode} mode is not asked for", "add it to settings.modes")

    done = addcustom.launch_kernel(mode)

    if mode == "npu" and addcustom.settings.plain_310:
        assert "aclError:507015" in done.stdout + done.stderr
    else:
        addcustom.expect_success(done)
        addcustom.expect_sum(addcustom.settings.kernel)


@pytest.mark.requirement("ADD-003")
@pytest.mark.parametrize(("mode", "soc"), [("gpu", None), ("cpu", "NoSuchChip")], ids=["mode", "soc"])
def test_unknown_choice_is_refused(addcustom: AddCustom, mode: str, soc: str | None) -> None:
    done = addcustom.launch_kernel(mode, soc)

    addcustom.bench.record("status", done.returncode)
    assert done.returncode != 0 and "test pass" not in done.stdout


@pytest.mark.requirement("ADD-004")
def test_kernel_has_its_stages(addcustom: AddCustom) -> None:
    source = addcustom.source(f"{addcustom.settings.kernel}/add_custom.cpp")

    parts = ("KernelAdd", "Init", "Process", "CopyIn", "Compute", "CopyOut", "VECIN", "VECOUT")
    assert [name for name in parts if name not in source] == []


@pytest.mark.requirement("ADD-005")
def test_tiling_has_its_fields(addcustom: AddCustom) -> None:
    source = addcustom.source(f"{addcustom.settings.framework}/{addcustom.settings.tiling_header}")

    assert [name for name in ("totalLength", "tileNum") if name not in source] == []


@pytest.mark.requirement("ADD-006", "ADD-002")
def test_framework_launch_adds(addcustom: AddCustom) -> None:
    settings = addcustom.settings
    if not settings.install:
        raise Unsupported(
            "this test installs the operator into the toolkit", "set settings.install: true to allow that"
        )
    if settings.plain_310:
        pytest.skip("not applicable: a plain 310 cannot run the operator on its NPU")
    addcustom.install()

    addcustom.expect_success(addcustom.script(settings.invocation, settings.invocation_command))

    addcustom.expect_sum(settings.invocation)
