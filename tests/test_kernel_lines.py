"""Which lines tell of trouble, and how they move a board's state."""

import pytest

from hil.transport.board_state import BoardState, Event, State
from hil.transport.kernel_log import ConsoleLog, KernelLog
from hil.verdict.facts import KernelTrouble

PANIC, DAMAGE, LINK_ERROR, WARNING = KernelTrouble
LINES = {
    "Kernel panic - not syncing: Attempted to kill init!": PANIC,
    "Internal error: Oops - BUG: 0 [#1] PREEMPT SMP ARM": DAMAGE,
    "Unable to handle kernel paging request at virtual address dead0100": DAMAGE,
    "Oops: 0002 [#1] SMP": DAMAGE,
    "BUG: scheduling while atomic: ipu/99/0x00000002": DAMAGE,
    "kernel BUG at mm/slub.c:305!": DAMAGE,
    "watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [agent:80]": DAMAGE,
    "NMI watchdog: Watchdog detected hard LOCKUP on cpu 1": DAMAGE,
    "INFO: task agent:80 blocked for more than 120 seconds.": DAMAGE,
    "rcu: INFO: rcu_sched self-detected stall on CPU": DAMAGE,
    "INFO: rcu_preempt detected stalls on CPUs/tasks:": DAMAGE,
    "list_del corruption. prev->next should be c1, but was c2": DAMAGE,
    "refcount_t: underflow; use-after-free.": DAMAGE,
    "arm-smmu 5000000.iommu: Unhandled context fault: fsr=0x402, iova=0x0": DAMAGE,
    "DMAR: [DMA Write] Request device [01:00.0] fault addr 0": DAMAGE,
    "pcieport 0000:00:00.0: AER: Uncorrected (Fatal) error received: 0000:01:00.0": LINK_ERROR,
    "ipu 0000:01:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer": LINK_ERROR,
    "WARNING: CPU: 0 PID: 80 at drivers/ipu/dma.c:12 ipu_kick+0x10/0x40": WARNING,
    "WARNING: at kernel/irq/manage.c:1 __free_irq+0x4/0x8()": WARNING,
    "WARNING: drivers/ipu/dma.c:12 at ipu_kick+0x10/0x40, CPU#0: agent/80": WARNING,
    "WARNING: possible circular locking dependency detected": WARNING,
    "pcieport 0000:00:00.0: AER: Corrected error received: 0000:01:00.0": None,
    "pcieport 0000:00:00.0: AER: Uncorrected (Non-Fatal) error received: 0000:01:00.0": None,
    "Spectre V2 : WARNING: Unprivileged eBPF is enabled": None,
    "[Firmware Bug]: TSC is odd": None,
    "ipu DEBUG: queue is empty": None,
    "mmc0: Internal error: retrying": None,
    "agent[80]: segfault at 0 ip 0 sp 0 error 6": None,
}


def troubles(log):
    return [sighting.trouble for sighting in log.take_sightings()]


@pytest.mark.parametrize(("line", "trouble"), LINES.items())
def test_line_reads_the_same_from_every_source(line, trouble):
    for record in (f"4,7,1500000,-;{line}\n SUBSYSTEM=pci\n", f"<4>[    1.500000] {line}", f"<4>{line}"):
        (log := KernelLog()).logged(record.encode())
        assert troubles(log) == [trouble] * bool(trouble)
    for text in (f"[    1.500000] {line}\r", f"[    1.500000][   T80] {line}", f"root@rc:~# {line}"):
        (console := ConsoleLog(BoardState())).printed(text.encode())
        assert troubles(console) == [trouble] * bool(trouble)


def test_programs_line_in_the_log_is_told_by_its_facility():
    (log := KernelLog()).logged(b"12,7,1,-;BUG: mine\n<14>[ 1.0] BUG: mine too\n")
    assert troubles(log) == [] and log.from_programs == {"BUG: mine", "BUG: mine too"}


def test_kill_for_memory_names_its_victim():
    line = "Out of memory: Killed process 80 (my app) total-vm:900kB, anon-rss:500kB, file-rss:20kB, shmem-rss:1kB"
    (log := KernelLog()).logged(f"3,7,1,-;{line}".encode())
    assert [sighting.victim for sighting in log.take_sightings()] == [(80, "my app", 521)]


def test_flood_of_one_warning_hides_no_other():
    log = KernelLog()
    for pid in range(3000):
        log.logged(f"4,7,1,-;WARNING: CPU: 0 PID: {pid} at usb.c:1".encode())
    log.logged(b"4,7,1,-;BUG: at last")
    assert troubles(log) == [WARNING, DAMAGE]


def test_states_from_power_to_panic():
    state = BoardState()
    console, seen = ConsoleLog(state), [state.current]
    for step in (
        Event.SWITCHED_OFF,
        b"Kernel panic - not syncing: printed before it went off",
        Event.SWITCHED_ON,
        b"U-Boot 2023.01",
        Event.LINK_LOST,
        b"Starting kernel ...",
        Event.ANSWERED,
        Event.LOGIN_PROMPT,
        b"[ 9.0] Kernel panic - not syncing: Fatal exception",
    ):
        console.printed(step) if isinstance(step, bytes) else state.note(step)
        seen.append(state.current)

    assert seen == [State.LOST, *[State.OFF] * 2, *[State.BOOT_LOADER] * 3, State.BOOTING, *[State.UP] * 2, State.LOST]
