"""`hil doctor`: every step that a run takes before its first test, each with its own result."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from shlex import quote
from textwrap import indent

from hil.bench.real import RealBench
from hil.board.real import RealBoard
from hil.config.load import Lab, load_lab
from hil.errors import HilError, LabError, ProductFailure, Unsupported
from hil.text import clean


class Doctor:
    def __init__(self) -> None:
        self.statuses: set[int] = set()

    def check(self, subject: str, step: Callable[[], object]) -> bool:
        try:
            mark, text = "ok", str(step() or "")
        except Unsupported as gap:
            mark, text = "note", str(gap)
        except (HilError, ProductFailure) as miss:
            mark, text = "FAIL", str(miss)
            self.statuses.add(getattr(miss, "exit_code", 1))
        first, _, rest = clean(text).partition("\n")
        print(f"{mark:6}{subject}{': ' * bool(first)}{first}" + indent(f"\n{rest}", " " * 6) * bool(rest), flush=True)
        return mark == "ok"

    def bench(self, lab: Lab, name: str, via: str | None) -> None:
        print(f"\nBench {name}")
        if not self.check("configuration", lambda: RealBench(lab, name, via).close()):
            return
        with RealBench(lab, name, via) as bench:
            files = self.check("files on this host", bench.check_files)
            compiled = files and self.check("compiler", partial(_compiler, bench))
            if compiled and bench.api.interface(bench.config):
                compiled = self.check("headers", partial(_headers, bench)) and self.check(
                    "libraries link", lambda: bench.build.program and ""
                )
            if self.check("lock", partial(_lock, bench)):
                for board in bench.reachable:
                    self.board(bench, board, compiled)

    def board(self, bench: RealBench, board: RealBoard, compiled: bool) -> None:
        def check(subject: str, step: Callable[[RealBench, RealBoard], object]) -> bool:
            return self.check(f"{board.name} {subject}", partial(step, bench, board))

        if board.config.serial and board.via == "ssh":
            check("serial login", _serial_login)
        if not compiled:
            board.do_without_hub()
        if not (check(f"{board.via} login", _login) and check("setup", lambda *_: board.run_setup())):
            return
        if check("space", _space) and compiled and bench.api.interface(bench.config):
            check("loader and libraries", _agent)
        if board.role == "rc":
            check("models", _models)


def examine(options: Namespace) -> int:
    lab, doctor = load_lab(options.boards), Doctor()
    if not (names := options.bench or list(lab.benches)):
        remedy = "uncomment and edit its example" if lab.document.path.exists() else "write one with `hil init`"
        print(f"No bench is listed in {lab.document.path}, so runs are SIMULATED. To use boards, {remedy}.")
        return 0
    for name in names:
        doctor.bench(lab, name, options.via)
    print("\nFix what is marked FAIL, then run hil doctor again." if doctor.statuses else "\nReady. Next: hil run")
    return min(doctor.statuses, key=(2, 3, 1).index, default=0)


def _compiler(bench: RealBench) -> str:
    if not bench.toolchain:
        raise Unsupported("no sdk is listed, so commands and files work, but no C calls", "add sdk:")
    bench.toolchain.hub()
    return "prebuilt" if bench.toolchain.prebuilt("hub") else bench.toolchain.sdk.cc or ""


def _headers(bench: RealBench) -> str:
    abi, wanted = bench.abi, bench.api.interface(bench.config)
    assert wanted
    found = {*abi.functions, *abi.types, *abi.constants}
    missing = [name for name in (*wanted.functions, *wanted.types, *wanted.constants) if name.split()[-1] not in found]
    lacking = f"; they lack {', '.join(missing)}, so the tests that need those will fail or skip" * bool(missing)
    return f"{8 * abi.pointer_size}-bit, {len(abi.functions)} functions{lacking}"


def _lock(bench: RealBench) -> None:
    if not bench.lock.try_acquire():
        raise LabError(bench.lock.holder, "wait for that run, or end it")


def _serial_login(bench: RealBench, board: RealBoard) -> str:
    from hil.transport.console_shell import ConsoleShell

    board.open_console()
    assert board.console
    ConsoleShell(board.console, board.config, board.config.connect_timeout).close()
    return board.console.config.port


def _login(bench: RealBench, board: RealBoard) -> str:
    board.connect()
    return board.run("uname -srm").stdout.strip()


def _space(bench: RealBench, board: RealBoard) -> str:
    config, folder = bench.config, quote(board.workdir)
    files = [*(config.sdk.deploy if config.sdk else ()), *config.programs.values()]
    files += [local for model in bench.models.values() for local, _ in model.files()] if board.role == "rc" else []
    needed = sum(path.stat().st_size for path in files if path.is_file())
    board.write(".doctor", b"")
    report = board.run(f"rm {folder}/.doctor;du -sk {folder};df -Pk {folder}", check=True).stdout.split()
    used, free = int(report[0]) * 1024, int(report[-3]) * 1024
    if needed > free + used:
        remedy = "set the board's workdir to a larger file system, or give large models as on_board"
        raise LabError(f"{board.workdir} has {free:,} bytes free, and {needed:,} are needed", remedy)
    return f"{free / 2**20:,.0f} MiB free in {board.workdir}"


def _agent(bench: RealBench, board: RealBoard) -> str:
    agent = bench.agent(board, "doctor")
    with agent.process:
        missing = [name for name in bench.abi.functions if not agent.has(name)]
    return f"the libraries there lack {', '.join(missing)}" if missing else "every function is there"


def _models(bench: RealBench, board: RealBoard) -> str:
    if not bench.models:
        raise Unsupported("none is listed, so the tests that need one will skip", "add models:")
    for model in bench.models.values():
        if model.config.on_board and board.run(["test", "-r", model.path]).returncode:
            raise LabError(
                f"{model.path} is not on the board", f"mount it in setup, or correct models.{model.name}.on_board"
            )
    return ", ".join(bench.models)
