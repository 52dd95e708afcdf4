"""Get from whatever state a console is in to a shell, and type a command there without damage."""

import re
import time

from hil.errors import LabError, LinkLost
from hil.text import without_escapes
from hil.transport.board_state import Event, State
from hil.transport.console import Claim

LOGIN_TRIES = 3  # noise can damage a right password
_KERNEL_LINE = re.compile(rb"\[ *\d+\.\d+\] [^\n]*(\n|$)")
_LOGIN_PROMPT = re.compile(r"(?<!Last )login: *$", re.IGNORECASE | re.MULTILINE)
_ANSWER_TIME = 0.06
_COUNTDOWN_STEP = 1.1  # a boot loader that is counting down prints once a second
_LOADER_PATIENCE = 15.0  # it may be silent for so long while it loads the kernel
_LOADER_PROMPT = "=> "


def _visible(heard: bytes) -> str:
    return without_escapes(_KERNEL_LINE.sub(b"", heard).decode(errors="replace")).replace("\r", "")


def _squeezed(text: str) -> str:
    return re.sub(r"[\s\x08]", "", text)


class Login:
    def __init__(self, claim: Claim, timeout: float) -> None:
        self._claim, self._console, self._deadline = claim, claim.console, time.monotonic() + timeout
        self._refusals = 0

    def run(self, command: str) -> None:
        """Type a command of several short lines: line editors scroll or wrap long ones in ways of their own."""
        unechoed = 0
        while True:
            self._reach_shell()
            echo = ""
            for count, line in enumerate(command.splitlines()):
                if count and not _visible(self._console.hear(lambda heard: _visible(heard).strip(), 0.5)).strip():
                    break  # no prompt for the next line
                if _squeezed(echo := self._type(line)) != _squeezed(line):
                    break
                self._claim.type(b"\n")  # only now that the shell is known to have the line whole
            else:
                return
            unechoed = 0 if echo else unechoed + 1
            if unechoed == 2:  # a killed program left the terminal raw; a new login resets it
                self._claim.type(b"\x03\nexit\n")

    def _type(self, line: str) -> str:
        self._claim.type(line.encode())
        wait = 0.3 + 3 * len(line) * self._console.byte_time
        return _visible(self._console.hear(lambda heard: _squeezed(_visible(heard)) == _squeezed(line), wait))

    def _reach_shell(self) -> None:
        prompt, wake_up = None, b"\x03\x03\x03"  # three keys also end a hub that an earlier run left
        begun = time.monotonic()
        while time.monotonic() < self._deadline and self._console.state.last_seen(Event.PANICKED) < begun:
            if self._may_be_booting():
                time.sleep(0.05)
                continue
            answer = self._press(wake_up)
            last = answer.strip("\n").rpartition("\n")[2]
            wake_up = b"\n"
            if last == _LOADER_PROMPT:
                self._console.state.note(Event.LOADER_SPOKE)
                self._claim.type(b"boot\r")
                self._console.hear(lambda heard: b"\n" in heard, 1)
            elif _LOGIN_PROMPT.search(answer):
                self._log_in()
                prompt = None
            elif last.strip() and last == prompt and not re.search("login|assword", answer, re.IGNORECASE):
                return  # Enter twice gave the same line, whatever it looks like, and it asks for nothing
            elif last.strip() in ("", ">", "^C"):
                prompt, wake_up = None, b"\x03\x03\x03\n"
            else:
                prompt = last
        raise LinkLost(
            f"no shell answers on {self._console.config.port}. The console last showed:\n{self._console.last_text()}",
            "check the board's power, the cable and serial.baud",
            board=self._console.board,
        )

    def _may_be_booting(self) -> bool:
        """A key would stop a boot loader's countdown, and Ctrl-C could end a start-up script."""
        console, state, now = self._console, self._console.state, time.monotonic()
        if state.current is State.BOOT_LOADER:
            return now < state.since + _LOADER_PATIENCE and not console.shows(_LOADER_PROMPT)
        if state.last_seen(Event.LOGIN_PROMPT) > state.last_seen(Event.KERNEL_STARTED):
            return False
        if state.current is State.BOOTING:
            return now < min(console.log.printed_at + 3, state.since + 2 * _LOADER_PATIENCE)
        return not state.is_up and now < console.opened_at + _COUNTDOWN_STEP

    def _press(self, keys: bytes) -> str:
        """The console's answer, once it has one and has stopped adding to it."""
        self._claim.type(keys)
        settle = _ANSWER_TIME + 20 * self._console.byte_time
        heard = self._console.hear(lambda heard: _visible(heard).strip("\n^C"), 0.5)
        for _ in range(20):
            time.sleep(settle)
            before, heard = heard, self._console.hear(bool, 0)
            if _visible(heard) == _visible(before):
                break
        return _visible(heard)

    def _log_in(self) -> None:
        console, config = self._console, self._console.config
        # CR, not LF: getty chooses the terminal's line ending from this one.
        self._claim.type(config.user.encode() + b"\r")
        answer = _visible(console.hear(lambda heard: re.search(r"assword|login:|[#$>] $", _visible(heard)), 3))
        if "assword" in answer:
            console.private = True
            try:
                time.sleep(_ANSWER_TIME)  # login may print its prompt before it turns the echo off
                self._claim.type(config.password.get_secret_value().encode() + b"\r")
                answer = _visible(
                    console.hear(lambda heard: re.search(r"incorrect|login:|[#$>] $", _visible(heard)), 6)
                )
            finally:
                console.private = False
        self._refusals += "incorrect" in answer
        if self._refusals == LOGIN_TRIES:
            raise LabError(
                f"the console refused the login of {config.user}",
                "check serial.user and serial.password",
                board=console.board,
            )
