"""What stands at a line of a test's source."""

import ast
from functools import cache
from pathlib import Path

from hil.agent.syntax import nodes_in
from hil.agent.uses import Line

_CHOOSERS = ("any", "sorted", "min", "max")
_PACKAGE = Path(__file__).parent.parent
_OWN_FOLDERS = (_PACKAGE, (_PACKAGE / "suites").resolve())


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


def spans(node: ast.stmt | ast.expr, number: int) -> bool:
    return node.lineno <= number <= (node.end_lineno or node.lineno)


@cache
def _nodes(file: str) -> list[ast.AST]:
    return [node for node in nodes_in(file) if isinstance(node, ast.Assert | ast.If)]
