"""Get from whatever state a console is in to a shell, and type a command there without damage.

The first thing typed is the user's name. A login takes it, and a shell and U-Boot each reject it in their own words.
Enter alone would repeat U-Boot's last command, and Ctrl-C can end a login or reboot a board, so that comes last.
"""

import math
import re
import time

from hil.config.schema import LoaderConfig
from hil.errors import LabError, LinkLost, Stuck, StuckInLoader
from hil.text import last_lines
from hil.transport.board_state import Event, State
from hil.transport.console import Claim, Console
from hil.transport.loader import Loader
from hil.transport.prompts import REFUSED, Sign, sign_of_answer, sign_of_line
from hil.transport.refusals import refusal
from hil.transport.terminal import CURSOR_REPORT, ERASE_LINE, INTERRUPT, RESUME_OUTPUT, replies_to, visible

LOGIN_TRIES = 3  # noise can damage a right password
_NO_COMMAND, _PASSWORD_GIVEN = "hil-probe", "(the password)"
# Short, and the same in every shell. The long line then goes to `read`, past line editors and prompts.
_STARTER, _HAS_STARTED = """sh -c 'echo =$$=;read -r l;eval "$l"'""", re.compile(rb"=\d+=")
_ANSWER_TIME = 4.5  # a login takes up to so long to refuse a password
_COUNTDOWN_STEP = 1.1  # a boot loader that is counting down prints once a second
_LOADER_PATIENCE = 15.0  # it may be silent for so long while it loads the kernel


def keys_could_harm(console: Console, loader: LoaderConfig) -> bool:
    """A key would stop a boot loader's countdown, or be left over for the login."""
    state, now, line = console.state, time.monotonic(), console.line
    sign = sign_of_line(line, loader.prompt) if now > console.heard_at + 0.15 else None
    if state.current in (State.GOING_DOWN, State.BOOT_LOADER):
        if state.current is State.BOOT_LOADER and sign not in (None, Sign.QUESTION):
            return False
        return now < min(max(state.since, console.heard_at) + _LOADER_PATIENCE, state.since + 3 * _LOADER_PATIENCE)
    if state.is_up or state.has_finished_booting:
        return False
    if state.current is State.BOOTING:
        is_asking = sign or re.search("press enter", line, re.IGNORECASE)
        return not is_asking and now < min(console.heard_at + 3, state.since + 2 * _LOADER_PATIENCE)
    may_be_counting = (
        not sign and line.isascii() and re.search(r"\d", line) and now < console.opened_at + _LOADER_PATIENCE
    )
    return now < (max(console.opened_at, console.heard_at) if may_be_counting else console.opened_at) + _COUNTDOWN_STEP


