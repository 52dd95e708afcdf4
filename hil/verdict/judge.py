"""The rules of blame, which docs/results.md gives as a table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from textwrap import indent
from typing import Literal, Protocol

from hil.verdict.facts import (
    Called,
    Crash,
    Evidence,
    Fact,
    Fate,
    FaultStarted,
    KernelEvent,
    KernelTrouble,
    Killed,
    Lost,
    OutOfMemory,
    Raised,
    Stalled,
    Switched,
    Symptom,
)
from hil.verdict.parties import Party

Outcome = Literal["passed", "failed", "error", "skipped"]
FailureKind = Literal["crash", "hang", "kernel"]
"""The failures that a known failure or a waiver covers only if it names them."""

STALL_LIMIT = 1.0
"""Seconds. A longer stall can have caused a timeout."""
LEAST_GROWTH = 16 * 1024
"""KiB. A smaller process is never the cause of a board's lack of memory."""
CLEAN_ATTEMPTS_TO_CERTIFY = 3


class Recovery(Enum):
    NONE = auto()
    RECONNECT = auto()
    """Log in again, and switch the power only if that fails."""
    POWER_CYCLE = auto()


class Past(Protocol):
    """An earlier attempt at the same test."""

    @property
    def outcome(self) -> Outcome: ...

    @property
    def died(self) -> bool: ...


@dataclass(frozen=True)
class Policy:
    ignored_kernel_lines: Sequence[str] = ()
    """Regular expressions."""
    rerun_failures: bool = False
    certifying: bool = False


@dataclass(frozen=True)
class Ruling:
    outcome: Outcome
    blame: Party | None = None
    message: str = ""
    kinds: tuple[FailureKind, ...] = ()
    died: bool = False
    """Whether a board, or a process of the product, died with nothing to explain it."""
    recovery: Recovery = Recovery.NONE
    try_again: bool = False
    failures: tuple[str, ...] = ()
    """The parts of the message that tell what the product did wrong."""
    also_blamed: tuple[Party, ...] = ()


@dataclass(frozen=True)
class _Charge:
    party: Party
    text: str
    kind: FailureKind | None = None


def judge(evidence: Evidence, earlier: Sequence[Past] = (), policy: Policy | None = None, resumed: int = 0) -> Ruling:
    """`resumed` says how many of the `earlier` attempts belong to an earlier run. They use up no second attempt."""
    policy = policy or Policy()
    case = _Case(evidence, policy)
    charges = list(case.charges(died_before=any(attempt.died for attempt in earlier)))
    parties = {charge.party for charge in charges}
    blame = next((party for party in _PRECEDENCE if party in parties), None)
    skips = [raised.text for raised in case.all(Raised) if raised.symptom is Symptom.SKIP]
    outcome: Outcome
    if blame:
        outcome = "failed" if blame is Party.PRODUCT else "error"
        charges.sort(key=lambda charge: charge.party is not blame)
        message = "\n".join(dict.fromkeys(charge.text for charge in charges if charge.text))
    elif skips:
        outcome, message = "skipped", skips[0]
    else:
        outcome, message = "passed", ""

    outcomes_so_far = [attempt.outcome for attempt in earlier[resumed:]]
    if blame is Party.LAB:
        try_again = "error" not in outcomes_so_far
    elif blame is Party.PRODUCT:
        try_again = policy.rerun_failures and "failed" not in outcomes_so_far
    else:
        try_again = outcome == "passed" and policy.certifying and clean_attempts_owed(earlier) > 1
    failures = [charge for charge in charges if charge.party is Party.PRODUCT]
    return Ruling(
        outcome,
        blame,
        message,
        kinds=tuple(sorted({charge.kind for charge in failures if charge.kind})),
        died=outcome == "error" and case.may_have_died,
        recovery=case.recovery,
        try_again=try_again,
        failures=tuple(charge.text for charge in failures),
        also_blamed=tuple(party for party in (Party.SETUP, Party.TEST) if party in parties and party is not blame),
    )


def clean_attempts_owed(attempts: Sequence[Past]) -> int:
    """How many more passes a certificate needs, because a board died unexplained in this test."""
    owed = 0
    for attempt in attempts:
        if attempt.died:
            owed = CLEAN_ATTEMPTS_TO_CERTIFY
        elif attempt.outcome == "passed":
            owed = max(owed - 1, 0)
    return owed


