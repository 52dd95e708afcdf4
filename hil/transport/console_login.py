"""Get from whatever state a console is in to a shell, and type a command there without damage.

The first thing typed is the user's name. A login takes it, and a shell and U-Boot each reject it in their own words.
Enter alone would repeat U-Boot's last command, and Ctrl-C can end a login or reboot a board, so that comes last.
"""

import math
import random
import re
import time
from enum import Enum, auto

from hil.config.schema import LoaderConfig
from hil.errors import LinkLost, Stuck, StuckInLoader
from hil.text import last_lines
from hil.transport.board_state import Event, State
from hil.transport.boot_guard import keys_could_harm, shows_a_prompt
from hil.transport.console import Claim, Console
from hil.transport.keyboard import Keyboard
from hil.transport.loader import Loader
from hil.transport.prompts import PAGER, QUESTION, REFUSED, Sign, is_usual_password_question, may_ask_for_a_password
from hil.transport.refusals import refusal
from hil.transport.terminal import CURSOR_REPORT, END_OF_INPUT, ERASE_LINE, INTERRUPT, RESUME_OUTPUT

LOGIN_TRIES = 3  # noise can damage a right password
_PROBE = "hil-probe"
# Short, and the same in every shell. The long line then goes to `read`, past line editors and prompts.
# Noise can make a Ctrl-Z, which would leave a stopped shell on the board for good. What `eval` starts ignores it too.
_STARTER = """sh -c 'trap "" TSTP;echo =$$=;read -r l;eval "$l"'"""
_HAS_STARTED = re.compile(rb"=\d+=")
_ECHO_TIME = 1.0
_ANSWER_TIME = 4.5  # a login takes up to so long to refuse a password
_LONGEST_WAIT_IN_THE_DARK = 15.0


class _Entered(Enum):
    """What the last Enter ended."""

    NAME = auto()
    PROBE = auto()
    """A word that is no command."""
    HIDDEN_PROBE = auto()
    """The same, with no echo."""
    PASSWORD = auto()


def _with_length_check(command: str) -> str:
    """The echo shows a lost or changed character, and the length an added one."""
    check = "[ ${{#l}} -eq {length:4} ]||exit;"
    return check.format(length=len(check.format(length=0) + command)) + command


