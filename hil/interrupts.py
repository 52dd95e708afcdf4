"""Ctrl-C, a hang-up and SIGTERM all end hil in the same orderly way."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

# One Ctrl-C can arrive twice, from the terminal and from a parent. The second must not cut the clean-up short.
_REPEAT_TIME = 5.0


def interruptible() -> AbstractContextManager[None]:
    """Each of the signals raises KeyboardInterrupt."""
    raised_at = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal raised_at
        if time.monotonic() > raised_at + _REPEAT_TIME:
            raised_at = time.monotonic()
            raise KeyboardInterrupt

    return _handled_by(interrupt)


def uninterruptible() -> AbstractContextManager[None]:
    return _handled_by(lambda *_: None)


@contextmanager
def _handled_by(handler: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
