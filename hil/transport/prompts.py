"""What a console's answer to a typed word says about whatever is listening. No I/O here."""

import re
from collections.abc import Sequence
from enum import Enum, auto

NAME_PROMPT = re.compile(r"(?<!last )(?<!failed )\b(login( as)?|user( ?name)?) ?[:>] ?$", re.IGNORECASE)
COMMAND_PROMPT = re.compile(r"([#$>\u276f\u00bb]|(?<!\d)%) $")
QUESTION = re.compile(r"[:?>\uff1a] ?$")
PAGER = re.compile(r" *(--More--|\(END\)|lines \d+-\d+|:$)")
REFUSED = re.compile(r"incorrect|failed|failure|denied|invalid|wrong|try again", re.IGNORECASE)
UNKNOWN_TO_U_BOOT = re.compile(r"Unknown command '|' - try 'help'")

_U_BOOT_PROMPT = "=>"
_WORDS_FOR_PASSWORD = (
    "password|passcode|passwort|kennwort|mot de passe|contraseña|senha|wachtwoord|hasło|"
    "пароль|密码|密碼|パスワード|암호"
)
_PASSWORD = (
    rf"(enter )?({_WORDS_FOR_PASSWORD}) ?[:>?\uff1a]"
    r"|\(or .* control-d .*\):|\(or give root password for .*\):"
)
_PASSWORD_PROMPT = re.compile(rf"({_PASSWORD}) ?$", re.IGNORECASE)
_PASSWORD_AMID_OUTPUT = re.compile(rf"^({_PASSWORD}|password$)", re.IGNORECASE | re.MULTILINE)
_NEW_PASSWORD = re.compile(
    r"^\W*(enter |please )?(new|current|old|create|choose|set|repeat|retype|re-enter|confirm)"
    r"(\W+\w+){0,2}?\W+password ?:",
    re.IGNORECASE | re.MULTILINE,
)
_SHELLS_COMPLAINT = re.compile(r"not found|sh(\[\d+\])?: ")


class Sign(Enum):
    SHELL = auto()
    """It has complained of an unknown command, as only a shell does."""
    BOOT_LOADER = auto()
    LOADER_PROMPT = auto()
    """A shell could have the same."""
    NAME_PROMPT = auto()
    PASSWORD_PROMPT = auto()
    NEW_PASSWORD_PROMPT = auto()
    COMMAND_PROMPT = auto()
    OTHER_TEXT = auto()
    """It may ask for a password in other words. Only the echo can tell."""


def sign_of_line(line: str, loader_prompt: str | None) -> Sign | None:
    """By the line that the cursor is in."""
    if line.strip() == (loader_prompt or _U_BOOT_PROMPT).strip():
        return Sign.LOADER_PROMPT
    if NAME_PROMPT.search(line):
        return Sign.NAME_PROMPT
    if _PASSWORD_PROMPT.match(line):
        return Sign.PASSWORD_PROMPT
    if _NEW_PASSWORD.match(line):
        return Sign.NEW_PASSWORD_PROMPT
    if COMMAND_PROMPT.search(line):
        return Sign.COMMAND_PROMPT
    return Sign.OTHER_TEXT if line.strip() else None


def may_ask_for_a_password(answer: str) -> bool:
    """By the answer to a name. In other words than the usual, only a question that follows the name at once counts."""
    question = answer.partition("\n")[2].lstrip()
    if "\n" in question or "passphrase" in question.lower():
        return is_usual_password_question(answer)
    return bool(QUESTION.search(question) or "pass" in question.lower())


def is_usual_password_question(answer: str) -> bool:
    return bool(_PASSWORD_AMID_OUTPUT.search(answer))


def sign_of_answer(answer: str, words: Sequence[str], loader_prompt: str | None) -> Sign | None:
    """By all that came after one of these words and Enter. Other programs' lines may be anywhere in it."""
    if UNKNOWN_TO_U_BOOT.search(answer):
        return Sign.BOOT_LOADER
    named = re.compile(rf"(?<![\w/])({'|'.join(map(re.escape, words))})\d*(?=[:'\u2019]|$)")
    if any(_SHELLS_COMPLAINT.search(line) and named.search(line) for line in answer.split("\n")[:-1]):
        return Sign.SHELL
    _echo, _, answer = answer.partition("\n")
    if _NEW_PASSWORD.search(answer):
        return Sign.NEW_PASSWORD_PROMPT
    if sign := sign_of_line(answer.rpartition("\n")[2], loader_prompt):
        return sign
    return Sign.OTHER_TEXT if _PASSWORD_AMID_OUTPUT.search(answer) else None