class Login:
    def __init__(self, claim: Claim, loader: LoaderConfig, timeout: float) -> None:
        self._claim, self._console, self._loader = claim, claim.console, loader
        self._user = self._console.config.user
        self._begun, self._timeout = time.monotonic(), timeout
        self._deadline = self._begun + timeout
        self._answer = self._said_to_the_login = ""
        self._last_typed: str | None = None
        """The last word, unless other keys have followed it."""
        self._is_logging_in = self._name_was_asked_for = self._has_booted_it = False
        self._logins = self._unanswered = self._odd_prompts = self._replied = 0

    def run(self, command: str, *, interrupt: bool = False) -> None:
        """Have a POSIX shell run one line. With `interrupt`, a program of hil's may still hold the console."""
        if interrupt and self._console.state.is_up and not self._sign_of_line():
            self._press(INTERRUPT, 0.3)
        checked = f"||exit;{command}"
        length = len(checked) + len("[ ${#l} -eq 0000 ]")
        unechoed = 0
        while True:
            self._reach_shell()
            if self._is_echoed(_STARTER):
                self._claim.type(b"\n")
                if _HAS_STARTED.search(self._console.hear(_HAS_STARTED.search, _ANSWER_TIME)):
                    is_whole = self._is_echoed(f"[ ${{#l}} -eq {length:4} ]{checked}")
                    self._claim.type(b"\n" if is_whole else ERASE_LINE + b"\n")
                    if is_whole:
                        return
            elif not self._answer.strip() and (unechoed := unechoed + 1) == 2:
                self._press(
                    ERASE_LINE + b"\nexit\n", 1
                )  # a killed program left the terminal raw; a new login resets it

    def leave_boot_loader(self) -> None:
        """Boot the board if it is at its loader's prompt, and do nothing else."""
        sign = self._sign_of_line()
        if sign in (None, Sign.OTHER_PROMPT):
            sign = self._offer(_NO_COMMAND if sign else self._user, 0.5)
        if sign is Sign.BOOT_LOADER:
            self._boot()

    def _reach_shell(self) -> None:
        sign, self._last_typed = None, None
        while time.monotonic() < self._deadline and self._console.state.last_seen(Event.PANICKED) < self._begun:
            if sign is Sign.SHELL:
                self._is_logging_in, self._logins, self._odd_prompts = False, 0, 0
                self._await_prompt()
                return
            if sign is not Sign.BOOT_LOADER and keys_could_harm(self._console, self._loader):
                sign, self._last_typed = None, None
                time.sleep(0.01)
            else:
                sign = self._respond(sign or self._sign_of_line())
        raise self._no_shell()

    def _respond(self, sign: Sign | None) -> Sign | None:
        """Take the next step, and return the sign that it brings."""
        if sign is Sign.BOOT_LOADER:
            self._boot()
            return None
        if sign is Sign.NEW_PASSWORD_PROMPT:
            raise self._decline_new_password()
        if sign is Sign.OTHER_PROMPT:
            return self._ask_whether_it_is_a_shell()
        if sign is Sign.NAME_PROMPT:
            self._count_login()
            return self._offer(self._user, _ANSWER_TIME, erase=False)
        if self._last_typed is not None and (sign is Sign.PASSWORD_PROMPT or (sign and not self._echoes())):
            return self._answer_hidden_question(is_usual=sign is Sign.PASSWORD_PROMPT)
        return self._prod()

    def _sign_of_line(self) -> Sign | None:
        return sign_of_line(self._console.line, self._loader.prompt)

    def _boot(self) -> None:
        if self._has_booted_it:
            cause = f"it is at its boot loader's prompt, and does not boot:\n{self._console.last_text()}"
            raise StuckInLoader(cause, "install a sound build through the boot loader", board=self._console.board)
        self._has_booted_it, self._last_typed = True, None
        self._console.log.write("[hil] the board is at its boot loader's prompt, so hil boots it")
        Loader(self._claim, self._loader).boot()

    def _ask_whether_it_is_a_shell(self) -> Sign | None:
        if self._last_typed == _NO_COMMAND and self._console.stays_quiet(0.2):  # an open quote, or another program
            if (odd_prompts := self._odd_prompts + 1) > LOGIN_TRIES:
                raise Stuck(
                    f"the console has a prompt that is no shell's:\n{self._console.last_text()}",
                    "leave that program with `hil console`; if it is a boot loader, give its prompt under loader",
                    board=self._console.board,
                )
            self._odd_prompts = odd_prompts
            return self._press(INTERRUPT, 0.5)
        return self._offer(_NO_COMMAND, _ANSWER_TIME)

    def _count_login(self) -> None:
        if self._logins == LOGIN_TRIES:
            raise self._refused()
        if not self._logins:  # the time that the board took to boot is not the login's
            self._deadline = max(self._deadline, time.monotonic() + self._timeout)
        self._is_logging_in, self._logins = True, self._logins + 1

    def _answer_hidden_question(self, *, is_usual: bool) -> Sign | None:
        password = self._console.config.password.get_secret_value()
        follows_the_name = self._last_typed == self._user and self._user in self._answer.partition("\n")[0]
        if self._last_typed == _PASSWORD_GIVEN and not REFUSED.search(self._answer):
            raise self._decline_new_password()
        if not (follows_the_name or is_usual):  # it may be sudo's or ssh's, which must not get the password
            return self._press(INTERRUPT, 1)
        if not (follows_the_name and self._name_was_asked_for):
            self._count_login()
        self._console.private = True
        try:
            self._claim.type(password.encode() + b"\r")
            self._console.hear(lambda heard: b"\n" in heard, 2)
            time.sleep(self._console.pause)
        finally:
            self._console.private = False
        self._last_typed, self._replied = _PASSWORD_GIVEN, 0
        sign = self._listen(_ANSWER_TIME)
        self._said_to_the_login = self._answer.partition("\n")[2]
        return sign

    def _decline_new_password(self) -> LabError:
        """The question is not left open, because the next thing typed would become the password."""
        said = last_lines(self._answer.partition("\n")[2])
        if self._press(INTERRUPT, 0.5) is not Sign.NAME_PROMPT and not self._echoes():
            self._claim.type(b"\x04")
        cause = f"the login of {self._user} asks for more than the password:\n{said}"
        return refusal(self._console.board, cause, "log in once by hand, with `hil console`")

    def _prod(self) -> Sign | None:
        """Nothing that is known asks for input. The name, and stronger keys, take turns."""
        state, patience = self._console.state, min(0.5 * (1 + self._unanswered), 2)
        if self._is_logging_in:
            return self._offer(self._user, _ANSWER_TIME) if self._echoes() else self._press(b"", 1)
        if self._last_typed is None:
            sign = self._offer(self._user, patience)
            return sign or (self._listen(_ANSWER_TIME - patience) if "\n" in self._answer else None)
        self._unanswered += 1
        was_echoed = self._last_typed in self._answer
        may_interrupt = not state.is_starting or state.has_finished_booting  # or it could end a start-up script
        if may_interrupt and (was_echoed or self._unanswered % 3 == 0):
            return self._press(INTERRUPT, 0.5)
        if was_echoed:
            return self._press(b"", patience)
        # For output that was stopped, a program that waits for the terminal's size, and a hub that was left running.
        return self._press(RESUME_OUTPUT + CURSOR_REPORT + ERASE_LINE + b"\n\n\n", patience)

    def _offer(self, word: str, wait: float, *, erase: bool = True) -> Sign | None:
        # CR, not LF: getty chooses the terminal's line ending from this one.
        self._claim.type((2 * ERASE_LINE if erase else b"") + word.encode() + b"\r")
        self._last_typed, self._name_was_asked_for, self._replied = word, not erase, 0
        return self._listen(wait)

    def _press(self, keys: bytes, wait: float) -> Sign | None:
        self._claim.type(keys)
        self._last_typed, self._replied = None, 0
        return self._listen(wait)

    def _listen(self, wait: float) -> Sign | None:
        """Until the answer holds a sign, or the time is up."""
        console, words = self._console, (self._user or _NO_COMMAND, _NO_COMMAND)
        until = min(time.monotonic() + wait, self._deadline)

        def sign_in(heard: bytes) -> Sign | None:
            return sign_of_answer(visible(heard), words, self._loader.prompt)

        while True:
            heard = console.hear(lambda heard: sign_in(heard) or self._has_query(heard), until - time.monotonic())
            if sign_in(heard) not in (None, Sign.SHELL, Sign.OTHER_PROMPT):
                # The line may go on; and login may print its prompt before it turns the echo off.
                time.sleep(console.pause + 0.03)
                heard = console.hear(bool, 0)
            self._reply_as_a_terminal(heard)
            if answer := visible(heard):  # something is there, so hear it out
                self._deadline = max(self._deadline, self._begun + 2 * _ANSWER_TIME)
            self._answer = answer
            if (sign := sign_in(heard)) or time.monotonic() >= until:
                return sign

    def _has_query(self, heard: bytes) -> bool:
        return len(replies_to(heard)) > self._replied

    def _reply_as_a_terminal(self, heard: bytes) -> None:
        replies = replies_to(heard)
        self._claim.write(b"".join(replies[self._replied :]))
        self._replied = len(replies)

    def _await_prompt(self) -> None:
        """Before it, a shell may ask the terminal for its size, and swallow what is typed."""
        console, until = self._console, time.monotonic() + 0.5
        while time.monotonic() < until:
            heard = console.hear(lambda heard: self._has_query(heard) or self._sign_of_line(), until - time.monotonic())
            if self._has_query(heard):
                self._reply_as_a_terminal(heard)
            elif console.stays_quiet(console.pause):
                return

    def _echoes(self) -> bool:
        self._claim.type(b"~")
        echo = self._console.hear(lambda heard: b"~" in heard, 0.3)
        self._claim.write(ERASE_LINE)
        return b"~" in echo

    def _is_echoed(self, line: str) -> bool:
        """Between its characters there may be anything: other programs' lines, and what a line editor draws."""

        def is_whole(heard: bytes) -> bool:
            shown = iter(visible(heard))
            return all(character in shown for character in line)

        self._claim.type(ERASE_LINE + line.encode())
        heard = self._console.hear(is_whole, 0.3 + 3 * len(line) * self._console.byte_time)
        self._answer = visible(heard)
        return is_whole(heard)

    def _refused(self) -> LabError:
        said = last_lines(self._said_to_the_login) if self._said_to_the_login else self._console.last_text()
        cause = f"the console refused the login of {self._user}:\n{said}"
        return refusal(self._console.board, cause, "check serial.user and serial.password")

    def _no_shell(self) -> LinkLost:
        console, remedy = self._console, "check the board's power, the cable and serial.baud"
        if self._is_logging_in:
            remedy = "the login has begun but not ended; if it is that slow, raise connect_timeout"
        elif console.state.is_starting and console.heard_at > console.state.last_seen(Event.SWITCHED_ON):
            remedy = "it has begun to boot; if it is that slow, raise boot_timeout"
        cause = f"no shell answers on {console.config.port}. The console last showed:\n{console.last_text()}"
        return LinkLost(cause, remedy, board=console.board)


class LoaderCheck:
    """For a board whose SSH server does not answer: it may be waiting at its boot loader's prompt."""

    def __init__(self, loader: LoaderConfig) -> None:
        self._loader = loader
        self._login: Login | None = None
        self._checked_at: float | None = None

    def boot_it_if_it_waits(self, console: Console) -> None:
        """Types only where that is safe: once, and again whenever a boot has ended at a prompt."""
        state = console.state
        if state.current is State.BOOT_LOADER:
            may_wait = sign_of_line(console.line, self._loader.prompt) is not None
            may_wait &= self._checked_at is None or self._checked_at < state.since
        else:
            may_wait = state.current is State.LOST and self._checked_at is None and not state.has_finished_booting
        if may_wait and console.plugged_in and not keys_could_harm(console, self._loader):
            self._checked_at = time.monotonic()
            self._login = self._login or Login(console.claim(), self._loader, math.inf)
            self._login.leave_boot_loader()
