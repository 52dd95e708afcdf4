"""A boot loader's prompt: stop the countdown, and run commands that are checked before and after."""

import itertools
import re
import time
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher

from hil.clock import Clock
from hil.config.schema import LoaderConfig
from hil.errors import ConfigError, LabError, LinkLost
from hil.text import last_lines
from hil.transport.board_state import Event
from hil.transport.console import Claim
from hil.transport.loader_errors import error_words
from hil.transport.prompts import UNKNOWN_TO_U_BOOT
from hil.transport.terminal import ERASE_LINE, INTERRUPT, visible

_TRIES = 20  # to get a line across whole
_PIECE = 16  # a boot loader polls its UART, whose buffer may hold no more
_KEY_PAUSE = 0.05
_KEPT_OUTPUT, _KEPT_ECHO = 2**20, 2**14
_LINE_END = re.compile(rb"[\r\n]")
# The answer cannot be asked for again, since `echo` has a status too. So it comes three times.
_STATUS_QUERY, _STATUS = "echo s$?s s$?s s$?s", re.compile(r"\bs(\d+)s\b")
_MAY_BE_UNFINISHED = re.compile(r"""['"]|\b(if|for|while|until) """)
_INTERRUPTED = b"<INTERRUPT>"
_ASKS_FOR_CTRL_C = re.compile(r"(?i)ctrl.?c\b")
_POWER_ON_BANNER = re.compile(rb"(?s)\nU-Boot (SPL )?\d.{0,600}\nDRAM:")  # `version` prints only the first line
_PROMPT_END = re.compile(r"[#$>] ?$")
_STARTS_A_KERNEL = re.compile(r"(^|[;&|])\s*(boot\w*|run|go|source|sysboot|pxe|dhcp)\b")
_CRASH = re.compile(
    r"data abort|prefetch abort|undefined instruction|Abort\" handler|Resetting CPU|Unhandled exception"
)


@dataclass(frozen=True)
class LoaderCommand:
    line: str
    shown: str
    """As a message may show it."""
    timeout: float
    silence: float
    """How long it may print nothing."""
    expect: str | None = None
    resets: bool = False
    """Whether it is meant to end by resetting the board."""


