"""Which operations a program must keep, so that sound firmware does in it what it does in the test."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from hil.agent.claims import OneOf, Returns
from hil.agent.effects import Effect
from hil.agent.operations import (
    Allocate,
    Assume,
    Call,
    Command,
    Compared,
    Errno,
    Event,
    Fill,
    Inspect,
    Load,
    Operation,
    Put,
    Read,
    Repeat,
    Scrub,
    Store,
    Wait,
    Write,
    ref_in,
    refs_of,
)
from hil.agent.traced import Ref, Source
from hil.repro.failure import Failure, source_given, sources_of


class Selection:
    """An object is a block or a handle, with all that was read from it. What changes a kept object is kept."""

    def __init__(self, failure: Failure, effects: Mapping[str, Effect], *, is_checked: bool) -> None:
        """If `is_checked` on sound libraries, no call is kept just because its effect is unknown."""
        self._operations, self._effects = failure.operations, effects
        self._givers = {source: each for each in self._operations if (source := source_given(each))}
        self._is_staged, self._is_checked = failure.is_staged, is_checked
        self._claimed = list(sources_of(failure.claim))
        self._joined: dict[Source, Source] = {}
        for operation in self._operations:
            self._join(operation)
        self._leads_to: defaultdict[Source, set[Source]] = defaultdict(set)
        self._changers: defaultdict[Source, list[Operation]] = defaultdict(list)
        self._assumptions: defaultdict[object, list[Operation]] = defaultdict(list)
        self._note_what_each_does()
        self._tidying = [ref.source for each in failure.afterwards for ref in refs_of(each)]
        self._leave_out_what_is_overwritten()
        claim = failure.claim
        if effects and (isinstance(claim, Returns) or (isinstance(claim, OneOf) and claim.needs_a_reason)):
            self._leave_out_contents(self._operations[-1])
        claimed = [self._givers[source] for source in self._claimed if source in self._givers]
        self._needed = [*claimed, *filter(self._is_always_needed, self._operations)]
        if not claimed and self._operations:  # it crashed as the test used its memory
            self._needed.append(self._operations[-1])

    def spare(self) -> list[Operation]:
        """Those that make no difference to sound firmware. Faulty firmware may need some of them to go wrong."""
        least = set(self.with_these(()))
        return [
            each
            for each in self._operations
            if isinstance(each, Call | Wait | Fill | Load | Store) and each not in least
        ]

    def with_these(self, wanted: Iterable[Operation]) -> list[Operation]:
        kept: set[Operation] = set()
        objects: set[Source] = set()
        waiting = [*self._needed, *wanted]
        while waiting:
            if (operation := waiting.pop()) in kept:
                continue
            kept.add(operation)
            waiting += self._assumptions.get(operation, ())
            for ref in refs_of(operation):
                waiting += [self._givers[ref.source]] if ref.source in self._givers else []
                if (found := self._object(ref.source)) not in objects:
                    objects.add(found)
                    waiting += [*self._changers.get(found, ()), *self._assumptions.get(found, ())]
        for source in self._tidying:  # a handle that is there anyway
            if isinstance(read := self._givers.get(source), Read) and self._object(source) in objects:
                kept.add(read)
        return [each for each in self._operations if each in kept]

    def _leave_out_what_is_overwritten(self) -> None:
        """A fill that is made again before any call has used the memory, and a flush that is then one too many."""
        for found, changers in self._changers.items() if self._effects else ():
            later: set[object] = set()
            needed = []
            for each in reversed(changers):
                if isinstance(each, Call) and not self._is_about_contents(each):
                    later = set()
                elif isinstance(each, Fill | Call):
                    key = (each.address, each.size) if isinstance(each, Fill) else (each.function, each.arguments)
                    if key in later and not self._is_looked_at(found):
                        continue
                    later.add(key)
                needed.append(each)
            changers[:] = reversed(needed)

    def _leave_out_contents(self, last: Operation) -> None:
        """What a buffer holds is no reason for sound firmware to crash, nor to accept what it must refuse."""
        for changers in self._changers.values():
            contents = list(filter(self._is_about_contents, changers))
            if contents and all(each is last or each in contents for each in changers[changers.index(contents[0]) :]):
                changers[:] = [each for each in changers if each not in contents]

    def _is_about_contents(self, operation: Operation) -> bool:
        if isinstance(operation, Call):
            return operation.function in self._effects and self._effects[operation.function].only_contents
        is_raw = isinstance(operation, Fill | Load | Store) and isinstance(operation.address, Ref)
        return is_raw and not isinstance(self._givers.get(next(refs_of(operation)).source), Allocate)

    def _is_looked_at(self, found: Source) -> bool:
        """More than once, so that what it held in between counts."""
        return sum(self._object(source) is found for source in self._claimed) > 1

    def _is_always_needed(self, operation: Operation) -> bool:
        if isinstance(operation, Call):
            return not (operation.function in self._effects or operation.was_refused or self._is_checked)
        if isinstance(operation, Write | Store | Fill | Load):  # of a library's own memory, say
            block = self._givers.get(operation.address.source) if isinstance(operation.address, Ref) else None
            return not self._effects and not isinstance(block, Allocate)
        if isinstance(operation, Compared) or (isinstance(operation, Assume) and operation.is_the_tests):
            return not self._is_checked
        if isinstance(operation, Wait):
            return self._is_staged or not self._effects
        return isinstance(operation, Command | Event | Put | Repeat) or (
            isinstance(operation, Errno) and not operation.gives
        )

    def _join(self, operation: Operation) -> None:
        sources: list[Source] = []
        if isinstance(operation, Read | Inspect) and isinstance(operation.address, Ref):
            sources = [next(operation.address.source.leaves()), operation.gives]
        elif isinstance(operation, Call) and (effect := self._effects.get(operation.function)):
            sources = [ref.source for ref in self._arguments(operation, effect.joins)]
        for source in sources[1:]:
            if (found := self._object(source)) is not (first := self._object(sources[0])):
                self._joined[found] = first

    def _note_what_each_does(self) -> None:
        unplaced: list[Operation] = []
        for operation in self._operations:
            changed: set[Source] = set()
            if isinstance(operation, Scrub):
                continue
            if isinstance(operation, Write | Store | Fill | Load) and isinstance(operation.address, Ref):
                changed = set(map(self._object, operation.address.source.leaves()))
                for block in changed:
                    self._leads_to[block].update(self._object(ref.source) for ref in refs_of(operation))
            elif (
                isinstance(operation, Assume) and not operation.is_the_tests
            ):  # it goes with what it is about, and with the next call
                unplaced.append(operation)
                for source in operation.sources:
                    self._assumptions[self._object(source)].append(operation)
            elif isinstance(operation, Call):
                self._assumptions[operation], unplaced = unplaced, []
                if (effect := self._effects.get(operation.function)) and not operation.was_refused:
                    changed = self._reached(self._arguments(operation, effect.changes))
            for each in changed:
                self._changers[each].append(operation)

    def _arguments(self, call: Call, positions: Iterable[int]) -> list[Ref]:
        return [ref for at in positions if at < len(call.arguments) and (ref := ref_in(call.arguments[at]))]

    def _reached(self, refs: list[Ref]) -> set[Source]:
        reached, waiting = set[Source](), [self._object(leaf) for ref in refs for leaf in ref.source.leaves()]
        while waiting:
            if (found := waiting.pop()) not in reached:
                reached.add(found)
                waiting += self._leads_to.get(found, ())
        return reached

    def _object(self, source: Source) -> Source:
        while source in self._joined:
            source = self._joined[source]
        return source
