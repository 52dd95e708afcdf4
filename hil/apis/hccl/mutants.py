"""Faults that the HCCL suite must catch, and lawful variations that it must pass."""

from hil.apis.hccl.sim import Toolkit
from hil.sim.mutant import argument_of, does_nothing, fault, result_of, variation

MUTANTS = (
    fault("hccl-enum-renumbered", "HCCL-001", result_of(Toolkit, "enumerators", lambda values, _: values | {"CCU": 5})),
    fault(
        "hccl-global-ignored",
        "HCCL-002",
        result_of(Toolkit, "type_of", lambda _, __, settings, soc: settings.get(soc, "MAX")),
    ),
    fault(
        "hccl-global-wins",
        "HCCL-003",
        result_of(Toolkit, "type_of", lambda kind, _, settings, __: settings.get("", kind)),
    ),
    fault(
        "hccl-global-clears-earlier",
        "HCCL-003",
        argument_of(Toolkit, "settings", 0, lambda calls: calls[-1:] if calls and not calls[-1][1] else calls),
    ),
    fault(
        "hccl-aicore-not-renamed",
        "HCCL-004",
        result_of(Toolkit, "runtime_name", lambda name, *_: name.replace("MTE", "AICORE")),
    ),
    fault(
        "hccl-ccu-becomes-aicpu",
        "HCCL-004",
        result_of(Toolkit, "type_of", lambda kind, *_: kind.replace("CCU", "AICPU")),
    ),
    fault(
        "hccl-unset-means-aicpu",
        "HCCL-005",
        result_of(Toolkit, "type_of", lambda kind, *_: kind.replace("MAX", "AICPU")),
    ),
    fault(
        "hccl-names-match-by-prefix",
        "HCCL-005",
        result_of(
            Toolkit,
            "type_of",
            lambda kind, _, given, soc: next((given[name] for name in given if name and soc.startswith(name)), kind),
        ),
    ),
    fault("hccl-no-warning", "HCCL-006", does_nothing(Toolkit, "warn")),
    fault("hccl-list-never-handed-over", "HCCL-007", result_of(Toolkit, "hand_over", lambda *_: "")),
    fault(
        "hccl-unknown-soc-is-global",
        "HCCL-008",
        argument_of(
            Toolkit, "settings", 0, lambda calls: [[kind, "" if "no_such" in soc else soc] for kind, soc in calls]
        ),
    ),
    fault("hccl-any-group-will-do", "HCCL-009", result_of(Toolkit, "groups_are_strings", lambda *_: True)),
    fault("hccl-old-project", "HCCL-010", result_of(Toolkit, "project_script", lambda *_: b"")),
    variation(
        "hccl-warning-in-a-log-file",
        (
            Toolkit,
            "warn",
            lambda _, __, process, ___: process.write_file(
                f"{process.environment['ASCEND_PROCESS_LOG_PATH']}/plog/1.log", b"none of the MC2 SOC names match"
            ),
        ),
    ),
    variation("hccl-other-soc-order", result_of(Toolkit, "soc_order", lambda socs, *_: socs[::-1])),
    variation(
        "hccl-warning-on-stderr",
        (Toolkit, "warn", lambda _, __, process, ___: process.complain("none of the MC2 SOC names match")),
    ),
)