class Loader:
    def __init__(self, claim: Claim, config: LoaderConfig) -> None:
        self._claim, self._console, self._config = claim, claim.console, config
        self._state, self._board = claim.console.state, claim.console.board
        self._prompt = config.prompt.strip() if config.prompt else None
        self._has_status: bool | None = None
        self._line_is_empty = False
        self._enter_key = b"\r"
        self._round_trip = 0.0
        self.is_at_prompt = False

    def stop_countdown(self, since: float, timeout: float) -> None:
        """Of the boot that began at `since`. The key is pressed again and again, as the countdown may be very short."""
        console, state, key = self._console, self._state, self._config.key
        while time.monotonic() < since + timeout:
            if state.last_seen(Event.KERNEL_STARTED) > since:
                raise LinkLost(
                    "the boot loader did not stop for the key, and started the kernel",
                    "give its countdown and key under the board's loader, and check the cable's transmit wire",
                    board=self._board,
                )
            if state.last_seen(Event.LOADER_SPOKE) > since:
                if key == " " and _ASKS_FOR_CTRL_C.search(console.line):
                    key = INTERRUPT.decode()
                self._claim.type(key.encode())
                console.hear(lambda heard: b"\n" in heard and self._could_be_the_prompt(console.line), _KEY_PAUSE)
                line = console.line.rstrip(f"{key} \a")
                # Noise may have damaged the prompt, but only a prompt echoes the key.
                was_echoed = key.isprintable() and not visible(console.hear(bool, 0) or b"\n").strip(key)
                if (was_echoed or self._could_be_the_prompt(line)) and self._renew_prompt(tries=4):
                    return
            console.hear(lambda _: state.last_seen(Event.LOADER_SPOKE) > since, _KEY_PAUSE)
        raise self._lost(
            f"no boot loader's prompt came within {timeout:g} s",
            "check the board's power and serial.baud; if it is not U-Boot, give its prompt and countdown under loader",
        )

    def run(self, command: LoaderCommand) -> str:
        """Returns its output. If it starts a kernel or resets the board, it ends there, and `is_at_prompt` is false."""
        if self._has_status is None:
            self._try_the_line()
        self._enter(command.line)
        output, shown = self._await_prompt(command), command.shown
        if not self.is_at_prompt:
            return output
        problem = ""
        if self._has_status:
            if (status := _status_in(self._ask_status())) is None:
                raise self._lost(f"the status of `{shown}` was damaged on the line", "check the serial cable")
            problem = f"ended with status {status}" if status else ""
        elif words := error_words(output, command.line, command.expect):
            problem = f"printed '{words}'"
        if problem:
            cause = f"the boot loader's `{shown}` {problem}:\n{last_lines(output)}"
            error = ConfigError if UNKNOWN_TO_U_BOOT.search(output) else LabError
            raise error(cause, "try it by hand, with `hil console`", board=self._board)
        return output

    def boot(self) -> None:
        """Do what the countdown would have led to."""
        for command in [self._config.boot.strip()] if self._config.boot else ["boot", "run bootcmd"]:
            self._leave_by(command)
            if not UNKNOWN_TO_U_BOOT.search(visible(self._console.hear(lambda heard: heard.count(b"\n") > 1, 0.5))):
                return

    def reset(self) -> None:
        self._leave_by("reset")

    def _leave_by(self, command: str) -> None:
        self._state.note(Event.LOADER_SPOKE)
        self._enter(command)
        self.is_at_prompt = False

    def _could_be_the_prompt(self, line: str) -> bool:
        return line.strip() == self._prompt if self._prompt else bool(_PROMPT_END.search(line))

    def _try_the_line(self) -> None:
        """Find out, with a harmless command, whether the loader has `$?`, and that one Enter runs it only once."""
        for key in (b"\r", b"\n"):
            self._enter_key = key
            if f"\n{self._prompt}" not in (answer := self._ask_status()):
                answers = itertools.chain([answer], (self._ask_status() for _ in range(2)))
                self._has_status = any(_status_in(each) is not None for each in answers)
                return
        cause = "the line doubles each Enter, which would make the boot loader run every command twice"
        raise LabError(cause, "turn off the translation of line ends in its console server", board=self._board)

    def _renew_prompt(self, tries: int) -> bool:
        """Drop what has been typed. Enter would not do: alone, it repeats U-Boot's last command."""
        console, before = self._console, None
        for attempt in range(tries):
            asked_at = time.monotonic()
            self._claim.type(INTERRUPT)
            wait = min(0.5 * 2**attempt, 2) + self._round_trip
            heard = console.hear(lambda heard: b"\n" in heard and self._could_be_the_prompt(console.line), wait)
            # A menu, whose every key may do something, draws more than one line.
            line = console.line.strip()
            if heard.count(b"\n") not in (1, 2) or not (self._could_be_the_prompt(line) or _INTERRUPTED in heard):
                continue
            self._round_trip = time.monotonic() - asked_at
            if console.stays_quiet(console.pause) and line == (self._prompt or before):  # twice, in case of noise
                self._prompt, self._line_is_empty, self.is_at_prompt = line, True, True
                return True
            before = line
        return False

    def _enter(self, command: str) -> None:
        """Press Enter only once the echo shows that the loader has exactly this line."""
        console = self._console
        for attempt in range(_TRIES):
            if command == _STATUS_QUERY:  # Ctrl-C may change the status; what Ctrl-U could leave does no harm
                self._erase_line()
            elif not (self._line_is_empty and console.line.strip() == self._prompt) and not self._renew_prompt(8):
                raise self._lost("the boot loader does not answer", "check the board's power and the serial cable")
            self._line_is_empty = False
            if (echo := self._echo_of(command.encode(), max(_PIECE >> attempt // 2, 1))) == command:
                self._claim.type(self._enter_key)
                if _LINE_END.search(console.hear(_LINE_END.search, 2 + self._round_trip)):
                    return
            elif "\a\a" in echo:
                cause = f"a command of {len(command)} characters is too long for the boot loader"
                raise ConfigError(cause, "split it into several steps", board=self._board)
            elif "\n" in echo and command != _STATUS_QUERY:
                raise self._lost("noise may have entered part of a command", "check the serial cable")
        cause = f"the boot loader's echo of a command was wrong {_TRIES} times, so hil did not enter it"
        raise self._lost(cause, "check the serial cable; if the UART drops bytes, set serial.char_delay")

    def _erase_line(self) -> None:
        if not self._line_is_empty:
            self._claim.type(ERASE_LINE)
            Clock().wait_until(lambda: not self._claim.take(self._console.pause + self._round_trip), 5)

    def _echo_of(self, line: bytes, piece: int) -> str:
        """It stops typing at the first piece that does not come back."""
        echo = b""
        self._claim.type(b"")
        for end in range(piece, len(line) + piece, piece):
            self._claim.write(line[end - piece : end])
            typed = line[:end].decode(errors="replace")
            while len(visible(echo)) < len(typed) and len(echo) < _KEPT_ECHO and (more := self._take_echo()):
                echo += more
            if visible(echo) != typed:
                return visible(echo + self._claim.take(self._console.pause))
        return visible(echo)

    def _take_echo(self) -> bytes:
        return self._claim.take(0.3 + 2 * self._round_trip + 3 * self._console.byte_time)

    def _await_prompt(self, command: LoaderCommand) -> str:
        console, state, begun, output = self._console, self._state, time.monotonic(), b""
        countdown = (self._config.countdown or "stop autoboot").encode()
        while True:
            output = (output + self._claim.take(console.pause))[-_KEPT_OUTPUT:]
            # First, because a board that cannot boot ends at the prompt too.
            has_restarted = countdown in output or bool(_POWER_ON_BANNER.search(output))
            if has_restarted or state.last_seen(Event.KERNEL_STARTED) > begun:
                return self._left_the_prompt(command, visible(output), has_restarted=has_restarted)
            if self._has_prompted() and not console.hear(bool, 0).strip():
                return visible(output).rpartition("\n")[0]
            if console.line == "> " and _MAY_BE_UNFINISHED.search(command.line) and console.stays_quiet(0.5):
                cause = f"the boot loader waits for more after `{command.shown}`"
                raise ConfigError(cause, "close its quotes", board=self._board)
            if time.monotonic() > min(begun + command.timeout, max(begun, console.heard_at) + command.silence):
                cause = f"`{command.shown}` did not end within {time.monotonic() - begun:.0f} s"
                remedy = "if the step needs longer, give it a timeout"
                if self._renew_prompt(2):
                    raise LabError(f"{cause}:\n{last_lines(visible(output))}", remedy, board=self._board)
                raise self._lost(cause, f"check the board's power; {remedy}")

    def _left_the_prompt(self, command: LoaderCommand, output: str, *, has_restarted: bool) -> str:
        self.is_at_prompt = False
        if crash := _CRASH.search(output):
            cause = f"the boot loader crashed in `{command.shown}`:\n{last_lines(output[crash.start() :][:600])}"
            raise LinkLost(cause, "check that command's addresses and sizes", board=self._board)
        if not (command.resets if has_restarted else _STARTS_A_KERNEL.search(command.line)):
            remedy = "check its power; if the step is meant to reset it, give it reboots: true"
            raise self._lost(f"the board restarted during `{command.shown}`", remedy)
        return output

    def _has_prompted(self) -> bool:
        console, prompt = self._console, self._prompt or ""
        if (line := console.line.strip()) == prompt:
            self._line_is_empty = console.stays_quiet(console.pause) and console.line.strip() == prompt
            return self._line_is_empty
        # It may be damaged, or follow output that has no line end. Then only its echo tells it from that output.
        is_like_it = len(line) <= len(prompt) + 1 and SequenceMatcher(None, line, prompt).ratio() >= 0.4
        if not (line.endswith(prompt) or is_like_it) or time.monotonic() < console.heard_at + 1:
            return False
        self._claim.write(b" ")
        return console.hear(bool, 1 + self._round_trip).strip(b" ") == b"" and time.monotonic() < console.heard_at + 1

    def _ask_status(self) -> str:
        self._enter(_STATUS_QUERY)
        if self._has_status:  # a whole answer needs no wait to see whether more follows
            whole = re.compile(rf"(s\d+s ?){{3}}\n{re.escape(self._prompt or '')} $")
            heard = self._console.hear(lambda heard: whole.search(visible(heard)), self._console.pause)
            if whole.search(answer := visible(heard)):
                self._line_is_empty = True
                return answer
        return self._await_prompt(LoaderCommand(_STATUS_QUERY, "echo", 10, 10))

    def _lost(self, cause: str, remedy: str) -> LinkLost:
        self.is_at_prompt = False
        return LinkLost(f"{cause}. The console last showed:\n{self._console.last_text()}", remedy, board=self._board)


def _status_in(answer: str) -> int | None:
    """None if the loader has no `$?`, or the answer is unreadable."""
    return next((int(status) for status, count in Counter(_STATUS.findall(answer)).items() if count > 1), None)
