"""C types, constants and prototypes, as one compiler lays them out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from hil.errors import ProductFailure


class MissingFromSdk(ProductFailure):
    """A header or library lacks a name. It is the product's fault only if the API's document has that name."""

    def __init__(self, message: str, name: str) -> None:
        """`name` is spelt as `Abi.names` spells it."""
        super().__init__(message)
        self.name = name


@dataclass(eq=False)
class CType:
    """By itself: void, or a type of unknown layout."""

    name: str
    size: int
    alignment: int = field(default=0, kw_only=True)
    """Only where the headers ask for one."""


@dataclass(eq=False)
class Int(CType):
    signed: bool
    values: dict[str, int] = field(default_factory=dict)
    """The names of an enum."""

    def name_of(self, number: int) -> str | None:
        for name, value in self.values.items():
            if value == number:
                return name
        return None

    def wrap(self, number: int) -> int:
        """As C converts it: -1 to an unsigned type is its largest value."""
        bits = 8 * self.size
        number &= (1 << bits) - 1
        return number - (1 << bits) if self.signed and number >> (bits - 1) else number


@dataclass(eq=False)
class Float(CType):
    pass


@dataclass(eq=False)
class Pointer(CType):
    target: CType
    const: bool = False
    target_name: str = ""
    """The typedef by which the headers name its target."""


@dataclass(eq=False)
class Array(CType):
    item: CType
    count: int


class Member(NamedTuple):
    type: CType
    offset: int
    bits: tuple[int, int] | None = None
    """Of a bit field: its lowest bit within the bytes that it touches from `offset`, and its width."""


@dataclass(eq=False)
class Struct(CType):
    """Or a union."""

    members: dict[str, Member] = field(default_factory=dict)

    def member(self, name: str) -> Member:
        if name not in self.members:
            raise MissingFromSdk(f"{self.name} has no member {name}", f"{self.name}.{name}")
        return self.members[name]


@dataclass(eq=False)
class Function(CType):
    result: CType
    parameters: list[CType]
    fixed: int | None = None
    """Of a variadic function: how many parameters come before the dots."""


VOID = CType("void", 0)
BYTE = Int("unsigned char", 1, signed=False)


def is_byte(kind: CType) -> bool:
    return isinstance(kind, Int) and kind.size == 1 and "char" in kind.name


def is_bool(kind: CType) -> bool:
    return kind.name == "_Bool"


def is_char(kind: CType) -> bool:
    return isinstance(kind, Int) and kind.name == "char"


def signature_of(kind: CType) -> Function | None:
    """Of a function pointer."""
    return kind.target if isinstance(kind, Pointer) and isinstance(kind.target, Function) else None


def alignment_of(kind: CType) -> int:
    """Enough for it: a size is a multiple of its type's own alignment, and no vector needs over 64."""
    natural = alignment_of(kind.item) if isinstance(kind, Array) else min(kind.size & -kind.size, 64)
    return max(kind.alignment, natural)


def array(item: CType, count: int) -> Array:
    return Array(f"{item.name}[{count}]", item.size * count, item, count)


@dataclass(eq=False)
class Abi:
    byteorder: Literal["little", "big"]
    pointer_size: int
    types: dict[str, CType] = field(default_factory=dict)
    constants: dict[str, int] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    tags: dict[str, CType] = field(default_factory=dict)
    """As in `struct stat`."""
    literals: dict[str, float | str] = field(default_factory=dict)
    """The constants that are no integers."""
    function_macros: set[str] = field(default_factory=set)
    member_macros: dict[str, str] = field(default_factory=dict)
    """As st_mtime is for st_mtim.tv_sec."""

    def pointer(self, target: CType) -> Pointer:
        return Pointer(f"{target.name} *", self.pointer_size, target)

    def names(self) -> set[str]:
        """Its types, constants and functions; each `struct.member`; and each `function/number of arguments`."""
        structs = [kind for kind in self.types.values() if isinstance(kind, Struct)]
        members = [f"{struct.name}.{member}" for struct in structs for member in struct.members]
        counts = [f"{name}/{len(function.parameters)}" for name, function in self.functions.items()]
        return {*self.types, *self.constants, *self.functions, *members, *counts}

    def type(self, name: str) -> CType:
        return _find(self.types, name, "the headers do not define the type")

    def struct(self, name: str) -> Struct:
        if not isinstance(found := self.type(name), Struct):
            raise MissingFromSdk(f"{name} is not a struct in the headers", name)
        return found

    def constant(self, name: str) -> int:
        return _find(self.constants, name, "the headers do not define")

    def function(self, name: str) -> Function:
        if name not in self.functions and name in self.function_macros:
            raise MissingFromSdk(f"{name} is a macro, which cannot be called; list the function behind it", name)
        return _find(self.functions, name, "the headers do not declare")

    def capacity(self, struct: str, member: str) -> int:
        """The bound of an array in a struct."""
        if not isinstance(found := self.struct(struct).member(member).type, Array):
            raise MissingFromSdk(f"{struct}.{member} is not an array in the headers", f"{struct}.{member}")
        return found.count


@dataclass(frozen=True)
class Interface:
    """The part of an SDK that an API needs."""

    headers: tuple[str, ...]
    libraries: tuple[str, ...]
    functions: tuple[str, ...]
    types: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()
    whole: bool = False
    """Also read every type, enumerator and constant macro of the headers, and of all that they include."""
    adapter: Path | None = None
    """C or C++ source that is built into the agent. Its folder is on the include path."""
    defines: tuple[str, ...] = ()
    """NAME=VALUE, for the adapter."""


def _find[Item](known: Mapping[str, Item], name: str, complaint: str) -> Item:
    try:
        return known[name]
    except KeyError:
        raise MissingFromSdk(f"{complaint} {name}", name) from None
