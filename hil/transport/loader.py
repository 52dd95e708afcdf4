"""A boot loader's prompt: stop the countdown, and run commands that are checked before and after."""

import re
import time
from collections import Counter
from difflib import SequenceMatcher

from hil.config.schema import LoaderConfig
from hil.errors import ConfigError, LabError, LinkLost
from hil.text import last_lines
from hil.transport.board_state import Event
from hil.transport.console import Claim
from hil.transport.prompts import UNKNOWN_TO_U_BOOT
from hil.transport.terminal import ERASE_LINE, INTERRUPT, LOOKS_LIKE_A_PROMPT, visible

_TRIES = 20  # to get a line across whole
_PIECE = 16  # a boot loader polls its UART, whose buffer may hold no more
_KEY_PAUSE = 0.05
_KEPT_OUTPUT = 2**20
# The answer cannot be asked for again, since `echo` has a status too. So it comes three times.
_STATUS_QUERY, _STATUS = "echo s$?s s$?s s$?s", re.compile(r"\bs(\d+)s\b")
_MAY_BE_UNFINISHED = re.compile(r"""['"]|\b(if|for|while|until) """)
_ERROR_WORDS = re.compile(
    r"(?<!\b0 )(?<!\bno )\b(errors|failures)\b(?![:=] ?0\b)|(?<!\bno )(?<!, 0 )\b(error|fail(s|ed|ure)?)\b(?![:=] ?0\b)"
    r"|unknown command|usage:|retry count exceeded"
    r"|\b(not (found|set|available|supported|\S*aligned)|no such|cannot|can't|could not|unable|invalid)\b"
    r"|\b(abort(ed|ing)?|timed? ?out|exceeds|too (big|large|long)|outside|denied)\b"
    r"|\bbad (data|magic|header|device|crc)|wrong image"
    r"|\bno \S+( \S+)? (selected|found|available|present)|^\*\* |!= ",
    re.IGNORECASE | re.MULTILINE,
)


