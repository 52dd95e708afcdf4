"""When nothing may be typed on a console, because its board is booting."""

import re
import time

from hil.transport.board_state import State
from hil.transport.console import Console
from hil.transport.prompts import QUESTION, Sign, sign_of_line

_COUNTDOWN_STEP = 1.1  # a boot loader that is counting down prints once a second
_LOADER_PATIENCE = 15.0  # it may be silent for so long while it loads the kernel
_KERNEL_PATIENCE = 3.0
_RESTING = 0.15


def shows_a_prompt(console: Console, loader_prompt: str | None) -> bool:
    is_resting = time.monotonic() > console.heard_at + _RESTING
    return is_resting and sign_of_line(console.line, loader_prompt) not in (None, Sign.OTHER_TEXT)


def keys_could_harm(console: Console, loader_prompt: str | None) -> bool:
    """A key would stop a boot loader's countdown, or be left over for the login."""
    state, now, line = console.state, time.monotonic(), console.line
    if state.current is not State.GOING_DOWN and shows_a_prompt(console, loader_prompt):
        return False
    if state.current in (State.GOING_DOWN, State.BOOT_LOADER):
        return now < min(max(state.since, console.heard_at) + _LOADER_PATIENCE, state.since + 3 * _LOADER_PATIENCE)
    if state.is_up or state.has_finished_booting:
        return False
    if state.current is State.BOOTING:
        is_asking = now > console.heard_at + _RESTING and (QUESTION.search(line) or "press enter" in line.lower())
        return not is_asking and now < min(console.heard_at + _KERNEL_PATIENCE, state.since + 2 * _LOADER_PATIENCE)
    # Nothing is known yet. A line that keeps changing its number may be a countdown in any words.
    may_be_counting = line.isascii() and re.search(r"\d", line) and now < console.opened_at + _LOADER_PATIENCE
    return now < (max(console.opened_at, console.heard_at) if may_be_counting else console.opened_at) + _COUNTDOWN_STEP
