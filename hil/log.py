"""A timestamped log that a test's report can quote from."""

import threading
import time
from collections import deque
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO

from hil.text import clean

KEPT_LINES = 2000


class Log:
    def __init__(self) -> None:
        self.count = 0
        """Lines so far. Pass it to `since` later."""
        self._recent: deque[tuple[float, str]] = deque(maxlen=KEPT_LINES)
        self._file: TextIO | None = None
        self._lock = threading.Lock()

    def save_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a", encoding="utf-8", buffering=1)

    def write(self, line: str) -> None:
        entry = (time.time(), line)
        with self._lock:
            self._recent.append(entry)
            self.count += 1
            if self._file:
                with suppress(OSError):  # a full disk is reported as the results are written, and fails no test
                    self._file.write(_format(entry))

    def since(self, count: int = 0) -> str:
        with self._lock:
            return "".join(map(_format, list(self._recent)[max(0, len(self._recent) - self.count + count) :]))

    def close(self) -> None:
        with self._lock:
            if self._file:
                with suppress(OSError):
                    self._file.close()
            self._file = None


def _format(entry: tuple[float, str]) -> str:
    return f"{datetime.fromtimestamp(entry[0]).isoformat(' ', 'milliseconds')} {clean(entry[1])}\n"
