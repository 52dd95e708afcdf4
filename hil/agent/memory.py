"""A process's memory as a test uses it. Each step is recorded, and what is read knows where it came from."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

import xxhash

from hil.agent import uses
from hil.agent.abi import (
    BYTE,
    VOID,
    Abi,
    Array,
    CType,
    Float,
    Int,
    MissingFromSdk,
    Pointer,
    Struct,
    alignment_of,
    array,
    is_bool,
    is_char,
)
from hil.agent.claims import Holds, claiming
from hil.agent.heap import Heap
from hil.agent.journal import CallContext
from hil.agent.operations import Allocate, Assume, Fill, Inspect, Load, Operand, Operation, Read, Scrub, Store, Write
from hil.agent.pattern import Pattern
from hil.agent.pointers import Text, address
from hil.agent.scalars import decode
from hil.agent.traced import Data, Real, Source, Traced, ref, source_of, traced
from hil.agent.type_names import parse_type
from hil.agent.view import LONGEST_TEXT, Block, Memory, Place, View, named, place_of
from hil.agent.watched import watched
from hil.board.process import Process
from hil.errors import WrongData

CHECKSUM, BYTES, TEXT = Int("checksum", 8, signed=False), CType("bytes", 0), CType("text", 0)
"""What an Inspect gives."""
JUNK = Pattern.solid(0x5A)
_SHOWN_BYTES = 16
_ZEROS_AFTER_TEXT = 4  # a whole wide character
Range = tuple[int, int]
"""An address and a size."""


class RecordedMemory(Memory):
    def __init__(self, abi: Abi, process: Process, context: CallContext) -> None:
        self.abi, self.process, self.context = abi, process, context
        self.heap = Heap(self._reserve)
        self.keeps_what_it_sums = False
        """For a process whose results another is compared with. A reproducer of that other needs the bytes."""
        self._blocks = WeakValueDictionary[int, Block]()
        self._kept: dict[int, object] = {}
        self._void_pointer = abi.pointer(VOID)

    def new(self, kind: str | CType, value: Any = None, /, *, spare: int = 0, **members: object) -> View:
        """A zeroed object, with `spare` zeroed bytes of its own behind it."""
        spelling, kind = (kind, parse_type(self.abi, kind)) if isinstance(kind, str) else (kind.name, kind)
        return self.new_spelt(kind, spelling, value, spare, members)

    def new_for(self, function: str, position: int, name: str = "") -> View:
        """An object of the type that a parameter points to. `name` is for a C program."""
        parameters = self.abi.function(function).parameters
        if position >= len(parameters) or not isinstance(kind := parameters[position], Pointer):
            raise MissingFromSdk(f"parameter {position + 1} of {function} is not a pointer in the headers", function)
        return named(self.new_spelt(kind.target, kind.target_name or kind.target.name), name)

    def new_spelt(
        self, kind: CType, spelling: str, value: Any = None, spare: int = 0, members: dict[str, object] | None = None
    ) -> View:
        if not kind.size and not isinstance(kind, Array):
            raise TypeError(f"the headers give {spelling} no size; for a pointer to one, write '{spelling} *'")
        at = self._allocate(kind, spelling, kind.size + spare)
        if value is not None:
            at.set(value)
        at.assign(members or {})
        return at.view()

    def new_with_margins(self, kind: CType, spelling: str, margin: int) -> View:
        """So many bytes on either side of it are its own too."""
        return self._allocate(kind, spelling, kind.size + margin, lead=margin).view()

    def buffer(self, content: int | bytes) -> View:
        """So many zero bytes, or a copy of these. A zero follows them."""
        if isinstance(content, int) and content < 0:
            raise ValueError(f"a buffer cannot have {content} bytes")
        uses.let_go(source_of(content))
        size, value = (int(content), None) if isinstance(content, int) else (len(content), content)
        return self.new(array(BYTE, size), value, spare=1)

    def lasting_copy(self, content: str | bytes) -> View:
        """Of an argument. Its memory is never used again, since a library may hold on to it."""
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        at = self._allocate(array(BYTE, len(data)), "char", len(data) + _ZEROS_AFTER_TEXT, data)
        assert at.block
        at.block.assigned[""] = content
        self._write(at.address, data)
        return at.view()

    def read(self, address: int, size: int) -> bytes:
        return self.read_many([(address, size)])[0]

    def read_many(self, ranges: Sequence[Range]) -> list[bytes]:
        found = self._read_many([(int(start), size) for start, size in ranges])
        return [
            traced(Data, data, self._inspected(start, size, xxhash.xxh64_intdigest(data), BYTES, data))
            for (start, size), data in zip(ranges, found, strict=True)
        ]

    def text_at(self, address: int, limit: int = LONGEST_TEXT, owner: object = None) -> str:
        data = self.bytes_at(int(address), limit)
        if len(data) == LONGEST_TEXT:
            raise ValueError(f"the text at {address:#x} is longer than {LONGEST_TEXT:,} bytes; read it in parts")
        seen = data + b"\0" * (len(data) < limit)
        source = self._inspected(address, len(seen), xxhash.xxh64_intdigest(seen), TEXT, seen)
        return traced(Text, data.decode(errors="surrogateescape"), source, owner)

    def checksum(self, address: int, size: int) -> int:
        return self.checksums([(address, size)])[0]

    def checksums(self, ranges: Sequence[Range]) -> list[int]:
        """XXH64 of each."""
        found = self.ask_for_checksums(ranges)()
        return [
            traced(Traced, checksum, self._inspected(start, size, checksum, CHECKSUM))
            for (start, size), checksum in zip(ranges, found, strict=True)
        ]

    def ask_for_checksums(self, ranges: Sequence[Range]) -> Callable[[], list[int]]:
        """Of the bytes as they are now, and as no step of a test. Only the function that it returns waits."""
        return self._ask_for_checksums([(operator.index(start), size) for start, size in ranges])

    def values(self, views: Sequence[View]) -> list[Any]:
        """Read several scalars in one round trip."""
        places = [place_of(view) for view in views]
        return list(map(self._value, places, self._read_many([(at.address, at.size) for at in places]), strict=True))

    def write(self, address: int, data: bytes) -> None:
        self._changing(Store(self.process, ref(address), data := bytes(data)), len(data))
        self._write(int(address), data)

    def fill(self, address: int, size: int, pattern: Pattern | None = None) -> None:
        """With zeros, unless a pattern is given."""
        self._changing(Fill(self.process, ref(address), size, pattern))
        self._fill(int(address), size, pattern)

    def scrub(self, address: int, size: int) -> None:
        """Fill with JUNK what sound firmware does not read."""
        self.context.journal.record(Scrub(self.process, ref(address), size, JUNK))
        self._fill(operator.index(address), size, JUNK)

    def load(self, address: int, size: int, path: str, offset: int = 0) -> int:
        """Copy from a file on the board. Returns how many bytes there were."""
        return self.ask_to_load(address, size, path, offset)()

    def ask_to_load(self, address: int, size: int, path: str, offset: int) -> Callable[[], int]:
        """The same, but only the function that it returns waits."""
        self._changing(Load(self.process, ref(address), size, path, offset))
        return self._ask_to_load(int(address), size, path, offset)

    def expect(self, address: int, expected: bytes, what: str) -> None:
        """Raise WrongData, with `what` and then the place, unless memory holds these bytes."""
        checksum = self.checksum(address, len(expected))
        if checksum != xxhash.xxh64_intdigest(expected) and (source := source_of(checksum)):
            failure = WrongData(f"{what} {self.difference(address, expected) or 'for a moment'}")
            raise claiming(failure, Holds(ref(address), expected, source))

    def difference(self, address: int, expected: bytes) -> str | None:
        """How memory differs from these bytes, or None. Checksums find the place, so little is read."""

        def is_same(low: int, high: int) -> bool:
            [found] = self.ask_for_checksums([(address + low, high - low)])()
            return found == xxhash.xxh64_intdigest(expected[low:high])

        low, high = 0, len(expected)
        if is_same(low, high):
            return None
        while high - low > 256:
            middle = (low + high) // 2
            low, high = (middle, high) if is_same(low, middle) else (low, middle)
        got = self.peek(int(address) + low, min(high + _SHOWN_BYTES, len(expected)) - low)
        at = next((at for at, byte in enumerate(got) if byte != expected[low + at]), 0)
        wanted, found = expected[low + at :][:_SHOWN_BYTES], got[at:][:_SHOWN_BYTES]
        return f"from byte {low + at} of {len(expected)}: expected {wanted.hex(' ')}, got {found.hex(' ')}"

    def assume(self, *values: object) -> None:
        """Say that what follows was worked out from these values, which were read. A C program then checks them."""
        self.context.journal.record(Assume(self.process, [source for each in values if (source := source_of(each))]))

    def get(self, at: Place) -> Any:
        if isinstance(at.type, Array) and is_char(at.type.item):
            return self.text_at(at.pointer, at.type.size or LONGEST_TEXT, at.view())
        return at.view() if isinstance(at.type, (Array, Struct)) else self._value(at, self.peek(at.address, at.size))

    def get_items(self, at: Place) -> Iterator[Any]:
        if not isinstance(at.type, Array) or isinstance(kind := at.type.item, Array | Struct):
            return super().get_items(at)
        data, size = self.peek(at.address, at.type.size), kind.size
        return (self._value(at.item(index), data[index * size : (index + 1) * size]) for index in range(at.type.count))

    def keep(self, address: int, value: object) -> None:
        self._kept[address] = value

    def put(self, at: Place, value: Operand, data: bytes) -> None:
        self._changing(Write(self.process, at.where, at.type, at.bits, value, data))
        self._write(at.address, data)

    def peek(self, address: int, size: int) -> bytes:
        return self._read_many([(address, size)])[0]

    def traced_value(self, source: Source, owner: object = None) -> Any:
        if isinstance(source.type, Pointer):
            return address(self, source.type, source.value, source, (owner, self._blocks.get(source.value)))
        if self.exact and is_bool(source.type) and not self.context.journal.keeps_all:  # `is True` needs the real one
            return bool(source.value)
        number = traced(Real if isinstance(source.type, Float) else Traced, source.value, source)
        return watched(number) if self.exact and uses.watchers else number

    def _allocate(self, kind: CType, spelling: str, size: int, content: bytes | None = None, lead: int = 0) -> Place:
        start, drop, is_used = self.heap.allocate(lead + size, alignment_of(kind))
        start += lead
        if is_used:
            self._fill(start, size, None)
        operation = Allocate(self.process, Source(self._void_pointer, start), kind, spelling, size, content, lead)
        self.context.journal.record(operation, len(content or b""))
        block = Block(size, drop if content is None else None)
        if self.heap.grace:  # so that a pointer to it that the library hands back holds it too
            self._blocks[start] = block
        return Place(self, kind, start, operation.gives, block)

    def _value(self, at: Place, data: bytes) -> Any:
        source = Source(at.type, decode(at.type, data, self.abi, at.bits), at.path.rpartition(".")[2])
        self.context.journal.record(Read(self.process, at.where, at.bits, data, source))
        return self.traced_value(source, at.block)

    def _inspected(self, start: int, size: int, checksum: int, kind: CType, data: bytes | None = None) -> Source:
        journal, look = self.context.journal, Inspect(self.process, ref(start), size, checksum, Source(kind, checksum))
        if journal.keeps_all:
            look.gives.is_unaccounted_for = self.exact
            look.data = self.peek(int(start), size) if self.keeps_what_it_sums and data is None else data
        journal.record(look, len(look.data or b""))
        return look.gives

    def _changing(self, operation: Operation, size: int = 0) -> None:
        self.context.journal.record(operation, size)

    @abstractmethod
    def _write(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def _read_many(self, ranges: Sequence[Range]) -> list[bytes]: ...

    @abstractmethod
    def _fill(self, address: int, size: int, pattern: Pattern | None) -> None: ...

    @abstractmethod
    def _ask_to_load(self, address: int, size: int, path: str, offset: int) -> Callable[[], int]: ...

    @abstractmethod
    def _ask_for_checksums(self, ranges: Sequence[Range]) -> Callable[[], list[int]]: ...

    @abstractmethod
    def _reserve(self, size: int) -> tuple[int, int]:
        """The bounds of at least this much zeroed memory."""
