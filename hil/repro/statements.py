"""C statements whose variables and numbers are still marked, so that repetitions can be rolled into loops."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

WIDTH = 118
_LONGEST_PERIOD, _FEWEST_ROUNDS = 80, 3
_MARKED = re.compile("(\x01[^\x01]*\x01|\x02[^\x02]*\x02)")
_BREAK = re.compile(r'"(?:\\.|[^"\\])*"|(, | \|\| | && )')


def variable(number: int, hint: str) -> str:
    return f"\x01{number} {hint}\x01"


def number(value: int) -> str:
    return f"\x02{value}\x02"


@dataclass(frozen=True)
class Statement:
    text: str
    declares: str = ""
    body: tuple[Statement, ...] = ()
    """Of a loop or an `if`, whose head is `text`."""

    @property
    def variables(self) -> set[str]:
        own = {mark for mark in _MARKED.findall(self.text) if mark[0] == "\x01"}
        return own.union(*(inner.variables for inner in self.body))


def counting(counter: str, rounds: int, body: Sequence[Statement]) -> Statement:
    kind = "int" if rounds < 2**31 else "long long"
    return Statement(f"for ({kind} {counter} = 0; {counter} < {rounds}; {counter}++)", body=tuple(body))


def rolled(statements: Sequence[Statement], counter: str) -> list[Statement]:
    """The same, with a loop wherever a stretch comes again and again, and its numbers go up evenly."""
    parts = [_MARKED.split(each.text) for each in statements]
    declared = {each.declares: at for at, each in enumerate(statements) if each.declares}
    last_use = {name: at for at, each in enumerate(statements) for name in each.variables}
    shapes = [object() if each.body else tuple(split[::2]) for each, split in zip(statements, parts, strict=True)]

    def repeats(start: int, period: int, turn: int) -> bool:
        shift = turn * period
        if shapes[start : start + period] != shapes[start + shift : start + shift + period]:
            return False
        for at in range(start, start + period):
            for first, second, now in zip(*(parts[at + by][1::2] for by in (0, period, shift)), strict=True):
                if first[0] == now[0] == second[0] == "\x02":
                    is_alike = int(now[1:-1]) == int(first[1:-1]) + turn * (int(second[1:-1]) - int(first[1:-1]))
                elif declared.get(first, -1) >= start:  # each round has its own, which nothing later may use
                    is_alike = declared.get(now) == declared[first] + shift and last_use[first] < start + period
                    is_alike = is_alike and last_use[now] < start + shift + period
                else:
                    is_alike = first == now
                if not is_alike:
                    return False
        return True

    def in_any_round(at: int, period: int) -> Statement:
        text = list(parts[at])
        for index in range(1, len(text), 2):
            if text[index][0] == "\x02" and (step := int(parts[at + period][index][1:-1]) - int(text[index][1:-1])):
                term = counter if abs(step) == 1 else f"{abs(step)}{'LL' * (abs(step) > 2**16)} * {counter}"
                is_alone = text[index] == number(0) and step > 0
                text[index] = term if is_alone else f"({text[index]} {'+' if step > 0 else '-'} {term})"
        return Statement("".join(text), statements[at].declares)

    result, start = [], 0
    while start < len(statements):
        best_period, best_rounds = 1, 1
        for period in range(1, min(_LONGEST_PERIOD, (len(statements) - start) // _FEWEST_ROUNDS) + 1):
            rounds = 1
            while shapes[start] == shapes[start + period] and repeats(start, period, rounds):
                rounds += 1
            if rounds >= _FEWEST_ROUNDS and period * (rounds - 1) > max(best_period * (best_rounds - 1), 2):
                best_period, best_rounds = period, rounds
                if rounds > _LONGEST_PERIOD:  # a longer period would be the same loop again
                    break
        if best_rounds == 1:
            result.append(statements[start])
        else:
            result.append(
                counting(counter, best_rounds, [in_any_round(start + at, best_period) for at in range(best_period)])
            )
        start += best_period * best_rounds
    return result


def render(statements: Sequence[Statement], taken: Container[str]) -> list[str]:
    """`taken` are the names that the headers use."""
    names: dict[str, str] = {}
    counts = Counter[str]()

    def plain(found: re.Match[str]) -> str:
        if (mark := found[0])[0] == "\x02":
            return _literal(int(mark[1:-1]))
        hint = mark[1:-1].partition(" ")[2]
        while mark not in names:
            counts[hint] += 1
            if (
                name := f"{hint}{counts[hint]}" if counts[hint] > 1 else hint
            ) not in taken and name not in names.values():
                names[mark] = name
        return names[mark]

    def lines(inner: Sequence[Statement], depth: int) -> list[str]:
        made = []
        for each in inner:
            has_braces = len(each.body) > 1 or any(part.declares for part in each.body)
            made += _wrapped(_MARKED.sub(plain, each.text) + " {" * has_braces, depth)
            made += lines(each.body, depth + 1) + ["    " * depth + "}"] * has_braces
        return made

    return lines(statements, 1)


def _literal(value: int) -> str:
    if value == -(2**63):
        return f"(-{2**63 - 1}LL - 1)"
    return f"{value:#x}" if value >= 2**24 else str(value)


def _wrapped(text: str, depth: int) -> list[str]:
    ends = [found.end() for found in _BREAK.finditer(text) if found[1]]
    lines, line = [], "    " * depth
    for start, end in zip([0, *ends], [*ends, len(text)], strict=True):
        if line.strip() and len(line + text[start:end].rstrip()) > WIDTH:
            lines.append(line.rstrip())
            line = "    " * (depth + 1)
        line += text[start:end]
    return [*lines, line]
