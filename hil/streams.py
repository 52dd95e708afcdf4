"""Standard streams that neither an encoding nor a reader that has gone can make fail."""

import io
import os
import sys
from contextlib import suppress
from typing import Any, TextIO


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data) or 0
        return len(data)


def forgiving_stream(descriptor: int) -> TextIO:
    """What cannot be written is dropped. Closing it closes the descriptor."""
    return _text(_Forgiving(descriptor, "w"), None)


def prepare_standard_streams(*, forgiving: bool) -> None:
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:  # closed; the next file to be opened would take its place
            discard(descriptor)
        if descriptor and stream is getattr(sys, f"__{name}__"):
            raw = (_Forgiving if forgiving else io.FileIO)(descriptor, "w", closefd=False)
            setattr(sys, name, _text(raw, stream and stream.encoding))


def discard(descriptor: int) -> None:
    """Whatever is written to it from now on."""
    if (nowhere := os.open(os.devnull, os.O_RDWR)) != descriptor:
        os.dup2(nowhere, descriptor)
        os.close(nowhere)
    os.set_inheritable(descriptor, True)


def _text(raw: io.FileIO, encoding: str | None) -> TextIO:
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
