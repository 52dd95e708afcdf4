"""Faults that the AddCustom suite must catch, and lawful variations that it must pass."""

from hil.apis.addcustom.sim import Sample
from hil.sim.mutant import argument_of, fault, result_of, then, variation

_ALWAYS_PASSES = argument_of(Sample, "announce", 1, lambda _: 0)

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
    fault("addcustom-any-mode-runs", "ADD-003", result_of(Sample, "knows", lambda *_: True)),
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
    variation("addcustom-plain-310", addcustom_plain_310=1),
    variation(
        "addcustom-rounds-down", result_of(Sample, "compute", lambda z, *_: [value * (1 - 2**-12) for value in z])
    ),
)
