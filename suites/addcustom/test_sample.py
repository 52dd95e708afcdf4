"""The sample's two ways of calling the operator."""

import pytest

from hil.apis.addcustom import AddCustom
from hil.apis.addcustom.binding import TILING_SAMPLE
from hil.errors import Unsupported
from hil.text import last_lines


@pytest.mark.requirement("ADD-001", "ADD-002")
@pytest.mark.parametrize("mode", ["cpu", "sim", pytest.param("npu", marks=pytest.mark.requirement("ADD-007"))])
def test_kernel_launch_adds(addcustom: AddCustom, mode: str) -> None:
    if mode not in addcustom.settings.modes:
        raise Unsupported(f"the {mode} mode is not asked for", "add it to settings.modes")

    done = addcustom.launch_kernel(mode)

    if mode == "npu" and addcustom.settings.plain_310:
        code = "507015" if TILING_SAMPLE in addcustom.kernel else ""  # the notes give no code for the others
        assert f"aclError:{code}" in done.stdout + done.stderr
    else:
        addcustom.expect_success(done)
        addcustom.expect_sum(addcustom.kernel)


@pytest.mark.requirement("ADD-003")
@pytest.mark.parametrize(("mode", "soc"), [("gpu", None), ("cpu", "NoSuchChip")], ids=["mode", "soc"])
def test_unknown_choice_is_refused(addcustom: AddCustom, mode: str, soc: str | None) -> None:
    if (field := "{soc}" if soc else "{mode}") not in addcustom.settings.kernel_command:
        raise Unsupported(f"the script is not given the {field.strip('{}')}", f"put {field} in settings.kernel_command")

    done = addcustom.launch_kernel(mode, soc)

    addcustom.bench.record("status", done.returncode)
    is_refused = addcustom.is_refusal(done)
    assert is_refused, (
        f"the script did not refuse it (status {done.returncode}):\n{last_lines(done.stdout + done.stderr)}"
    )


@pytest.mark.requirement("ADD-004")
def test_kernel_has_its_stages(addcustom: AddCustom) -> None:
    names = addcustom.names_in(f"{addcustom.kernel}/add_custom.cpp")

    parts = ("KernelAdd", "Init", "Process", "CopyIn", "Compute", "CopyOut", "VECIN", "VECOUT")
    assert [name for name in parts if name not in names] == []


@pytest.mark.requirement("ADD-005")
def test_tiling_has_its_fields(addcustom: AddCustom) -> None:
    names = addcustom.names_in(f"{addcustom.settings.framework}/{addcustom.settings.tiling_header}")

    assert [name for name in ("totalLength", "tileNum") if name not in names] == []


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
