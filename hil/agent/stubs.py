"""C source for calling functions and being called back, so that the compiler owns the calling convention.

It is compiled after the user's headers and with the user's flags, so it is C89, and its own names start with hil.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from functools import cache

from hil.agent.abi import Abi, Array, CType, Float, Function, Int, Pointer, Struct
from hil.agent.protocol import MAX_ARGUMENTS

FIRST_CALLBACKS, MORE_CALLBACKS = 4, 128
"""Of each type: how many are built in, and how many each extension adds."""
SPARE_WORDS = 8
"""A variadic call with no more arguments than this after the dots, and only words, needs no extension."""
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def why_not_callable(function: Function) -> str:
    if len(function.parameters) + isinstance(function.result, Struct) > MAX_ARGUMENTS:
        return f"it has more than {MAX_ARGUMENTS} parameters"
    unknown = [kind for kind in (function.result, *function.parameters) if not _spelling(kind)]
    return f"hil cannot pass a value of the type {unknown[0].name}" if unknown else ""


def require_callable(name: str, function: Function) -> None:
    if why := why_not_callable(function):
        raise TypeError(f"{name} cannot be called: {why}")


def shape(function: Function, name: str = "(*)", prefix: str = "") -> str:
    """Its declaration, with only what the calling convention cares about. `prefix` names the parameters."""
    fixed = function.parameters[: function.fixed or None]  # dots with nothing before them are no prototype at all
    declared = [f"{_spelling(kind)} {prefix and f'{prefix}{at}'}".strip() for at, kind in enumerate(fixed)]
    return f"{_spelling(function.result)} {name}({', '.join(declared + ['...'] * bool(function.fixed)) or 'void'})"


class Table:
    """Which stub does what: the functions in alphabetical order, then a caller and some callbacks for each type."""

    def __init__(self, abi: Abi) -> None:
        self._abi, self._count, self.extensions = abi, len(abi.functions), 0
        self._callers: dict[str, int] = {}
        self._callbacks: defaultdict[str, deque[int]] = defaultdict(deque)
        for signature, callbacks in _built_in(abi):
            self._add(signature, callbacks)

    def caller(self, signature: Function) -> tuple[int, int] | None:
        """The stub, and how many arguments it takes."""
        for each in (signature, _padded(self._abi, signature)):
            if (stub := self._callers.get(_key(each))) is not None:
                return stub, len(each.parameters)
        return None

    def has_callback(self, signature: Function) -> bool:
        return bool(self._callbacks[_key(signature)])

    def take_callback(self, signature: Function) -> int:
        return self._callbacks[_key(signature)].popleft()

    def extend(self, signature: Function, callbacks: int) -> None:
        self.extensions += 1
        self._add(signature, callbacks)

    def _add(self, signature: Function, callbacks: int) -> None:
        self._callers[key := _key(signature)] = self._count
        self._callbacks[key].extend(range(self._count + 1, self._count + 1 + callbacks))
        self._count += 1 + callbacks


def generate(abi: Abi, static: Container[str], refusals: Mapping[str, str]) -> str:
    """`static` are the functions that the headers themselves define. `refusals` says why some are left out."""
    parts, rows = [], []
    for index, (name, function) in enumerate(sorted(abi.functions.items())):
        if why := refusals.get(name) or why_not_callable(function):
            rows.append(f"{{0, 0, {json.dumps(why).replace('?', chr(92) + '?')}}}")
            continue
        if name not in static:
            parts.append(f"extern __typeof__({name}) {name} __attribute__((weak));")
        # Through a pointer, so that the compiler cannot put a builtin of its own in the library's place.
        parts.append(_caller(f"hil_call_{index}", function, f"__typeof__({name}) *"))
        rows.append(f'{{hil_call_{index}, (HilFunction){name}, ""}}')
    return _table(parts, rows, _built_in(abi))


def extension(signature: Function, callbacks: int) -> str:
    return _table([], [], [(signature, callbacks)])


def c_from_number(kind: CType, number: str) -> str:
    if isinstance(kind, Float):
        return f"({kind.name})hil_to_double({number})"
    if isinstance(kind, Struct):
        return f"*({kind.name} *)(unsigned long){number}"
    return f"(void *)(unsigned long){number}" if isinstance(kind, Pointer) else f"({_spelling(kind)}){number}"


def c_to_number(kind: CType, value: str) -> str:
    if isinstance(kind, Float):
        return f"hil_from_double({value})"
    if isinstance(kind, Pointer):
        return f"(unsigned long){value}"
    return f"(HilNumber)({_spelling(kind)}){value}" if kind.size else f"({value}, 0)"


@cache
def _built_in(abi: Abi) -> list[tuple[Function, int]]:
    """Every type of function that the API's own can lead to, with its number of callbacks."""
    named = [function for _, function in sorted(abi.functions.items())]
    found = [(_padded(abi, function), 0) for function in named if function.fixed]
    waiting = deque[CType](kind for function in named for kind in (function.result, *function.parameters))
    seen = set[CType]()
    while waiting:
        if (kind := waiting.popleft()) in seen:
            continue
        seen.add(kind)
        if isinstance(kind, Function):
            found += [(kind, FIRST_CALLBACKS), *([(_padded(abi, kind), 0)] if kind.fixed else [])]
            waiting += [kind.result, *kind.parameters]
        elif isinstance(kind, Struct):
            waiting += [member.type for member in kind.members.values()]
        elif isinstance(kind, (Pointer, Array)):
            waiting.append(kind.target if isinstance(kind, Pointer) else kind.item)
    return list({_key(each[0]): each for each in found if not why_not_callable(each[0])}.values())


