"""Checks that a call leaves memory as it was."""

from collections.abc import Mapping

from hil.agent.claims import Compares, claiming
from hil.agent.memory import CHECKSUM, Range, RecordedMemory
from hil.agent.operations import Call, Snapshot, Unchanged
from hil.agent.traced import Ref, Source, ref
from hil.errors import WrongData


class Untouched:
    def __init__(self, memory: RecordedMemory, ranges: Mapping[Range, str]) -> None:
        """Notes what each range holds now. Each has its name for a message."""
        self._memory, self._ranges = memory, ranges
        self._snapshots = [Snapshot(memory.process, ref(start), size, 0, Source(CHECKSUM, 0)) for start, size in ranges]
        for snapshot in self._snapshots:
            memory.context.journal.record(snapshot)
        self._await_checksums = memory.ask_for_checksums(list(ranges))

    def look_again(self) -> None:
        """This does not wait."""
        self._await_later_checksums = self._memory.ask_for_checksums(list(self._ranges))

    def check(self, culprit: Call | str) -> None:
        """After `look_again`."""
        memory, now = self._memory, self._await_later_checksums()
        for snapshot, name, before, after in zip(
            self._snapshots, self._ranges.values(), self._await_checksums(), now, strict=True
        ):
            snapshot.checksum = snapshot.gives.value = before
            look = Unchanged(
                memory.process,
                snapshot.address,
                snapshot.size,
                after,
                Source(CHECKSUM, after),
                since=snapshot.gives,
                culprit=culprit,
                name=name,
            )
            memory.context.journal.record(look)
            if after != before:
                raise changed(look)


def changed(look: Unchanged, when: str = "") -> WrongData:
    failure = WrongData(f"{look.culprit} changed {look.name} {when}".strip())
    return claiming(failure, Compares(Ref(look.gives), "==", Ref(look.since)))
