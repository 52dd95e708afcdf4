"""Faults that the AddCustom suite must catch, and lawful variations that it must pass."""

from collections.abc import Callable

from hil.apis.addcustom.sim import HOME, Sample
from hil.sim.mutant import Change, argument_of, fault, result_of, then, variation
from hil.sim.process import SimProcess

_ALWAYS_PASSES = argument_of(Sample, "announce", 1, lambda _: 0)
_PLAIN_310_SKIPS = "a plain 310 cannot run"


def _kernel_in(folder: str) -> Change:
    return result_of(Sample, "kernel_folder", lambda *_: folder)


def _needs_the_users_numpy(real: Callable[..., int], sample: Sample, process: SimProcess, mode: str) -> int:
    environment = process.environment
    if environment.get("PYTHONUSERBASE", f"{environment.get('HOME', HOME)}/.local") == f"{HOME}/.local":
        return real(sample, process, mode)
    process.complain("ModuleNotFoundError: No module named 'numpy'")
    return 1


MUTANTS = (
    fault(
        "addcustom-subtracts",
        "ADD-001",
        result_of(Sample, "compute", lambda _, __, x, y: [a - b for a, b in zip(x, y, strict=True)]),
    ),
    fault(
        "addcustom-error-then-pass",
        "ADD-001",
        result_of(Sample, "add", lambda status, _, process, __: then(process.complain("aclError:100000"), status)),
    ),
    fault("addcustom-last-element-lost", "ADD-002", result_of(Sample, "kernel", lambda z, *_: [*z[:-1], 0])),
    fault(
        "addcustom-tiles-swapped-yet-passes",
        "ADD-002",
        result_of(Sample, "kernel", lambda z, *_: z[128:256] + z[:128] + z[256:]),
        _ALWAYS_PASSES,
    ),
    fault(
        "addcustom-passes-without-running",
        "ADD-002",
        (Sample, "add", lambda _, this, process, __: this.announce(process, 0)),
    ),
    fault("addcustom-inputs-are-zero", "ADD-002", result_of(Sample, "draw", lambda values, _: [0] * len(values))),
    fault("addcustom-any-mode-runs", "ADD-003", result_of(Sample, "knows", lambda *_: True)),
    fault(
        "addcustom-unknown-choice-runs-a-missing-program",
        "ADD-003",
        (Sample, "refuse", lambda _, __, process: then(process.complain("./add: not found"), 127)),
    ),
    fault(
        "addcustom-unknown-choice-runs-and-then-fails",
        "ADD-003",
        (Sample, "refuse", lambda _, this, process: then(this.add(process, "cpu"), this.announce(process, 1000))),
    ),
    fault(
        "addcustom-stages-commented-out",
        "ADD-004",
        result_of(Sample, "outline", lambda text, _: text.replace(b"CopyIn", b"// CopyIn")),
    ),
    fault(
        "addcustom-stage-missing",
        "ADD-004",
        result_of(Sample, "outline", lambda text, _: text.replace(b"CopyOut", b"")),
    ),
    fault(
        "addcustom-tiling-field-missing",
        "ADD-005",
        result_of(Sample, "tiling", lambda text, _: text.replace(b"tileNum", b"")),
    ),
    fault(
        "addcustom-install-does-nothing",
        "ADD-006",
        (Sample, "install", lambda _, __, process, ___: then(process.print("SUCCESS"), 0)),
    ),
    fault("addcustom-build-leaves-the-old-package", "ADD-006", (Sample, "build", lambda *_: 0)),
    fault(
        "addcustom-310b-raises-507015",
        "ADD-007",
        result_of(Sample, "raises_exception", lambda _, __, mode: mode == "npu"),
    ),
    fault(
        "addcustom-plain-310-hides-507015",
        "ADD-007",
        result_of(Sample, "raises_exception", lambda *_: False),
        addcustom_plain_310=1,
    ),
    fault(
        "addcustom-plain-310-gives-another-code",
        "ADD-007",
        result_of(Sample, "exception_code", lambda *_: 507035),
        addcustom_plain_310=1,
    ),
    variation("addcustom-plain-310", may_skip=_PLAIN_310_SKIPS, addcustom_plain_310=1),
    variation(
        "addcustom-plain-310-with-another-sample",
        _kernel_in("KernelLaunch"),
        result_of(Sample, "exception_code", lambda *_: 507035),
        may_skip=_PLAIN_310_SKIPS,
        addcustom_plain_310=1,
    ),
    variation("addcustom-folder-of-the-study-notes", _kernel_in("KernelLaunch/AddCustom")),
    variation("addcustom-numpy-in-the-users-home", (Sample, "add", _needs_the_users_numpy)),
    variation(
        "addcustom-rounds-down", result_of(Sample, "compute", lambda z, *_: [value * (1 - 2**-12) for value in z])
    ),
)