# The lab comes before the test, because a lost board can make a sound test raise anything.
_PRECEDENCE = (Party.PRODUCT, Party.SETUP, Party.LAB, Party.TEST)


class _Case:
    def __init__(self, evidence: Evidence, policy: Policy) -> None:
        self._facts = evidence.facts
        latest_losses = {lost.board: lost for lost in self.all(Lost)}
        self._losses = [lost for lost in latest_losses.values() if lost.at >= evidence.began]
        self._stalls = [
            stall for stall in self.all(Stalled) if stall.seconds > STALL_LIMIT and stall.at >= evidence.began
        ]
        self._kernel_events = [event for event in self.all(KernelEvent) if self._counts(event, policy)]
        explained = {(kill.board, kill.pid) for kill in self.all(OutOfMemory)}
        self._hangs = [raised for raised in self.all(Raised) if raised.symptom is Symptom.HANG]
        self._switches = self.all(Switched)
        going_down = {switch.board for switch in self._switches} | {lost.board for lost in self._losses}
        self._kills = [
            kill
            for kill in self.all(Killed)
            if (kill.board, kill.pid) not in explained and kill.board not in going_down
        ]
        self._crashes = [crash for crash in self.all(Crash) if crash.by_signal or crash.board not in going_down]

    def all[Kind: Fact](self, kind: type[Kind]) -> list[Kind]:
        return [fact for fact in self._facts if isinstance(fact, kind)]

    @property
    def may_have_died(self) -> bool:
        return bool(self._kills) or any(lost.fate is not Fate.LINK_ONLY for lost in self._losses)

    @property
    def recovery(self) -> Recovery:
        if any(event.trouble is not KernelTrouble.WARNING for event in self._kernel_events):
            return Recovery.POWER_CYCLE
        return Recovery.RECONNECT if self._losses or self._switches else Recovery.NONE

    def charges(self, *, died_before: bool) -> Iterator[_Charge]:
        """Causes come before their effects, so that the first line of a message names the cause."""
        yield from self._kernel_charges()
        yield from self._memory_charges()
        for crash in self._crashes:
            yield _Charge(Party.PRODUCT, crash.text, "crash")
        yield from self._death_charges(died_before=died_before)
        for raised in self.all(Raised):
            if raised.symptom is not Symptom.SKIP:
                yield from self._exception_charges(raised)

    def _counts(self, event: KernelEvent, policy: Policy) -> bool:
        if not event.from_kernel or any(re.search(pattern, event.line) for pattern in policy.ignored_kernel_lines):
            return False
        if event.trouble is KernelTrouble.LINK_ERROR and any(fault.at <= event.at for fault in self.all(FaultStarted)):
            return False
        return event.trouble is KernelTrouble.PANIC or not event.booting

    def _kernel_charges(self) -> Iterator[_Charge]:
        shown = ""
        for event in self._kernel_events:
            if f"{event.board} {event.line}" in shown:
                continue
            trace = event.trace or event.line
            shown += indent(trace, f"{event.board} ")
            what = "panicked while booting" if event.booting else _KERNEL_VERBS[event.trouble]
            yield _Charge(Party.PRODUCT, f"the kernel of {event.board} {what}:\n{indent(trace, '    ')}", "kernel")

    def _memory_charges(self) -> Iterator[_Charge]:
        for kill in self.all(OutOfMemory):
            if not kill.ours:
                continue  # it only explains what else went wrong
            if not _had_grown(kill):
                yield _Charge(Party.LAB, _describe_kill(kill))
            elif 2 * kill.allocated_by_test >= kill.size:
                yield _Charge(Party.TEST, f"the test itself used up the memory: {_describe_kill(kill)}")
            else:
                yield _Charge(Party.PRODUCT, _describe_kill(kill), "crash")

    def _death_charges(self, *, died_before: bool) -> Iterator[_Charge]:
        crashed = {event.board for event in self._kernel_events if event.trouble is KernelTrouble.PANIC}
        for lost in self._losses:
            if lost.board in crashed:
                continue
            for kill in self.all(OutOfMemory):
                if kill.board == lost.board and not kill.ours:
                    yield _Charge(Party.LAB, _describe_kill(kill))
            if lost.fate not in _DEATHS:
                yield _Charge(Party.LAB, lost.text)
            elif died_before:
                text = f"{lost.board} {_DEATHS[lost.fate]}, and a board had died in this test before\n{lost.text}"
                yield _Charge(Party.PRODUCT, text, "kernel")
            else:
                yield _Charge(Party.LAB, f"{lost.board} {_DEATHS[lost.fate]}\n{lost.text}")
        for killed in self._kills:
            if died_before:
                yield _Charge(Party.PRODUCT, f"{killed.text}\n  That happened before in this test.", "crash")
            else:
                yield _Charge(Party.LAB, f"{killed.text}\n  Neither hil nor the test sent that signal.")

    def _exception_charges(self, raised: Raised) -> Iterator[_Charge]:
        symptom, text = raised.symptom, raised.text
        if symptom in _NOT_THE_PRODUCT:
            is_repeated = any(lost.text in text or text in lost.text for lost in self._losses)
            if not (symptom is Symptom.LAB_ERROR and (is_repeated or self.recovery is Recovery.POWER_CYCLE)):
                yield _Charge(_NOT_THE_PRODUCT[symptom], text)
            return
        ends = [end.text for end in self._crashes] + [end.text for end in self._kills]
        if symptom is Symptom.PROCESS_ENDED and any(text.partition("\n")[0] in end for end in ends):
            return
        if symptom is Symptom.HANG and any(other.at < raised.at and text in other.text for other in self._hangs):
            return  # the bench has told of it, and so has the test
        last_call = next((call for call in reversed(self.all(Called)) if call.at <= raised.at), None)
        if last_call and last_call.function and last_call.function not in text:
            text += f"\n  after: {last_call.text}"
        if symptom in (Symptom.WRONG_DATA, Symptom.MISSING_NAME):
            yield _Charge(Party.PRODUCT, text)
            return
        follows_success = symptom is Symptom.UNEQUAL and last_call is not None and last_call.succeeded
        if follows_success and last_call and last_call.function:
            yield _Charge(Party.PRODUCT, text)
        elif excuse := self._excuse(raised, stalls_count=not follows_success):
            yield excuse
            yield _Charge(excuse.party, f"Meanwhile, in the test: {text}")
        else:
            yield _Charge(Party.PRODUCT, text, _KINDS.get(symptom))

    def _excuse(self, raised: Raised, *, stalls_count: bool) -> _Charge | None:
        """Trouble that began before a wrong code or a hang, and can have caused it."""
        for charge in self._memory_charges():
            if charge.party is not Party.PRODUCT:
                return charge
        if any(trouble.at <= raised.at for trouble in (*self._losses, *self._kills)):
            return _Charge(Party.LAB, "")  # it has a charge of its own
        for kill in self.all(OutOfMemory):
            if not kill.ours and kill.at <= raised.at:
                return _Charge(Party.LAB, _describe_kill(kill))
        for stall in self._stalls if stalls_count else ():
            if stall.at <= raised.at:
                text = f"{stall.board} stalled during the test\n  It ran nothing of hil's for {stall.seconds:.1f} s."
                return _Charge(Party.LAB, f"{text}\n  To fix: check what else it runs")
        return None


_DEATHS = {Fate.SILENT: "fell silent", Fate.RESTARTED: "restarted unasked"}
_NOT_THE_PRODUCT = {Symptom.LAB_ERROR: Party.LAB, Symptom.WRONG_SETUP: Party.SETUP, Symptom.TEST_BUG: Party.TEST}
_KINDS: dict[Symptom, FailureKind] = {Symptom.HANG: "hang", Symptom.PROCESS_ENDED: "crash"}
_KERNEL_VERBS = {
    KernelTrouble.PANIC: "crashed",
    KernelTrouble.DAMAGE: "crashed",
    KernelTrouble.LINK_ERROR: "reported a fatal PCIe error",
    KernelTrouble.WARNING: "gave a WARNING",
}


def _had_grown(kill: OutOfMemory) -> bool:
    return kill.size >= max(kill.available // 2, LEAST_GROWTH)


def _describe_kill(kill: OutOfMemory) -> str:
    cause = "had grown to" if _had_grown(kill) else "was not the cause: it held"
    return (
        f"the kernel of {kill.board} ran out of memory, and killed {kill.name}\n"
        f"  That process {cause} {kill.size / 1024:.0f} MiB, of the {kill.available / 1024:.0f} MiB that were free."
    )
