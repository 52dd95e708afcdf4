"""C source for calling an API's functions, so that the compiler owns the calling convention."""

from hil.agent.abi import Abi, CType, Float, Function, Int, Pointer, Struct

MAX_ARGUMENTS = 32  # MAX_NUMBERS of hil/c/wire.h, less the ticket and the function


def callback_number(function: int, parameter: int) -> int:
    return function * MAX_ARGUMENTS + parameter


def callback_type(kind: CType) -> Function | None:
    return kind.target if isinstance(kind, Pointer) and isinstance(kind.target, Function) else None


def generate(abi: Abi, headers: tuple[str, ...]) -> str:
    """Stubs are numbered in the alphabetical order of their functions."""
    names = sorted(abi.functions)
    parts = [f'#include "{header}"' for header in headers]
    for index, name in enumerate(names):
        parts += _stub(index, name, abi.functions[name])
    rows = "".join(f"{{hil_call_{index}, (void (*)(void)){name}}},\n" for index, name in enumerate(names))
    parts += [f"const HilStub hil_stubs[] = {{{rows}{{0, 0}}}};", f"const unsigned hil_stub_count = {len(names)};"]
    return "\n".join(parts) + "\n"


def _stub(index: int, name: str, function: Function) -> list[str]:
    parts, arguments = [f"extern __typeof__({name}) {name} __attribute__((weak));"], []
    for position, kind in enumerate(function.parameters):
        argument = c_from_number(kind, f"a[{position}]")
        if signature := callback_type(kind):
            number = callback_number(index, position)
            parts.append(_callback(number, signature))
            argument = f"a[{position}] == HIL_CALLBACK ? (void *)hil_callback_{number} : {argument}"
        arguments.append(argument)
    call = f"({name})({', '.join(arguments)})"
    if isinstance(function.result, Struct):  # the host gives it a place, after the arguments
        body = f"{c_from_number(function.result, f'a[{len(arguments)}]')} = {call}; return 0;"
    else:
        body = f"return {c_to_number(function.result, call)};"
    return [*parts, f"static uint64_t hil_call_{index}(const uint64_t *a) {{ (void)a; {body} }}"]


def _callback(number: int, signature: Function) -> str:
    declared = ", ".join(f"{_spelling(kind)} p{at}" for at, kind in enumerate(signature.parameters))
    numbers = [str(number)]
    for at, kind in enumerate(signature.parameters):
        numbers.append(f"(uintptr_t)&p{at}" if isinstance(kind, Struct) else c_to_number(kind, f"p{at}"))
    call = f"hil_call_back(numbers, {len(numbers)})"
    body = f"return {c_from_number(signature.result, call)};" if signature.result.size else f"{call};"
    head = f"static {_spelling(signature.result)} hil_callback_{number}({declared or 'void'})"
    return f"{head} {{ uint64_t numbers[] = {{{', '.join(numbers)}}}; {body} }}"


def _spelling(kind: CType) -> str:
    if isinstance(kind, Int):
        return f"{'' if kind.signed else 'u'}int{8 * kind.size}_t"
    return "void *" if isinstance(kind, Pointer) else kind.name


def c_from_number(kind: CType, number: str) -> str:
    if isinstance(kind, Float):
        return f"hil_to_double({number})"
    if isinstance(kind, Struct):
        return f"*({kind.name} *)(uintptr_t){number}"
    return f"(void *)(uintptr_t){number}" if isinstance(kind, Pointer) else f"({_spelling(kind)}){number}"


def c_to_number(kind: CType, value: str) -> str:
    if isinstance(kind, Float):
        return f"hil_from_double({value})"
    if isinstance(kind, Pointer):
        return f"(uintptr_t){value}"
    return f"(uint{8 * kind.size}_t){value}" if kind.size else f"({value}, 0)"
