"""The `hil` command. Each subcommand's module is imported only when it runs."""

import atexit
import gc
import importlib
import os
import signal
import sys

from hil.cli.arguments import parse
from hil.errors import HilError
from hil.text import clean

INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    options = parse(sys.argv[1:] if argv is None else argv)
    gc.set_threshold(200_000)  # imports and collection make many objects and little garbage
    atexit.register(gc.freeze)  # and none of it is worth collecting on the way out
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        module, _, function = options.handler.partition(":")
        status: int = getattr(importlib.import_module(f"hil.cli.{module}"), function)(options)
        sys.stdout.flush()
        return status
    except HilError as error:
        print(f"hil: {clean(str(error))}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("hil: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as with `hil list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        print(f"hil: {clean(str(error))}\n  To fix: check that path, and the disk's free space", file=sys.stderr)
        return 2
