"""The few commands that every simulated board knows."""

import posixpath
from collections.abc import Callable

from hil.sim.process import SimProcess

Program = Callable[[SimProcess, list[str]], int | None]
"""Takes its arguments, and returns its exit status, or None to keep running."""


def _under(process: SimProcess, path: str) -> dict[str, bytes]:
    """The files at or below a path, by the rest of their names."""
    top = process.resolve(path)
    return {name[len(top) :]: data for name, data in process.host.files.items() if f"{name}/".startswith(f"{top}/")}


def _missing(process: SimProcess, path: str) -> int:
    process.complain(f"{path}: No such file or directory")
    return 1


def _echo(process: SimProcess, arguments: list[str]) -> int:
    process.print(" ".join(arguments))
    return 0


def _cat(process: SimProcess, paths: list[str]) -> int:
    for path in paths:
        if (content := process.read_file(path)) is None:
            return _missing(process, path)
        process.printed(content)
    return 0


def _copy(process: SimProcess, arguments: list[str]) -> int:
    *_, source, target = arguments
    for rest, content in (found := _under(process, source)).items():
        process.write_file(target + rest, content)
    return 0 if found else _missing(process, source)


def _list(process: SimProcess, arguments: list[str]) -> int:
    for name in sorted(
        {
            rest.strip("/").partition("/")[0] or posixpath.basename(arguments[-1])
            for rest in _under(process, arguments[-1])
        }
    ):
        process.print(name)
    return 0 if process.output else _missing(process, arguments[-1])


def _remove(process: SimProcess, paths: list[str]) -> int:
    for path in paths:
        for rest in _under(process, path):
            del process.host.files[process.resolve(path) + rest]
    return 0


def _sleep(process: SimProcess, arguments: list[str]) -> None:
    process.clock.after(float(arguments[0]), lambda: process.exit(0))


APPLETS: dict[str, Program] = {
    "cat": _cat,
    "cp": _copy,
    "echo": _echo,
    "false": lambda _process, _arguments: 1,
    "ls": _list,
    "mkdir": lambda _process, _arguments: 0,  # a folder exists here as soon as a file is in it
    "rm": _remove,
    "sleep": _sleep,
    "true": lambda _process, _arguments: 0,
    "uname": lambda process, _arguments: _echo(process, ["simulator"]),
}
