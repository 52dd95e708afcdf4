"""Type on a console as a person at a terminal would, and read what comes back."""

import time
from collections.abc import Sequence

from hil.transport.console import Claim
from hil.transport.prompts import Sign, sign_of_answer, sign_of_line
from hil.transport.terminal import ERASE_LINE, draws_a_screen, replies_to, visible

_SURE_AT_ONCE = (Sign.SHELL, Sign.BOOT_LOADER, Sign.COMMAND_PROMPT)


class Keyboard:
    def __init__(self, claim: Claim, words: Sequence[str], loader_prompt: str | None) -> None:
        """`words` are those that a shell may complain of."""
        self._claim, self._console, self._words, self._loader_prompt = claim, claim.console, words, loader_prompt
        self._replied = 0
        self._dismissed_at = 0.0

    @property
    def answer(self) -> str:
        """All that has come since the last `type`."""
        return visible(self._console.hear(bool, 0))

    @property
    def answer_is_a_screen(self) -> bool:
        """As a monitor, a menu or an editor draws one."""
        return draws_a_screen(self._console.hear(bool, 0))

    def type(self, keys: bytes) -> None:
        self._claim.type(keys)
        self._replied = 0

    def add(self, keys: bytes) -> None:
        """Type on, and keep what has been heard."""
        self._claim.write(keys)

    def type_word(self, word: str, wait: float, *, erase: bool) -> bool:
        """Whether it is echoed in one piece."""
        self.type((2 * ERASE_LINE if erase else b"") + word.encode())
        wait += 3 * len(word) * self._console.byte_time
        return word in visible(self._console.hear(lambda heard: word in visible(heard), wait))

    def type_line(self, text: str, wait: float) -> bool:
        """Whether it is echoed. Anything may come between its characters: other output, and what an editor draws."""

        def is_whole(heard: bytes) -> bool:
            shown = iter(visible(heard))
            return all(character in shown for character in text)

        self.type(ERASE_LINE + text.encode())
        return is_whole(self._console.hear(is_whole, wait + 3 * len(text) * self._console.byte_time))

    def has_echo(self, wait: float) -> bool:
        """It has none while a password is asked for."""
        before = self._console.hear(bool, 0).count(b"~")
        self.add(b"~")
        echoed = self._console.hear(lambda heard: heard.count(b"~") > before, wait).count(b"~") > before
        self.add(ERASE_LINE)
        return echoed

    def sign_of_line(self) -> Sign | None:
        return sign_of_line(self._console.line, self._loader_prompt)

    def dismiss_text(self) -> None:
        """Have `listen` pass over Sign.OTHER_TEXT until more comes."""
        time.sleep(self._console.pause)
        self._dismissed_at = self._console.heard_at

    def listen(self, wait: float) -> Sign | None:
        """Until the answer holds a sign, or the time is up."""
        console, until = self._console, time.monotonic() + wait
        while True:
            heard = console.hear(lambda heard: self._sign_in(heard) or self._has_query(heard), until - time.monotonic())
            if self._sign_in(heard) not in (None, *_SURE_AT_ONCE):
                # The line may go on; and login may print its prompt before it turns the echo off.
                time.sleep(console.pause + 0.03)
                heard = console.hear(bool, 0)
            self._reply_as_a_terminal(heard)
            if (sign := self._sign_in(heard)) or time.monotonic() >= until:
                return sign

    def await_prompt(self) -> None:
        """Before it, a shell may ask the terminal for its size, and swallow what is typed."""
        console, until = self._console, time.monotonic() + 0.5
        while time.monotonic() < until:
            heard = console.hear(lambda heard: self._has_query(heard) or self.sign_of_line(), until - time.monotonic())
            if self._has_query(heard):
                self._reply_as_a_terminal(heard)
            elif console.stays_quiet(console.pause):
                return

    def _sign_in(self, heard: bytes) -> Sign | None:
        sign = sign_of_answer(visible(heard), self._words, self._loader_prompt)
        return None if sign is Sign.OTHER_TEXT and self._console.heard_at == self._dismissed_at else sign

    def _has_query(self, heard: bytes) -> bool:
        return len(replies_to(heard)) > self._replied

    def _reply_as_a_terminal(self, heard: bytes) -> None:
        replies = replies_to(heard)
        self.add(b"".join(replies[self._replied :]))
        self._replied = len(replies)
