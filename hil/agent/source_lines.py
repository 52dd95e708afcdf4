"""What stands at a line of a test's source."""

import ast
import linecache
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeGuard

_CHOOSERS = ("any", "sorted", "min", "max")
_PACKAGE = Path(__file__).parent.parent
_OWN_FOLDERS = (_PACKAGE, (_PACKAGE / "suites").resolve())


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}"


def nodes_in(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:  # it has been edited meanwhile
        return []


@cache
def is_hils_own(line: Line) -> bool:
    """A binding or a bundled suite, which says by itself what it assumes."""
    return any(Path(line.file).is_relative_to(folder) for folder in _OWN_FOLDERS)


def assert_at(line: Line) -> ast.Assert | None:
    return next((node for node in _nodes(line.file) if isinstance(node, ast.Assert) and spans(node, line.number)), None)


def condition_for(line: Line) -> ast.expr | None:
    """Of the `if` whose first statement is at this line."""
    found = (node for node in _nodes(line.file) if isinstance(node, ast.If) and spans(node.body[0], line.number))
    return next((node.test for node in found if isinstance(node.body[0], ast.Raise | ast.Expr)), None)


def is_plain(expression: ast.expr) -> bool:
    """Whether all that it compares must hold. Not so with `or` and `any`, nor with what `sorted` or `max` compare."""
    return not any(
        isinstance(node, ast.Or | ast.IfExp) or getattr(node, "id", "") in _CHOOSERS for node in ast.walk(expression)
    )


def is_a_choice(line: Line) -> bool:
    """Whether the test might have gone on, had a comparison there come out otherwise."""
    return not is_hils_own(line) and line.number in _lines_that_choose(line.file)


@cache
def _lines_that_choose(file: str) -> set[int]:
    choices: list[ast.expr] = []
    demands: list[ast.AST] = []
    for node in nodes_in(file):  # parents come first
        match node:
            case ast.If(test, [*_, ast.Raise() | ast.Expr(ast.Call(ast.Attribute(attr="fail")))]):
                demands.append(test)
                choices += filter(_leaves_a_way_out, ast.walk(test))
            case ast.If(test) | ast.While(test) | ast.IfExp(test) | ast.MatchValue(test):
                choices.append(test)
            case ast.comprehension(ifs=tests):
                choices += tests
            case ast.BoolOp(ast.Or()) if node not in demands:
                choices.append(node)
            case ast.Compare(ops=[ast.In()]):
                choices.append(node)
            case ast.Call(ast.Name(name)) if name in _CHOOSERS:
                choices.append(node)
    return {number for node in choices for number in range(node.lineno, (node.end_lineno or node.lineno) + 1)}


def _leaves_a_way_out(part: ast.AST) -> TypeGuard[ast.expr]:
    """In the condition under which a test fails."""
    match part:
        case ast.BoolOp(ast.And()) | ast.Compare(ops=[ast.NotIn()]):
            return True
    return False


def spans(node: ast.stmt | ast.expr, number: int) -> bool:
    return node.lineno <= number <= (node.end_lineno or node.lineno)


@cache
def _nodes(file: str) -> list[ast.AST]:
    return [node for node in nodes_in(file) if isinstance(node, ast.Assert | ast.If)]
