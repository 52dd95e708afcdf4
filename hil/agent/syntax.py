"""The syntax of a running test's source file."""

import ast
import linecache


def nodes_in(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:  # it has been edited meanwhile
        return []
