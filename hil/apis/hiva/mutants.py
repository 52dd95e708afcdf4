"""Faults that the Hiva suite must catch, and lawful variations that it must pass."""

from hil.apis.hiva.sim import REFUSED, Runtime
from hil.sim.mutant import (
    argument_of,
    crashes_when,
    does_nothing,
    fault,
    refuses_when,
    result_of,
    then,
    tolerates,
    variation,
)


def _signed(number: int) -> int:
    return number - 2**32 if number >= 2**31 else number


MUTANTS = (
    fault("hiva-works-on-any-product", "HIVA-001", does_nothing(Runtime, "check_product"), hiva_unsupported=1),
    fault("hiva-no-output", "HIVA-002", does_nothing(Runtime, "deliver")),
    fault(
        "hiva-output-twice",
        "HIVA-002",
        (Runtime, "deliver", lambda real, *arguments: [real(*arguments) for _ in range(2)]),
    ),
    fault(
        "hiva-output-again-later",
        "HIVA-002",
        (
            Runtime,
            "deliver",
            lambda real, this, *rest: then(this.process.clock.after(0.1, lambda: real(this, *rest)), real(this, *rest)),
        ),
    ),
    fault(
        "hiva-1-byte-name-refused",
        "HIVA-003",
        refuses_when(Runtime, "check_name", lambda _, name: len(name) == 1, REFUSED),
    ),
    fault("hiva-empty-name-allowed", "HIVA-003", argument_of(Runtime, "check_name", 0, lambda name: name or "x")),
    fault(
        "hiva-backslash-allowed",
        "HIVA-003",
        argument_of(Runtime, "check_name", 0, lambda name: name.replace("\\", "x")),
    ),
    fault(
        "hiva-128-byte-name-refused",
        "HIVA-003",
        refuses_when(Runtime, "check_name", lambda _, name: len(name) == 128, REFUSED),
    ),
    fault("hiva-long-name-cut", "HIVA-003", argument_of(Runtime, "check_name", 0, lambda name: name[:128])),
    fault(
        "hiva-name-counted-in-characters",
        "HIVA-003",
        argument_of(Runtime, "check_name", 0, lambda name: name.encode("ascii", "replace").decode()),
    ),
    fault(
        "hiva-asterisk-allowed", "HIVA-003", argument_of(Runtime, "check_name", 0, lambda name: name.replace("*", "x"))
    ),
    fault("hiva-name-used-twice", "HIVA-004", does_nothing(Runtime, "check_unique")),
    fault(
        "hiva-priority-8-allowed", "HIVA-005", argument_of(Runtime, "check_priority", 0, lambda priority: priority - 1)
    ),
    fault(
        "hiva-priority-range-excludes-its-ends",
        "HIVA-005",
        refuses_when(Runtime, "check_priority", lambda _, priority: priority in (0, 7), REFUSED),
    ),
    fault("hiva-priority-is-signed", "HIVA-005", argument_of(Runtime, "check_priority", 0, _signed)),
    fault(
        "hiva-group-0-refused", "HIVA-006", refuses_when(Runtime, "check_group", lambda _, group: not group, REFUSED)
    ),
    fault("hiva-group-is-signed", "HIVA-006", argument_of(Runtime, "check_group", 0, _signed)),
    fault("hiva-group-1-refused", "HIVA-006", refuses_when(Runtime, "check_group", lambda _, group: group, REFUSED)),
    fault("hiva-group-wraps", "HIVA-006", argument_of(Runtime, "check_group", 0, lambda group: group % 4)),
    fault(
        "hiva-queue-of-128-allowed", "HIVA-007", argument_of(Runtime, "check_topics", 1, lambda depth: min(depth, 127))
    ),
    fault("hiva-empty-queue-allowed", "HIVA-007", argument_of(Runtime, "check_topics", 1, lambda depth: depth or 1)),
    fault(
        "hiva-queue-range-excludes-its-ends",
        "HIVA-007",
        refuses_when(Runtime, "check_topics", lambda _, __, depth: depth in (1, 127), REFUSED),
    ),
    fault("hiva-slash-not-needed", "HIVA-008", does_nothing(Runtime, "check_topic")),
    fault("hiva-first-engine-takes-all", "HIVA-009", result_of(Runtime, "listeners", lambda engines, *_: engines[:1])),
    fault("hiva-buffers-never-freed", "HIVA-010", does_nothing(Runtime, "release")),
    fault(
        "hiva-coreless-group-used",
        "HIVA-011",
        argument_of(Runtime, "check_group", 0, lambda group: 0 if group < 4 else group),
    ),
    fault("hiva-missing-model-accepted", "HIVA-012", tolerates(Runtime, "read_model", lambda *_: b"")),
    fault("hiva-full-queue-crashes", "HIVA-013", crashes_when(Runtime, "overwrite", lambda *_: True)),
    variation("hiva-four-groups", hiva_groups=4),
    variation("hiva-one-group", may_skip="gives group 1 no AI core", hiva_groups=1),
    variation("hiva-unsupported-product", may_skip="this product does not support", hiva_unsupported=1),
    variation("hiva-slow-inference", result_of(Runtime, "inference_time", lambda *_: 0.8)),
    variation(
        "hiva-large-codes",
        result_of(
            Runtime,
            "enter",
            lambda status, _, name, *__: 0xE0000007 if status == REFUSED and name != "received" else status,
        ),
    ),
)
