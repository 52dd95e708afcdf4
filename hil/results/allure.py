"""The files of allure-results that allure-pytest does not write."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any

from hil.results.model import Attempt, Run
from hil.storage import write_text

STATUS = {"passed": "passed", "failed": "failed", "error": "broken", "skipped": "skipped"}
REQUIREMENTS_PAGE = "../report.html"  # from allure-report/, where `hil report --allure` builds
_CATEGORIES = [
    {
        "name": "Kernel crashes and reboots",
        "matchedStatuses": ["failed"],
        "messageRegex": "(?s).*(the kernel of \\S+ |had died in this test before).*",
    },
    {
        "name": "Crashes and hangs",
        "matchedStatuses": ["failed"],
        "messageRegex": "(?s).*(was ended by SIG|did not return within).*",
    },
    {"name": "Product failures", "matchedStatuses": ["failed"]},
    {"name": "Errors in tests", "matchedStatuses": ["broken"], "messageRegex": "(?s)the test itself .*"},
    {"name": "Lab trouble (no verdict)", "matchedStatuses": ["broken"], "messageRegex": "(?s)(?!the test itself ).*"},
    {"name": "Not possible on this bench", "matchedStatuses": ["skipped"]},
]


def describe(attempt: Attempt, bench: str, *, simulated: bool) -> dict[str, Any]:
    """The fields of a result that come from the verdict. Each bench and attempt has a history of its own."""
    target = f"SIMULATED {bench}" if simulated else bench
    suite, _, area = attempt.area.rpartition("/")
    labels = {"parentSuite": target, "suite": suite or area, "subSuite": area}
    again = [{"name": "attempt", "value": str(attempt.attempt)}] * (attempt.attempt > 1)
    return {
        "name": attempt.id.partition("::")[2] or attempt.id,
        "fullName": attempt.id,
        "testCaseId": _digest(attempt.id),
        "historyId": _digest(f"{target} {attempt.id} {attempt.attempt}"),
        "status": STATUS[attempt.outcome],
        "statusDetails": {"message": attempt.message} if attempt.message else {},
        "parameters": [{"name": "bench", "value": target}, *again],
        "labels": [{"name": name, "value": value} for name, value in labels.items()],
        "links": [
            {"type": "requirement", "name": name, "url": f"{REQUIREMENTS_PAGE}#{name}"} for name in attempt.requirements
        ],
    }


def write_result(folder: Path, result: dict[str, Any]) -> None:
    result.setdefault("uuid", str(uuid.uuid4()))
    (folder / f"{result['uuid']}-result.json").write_text(json.dumps(result))


def write_run_files(folder: Path, run: Run) -> None:
    target = f"SIMULATED: {run.why_simulated}" if run.target == "simulator" else "boards"
    facts = {
        "target": target,
        "bench": run.bench,
        "via": run.via,
        "build": run.build,
        "hil": run.hil_version,
        "seed": str(run.seed),
        **run.identity,
    }
    lines = [f"{_property(name).replace(' ', '.')}={_property(value)}\n" for name, value in facts.items() if value]
    write_text(folder / "environment.properties", "".join(lines))
    write_text(folder / "categories.json", json.dumps(_CATEGORIES, indent=1))


def _digest(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def _property(text: str) -> str:
    return json.dumps(text)[1:-1].replace('\\"', '"').replace("=", "\\=").replace(":", "\\:")
