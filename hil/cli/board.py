"""The commands that act on one bench or board: `exec`, `power`, `install` and `agent`."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from hil.bench.base import tell
from hil.bench.choose import Wanted, choose
from hil.bench.real import RealBench
from hil.board.real import RealBoard
from hil.config.load import load_lab
from hil.errors import ConfigError
from hil.text import clean, did_you_mean


def one_bench(options: Namespace, *, present: bool = True) -> RealBench:
    """Never the simulator. Without `present`, its boards may well be off."""
    if len(names := options.bench or []) > 1:
        raise ConfigError(f"hil {options.command} takes one bench", "give --bench once")
    if not names and not present and len(listed := list(load_lab(options.boards).benches)) > 1:
        raise ConfigError("several benches are listed", f"choose one with --bench: {', '.join(listed)}")
    bench = choose(Wanted(options.boards, next(iter(names), None), options.via, False, getattr(options, "build", None)))
    assert isinstance(bench, RealBench)
    return bench


@contextmanager
def locked_board(options: Namespace, *, present: bool = True) -> Iterator[tuple[RealBench, RealBoard]]:
    with one_bench(options, present=present) as bench:
        if options.board not in bench.boards:
            raise ConfigError(
                f"the bench {bench.name} has no board '{options.board}'",
                did_you_mean(options.board, list(bench.boards)),
            )
        bench.lock.acquire(tell)
        yield bench, bench.real_boards[options.board]


def execute(options: Namespace) -> int:
    """One word is a shell command line; several are a program and its arguments."""
    if not options.rest or not options.timeout > 0:
        raise ConfigError(
            "a command and a timeout above 0 are needed", f"for example: hil exec {options.board} -- uname -a"
        )
    with locked_board(options) as (bench, board):
        bench.log_in(board)
        board.run_setup()
        done = board.run(options.rest[0] if len(options.rest) == 1 else shlex.join(options.rest), options.timeout)
    for stream, data in ((sys.stdout, done.stdout_bytes), (sys.stderr, done.stderr_bytes)):
        stream.buffer.write(clean(data.decode(errors="replace")).encode() if stream.isatty() else data)
    return done.returncode


def power(options: Namespace) -> int:
    with locked_board(options, present=False) as (_, board):
        board.power(options.action)
    return 0


def install(options: Namespace) -> int:
    with one_bench(options, present=False) as bench:
        for name, log in bench.logs.items() if options.logs else ():
            log.save_to(options.logs / f"{name}.log")
        bench.lock.acquire(tell)
        bench.install(again=options.again)
    assert bench.build
    if any(board.config.install for board in bench.boards.values()):
        print(clean(f"Bench {bench.name} runs the build {bench.build.name}."))
    else:
        print(clean(f"No board of {bench.name} has install steps. Runs there now use the build {bench.build.name}."))
    return 0


def export_agent(options: Namespace) -> int:
    with one_bench(options, present=False) as bench:
        bench.agent_build.export(options.out)
    print(f"Wrote {options.out}. On the other host, set sdk.prebuilt to a copy of it.")
    return 0
