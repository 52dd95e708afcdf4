"""Read a type as C spells it: `unsigned long`, `struct stat`, `sqlite3 *`, `char *[4]`."""

import re

from hil.agent.abi import VOID, Abi, CType, Function, MissingFromSdk, array

BUILT_IN = (
    *("char", "signed char", "unsigned char", "float", "double", "long double", "_Bool"),
    *(f"{sign}{size}" for sign in ("", "unsigned ") for size in ("short", "int", "long", "long long")),
)
_KEYWORDS = {word for name in BUILT_IN for word in name.split()}
_QUALIFIER = re.compile(r"\b(const|volatile|restrict)\b")
_FUNCTION_POINTER = re.compile(r"([^()]+)\(\s*\*\s*\)\s*\(([^()]*)\)")
_SPELLING = re.compile(r"([\w\s]+)([*\s]*)((?:\[\s*\w+\s*\]\s*)*)")


def parse_type(abi: Abi, spelling: str) -> CType:
    if spelling in abi.types:
        return abi.types[spelling]
    if found := _FUNCTION_POINTER.fullmatch(spelling.strip()):
        listed = [word for word in found[2].split(",") if word.strip() not in ("", "void")]
        return abi.pointer(
            Function("function", 0, parse_type(abi, found[1]), [parse_type(abi, word) for word in listed])
        )
    if not (found := _SPELLING.fullmatch(_QUALIFIER.sub("", spelling).strip())):
        raise ValueError(f"cannot read the type '{spelling}'; write a name, then any * and [N], or use a typedef")
    kind = _base(abi, found[1].split(), is_pointed_to="*" in found[2])
    for _ in range(found[2].count("*")):
        kind = abi.pointer(kind)
    for bound in reversed(re.findall(r"\w+", found[3])):
        kind = array(kind, int(bound, 0) if bound[0].isdigit() else abi.constant(bound))
    return kind


def _base(abi: Abi, words: list[str], *, is_pointed_to: bool) -> CType:
    name = " ".join(words)
    if name == "void":
        return VOID
    if words[0] in ("struct", "union", "enum"):
        if name not in abi.tags and is_pointed_to:  # as in C, where this declares it
            return CType(name, 0)
        return abi.tags.get(name) or abi.type(words[-1])
    if _KEYWORDS.issuperset(words):
        size = [word for word in words if word not in ("signed", "unsigned", "int")] or ["int"]
        sign = ["unsigned"] if "unsigned" in words else ["signed"] if "signed" in words and size == ["char"] else []
        return abi.type(" ".join(sign + size))
    if name == "bool":
        return abi.type("_Bool")
    if name not in abi.types:
        raise MissingFromSdk(f"the headers do not define the type {name}", name)
    return abi.types[name]
