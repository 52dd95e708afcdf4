"""The few commands that every simulated board knows."""

from collections.abc import Callable

from hil.sim.process import SimProcess

Program = Callable[[SimProcess, list[str]], int | None]
"""Takes its arguments, and returns its exit status, or None to keep running."""


def _echo(process: SimProcess, arguments: list[str]) -> int:
    process.print(" ".join(arguments))
    return 0


def _cat(process: SimProcess, paths: list[str]) -> int:
    for path in paths:
        if path not in process.host.files:
            process.errors += f"cat: {path}: No such file or directory\n".encode()
            return 1
        process.printed(process.host.files[path])
    return 0


def _remove(process: SimProcess, paths: list[str]) -> int:
    files = process.host.files
    for name in [name for name in files for path in paths if f"{name}/".startswith(f"{path}/")]:
        files.pop(name, None)
    return 0


def _sleep(process: SimProcess, arguments: list[str]) -> None:
    process.clock.after(float(arguments[0]), lambda: process.exit(0))


APPLETS: dict[str, Program] = {
    "cat": _cat,
    "echo": _echo,
    "false": lambda _process, _arguments: 1,
    "mkdir": lambda _process, _arguments: 0,  # a folder exists here as soon as a file is in it
    "rm": _remove,
    "sleep": _sleep,
    "true": lambda _process, _arguments: 0,
    "uname": lambda process, _arguments: _echo(process, ["simulator"]),
}