class Login:
    def __init__(self, claim: Claim, loader: LoaderConfig, timeout: float) -> None:
        self._claim, self._console, self._loader = claim, claim.console, loader
        self._user = self._console.config.user
        self._keyboard = Keyboard(claim, (self._user or _PROBE, _PROBE), loader.prompt)
        self._begun, self._timeout = time.monotonic(), timeout
        self._deadline = self._begun + timeout
        self._entered: _Entered | None = None
        self._answer_due = 0.0
        """Until then, hil only listens."""
        self._echo_time = 0.3
        """Enough for an echo, by how long the last one took."""
        self._is_logging_in = self._name_was_asked_for = self._was_interrupted = self._has_booted_it = False
        self._logins = self._unanswered = self._odd_prompts = 0
        self._doubted_question = ""

    def run(self, command: str, *, interrupt: bool = False) -> None:
        """Have a POSIX shell run one line. With `interrupt`, a program of hil's may still hold the console."""
        keyboard, unechoed = self._keyboard, 0
        if interrupt and self._console.state.is_up and keyboard.sign_of_line() in (None, Sign.OTHER_TEXT):
            self._press(INTERRUPT, 0.3)
        while True:
            self._reach_shell()
            if keyboard.type_line(_STARTER, _ECHO_TIME):
                keyboard.type(b"\n")
                if _HAS_STARTED.search(self._console.hear(_HAS_STARTED.search, _ANSWER_TIME)):
                    is_whole = keyboard.type_line(_with_length_check(command), _ECHO_TIME)
                    keyboard.type(b"\n" if is_whole else ERASE_LINE + b"\n")
                    if is_whole:
                        return
            elif not keyboard.answer.strip() and (unechoed := unechoed + 1) < LOGIN_TRIES:
                # A killed program has left the terminal raw. If it cannot be reset, a new login does that.
                self._press(ERASE_LINE + (b"\nstty sane\n" if unechoed == 1 else b"\nexit\n"), 1)

    def leave_boot_loader(self) -> None:
        """Boot the board if it is at its loader's prompt, and do nothing else."""
        sign = self._keyboard.sign_of_line()
        if sign in (None, Sign.COMMAND_PROMPT, Sign.OTHER_TEXT):
            self._enter(_Entered.PROBE if sign is Sign.COMMAND_PROMPT else _Entered.NAME, 0.3)
            sign = self._keyboard.listen(0.5)
        if sign in (Sign.BOOT_LOADER, Sign.LOADER_PROMPT):
            self._boot()

    def _reach_shell(self) -> None:
        sign, self._entered, self._answer_due = None, None, 0
        while time.monotonic() < self._deadline and self._console.state.last_seen(Event.PANICKED) < self._begun:
            if sign is Sign.SHELL:
                self._is_logging_in, self._logins, self._odd_prompts = False, 0, 0
                self._keyboard.await_prompt()
                return
            if sign is not Sign.BOOT_LOADER and keys_could_harm(self._console, self._loader.prompt):
                sign, self._entered, self._answer_due = None, None, 0
                time.sleep(0.01)
                continue
            self._respond(sign or self._keyboard.sign_of_line())
            sign = self._keyboard.listen(min(self._answer_due, self._deadline) - time.monotonic())
            if self._keyboard.answer:  # something is there, so hear it out
                self._deadline = max(self._deadline, self._begun + 2 * _ANSWER_TIME)
            elif not self._unanswered:  # the stronger keys get their turn, however short the time
                self._deadline = max(self._deadline, self._begun + _ANSWER_TIME)
        raise self._no_shell()

    def _respond(self, sign: Sign | None) -> None:
        if sign is Sign.LOADER_PROMPT:
            is_in_linux = self._is_logging_in or self._console.state.is_up
            sign = Sign.COMMAND_PROMPT if is_in_linux and self._entered is not _Entered.PROBE else Sign.BOOT_LOADER
        if sign is Sign.BOOT_LOADER:
            self._boot()
        elif sign is Sign.OTHER_TEXT and PAGER.match(self._console.line):
            self._console.forget_line()
            self._press(b"q", 1)
        elif sign is Sign.NEW_PASSWORD_PROMPT:
            self._decline_question()
        elif sign is Sign.NAME_PROMPT:
            self._count_login()
            self._enter(_Entered.NAME, _ECHO_TIME, was_asked_for=True)
        elif self._asks_for_a_secret(sign):
            self._answer_hidden_question(is_usual=sign is Sign.PASSWORD_PROMPT)
        elif sign is Sign.COMMAND_PROMPT:
            self._ask_whether_it_is_a_shell()
        elif time.monotonic() < self._answer_due:
            self._keyboard.dismiss_text()
        else:
            self._prod()

    def _asks_for_a_secret(self, sign: Sign | None) -> bool:
        if not sign or not self._entered:
            return False
        if sign is Sign.PASSWORD_PROMPT:
            return True
        if self._entered is _Entered.NAME:
            could_be = may_ask_for_a_password(self._keyboard.answer) and not self._keyboard.answer_is_a_screen
        else:
            could_be = sign is Sign.OTHER_TEXT and bool(QUESTION.search(self._console.line))
        return could_be and not self._keyboard.has_echo(self._echo_time)

    def _answer_hidden_question(self, *, is_usual: bool) -> None:
        if self._entered is _Entered.PASSWORD and not REFUSED.search(self._keyboard.answer):
            self._decline_question()
        elif self._entered is _Entered.PROBE:  # it was taken for a name
            self._press(b"\r", _ANSWER_TIME)
        elif self._entered is _Entered.NAME and not self._is_a_logins_question():
            self._doubted_question = self._console.line
            self._interrupt_odd_prompt()
        elif self._entered is _Entered.NAME or is_usual:
            if not (self._entered is _Entered.NAME and self._name_was_asked_for):
                self._count_login()
            self._give_password()
        else:  # it may be sudo's or ssh's, which must not get the password
            self._interrupt_odd_prompt()

    def _is_a_logins_question(self) -> bool:
        """Another program can ask for a name and a secret too, but Ctrl-C ends it. A login asks again."""
        is_expected = self._is_logging_in or self._console.state.is_starting
        is_repeated = self._console.line == self._doubted_question
        return is_expected or is_repeated or is_usual_password_question(self._keyboard.answer)

    def _give_password(self) -> None:
        self._console.private = True
        try:
            self._keyboard.type(self._console.config.password.get_secret_value().encode() + b"\r")
            self._console.hear(lambda heard: b"\n" in heard, 2)
            time.sleep(self._console.pause)
        finally:
            self._console.private = False
        self._entered, self._answer_due = _Entered.PASSWORD, time.monotonic() + _ANSWER_TIME

    def _count_login(self) -> None:
        if self._logins == LOGIN_TRIES:
            cause = f"the console refused the login of {self._user}:\n{self._what_it_said()}"
            raise refusal(self._console.board, cause, "check serial.user and serial.password")
        if not self._logins:  # the time that the board took to boot is not the login's
            self._deadline = max(self._deadline, time.monotonic() + self._timeout)
        self._is_logging_in, self._logins = True, self._logins + 1

    def _decline_question(self) -> None:
        """It is not left open, because the next thing typed could become the password."""
        cause = f"the login of {self._user} asks for more than the password:\n{self._what_it_said()}"
        if self._press(INTERRUPT, 0.5) is not Sign.NAME_PROMPT and not self._keyboard.has_echo(0.3):
            self._keyboard.type(END_OF_INPUT)
        self._odd_prompts += 1
        if self._is_logging_in or self._odd_prompts > 1:  # else it may have been a `passwd` that was left running
            raise refusal(self._console.board, cause, "log in once by hand, with `hil console`")
        self._console.forget_line()

    def _what_it_said(self) -> str:
        after_the_echo = self._keyboard.answer.partition("\n")[2]
        return last_lines(after_the_echo) if after_the_echo.count("\n") else self._console.last_text()

    def _boot(self) -> None:
        if self._has_booted_it:
            cause = f"it is at its boot loader's prompt, and does not boot:\n{self._console.last_text()}"
            raise StuckInLoader(cause, "install a sound build through the boot loader", board=self._console.board)
        self._has_booted_it, self._entered, self._answer_due = True, None, 0
        self._console.log.write("[hil] the board is at its boot loader's prompt, so hil boots it")
        Loader(self._claim, self._loader).boot()
        self._keyboard.type(b"")

    def _ask_whether_it_is_a_shell(self) -> None:
        if self._entered in (_Entered.PROBE, _Entered.HIDDEN_PROBE) and self._console.stays_quiet(0.2):
            self._interrupt_odd_prompt()  # an open quote, or another program
        else:
            self._enter(_Entered.PROBE, _ECHO_TIME)

    def _interrupt_odd_prompt(self) -> None:
        self._odd_prompts += 1
        if self._odd_prompts > LOGIN_TRIES:
            raise Stuck(
                f"the console has a prompt that is no shell's:\n{self._console.last_text()}",
                "leave that program with `hil console`; if it is a boot loader, give its prompt under loader",
                board=self._console.board,
            )
        self._press(INTERRUPT, 0.5)

    def _prod(self) -> None:
        """Nothing that is known asks for input. The name, and stronger keys, take turns."""
        state, entered, patience = self._console.state, self._entered, min(0.5 * (1 + self._unanswered), 2)
        if self._is_logging_in and not self._keyboard.has_echo(self._echo_time):
            if self._keyboard.answer_is_a_screen:  # a pager with the message of the day, in any words
                self._keyboard.type(b"q")
            self._answer_due = time.monotonic() + 1
            return
        if self._is_logging_in or not entered or self._was_interrupted:
            self._enter(_Entered.NAME, patience)
            return
        self._unanswered += 1
        has_echo = entered is not _Entered.HIDDEN_PROBE
        may_interrupt = not state.is_starting or state.has_finished_booting  # or it could end a start-up script
        if may_interrupt and self._keyboard.answer_is_a_screen:
            self._interrupt_odd_prompt()
        elif may_interrupt and (has_echo or self._unanswered % 3 == 0):
            if not self._press(INTERRUPT, 0.5) and "\n" not in self._keyboard.answer and has_echo:
                # A slow login may have ignored it, and would take a second name for the password.
                self._entered, self._was_interrupted, self._answer_due = entered, True, time.monotonic() + _ANSWER_TIME
        elif has_echo:
            self._press(b"", patience)
        else:  # for output that was stopped, a program that waits for the terminal's size, and a hub that was left
            self._press(RESUME_OUTPUT + CURSOR_REPORT + ERASE_LINE + b"\n\n\n", patience)

    def _enter(self, what: _Entered, patience: float, *, was_asked_for: bool = False) -> None:
        begun, word = time.monotonic(), self._user if what is _Entered.NAME else _PROBE
        follows_a_question = was_asked_for or (what is _Entered.NAME and QUESTION.search(self._console.line))
        if was_asked_for:
            self._keyboard.type_word(word or " ", patience, erase=False)
        if not was_asked_for and not self._is_echoed(word or " ", patience):
            # It may be asking for a new password, which two equal answers would set.
            what, word = _Entered.HIDDEN_PROBE, f"{_PROBE}{random.SystemRandom().randrange(10**6)}"
            self._console.log.write(f"[hil] nothing is echoed; typing {word}")
            self._keyboard.add(2 * ERASE_LINE + word.encode())
        else:
            self._echo_time = 0.3 + 2 * (time.monotonic() - begun)
        self._keyboard.add(b"\r")  # not LF: getty chooses the terminal's line ending from this one
        self._entered, self._name_was_asked_for, self._was_interrupted = what, was_asked_for, False
        wait = _ANSWER_TIME
        if follows_a_question:  # whatever is typed before a slow login asks would become the password
            wait = max(wait, self._timeout / 2)
        elif self._console.state.is_up and not self._is_logging_in and what is not _Entered.HIDDEN_PROBE:
            wait = min(0.7 * 2**self._unanswered, wait)  # a shell was there just now, so noise has taken its answer
        elif what is _Entered.NAME and not self._is_logging_in:
            wait = max(wait, min(self._timeout / 3, _LONGEST_WAIT_IN_THE_DARK))
        elif what is _Entered.HIDDEN_PROBE and b"\n" not in self._console.hear(lambda heard: b"\n" in heard, patience):
            wait = 0
        self._answer_due = time.monotonic() + wait

    def _is_echoed(self, word: str, patience: float) -> bool:
        """A program such as `top` echoes nothing, but may print the user's name of its own accord."""
        keyboard = self._keyboard
        if not keyboard.type_word(word, patience, erase=True):
            return False
        if word == _PROBE or keyboard.answer == word:
            return True
        return keyboard.has_echo(patience) and keyboard.type_word(word, patience, erase=True)

    def _press(self, keys: bytes, wait: float) -> Sign | None:
        self._keyboard.type(keys)
        self._entered, self._answer_due = None, time.monotonic() + wait
        return self._keyboard.listen(wait)

    def _no_shell(self) -> LinkLost:
        console, remedy = self._console, "check the board's power, the cable and serial.baud"
        if self._is_logging_in:
            remedy = "see what the login waits for, with `hil console`; if it is just slow, raise connect_timeout"
        elif console.state.is_starting and console.heard_at > console.state.last_seen(Event.SWITCHED_ON):
            remedy = "it has begun to boot; if it is that slow, raise boot_timeout"
        elif self._user in console.last_text():  # its echo
            remedy = (
                "see what holds it, with `hil console`; for a boot loader, give its prompt under loader; "
                "for a slow login, raise connect_timeout"
            )
        cause = f"no shell answers on {console.config.port}. The console last showed:\n{console.last_text()}"
        return LinkLost(cause, remedy, board=console.board)


class LoaderCheck:
    """For a board whose SSH server does not answer: it may be waiting at its boot loader's prompt."""

    def __init__(self, loader: LoaderConfig) -> None:
        self._loader = loader
        self._login: Login | None = None
        self._checked_at = -math.inf

    def boot_it_if_it_waits(self, console: Console) -> None:
        """Types only where that is safe: once, and again whenever a boot has ended at a prompt."""
        state = console.state
        if state.current is State.BOOT_LOADER:
            may_wait = shows_a_prompt(console, self._loader.prompt) and self._checked_at < state.since
        else:
            may_wait = state.current is State.LOST and not self._login and not state.has_finished_booting
        if may_wait and console.plugged_in and not keys_could_harm(console, self._loader.prompt):
            self._checked_at = time.monotonic()
            self._login = self._login or Login(console.claim(), self._loader, math.inf)
            self._login.leave_boot_loader()
