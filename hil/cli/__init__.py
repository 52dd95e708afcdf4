"""The `hil` command. Each subcommand's module is imported only when it runs."""

import importlib
import sys

from hil.cli.arguments import parse
from hil.command import run_command


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        options = parse(argv)
    except SystemExit as refusal:
        if refusal.code and argv[:1] == ["nightly"]:
            importlib.import_module("hil.cli.nightly").note_wrong_command_line(argv)
        raise

    def work() -> int:
        module, _, function = options.handler.partition(":")
        return int(getattr(importlib.import_module(f"hil.cli.{module}"), function)(options))

    return run_command(work, outlives_its_reader=options.command in ("run", "nightly", "certify", "install", "bisect"))
