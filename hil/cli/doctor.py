"""`hil doctor`: bring each bench up as a run does, and give every step its own result."""

import threading
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from shlex import quote
from textwrap import indent

from hil.bench.base import Purpose
from hil.bench.real import RealBench
from hil.board.real import RealBoard
from hil.config.load import Lab, load_lab
from hil.errors import HilError, LabError, ProductFailure, Unsupported
from hil.text import clean
from hil.verdict.judge import Policy, judge
from hil.verdict.parties import Party, exit_code


class Doctor:
    def __init__(self) -> None:
        self.blamed: set[Party] = set()
        self._printing = threading.Lock()

    def check(self, subject: str, step: Callable[[], object]) -> bool:
        try:
            found = step()
            mark, text = "ok", found if isinstance(found, str) else ""
        except Unsupported as gap:
            mark, text = "note", str(gap)
        except (HilError, ProductFailure) as miss:
            mark, text = "FAIL", str(miss)
            self.blamed.add(miss.party)
        first, _, rest = clean(text).partition("\n")
        lines = [f"{mark:6}{subject}: {first}" if first else f"{mark:6}{subject}", *indent(rest, " " * 6).splitlines()]
        with self._printing:
            print(*lines, sep="\n", flush=True)
        return mark == "ok"

    def examine(self, lab: Lab, name: str, via: str | None) -> None:
        print(clean(f"\nBench {name}"))
        if not self.check("configuration", lambda: RealBench(lab, name, via).close()):
            return
        with RealBench(lab, name, via) as bench:
            bench.lock.timeout, bench.installs_build = 0, False
            self.check("what the suite needs", partial(_needs, bench))
            bench.bring_up(Purpose.API_TESTS, self.check)
            for board in bench.reachable if bench.lock.is_held else ():
                if board.connections:
                    self.check(f"{board.name} space", partial(_space, bench, board))
                if board.config.serial and board.via == "ssh":
                    self.check(f"{board.name} serial login", partial(_serial_login, board))
            if lab.build:
                self.check("install steps", bench.plan_install)
            if bench.identity:
                self.check("crashes and kernel messages", partial(_nothing_went_wrong, bench))


def examine(options: Namespace) -> int:
    lab, doctor = load_lab(options.boards, options.build), Doctor()
    if not (names := options.bench or list(lab.benches)):
        remedy = "uncomment and edit its example" if lab.document.path.exists() else "write one with `hil init`"
        print(f"No bench is listed in {lab.document.path}, so runs are SIMULATED. To use boards, {remedy}.")
        return 0
    for name in names:
        doctor.examine(lab, name, options.via)
    print("\nFix what is marked FAIL, then run hil doctor again." if doctor.blamed else "\nReady. Next: hil run")
    return exit_code(doctor.blamed)


def _needs(bench: RealBench) -> None:
    if not bench.toolchain and bench.api.interface(bench.config):
        raise Unsupported("no sdk is listed, so commands and files work, but no C calls", "add sdk:")
    if (model := bench.api.main_model) and model not in bench.models:
        raise Unsupported(
            f"there is no model '{model}', so the {bench.api.name} suite cannot run", f"add models.{model}"
        )


def _serial_login(board: RealBoard) -> str:
    assert board.config.serial
    board.boot_id_on_console(board.config.connect_timeout)
    return board.config.serial.port


def _space(bench: RealBench, board: RealBoard) -> str:
    folder, files = quote(board.workdir), [*bench.deployed_files, *bench.config.programs.values()]
    files += [local for model in bench.models.values() for local, _ in model.files()] if board.role == "rc" else []
    needed = sum(path.stat().st_size for path in files if path.is_file())
    board.write(".doctor", b"")
    report = board.run(f"rm {folder}/.doctor;du -sk {folder};df -Pk {folder}", check=True).stdout.split()
    used, free = int(report[0]) * 1024, int(report[-3]) * 1024
    if needed > free + used:
        remedy = "set the board's workdir to a larger file system, or give large models as on_board"
        raise LabError(f"{board.workdir} has {free:,} bytes free, and {needed:,} are needed", remedy)
    return f"{free / 2**20:,.0f} MiB free in {board.workdir}"


def _nothing_went_wrong(bench: RealBench) -> str:
    ruling = judge(bench.witness.evidence(), policy=Policy(bench.config.kernel_log.ignore))
    if ruling.blame:
        raise ProductFailure(ruling.message) if ruling.blame is Party.PRODUCT else LabError(ruling.message)
    return "none"
