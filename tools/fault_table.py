"""Which cases each seeded fault is known to fail. It spares the mutation run the search for them."""

import json
from collections.abc import Iterator
from pathlib import Path

from hil.bench.api import Api
from hil.results.model import Run
from hil.storage import write_text

FOLDER = Path(__file__).with_name("failed_by")

type Pair = tuple[str, str]
"""A fault and a case."""


def function_of(case: str) -> str:
    return case.partition("[")[0]


class FaultTable:
    def __init__(self, api: Api, sound: Run, only: str = "") -> None:
        """`sound` is a run with no fault. With `only`, the table answers for the faults so named, and for no case."""
        self.suite, self._file = api.name, FOLDER / f"{api.name}.json"
        self.breaks = {mutant.name: mutant.breaks for mutant in api.mutants() if mutant.breaks}
        self.cites = {attempt.id: attempt.requirements for attempt in sound.tests}
        self.faults = [fault for fault in self.breaks if only in fault]
        self.is_whole = not only
        self._cases_to_fail = list(self.cites) if self.is_whole else []
        stored = json.loads(self._file.read_text()) if self._file.exists() else {}
        pairs: set[Pair] = {(fault, case) for fault, cases in stored.items() for case in cases}
        self.pairs = {(fault, case) for fault, case in pairs if fault in self.breaks and case in self.cites}
        self._outdated = sorted((fault, case) for fault, case in pairs - self.pairs if only in fault)

    def save(self) -> None:
        listed = {fault: cases for fault in sorted(self.breaks) if (cases := self.cases_of(fault))}
        write_text(self._file, json.dumps(listed, indent=1) + "\n")
        self._outdated = []

    def cases_of(self, fault: str) -> list[str]:
        return [case for case in self.cites if (fault, case) in self.pairs]

    def is_cited(self, fault: str, case: str) -> bool:
        return self.breaks[fault] in self.cites[case]

    def citing(self, fault: str) -> list[str]:
        return [case for case in self.cites if self.is_cited(fault, case)]

    def uncaught_faults(self) -> list[str]:
        caught = {fault for fault, case in self.pairs if self.is_cited(fault, case)}
        return [fault for fault in self.faults if fault not in caught]

    def unproved_functions(self) -> list[str]:
        proved = {function_of(case) for fault, case in self.pairs if self.is_cited(fault, case)}
        return [name for name in dict.fromkeys(map(function_of, self._cases_to_fail)) if name not in proved]

    def unfailed_cases(self) -> list[str]:
        failed = {case for _, case in self.pairs}
        return [case for case in self._cases_to_fail if case not in failed]

    def gaps(self) -> Iterator[str]:
        for fault, case in self._outdated:
            yield f"OUTDATED {fault}, {case}: the fault or the case is gone"
        for fault in self.uncaught_faults():
            yield f"MISSED {fault}: no test that cites {self.breaks[fault]} is known to catch it"
        for function in self.unproved_functions():
            yield f"NEVER FAILED {function}: by no known fault in a requirement that it cites"
        for case in self.unfailed_cases():
            if case != function_of(case):
                yield f"NEVER FAILED {case}: by no known fault"