class Loader:
    def __init__(self, claim: Claim, config: LoaderConfig) -> None:
        self._claim, self._console, self._config = claim, claim.console, config
        self._state, self._board = claim.console.state, claim.console.board
        self._prompt = config.prompt.strip() if config.prompt else None
        self._has_status: bool | None = None
        self._line_is_empty = False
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
                self._claim.type(key.encode())
                time.sleep(_KEY_PAUSE)
                line = console.line.rstrip(f"{key} \a")
                # Noise may have damaged the prompt, but only a prompt echoes the key.
                was_echoed = key.isprintable() and visible(console.hear(bool, 0)) == key
                if (was_echoed or self._could_be_the_prompt(line)) and self._renew_prompt(tries=3):
                    return
            console.hear(lambda _: state.last_seen(Event.LOADER_SPOKE) > since, _KEY_PAUSE)
        raise self._lost(
            f"no boot loader's prompt came within {timeout:g} s",
            "check the board's power and serial.baud; if it is not U-Boot, give its prompt and countdown under loader",
        )

    def run(self, command: str, shown: str, timeout: float, silence: float) -> str:
        """Returns its output. `shown` is the command as a message may show it.

        If it starts a kernel or resets the board, it ends there, and `is_at_prompt` is false.
        """
        if self._has_status is None:
            self._has_status = any(self._status() is not None for _ in range(3))
        self._enter(command)
        output = self._await_prompt(shown, timeout, silence)
        if not self.is_at_prompt:
            return output
        problem = ""
        if self._has_status:
            if (status := self._status()) is None:
                raise self._lost(f"the status of `{shown}` was damaged on the line", "check the serial cable")
            problem = f"ended with status {status}" if status else ""
        elif words := error_words(output, command):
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
        return line.strip() == self._prompt if self._prompt else bool(LOOKS_LIKE_A_PROMPT.search(line))

    def _renew_prompt(self, tries: int) -> bool:
        """Drop what has been typed. Enter would not do: alone, it repeats U-Boot's last command."""
        console, before = self._console, None
        for _ in range(tries):
            self._claim.type(INTERRUPT)
            heard = console.hear(lambda heard: b"\n" in heard and self._could_be_the_prompt(console.line), 0.5)
            line = console.line.strip() if b"\n" in heard and console.stays_quiet(console.pause) else ""
            if line and line == (self._prompt or before):  # one that is learnt must come twice, in case of noise
                self._prompt, self._line_is_empty, self.is_at_prompt = line, True, True
                return True
            before = line
        return False

    def _enter(self, command: str, *, keep_status: bool = False) -> None:
        """Press Enter only once the echo shows that the loader has exactly this line."""
        for attempt in range(_TRIES):
            if keep_status:  # Ctrl-C may change it; and what Ctrl-U could leave of this line does no harm
                self._erase_line()
            elif not (self._line_is_empty and self._console.line.strip() == self._prompt) and not self._renew_prompt(8):
                raise self._lost("the boot loader does not answer", "check the board's power and the serial cable")
            self._line_is_empty = False
            if self._is_echoed(command.encode(), max(_PIECE >> attempt // 2, 1)):
                self._claim.type(b"\r")
                if re.search(rb"[\r\n]", self._console.hear(lambda heard: re.search(rb"[\r\n]", heard), 2)):
                    return
        cause = f"the boot loader's echo of a command was wrong {_TRIES} times, so hil did not enter it"
        raise self._lost(cause, "check the serial cable; if the UART drops bytes, set serial.char_delay")

    def _erase_line(self) -> None:
        if not self._line_is_empty:
            self._claim.type(ERASE_LINE)
            time.sleep(self._console.pause + 3 * len(_STATUS_QUERY) * self._console.byte_time)

    def _is_echoed(self, line: bytes, piece: int) -> bool:
        console, wait = self._console, 0.3 + 3 * piece * self._console.byte_time
        self._claim.type(b"")
        for end in range(piece, len(line) + piece, piece):
            self._claim.write(line[end - piece : end])
            typed = line[:end].decode(errors="replace")
            echo = visible(console.hear(lambda heard, typed=typed: len(visible(heard)) >= len(typed), wait))  # type: ignore[misc]
            if "\a\a" in echo:
                cause = f"a command of {len(line)} characters is too long for the boot loader"
                raise ConfigError(cause, "split it into several steps", board=self._board)
            if echo != typed:
                return False
        return True

    def _await_prompt(self, shown: str, timeout: float, silence: float) -> str:
        console, begun, output = self._console, time.monotonic(), b""
        countdown = (self._config.countdown or "stop autoboot").encode()
        while True:
            output = (output + self._claim.take(console.pause))[-_KEPT_OUTPUT:]
            if self._has_prompted():
                self._line_is_empty = True
                return visible(output + self._claim.take(0)).rpartition("\n")[0]
            has_restarted = countdown in output[-4096:] and self._state.last_seen(Event.LOADER_SPOKE) > begun
            if self._state.last_seen(Event.KERNEL_STARTED) > begun or has_restarted:
                self.is_at_prompt = False
                if has_restarted and not re.search(rb"(?i)resetting|rebooting", output) and shown != "reset":
                    raise self._lost(f"the board restarted during `{shown}`", "check its power")
                return visible(output)
            if console.line == "> " and _MAY_BE_UNFINISHED.search(shown) and console.stays_quiet(0.5):
                raise ConfigError(
                    f"the boot loader waits for more after `{shown}`", "close its quotes", board=self._board
                )
            if time.monotonic() > min(begun + timeout, max(begun, console.heard_at) + silence):
                self._claim.type(INTERRUPT)
                cause = f"`{shown}` did not end within {time.monotonic() - begun:.0f} s"
                raise self._lost(cause, "check the board's power; if the step needs longer, give it a timeout")

    def _has_prompted(self) -> bool:
        console, prompt = self._console, self._prompt or ""
        line = console.line.strip()
        if line == prompt:
            return console.stays_quiet(console.pause) and console.line.strip() == prompt
        # It may follow output that has no line end, or be damaged.
        is_like_it = len(line) <= len(prompt) + 1 and SequenceMatcher(None, line, prompt).ratio() >= 0.4
        return (line.endswith(prompt) or is_like_it) and time.monotonic() > console.heard_at + 1

    def _status(self) -> int | None:
        """None if the loader has no `$?`, or the answer is unreadable."""
        self._enter(_STATUS_QUERY, keep_status=True)
        copies = Counter(_STATUS.findall(self._await_prompt("echo", 10, 10)))
        return next((int(status) for status, count in copies.items() if count > 1), None)

    def _lost(self, cause: str, remedy: str) -> LinkLost:
        self.is_at_prompt = False
        return LinkLost(f"{cause}. The console last showed:\n{self._console.last_text()}", remedy, board=self._board)


def error_words(output: str, command: str) -> str:
    """A file's name that the loader repeats is no error."""
    for argument in command.split()[1:]:
        output = output.replace(f"'{argument}'", "")
    return found[0].strip() if (found := _ERROR_WORDS.search(output)) else ""
