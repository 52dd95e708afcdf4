"""Start the hub on a board, and send it there first if need be."""

from pathlib import Path
from shlex import quote

import xxhash

from hil.board.base import Executable
from hil.board.diagnose import why_it_does_not_start
from hil.board.shell_files import ShellFiles
from hil.config.schema import BoardConfig
from hil.errors import ConfigError, LabError
from hil.text import last_lines
from hil.transport.base import Completed, Pipe, Shell

_USAGE = "only hil starts this program"  # as in hil/c/hub.c


def start_hub(board: str, config: BoardConfig, shell: Shell, hub: Path, tag: str, *, on_console: bool) -> Pipe:
    def run(command: str) -> Completed:
        return shell.execute(command, 60, tag)

    # Named by content and moved into place only when verified, so one that exists is right.
    path, prefix = f"{config.workdir.rstrip('/')}/hub-{xxhash.xxh32_hexdigest(hub.read_bytes())}", config.run_prefix
    if pipe := shell.open_hub(path, prefix, tag):
        return pipe
    packed = on_console and run("command -v gunzip").returncode == 0
    ShellFiles(board, shell.execute, tag).upload(Executable(hub.read_bytes()), path, packed=packed)
    if pipe := shell.open_hub(path, prefix, tag):
        return pipe
    output = run(f"{prefix} {quote(path)} 2>&1").stdout
    if on_console and _USAGE in output:
        cause = "the serial line carries text, but damages hil's binary data"
        raise LabError(cause, "set the port, and any console server, to 8 bits with no parity", board=board)
    cause = f"hil's hub does not run:\n{last_lines(output)}"
    unknown = ConfigError(cause, "check sdk.cc and the board's run_prefix", board=board)
    raise why_it_does_not_start(board, run, hub, path, prefix, output) or unknown
