"""Which operations a program must keep, so that sound firmware does in it what it does in the test."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from hil.agent.effects import Effect
from hil.agent.operations import (
    Allocate,
    Assume,
    Call,
    Command,
    Errno,
    Fill,
    Inspect,
    Load,
    Object,
    Operation,
    Put,
    Read,
    Repeat,
    Store,
    Wait,
    Write,
)
from hil.agent.traced import Ref, Source
from hil.repro.failure import Failure, source_given, sources_of


def refs_of(operation: Operation) -> Iterator[Ref]:
    operands: list[object] = [getattr(operation, "address", None)]
    if isinstance(operation, Call):
        operands = [*operation.arguments, operation.pointer, operation.place]
    elif isinstance(operation, Write):
        operands.append(operation.value)
    elif isinstance(operation, Assume):
        operands = list(map(Ref, operation.sources))
    return (ref for operand in operands if (ref := ref_in(operand)))


def ref_in(operand: object) -> Ref | None:
    address = operand.address if isinstance(operand, Object) else operand
    return address if isinstance(address, Ref) else None


class Selection:
    """An object is a block or a handle, with all that was read from it. What changes a kept object is kept."""

    def __init__(self, failure: Failure, effects: Mapping[str, Effect]) -> None:
        self._operations, self._effects = failure.operations, effects
        self._givers = {source: each for each in self._operations if (source := source_given(each))}
        self._joined: dict[Source, Source] = {}
        for operation in self._operations:
            self._join(operation)
        self._leads_to: defaultdict[Source, set[Source]] = defaultdict(set)
        self._changers: defaultdict[Source, list[Operation]] = defaultdict(list)
        self._assumptions: defaultdict[object, list[Operation]] = defaultdict(list)
        self._note_what_each_does()
        claimed = [self._givers[source] for source in sources_of(failure.claim) if source in self._givers]
        self._needed = [*claimed, *filter(self._is_always_needed, self._operations)]
        if not claimed and self._operations:  # it crashed as the test used its memory
            self._needed.append(self._operations[-1])

    def spare(self) -> list[Operation]:
        """Those that make no difference to sound firmware. Faulty firmware may need some of them to go wrong."""
        least = set(self.with_these(()))
        return [each for each in self._operations if isinstance(each, Call | Wait) and each not in least]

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
        return [each for each in self._operations if each in kept]

    def _is_always_needed(self, operation: Operation) -> bool:
        if isinstance(operation, Call):
            return operation.function not in self._effects and not operation.was_refused
        if isinstance(operation, Write | Store | Fill | Load):  # of a library's own memory, say
            block = self._givers.get(operation.address.source) if isinstance(operation.address, Ref) else None
            return not self._effects and not isinstance(block, Allocate)
        if isinstance(operation, Wait):
            return not self._effects
        return isinstance(operation, Command | Put | Repeat) or (isinstance(operation, Errno) and not operation.gives)

    def _join(self, operation: Operation) -> None:
        sources: list[Source] = []
        if isinstance(operation, Read | Inspect) and isinstance(operation.address, Ref):
            sources = [operation.address.source, operation.gives]
        elif isinstance(operation, Call) and (effect := self._effects.get(operation.function)):
            sources = [ref.source for ref in self._arguments(operation, effect.joins)]
        for source in sources[1:]:
            if (found := self._object(source)) is not (first := self._object(sources[0])):
                self._joined[found] = first

    def _note_what_each_does(self) -> None:
        unplaced: list[Operation] = []
        for operation in self._operations:
            changed: set[Source] = set()
            if isinstance(operation, Write | Store | Fill | Load) and isinstance(operation.address, Ref):
                changed = {block := self._object(operation.address.source)}
                if isinstance(operation, Write) and (value := ref_in(operation.value)):
                    self._leads_to[block].add(self._object(value.source))
            elif isinstance(operation, Assume):  # it goes with what it is about, and with the next call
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
        reached, waiting = set[Source](), [self._object(ref.source) for ref in refs]
        while waiting:
            if (found := waiting.pop()) not in reached:
                reached.add(found)
                waiting += self._leads_to.get(found, ())
        return reached

    def _object(self, source: Source) -> Source:
        while source in self._joined:
            source = self._joined[source]
        return source
