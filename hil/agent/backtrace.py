"""Where the threads of a process were when it crashed or hung. hil/c/stacks.c is the other end."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from hil.agent.protocol import Op
from hil.transport.wire import Message

_STUB = "hil_call_"
_C_LIBRARY = re.compile(r"(libc|libpthread|libuClibc|ld-musl)[.-]")
_SHOWN_FRAMES, _SHOWN_GUESSES = 24, 6


class Found(IntEnum):
    COUNTER = 0
    UNWOUND = 1
    LINK = 2
    GUESSED = 3


class Frame(NamedTuple):
    found: Found
    offset: int
    is_code: bool
    code: int
    """The 8 bytes before it."""
    library: str
    """Its path on the board. Empty for the agent's own program."""
    exported: str
    """The name that the board's loader has for it."""


class Symbol(NamedTuple):
    function: str
    line: str = ""


Symbols = Callable[[Sequence[Frame]], dict[Frame, list[Symbol]]]
"""The functions at each frame, from the innermost inlined one. A frame is left out if the host lacks its library."""


@dataclass
class Thread:
    id: int
    has_crashed: int
    address: int
    is_lane: int
    ticket: int
    turn: int
    step: int
    waits_in: str
    frames: list[Frame] = field(default_factory=list)


class Stacks:
    def __init__(self, symbols: Symbols) -> None:
        self._find_symbols = symbols
        self._threads: list[Thread] = []
        self._left_out = 0
        self.is_complete = False

    @property
    def crashed(self) -> Thread | None:
        return next((thread for thread in self._threads if thread.has_crashed), None)

    def take(self, message: Message) -> None:
        op, numbers, blob = message
        text = blob.decode(errors="replace")
        if op == Op.THREAD:
            self._threads.append(Thread(*numbers, text.strip("0")))  # type: ignore[call-arg,arg-type]
        elif op == Op.FRAME:
            how, offset, is_code, code = numbers
            library, _, exported = text.partition("\n")
            self._threads[-1].frames.append(Frame(Found(how), offset, bool(is_code), code, library, exported))
        else:
            self._left_out, self.is_complete = numbers[0], True

    def describe_crash(self) -> str:
        if not (thread := self.crashed):
            return ""
        where = f" (the faulting address is {thread.address:#x})" if thread.address else ""
        return "\n".join([f"\n  Backtrace{where}:", *self._describe(thread)])

    def describe_all(self, name_the_call: Callable[[int, int, int], str]) -> str:
        alike: dict[tuple[str, ...], list[Thread]] = {}
        for thread in self._threads:
            if not thread.is_lane and thread.frames and not any(frame.is_code for frame in thread.frames):
                continue  # an emulator's own
            call = name_the_call(thread.ticket, thread.turn, thread.step)
            heading = f", in {call}" * bool(call) + f", waiting in the kernel's {thread.waits_in}" * bool(
                thread.waits_in
            )
            lines = ["    between calls"] if thread.is_lane and not call else self._describe(thread)
            alike.setdefault((heading, *lines), []).append(thread)
        text = ""
        for (heading, *lines), threads in sorted(alike.items(), key=lambda entry: not entry[1][0].ticket):
            ids = ", ".join(str(thread.id) for thread in threads)
            text += "\n".join([f"\n  Thread{'s' * (len(threads) > 1)} {ids}{heading}:", *lines])
        return text + f"\n  and {self._left_out} more threads" * bool(self._left_out)

    @cached_property
    def _symbols(self) -> dict[Frame, list[Symbol]]:
        return self._find_symbols([frame for thread in self._threads for frame in thread.frames if frame.is_code])

    def _describe(self, thread: Thread) -> list[str]:
        if not thread.frames:
            return ["    its stack cannot be read"]
        chain, is_whole = self._down_to_the_stub([each for each in thread.frames if each.found <= Found.UNWOUND])
        lines = [line for frame in chain[:_SHOWN_FRAMES] for line in self._lines(frame)]
        if len(chain) > _SHOWN_FRAMES:
            return [*lines, "    and more"]
        in_the_c_library = [bool(_C_LIBRARY.match(posixpath.basename(frame.library))) for frame in chain]
        if is_whole or (in_the_c_library[-1] and not all(in_the_c_library)):  # where a thread starts
            return lines
        for frame in thread.frames:
            if frame.found is Found.LINK and len(chain) == 1:
                lines += ["    Unwinding stops here. The link register:", *self._lines(frame)]
        guesses = [frame for frame in thread.frames if frame.found is Found.GUESSED and self._is_in_a_function(frame)]
        if guesses := list(dict.fromkeys(self._down_to_the_stub(guesses)[0]))[:_SHOWN_GUESSES]:
            lines.append("    Return addresses further down the stack, of which some may be stale:")
        return lines + [line for frame in guesses for line in self._lines(frame)]

    def _down_to_the_stub(self, frames: list[Frame]) -> tuple[list[Frame], bool]:
        for depth, frame in enumerate(frames):
            if (names := self._symbols.get(frame)) and names[-1].function.startswith(_STUB) and not frame.library:
                return frames[:depth], True
        return frames, False

    def _is_in_a_function(self, frame: Frame) -> bool:
        """As opposed to constant data, which may share a segment with code."""
        return bool(self._symbols.get(frame, frame.exported))

    def _lines(self, frame: Frame) -> list[str]:
        if not frame.is_code:
            return [f"    {frame.offset:#x}, which is in no library"]
        place = f"{posixpath.basename(frame.library) or 'agent'}+{frame.offset:#x}"
        names = self._symbols.get(frame) or [Symbol(frame.exported or "?")]
        return [f"    {function}{f' at {line}' * bool(line)} ({place})" for function, line in names]
