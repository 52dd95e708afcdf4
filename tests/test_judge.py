"""The rules of blame, row by row."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.results.model import Attempt
from hil.verdict.facts import (
    Called,
    Crash,
    Evidence,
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
from hil.verdict.judge import Policy, Recovery, judge
from hil.verdict.parties import Party, combined, exit_code

PRODUCT, SETUP, TEST, LAB = Party
BEGAN, EARLY, LATE, LATER = 10, 11, 20, 30


def raised(symptom, text="the exception"):
    return Raised(symptom, text, at=LATE)


def kernel(trouble, line="the line", **fields):
    return KernelEvent("ep0", trouble, line, f"{line}\nthe trace", at=LATE, **fields)


def memory_kill(size_mib, **fields):
    return OutOfMemory("rc", "agent", 7, size_mib * 1024, 200 * 1024, **{"ours": True, "at": EARLY} | fields)


WRONG_CODE, WRONG_DATA, HANG = map(raised, (Symptom.WRONG_ANSWER, Symptom.WRONG_DATA, Symptom.HANG))
UNEQUAL, PROCESS_ENDED = raised(Symptom.UNEQUAL), raised(Symptom.PROCESS_ENDED)
CRASH = Crash("ep0", "the process on ep0 was ended by SIGSEGV", at=LATE)
KILLED = Killed("rc", "the process on rc was ended by SIGKILL", 7, at=EARLY)
STALL, UNPLUGGED = Stalled("rc", 1.5, at=EARLY), Lost("ep0", "ep0: lost", Fate.LINK_ONLY, at=EARLY)
SILENT, RESTARTED = replace(UNPLUGGED, fate=Fate.SILENT), replace(UNPLUGGED, fate=Fate.RESTARTED)
SUCCESS, REFUSAL = Called("f() -> 0", True, "f", at=EARLY), Called("f() -> -1", False, "f", at=EARLY)
COMMAND = Called("a command -> 0", True, at=EARLY)
LAB_TROUBLES = [STALL, UNPLUGGED, SILENT, RESTARTED, KILLED]
DIED, ERROR = Attempt(id="t", outcome="error", died=True), Attempt(id="t", outcome="error")
PASSED, FAILED = Attempt(id="t", outcome="passed"), Attempt(id="t", outcome="failed")

# The facts, who is blamed, and words of the message.
RULES = {
    "nothing": ([], None, ""),
    "crash on any board": ([WRONG_CODE, CRASH], PRODUCT, "ep0 was ended by SIGSEGV"),
    "crash that no call noticed": ([CRASH], PRODUCT, "SIGSEGV"),
    "crash, whatever else": ([*LAB_TROUBLES, CRASH], PRODUCT, "SIGSEGV"),
    "wrong data, whatever else": ([*LAB_TROUBLES, WRONG_DATA], PRODUCT, "the exception"),
    "unequal after a success, whatever else": ([*LAB_TROUBLES, SUCCESS, UNEQUAL], PRODUCT, "after: f() -> 0"),
    "unequal after a refusal, with a stall": ([STALL, REFUSAL, UNEQUAL], LAB, "rc stalled"),
    "unequal output of a command, with a stall": ([STALL, COMMAND, UNEQUAL], PRODUCT, "the exception"),
    "unequal output of a command, with a lost board": ([UNPLUGGED, COMMAND, UNEQUAL], LAB, "lost"),
    "exit in a call": ([replace(CRASH, by_signal=False), STALL], PRODUCT, "ep0"),
    "exit as its board shuts down": ([replace(CRASH, by_signal=False), RESTARTED], LAB, "restarted"),
    "wrong code": ([WRONG_CODE], PRODUCT, "the exception"),
    "hang": ([HANG], PRODUCT, "the exception"),
    "wrong code with a short stall": ([replace(STALL, seconds=0.9), WRONG_CODE], PRODUCT, "the exception"),
    "wrong code with a stall": ([STALL, WRONG_CODE], LAB, "Meanwhile, in the test: the exception"),
    "hang with a lost board": ([UNPLUGGED, HANG], LAB, "Meanwhile, in the test: the exception"),
    "wrong code before a stall": ([WRONG_CODE, replace(STALL, at=LATER)], PRODUCT, "the exception"),
    "wrong code before a loss": ([WRONG_CODE, replace(SILENT, at=LATER)], PRODUCT, "the exception"),
    "stall before the attempt": ([replace(STALL, at=1), WRONG_CODE], PRODUCT, "the exception"),
    "pass with a stall": ([STALL], None, ""),
    "pass with a lost board": ([UNPLUGGED], LAB, "ep0: lost"),
    **{trouble.name.lower(): ([kernel(trouble)], PRODUCT, "the trace") for trouble in KernelTrouble},
    "panic, and the loss that it causes": ([SILENT, kernel(KernelTrouble.PANIC), HANG], PRODUCT, "ep0 crashed"),
    "ignored kernel line": ([kernel(KernelTrouble.WARNING, "at usb/hub.c")], None, ""),
    "link error in a fault": ([FaultStarted("f", at=EARLY), kernel(KernelTrouble.LINK_ERROR)], None, ""),
    "link error before a fault": ([kernel(KernelTrouble.LINK_ERROR), FaultStarted("f", at=LATER)], PRODUCT, "PCIe"),
    "oops in a fault": ([FaultStarted("f", at=EARLY), kernel(KernelTrouble.DAMAGE)], PRODUCT, "crashed"),
    "a program's words": ([kernel(KernelTrouble.PANIC, from_kernel=False)], None, ""),
    "grown, and killed for memory": ([memory_kill(150), KILLED, PROCESS_ENDED], PRODUCT, "out of memory"),
    "small, and killed for memory": ([memory_kill(2), KILLED, PROCESS_ENDED], LAB, "was not the cause"),
    "a neighbour killed for memory": ([memory_kill(150, ours=False), WRONG_CODE], LAB, "out of memory"),
    "a neighbour killed for memory, in a pass": ([memory_kill(150, ours=False)], None, ""),
    "memory used up by the test": ([memory_kill(150, allocated_by_test=2**18), KILLED, PROCESS_ENDED], TEST, "itself"),
    "killed by a stranger": ([KILLED, PROCESS_ENDED], LAB, "Neither hil nor the test"),
    "silent": ([SILENT], LAB, "ep0 fell silent"),
    "restarted": ([RESTARTED], LAB, "ep0 restarted unasked"),
    "boot that the test asked for": ([Switched("ep0", at=EARLY)], None, ""),
    "boot before the attempt": ([replace(RESTARTED, at=1)], None, ""),
    "warning at boot": ([kernel(KernelTrouble.WARNING, booting=True)], None, ""),
    "panic at boot": ([kernel(KernelTrouble.PANIC, booting=True), raised(Symptom.LAB_ERROR)], PRODUCT, "while booting"),
    "refused login": ([raised(Symptom.LAB_ERROR, "Permission denied")], LAB, "Permission denied"),
    "required name": ([STALL, raised(Symptom.MISSING_NAME)], PRODUCT, "the exception"),
    "the test's own code": ([STALL, raised(Symptom.TEST_BUG)], TEST, "the exception"),
    "the test's own code, with a lost board": ([UNPLUGGED, raised(Symptom.TEST_BUG)], LAB, "lost"),
    "the set-up": ([raised(Symptom.WRONG_SETUP)], SETUP, "the exception"),
    "skip with an oops": ([raised(Symptom.SKIP), kernel(KernelTrouble.DAMAGE)], PRODUCT, "crashed"),
}


def rule(*facts, earlier=(), resumed=0, **policy):
    return judge(Evidence(BEGAN, facts), earlier, Policy(["usb/"], **policy), resumed)


@pytest.mark.parametrize(("facts", "blame", "words"), RULES.values(), ids=RULES)
def test_blame(facts, blame, words):
    ruling = rule(*facts)

    assert ruling.blame is blame and words in ruling.message
    assert ruling.outcome == {None: "passed", PRODUCT: "failed"}.get(blame, "error")
    assert ruling.try_again == (blame is LAB)


@pytest.mark.parametrize(
    ("fact", "earlier", "outcome"),
    [
        (SILENT, DIED, "failed"),
        (RESTARTED, DIED, "failed"),
        (KILLED, DIED, "failed"),
        (UNPLUGGED, DIED, "error"),
        (replace(SILENT, fate=Fate.UNKNOWN), DIED, "error"),
        (SILENT, ERROR, "error"),
    ],
)
def test_second_death_in_a_test_is_the_products(fact, earlier, outcome):
    ruling = rule(fact, earlier=[earlier])
    assert (ruling.outcome, ruling.try_again) == (outcome, False)


def test_later_word_on_a_lost_board_replaces_the_first():
    unknown = replace(UNPLUGGED, fate=Fate.UNKNOWN)
    assert (rule(unknown).died, rule(unknown, UNPLUGGED).died, rule(unknown, SILENT).died) == (True, False, True)


@pytest.mark.parametrize(
    ("facts", "recovery"),
    [
        ([CRASH], Recovery.NONE),
        ([kernel(KernelTrouble.WARNING)], Recovery.NONE),
        ([kernel(KernelTrouble.DAMAGE)], Recovery.POWER_CYCLE),
        ([WRONG_DATA, SILENT], Recovery.RECONNECT),
        ([Switched("rc")], Recovery.RECONNECT),
    ],
)
def test_recovery(facts, recovery):
    assert rule(*facts).recovery is recovery


def test_kinds_of_failure():
    kinds = [rule(fact).kinds for fact in (WRONG_CODE, HANG, CRASH, kernel(KernelTrouble.WARNING))]
    assert kinds == [(), ("hang",), ("crash",), ("kernel",)]


def test_how_often_a_test_is_tried():
    assert [rule(WRONG_CODE, earlier=past, rerun_failures=True).try_again for past in ([], [FAILED])] == [True, False]
    assert rule(UNPLUGGED, earlier=[ERROR, ERROR], resumed=2).try_again
    again = [rule(earlier=[DIED, *[PASSED] * passes], certifying=True).try_again for passes in range(3)]
    assert again == [True, True, False]
    assert not rule(earlier=[DIED]).try_again and not rule(earlier=[ERROR], certifying=True).try_again


ANY_FACT = st.sampled_from([fact for facts, _, _ in RULES.values() for fact in facts])


@given(st.lists(ANY_FACT, max_size=6), st.sampled_from([CRASH, WRONG_DATA, kernel(KernelTrouble.PANIC)]))
def test_nothing_excuses_a_crash_wrong_data_or_a_panic(facts, evidence):
    assert rule(*facts, evidence).outcome == rule(evidence, *facts).outcome == "failed"


@given(st.lists(st.sampled_from([*LAB_TROUBLES, raised(Symptom.LAB_ERROR), WRONG_CODE, HANG]), max_size=5))
def test_lost_board_is_neither_a_pass_nor_a_failure(facts):
    assert rule(UNPLUGGED, *facts).outcome == "error"


def test_exit_code_is_the_first_that_occurred():
    blamed = [[], [LAB], [LAB, TEST], [LAB, SETUP], [LAB, TEST, PRODUCT]]
    assert [exit_code(parties) for parties in blamed] == [0, 3, 2, 2, 1]
    assert exit_code([PRODUCT], interrupted=True) == 130
    assert [combined(codes) for codes in ([0, 0], [0, -9], [3, 2], [1, 2], [1, 130])] == [0, 3, 2, 1, 130]