def _padded(abi: Abi, function: Function) -> Function:
    """A pointer passes as a word does, and words that the function does not ask for do no harm."""
    extras = function.parameters[function.fixed :] if function.fixed else None
    if extras is None or len(extras) > SPARE_WORDS:
        return function
    if any(isinstance(kind, Float) or kind.size != abi.pointer_size for kind in extras):
        return function
    word = Int("long", abi.pointer_size, signed=True)
    return replace(function, parameters=[*function.parameters[: function.fixed], *[word] * SPARE_WORDS])


def _key(function: Function) -> str:
    return " ".join([shape(function), *map(_spelling, function.parameters[function.fixed :] if function.fixed else ())])


def _table(parts: list[str], rows: list[str], signatures: Iterable[tuple[Function, int]]) -> str:
    for number, (signature, callbacks) in enumerate(signatures):
        parts.append(_caller(f"hil_call_through_{number}", signature, shape(signature)))
        rows.append(f"{{hil_call_through_{number}, 0, 0}}")
        for slot in range(callbacks):
            parts.append(_callback(name := f"hil_callback_{number}_{slot}", signature))
            rows.append(f"{{0, (HilFunction){name}, 0}}")
    parts.append("static const HilStub hil_stubs[] = {\n" + "".join(f"{row},\n" for row in rows) + "{0, 0, 0}};")
    return "\n".join([*parts, f"HilTable hil_table = {{hil_stubs, {len(rows)}, 0}};\n"])


def _caller(name: str, function: Function, pointer_type: str) -> str:
    arguments = [c_from_number(kind, f"hil_a[{at}]") for at, kind in enumerate(function.parameters)]
    call = f"(({pointer_type})hil_f)({', '.join(arguments)})"
    if isinstance(function.result, Struct):  # the host gives it a place, after the arguments
        copy = f"__builtin_memcpy((void *)(unsigned long)hil_a[{len(arguments)}], &hil_r, sizeof hil_r)"
        body = f"{function.result.name} hil_r = {call}; {copy}; return 0;"
    else:  # no tail call, so that a backtrace shows where the library's frames end
        body = f"volatile HilNumber hil_r = {c_to_number(function.result, call)}; return hil_r;"
    return f"static HilNumber {name}(HilFunction hil_f, const HilNumber *hil_a) {{ {body} }}"


def _callback(name: str, signature: Function) -> str:
    count = len(signature.parameters)
    taken = ""
    for at, kind in enumerate(signature.parameters):
        number = f"(unsigned long)&hil_p{at}" if isinstance(kind, Struct) else c_to_number(kind, f"hil_p{at}")
        taken += f"hil_a[{at}] = {number}; "
    call = f"hil_table.hil_call_back((HilFunction){name}, hil_a, {count})"
    end = f"return {c_from_number(signature.result, call)};" if signature.result.size else f"{call};"
    return f"static {shape(signature, name, 'hil_p')} {{ HilNumber hil_a[{count + 1}]; {taken}{end} }}"


def _spelling(kind: CType) -> str:
    """Empty for a type that cannot be passed."""
    if isinstance(kind, Int):
        return f"{'' if kind.signed else 'un'}signed {_INTEGERS[kind.size]}" if kind.size in _INTEGERS else ""
    if isinstance(kind, Pointer):
        return "void *"
    if isinstance(kind, Struct):
        return kind.name if kind.size and re.fullmatch(r"(struct |union )?\w+", kind.name) else ""
    return kind.name if isinstance(kind, Float) or kind.name == "void" else ""
