"""Tell whether a value that is being turned into text goes only to the terminal or to a log."""

import ast
import inspect
import io
import logging
import sys
from collections import ChainMap
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import NamedTuple

from hil.agent.source_lines import nodes_in

_OUTPUT = ("print", "pprint", "pp", "write", "debug", "info", "warning", "error", "exception", "critical", "log")
_TERMINAL = ("sys.stdout", "sys.stderr")
_LOGGING = ("logging", "logging.handlers", "_pytest.logging")
_CONVERSIONS = ("str", "repr", "ascii", "format", "int", "hex", "oct", "bin")
readers: set[str] = set()
"""The fixtures through which the running test can read what it prints or logs."""


class _Shown(NamedTuple):
    expression: ast.expr
    function: ast.expr
    """What its text is handed to. Only the running test knows whether that really prints."""


def asker_of_text(frame: FrameType) -> FrameType:
    """The nearest frame that does more than build the text of an object or a container for its caller."""
    while frame.f_back and (
        frame.f_code.co_name in ("__repr__", "__str__", "__format__")
        or frame.f_globals.get("__name__") in ("reprlib", "pprint")
    ):
        frame = frame.f_back
    return frame


def caller_of_logging(frame: FrameType) -> FrameType:
    while frame.f_back and frame.f_globals.get("__name__") in _LOGGING:
        frame = frame.f_back
    return frame


def is_only_printing(frame: FrameType) -> bool:
    """Judged by the expression that runs now. Others on its line may do more, as in `print(names[n])`."""
    if readers:
        return False
    if frame.f_globals.get("__name__") == "logging":
        return _only_shows(_logger_at_work(frame))
    if isinstance(sys.stdout, io.StringIO) or isinstance(sys.stderr, io.StringIO):  # redirected, to be read back
        return False
    if not (at := inspect.getframeinfo(frame, context=0).positions):
        return False
    # Found by its end, because Python moves the start of a method call that spans lines.
    if not (shown := _shown_in(frame.f_code.co_filename).get((at.end_lineno, at.end_col_offset))):
        return False
    expression = shown.expression
    if isinstance(expression, ast.BinOp) and (expression.lineno, expression.col_offset) != (at.lineno, at.col_offset):
        return False  # its right side, which ends at the same place
    return _prints(shown.function, frame)


@cache
def _shown_in(file: str) -> dict[tuple[int | None, int | None], _Shown]:
    found = {}
    for call in nodes_in(file):
        if isinstance(call, ast.Call) and _looks_like_output(call):
            for each in (call, *_conversions_among(call.args)):
                found[each.end_lineno, each.end_col_offset] = _Shown(each, call.func)
    return found


def _looks_like_output(call: ast.Call) -> bool:
    name = ast.unparse(call.func).rpartition(".")[2]
    streams = [each.value for each in call.keywords if each.arg in ("file", "stream", None)]
    if name == "pprint":
        streams += call.args[1:2]
    return name in _OUTPUT and all(ast.unparse(stream) in _TERMINAL for stream in streams)


def _conversions_among(printed: list[ast.expr]) -> Iterator[ast.expr]:
    """The expressions that turn a value into the text that is printed, and do nothing else."""
    for node in printed:
        match node:
            case ast.BinOp(left=ast.Constant(str()), op=ast.Mod(), right=ast.Tuple(values)):
                yield node
                # Python may compile this as an f-string, and then converts each value at that value's own place.
                yield from (each for each in values if isinstance(each, ast.Name | ast.Attribute))
                yield from _conversions_among(values)
            case ast.FormattedValue(value=value) | ast.BinOp(left=ast.Constant(str()), op=ast.Mod(), right=value):
                yield node
                yield from _conversions_among([value])
            case ast.Call(func=ast.Name(name)) if name in _CONVERSIONS:
                yield node
                yield from _conversions_among(node.args)
            case ast.Call(func=ast.Attribute(ast.Constant(str()), "format" | "join")):
                yield node
                yield from _conversions_among(node.args)
            case ast.JoinedStr(parts) | ast.Tuple(parts) | ast.List(parts):
                yield from _conversions_among(parts)
            case ast.BinOp(one, ast.Add(), other) | ast.IfExp(body=one, orelse=other):
                yield from _conversions_among([one, other])
            case ast.Starred(value) | ast.ListComp(elt=value) | ast.GeneratorExp(elt=value):
                yield from _conversions_among([value])


def _prints(function: ast.expr, frame: FrameType) -> bool:
    """A test's own method may be called `info` too."""
    if ast.unparse(function).removesuffix(".write") in _TERMINAL:
        return True
    found = _look_up(function, frame)
    if inspect.isfunction(found) and found.__module__ == "logging" and isinstance(function, ast.Attribute):
        owner = _look_up(function.value, frame)
        return _only_shows(logging.getLogger() if owner is logging else owner)
    return found is print or (inspect.isfunction(found) and found.__module__ == "pprint")


def _logger_at_work(frame: FrameType | None) -> object:
    while frame and not isinstance(frame.f_locals.get("self"), logging.Logger):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def _only_shows(logger: object) -> bool:
    """Whether all of its handlers are pytest's or the terminal's. A test can read from any other."""
    if not isinstance(logger, logging.Logger):
        return False
    for handler in logger.handlers:
        is_on_the_terminal = getattr(handler, "stream", None) in (
            sys.stdout,
            sys.stderr,
            sys.__stdout__,
            sys.__stderr__,
        )
        if not (
            is_on_the_terminal or type(handler) is logging.NullHandler or type(handler).__module__ == "_pytest.logging"
        ):
            return False
    return not (logger.propagate and logger.parent) or _only_shows(logger.parent)


def _look_up(node: ast.expr, frame: FrameType) -> object:
    """Runs none of the test's code."""
    match node:
        case ast.Name(name):
            return ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins).get(name)
        case ast.Attribute(owner, name):
            return inspect.getattr_static(_look_up(owner, frame), name, None)
    return None
