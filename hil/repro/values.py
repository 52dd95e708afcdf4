"""The variables of a program, and the C expression for each value of the record."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from hil.agent.abi import BYTE, VOID, Array, CType, Float, Function, Int, Pointer, Struct, is_byte
from hil.agent.operations import Allocate, Callback, Object, Operand, Where
from hil.agent.traced import WORKED_OUT, Constant, Ref, Source
from hil.repro import c_text
from hil.repro.failure import NoProgram
from hil.repro.files import Files, require_no_secret
from hil.repro.statements import Statement, number, variable

LONGEST_LITERAL = 200
_LARGEST_ON_THE_STACK = 2**17
_PAGE = 4096


@dataclass
class Block:
    """It is declared as late as can be, so that what is written to it first becomes its initializer."""

    operation: Allocate
    name: str
    is_on_the_heap: bool
    is_scrubbed: bool
    initial: dict[c_text.Path, str] | None = field(default_factory=dict)
    """None once it is declared."""


class Values:
    def __init__(self, files: Files, statements: list[Statement]) -> None:
        self._files, self._statements = files, statements
        self._numbers = itertools.count()
        self._known_to_fit: set[str] = set()
        self.blocks: dict[Source, Block] = {}
        self.expressions: dict[Source, str] = {}
        self.callbacks: dict[Callback, str] = {}

    def variable(self, hint: str) -> str:
        return variable(next(self._numbers), hint)

    def allocate(self, operation: Allocate, *, is_overrun: bool, is_scrubbed: bool) -> None:
        hint = "text" if operation.content is not None else "buffer" if _is_bytes(operation.type) else ""
        name = self.variable(operation.gives.name or hint or c_text.name_after(operation.spelling))
        is_large = operation.size > _LARGEST_ON_THE_STACK or (is_overrun and not _is_bytes(operation.type))
        self.blocks[operation.gives] = Block(operation, name, is_large, is_scrubbed)

    def keep(self, source: Source, expression: str, hint: str) -> None:
        """In a variable of its own."""
        name = self.expressions[source] = self.variable((source.name and c_text.name_after(source.name)) or hint)
        spelling = c_text.spelling_of(source.type) or f"__typeof__({expression})"
        self._statements.append(Statement(f"{c_text.declaration(spelling, name)} = {expression};", name))

    def initialize(self, address: Where, kind: CType, bits: tuple[int, int] | None, value: str) -> bool:
        """False if it is too late for that."""
        block = self.blocks.get(address.source) if isinstance(address, Ref) else None
        if not block or block.initial is None or block.is_on_the_heap or not isinstance(address, Ref):
            return False
        if (path := c_text.path_to(block.operation.type, address.offset, kind, bits)) is not None:
            block.initial[path] = value
        return path is not None

    def declare_the_initialized(self) -> None:
        """Before a statement that could change what their initializers say."""
        for block in [block for block in self.blocks.values() if block.initial]:
            self._declare(block)

    def declare_all(self) -> None:
        """Before a loop, in which they must not begin anew."""
        for block in list(self.blocks.values()):
            self._declare(block)

    def lvalue(self, address: Where, kind: CType, bits: tuple[int, int] | None = None) -> str | None:
        """None for a bit field that is in no struct that the program knows."""
        if isinstance(address, Ref) and (found := self._member(address, kind, bits)):
            return found
        return None if bits else f"*({c_text.spelling_of(kind) or 'void *'} *)({self.address(address)})"

    def address(self, address: Where) -> str:
        """For memset and its like."""
        return self.convert(address, Pointer("void *", 0, VOID))

    def convert(self, operand: Operand, wanted: CType) -> str:
        if isinstance(operand, Callback):
            return self.callbacks.setdefault(operand, f"callback{len(self.callbacks) + 1 if self.callbacks else ''}")
        if isinstance(operand, Object) and isinstance(wanted, Struct):
            return self.lvalue(operand.address, wanted) or ""
        if isinstance(operand, Object) or (isinstance(operand, Ref) and operand.source in self.blocks):
            text, kind = self._object(operand, wanted)
        elif isinstance(operand, Ref):
            text, kind = self._given(operand)
            if operand.offset and isinstance(kind, Int) and isinstance(wanted, Int | Float) and kind.size < wanted.size:
                text = f"(long long){text}"  # or the sum would wrap before it is widened
        else:
            return self._literal(operand, wanted)
        if isinstance(wanted, Pointer) and isinstance(kind, Pointer):
            is_fit = VOID in (wanted.target, kind.target) or c_text.is_same(wanted.target, kind.target)
            return text if is_fit and (wanted.const or not kind.const) else f"(void *){_operand(text)}"
        if isinstance(wanted, Pointer):
            return f"(void *)(size_t){_operand(text)}"
        return f"(size_t){_operand(text)}" if isinstance(kind, Pointer) else text

    def comparable(self, left: Ref | float, right: Ref | float, kind: CType) -> tuple[str, str]:
        """So that C compares them as Python does, where nothing wraps and a negative number is below all others."""
        sides = (left, right)
        if any(map(_may_be_negative, sides)) or any(map(_may_wrap, sides)):
            return self._signed(left, kind), self._signed(right, kind)
        return self.convert(left, kind), self.convert(right, kind)

    def _signed(self, number: Ref | float, kind: CType) -> str:
        text = self.convert(number, kind)
        needs_a_sign = isinstance(number, Ref) and _is_unsigned(number) and number.source.value < 2**63
        # The cast binds tighter than an offset.
        return f"(long long){text}" if needs_a_sign and not text.startswith("(long long)") else text

    def _formula(self, left: Ref | int, symbol: str, right: Ref | int) -> str:
        """As Python works it out, as far as 64 bits hold that."""
        sides = (left, right)
        if symbol in ("+", "-", "*", "<<") and any(map(_rests_on_64_bits, sides)):
            self._assume_that_it_fits(left, symbol, right)
        is_huge = any(isinstance(side, Ref) and _is_unsigned(side) and side.source.type.size == 8 for side in sides)
        if is_huge and not any(map(_may_be_negative, sides)):  # all 64 bits may count, and only the result has a sign
            one, other = (_operand(self.convert(side, WORKED_OUT)) for side in sides)
            return f"(long long)({one} {symbol} {other})"
        one, other = (_operand(self._signed(side, WORKED_OUT)) for side in sides)
        if symbol in "/%" and (_may_be_negative(left) or (isinstance(left, Ref) and left.offset < 0)):
            return f"{'floor_divide' if symbol == '/' else 'floor_modulo'}({one}, {other})"
        may_overflow = symbol in ("+", "-", "*", "<<") and not one.startswith("(long long)")
        return f"({'(long long)' if may_overflow else ''}{one} {symbol} {other})"

    def _assume_that_it_fits(self, left: Ref | int, symbol: str, right: Ref | int) -> None:
        one, other = (_operand(self.convert(side, WORKED_OUT)) for side in (left, right))
        rough = f"(double){one} * (1ULL << {other})" if symbol == "<<" else f"(double){one} {symbol} {other}"
        if rough not in self._known_to_fit:
            self._known_to_fit.add(rough)
            self._statements.append(Statement(f"ASSUME({rough} > -9e18 && {rough} < 9e18);"))

    def _literal(self, value: float | None, wanted: CType) -> str:
        if isinstance(value, Constant):
            return f"(void *){value.name}" if isinstance(wanted, Pointer) and int(value) >= _PAGE else value.name
        if isinstance(wanted, Float) or isinstance(value, float):
            return c_text.real(value or 0)
        if not isinstance(wanted, Pointer):
            return (isinstance(wanted, Int) and wanted.name_of(int(value or 0))) or number(int(value or 0))
        if value and _PAGE <= value < (1 << 8 * (wanted.size or 8)) - _PAGE:
            raise NoProgram(f"the test works out the address {value:#x} in a way that hil cannot follow")
        return f"(void *){int(value)}" if value else "NULL"

    def _given(self, ref: Ref) -> tuple[str, CType]:
        kind = ref.source.type
        if ref.source.formula:
            text: str | None = self._formula(*ref.source.formula)
        elif (text := self.expressions.get(ref.source)) is None:  # another process has given it
            if not isinstance(kind, Int | Float):
                raise NoProgram("the test uses an address from outside this process's own calls")
            return self._literal(ref.value, kind), kind
        assert text
        if not ref.offset:
            return text, kind
        moved = _moved(text, ref.offset)
        return (f"(char *){moved}", _pointer(_CHAR)) if isinstance(kind, Pointer) else (moved, kind)

    def _object(self, operand: Object | Ref, wanted: CType) -> tuple[str, CType]:
        address = operand.address if isinstance(operand, Object) else operand
        if not isinstance(address, Ref):
            return self._literal(address, _pointer(VOID)), _pointer(VOID)
        block = self.blocks.get(address.source)
        if block and (text := self._as_literal(block, address, wanted)):
            return text, _pointer(_CHAR)
        kind = operand.type if isinstance(operand, Object) else block.operation.type if block else VOID
        if (isinstance(operand, Object) or not address.offset) and (found := self._member(address, kind, None)):
            if isinstance(kind, Array):
                return found, _pointer(_CHAR if block and block.operation.content is not None else kind.item)
            return (found[1:] if found[0] == "*" else f"&{found}"), _pointer(kind)
        if not block:
            return self._given(address)
        start = self._object(Ref(address.source), _pointer(VOID))[0]
        return f"(char *){_moved(start, address.offset)}", _pointer(_CHAR)

    def _as_literal(self, block: Block, address: Ref, wanted: CType) -> str:
        """For text that the library can only read, and for paths."""
        if (content := block.operation.content) is None or address.offset or block.initial is None or block.is_scrubbed:
            return ""
        text = self._content(content)
        is_read_only = (isinstance(wanted, Pointer) and wanted.const) or text != content
        return c_text.quoted(text) if is_read_only and len(text) <= LONGEST_LITERAL else ""

    def _content(self, content: bytes) -> bytes:
        text = self._files.relative(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        require_no_secret(text)
        return text

    def _member(self, address: Ref, kind: CType, bits: tuple[int, int] | None) -> str | None:
        if block := self.blocks.get(address.source):
            self._declare(block)
            outer, name, offset = block.operation.type, block.name, address.offset
            if (path := c_text.path_to(outer, offset, kind, bits)) is None or (offset and offset >= outer.size):
                return None
            is_pointer = block.is_on_the_heap and not isinstance(outer, Array)
        elif isinstance(pointer := address.source.type, Pointer) and pointer.target.size:
            index, offset = divmod(address.offset, pointer.target.size)
            if (path := c_text.path_to(pointer.target, offset, kind, bits)) is None:
                return None
            name, is_pointer = self._given(Ref(address.source))[0], not index
            path = (index, *path) if index else path
        else:
            return None
        if not is_pointer:
            return name + c_text.spelt(path)
        if path and isinstance(path[0], str):
            return f"{name}->{c_text.spelt(path)[1:]}"
        return f"(*{name}){c_text.spelt(path)}" if path else f"*{name}"

    def _declare(self, block: Block) -> None:
        if block.initial is None:
            return
        operation, name, initial, block.initial = block.operation, block.name, block.initial, None
        kind, spelling = operation.type, re.sub(r"\bconst\b ?", "", operation.spelling)
        lines: Sequence[str]
        if operation.content is not None:
            text = self._content(operation.content)
            room = max(len(text) + 1, operation.size if block.is_scrubbed else 0)
            declared = f"char {name}[{room}]" if block.is_scrubbed else f"static char {name}[{room}]"
            if len(text) <= LONGEST_LITERAL:
                lines = [f"{declared} = {c_text.quoted(text)};"]
            else:
                path = self._files.with_data("text", text)
                lines = [f'{declared} = "";', f'load_file({name}, {len(text)}, "{path}", 0);']
        elif block.is_on_the_heap:
            item, _, inner = re.sub(r"\[\w+\]", "|", spelling, count=1).partition("|")
            declared = f"{item} (*{name}){inner}" if inner else c_text.declaration(f"{item.strip()} *", name)
            size = str(operation.size) if isinstance(kind, Array) else f"sizeof *{name}"
            spare = "" if isinstance(kind, Array) or operation.size == kind.size else f" + {operation.size - kind.size}"
            if lead := operation.lead:
                lines = [f"{declared} = (void *)((char *)calloc(1, {lead} + {size}{spare}) + {lead});"]
            else:
                lines = [f"{declared} = calloc(1, {size}{spare});"]
        else:
            if _is_bytes(kind):
                spelling = re.sub(r"\[.*", f"[{max(operation.size, 1)}]", spelling)
            zero = "{0}" if isinstance(kind, Array | Struct) else "NULL" if isinstance(kind, Pointer) else "0"
            value = c_text.initializer(list(initial.items())) if initial else zero
            lines = [f"{c_text.declaration(spelling, name)} = {value};"]
        self._statements += [Statement(line, name * (at == 0)) for at, line in enumerate(lines)]


_CHAR = Int("char", 1, signed=True)


def callback_head(name: str, signature: Function, parameters: Sequence[str]) -> str:
    spellings = [c_text.spelling_of(kind) or "void *" for kind in (signature.result, *signature.parameters)]
    declared = ", ".join(map(c_text.declaration, spellings[1:], parameters, strict=False)) or "void"
    return f"static {c_text.declaration(spellings[0], name)}({declared})"


def _moved(start: str, offset: int) -> str:
    return f"{start} {'+' if offset > 0 else '-'} {number(abs(offset))}" if offset else start


def _pointer(target: CType) -> Pointer:
    return Pointer(f"{target.name} *", 0, target)


def _is_bytes(kind: CType) -> bool:
    return isinstance(kind, Array) and (kind.item is BYTE or is_byte(kind.item))


def _is_unsigned(number: Ref) -> bool:
    kind = number.source.type
    return isinstance(kind, Pointer) or (isinstance(kind, Int) and not kind.signed)


def _rests_on_64_bits(number: Ref | int) -> bool:
    """Addresses aside, which are never that far apart."""
    leaves = number.source.leaves() if isinstance(number, Ref) else ()
    return any(isinstance(leaf.type, Int) and leaf.type.size == 8 and not leaf.varies for leaf in leaves)


def _may_wrap(number: Ref | float) -> bool:
    return isinstance(number, Ref) and (number.offset < 0 or (number.offset > 0 and number.source.type.size < 8))


def _may_be_negative(number: Ref | float) -> bool:
    if isinstance(number, Ref):
        return isinstance(kind := number.source.type, Int) and kind.signed
    return number < 0


def _operand(text: str) -> str:
    return f"({text})" if re.search(r" [+-] ", text) else text
