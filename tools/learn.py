"""Bring a suite's table of faults up to date: keep what is still true, and search only for what is missing."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Mapping
from multiprocessing.pool import Pool

from tools.fault_table import FaultTable, Pair, function_of
from tools.seeded_runs import run_cases, verdicts


class Learner:
    def __init__(self, table: FaultTable, pool: Pool) -> None:
        self._table, self._pool = table, pool
        self._tried: set[Pair] = set()
        self._seconds: dict[Pair, float] = {}
        """How long each case took that a fault has failed."""
        self._confirmed: dict[str, list[str]] = {}
        """The list with which each fault was last seen to fail every case."""

    def learn(self) -> None:
        self._confirm()
        while True:
            before = set(self._table.pairs)
            self._search_among_citing_cases()
            self._search_among_other_faults()
            if self._table.pairs == before:
                break
            self._confirm()
        self._table.save()

    def _confirm(self) -> None:
        """A case may have failed only for what ran before it, so each list is run just as it will be."""
        table = self._table
        while changed := {
            fault: cases for fault in table.faults if (cases := table.cases_of(fault)) != self._confirmed.get(fault, [])
        }:
            self._try(changed)
            self._confirmed |= changed
            for fault, case in sorted(table.pairs - self._seconds.keys()):
                if fault in changed:
                    print(f"dropped: {fault} does not fail {case} when only its listed cases run", flush=True)
                    table.pairs.remove((fault, case))

    def _search_among_citing_cases(self) -> None:
        """A fault that is not yet caught meets all of them, so that the quickest is found."""
        table = self._table
        uncaught, unproved, unfailed = table.uncaught_faults(), table.unproved_functions(), table.unfailed_cases()
        wanted = {case for case in table.cites if case in unfailed or function_of(case) in unproved}
        self._search(
            {
                fault: [case for case in table.citing(fault) if fault in uncaught or case in wanted]
                for fault in table.faults
            }
        )

    def _search_among_other_faults(self) -> None:
        """A few at a time, as most cases soon drop out. Faults that have failed many cases go first."""
        table, failures = self._table, Counter(fault for fault, _ in self._seconds)
        faults = sorted(table.faults, key=lambda fault: -failures[fault])
        for batch in itertools.batched(faults, os.process_cpu_count() or 1, strict=False):
            # A test without parameters needs a fault that it cites, and has met all of those.
            cases = [case for case in table.unfailed_cases() if case != function_of(case)]
            if not cases:
                return
            self._search(dict.fromkeys(batch, cases))

    def _search(self, plan: Mapping[str, list[str]]) -> None:
        table = self._table
        self._try(
            {fault: [case for case in cases if (fault, case) not in self._tried] for fault, cases in plan.items()}
        )
        found = sorted(self._seconds, key=lambda pair: (not table.is_cited(*pair), self._seconds[pair]))
        cited = [pair for pair in found if table.is_cited(*pair)]
        self._list_first(cited, table.uncaught_faults(), lambda fault, _: fault)
        self._list_first(cited, table.unproved_functions(), lambda _, case: function_of(case))
        self._list_first(found, table.unfailed_cases(), lambda _, case: case)

    def _list_first(self, pairs: list[Pair], gaps: list[str], fills: Callable[[str, str], str]) -> None:
        """For each gap, the first of the pairs that fills it."""
        first = {fills(*pair): pair for pair in reversed(pairs)}
        self._table.pairs |= {first[gap] for gap in gaps if gap in first}

    def _try(self, plan: Mapping[str, list[str]]) -> None:
        jobs = [(fault, cases) for fault, cases in plan.items() if cases]
        for (fault, cases), run in zip(jobs, self._pool.starmap(run_cases, jobs, chunksize=1), strict=True):
            failed = verdicts(run, "failed")
            for case in cases:
                self._tried.add((fault, case))
                if case in failed:
                    self._seconds[fault, case] = failed[case].duration
                else:
                    self._seconds.pop((fault, case), None)
