"""`hil console`: a plain terminal on a board's serial line."""

import os
import select
import sys
import termios
import tty
from argparse import Namespace
from contextlib import ExitStack

from hil.bench.base import tell
from hil.cli.board import locked_board
from hil.errors import ConfigError

LEAVE = b"\x1d"  # Ctrl-]
_LAST_WORDS = 1.0


def attach(options: Namespace) -> int:
    with locked_board(options, present=False) as (_, board), ExitStack() as restore:
        board.open_console()
        if not (console := board.console):
            raise ConfigError("has no serial entry", "add serial: {port: ...}", board=board.name)

        def show(data: bytes) -> None:
            console.take_text(data)
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

        tell(f"Console of {board.name} on {console.config.port}. Press Ctrl-] to leave.")
        if sys.stdin.isatty():
            restore.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSANOW)
        claim = console.claim(show)
        while console.plugged_in:
            if select.select([0], [], [], 0.2)[0]:
                keys = os.read(0, 4096)
                claim.write(keys.partition(LEAVE)[0])
                if not keys:  # piped input has ended; its answer is still to come
                    console.hear(lambda _: False, _LAST_WORDS)
                if LEAVE in keys or not keys:
                    return 0
        raise console.unplugged()
