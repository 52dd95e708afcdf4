"""What every process of hil does around its work: signals, the standard streams, and errors without tracebacks."""

import atexit
import gc
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from hil.errors import HilError, ProductFailure
from hil.interrupts import interruptible
from hil.storage import is_lack_of_space
from hil.streams import discard, prepare_standard_streams
from hil.text import clean
from hil.verdict.parties import Party, exit_code


def run_command(work: Callable[[], int], *, outlives_its_reader: bool = False) -> int:
    """`outlives_its_reader`: the work goes on even if its output can no longer be written."""
    gc.set_threshold(200_000)  # imports and collection make many objects and little garbage
    atexit.register(gc.freeze)  # and none of it is worth collecting on the way out
    prepare_standard_streams(forgiving=outlives_its_reader)
    try:
        with interruptible():
            status = work()
            sys.stdout.flush()
            return status
    except (HilError, ProductFailure) as error:
        _complain(str(error))
        return exit_code({error.party})
    except KeyboardInterrupt:
        _complain("interrupted")
        return exit_code((), interrupted=True)
    except BrokenPipeError:  # as with `hil list | head`
        discard(sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        _complain(f"{error}\n  To fix: check that path, and the disk's free space")
        if error.filename is None:  # it may be the output that cannot be written
            discard(1)
        return exit_code({Party.LAB if is_lack_of_space(error) else Party.SETUP})


def _complain(message: str) -> None:
    with suppress(OSError):
        sys.stdout.flush()
    with suppress(OSError):
        print(f"hil: {clean(message)}", file=sys.stderr, flush=True)
