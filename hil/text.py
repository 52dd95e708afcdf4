"""Make text from boards and users safe to show and to store."""

import base64
import re
from collections.abc import Iterable
from functools import cache
from urllib.parse import quote
lazy from difflib import get_close_matches

HIDDEN = "***"
LONGEST_MESSAGE = 20_000
_SHORTEST_FRAGMENT = 2
_SHORTEST_ENCODED = 4
_secrets: dict[str, str] = {}
"""Each form of a secret, longest first, and what is shown in its place."""
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# What moves a terminal's cursor, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def keep_secret(secret: str, shown_as: str = HIDDEN) -> None:
    """Have `mask` and `clean` hide this text from now on."""
    # Tracebacks, test ids and shell commands each quote text in a way of their own.
    forms = (
        secret,
        repr(secret)[1:-1],
        repr(f'{secret}"')[1:-2],
        repr(secret.encode(errors="replace"))[2:-1],
        secret.encode("unicode_escape").decode(),
        secret.replace("'", "'\"'\"'"),
        *_encodings(secret),
    )
    known = {form: shown_as for form in forms if form} | _secrets
    _secrets.clear()
    _secrets.update(sorted(known.items(), key=lambda entry: -len(entry[0])))


def _encodings(secret: str) -> list[str]:
    """The usual ways in which a program is handed one. A short one's would be found in innocent text too."""
    if len(data := secret.encode(errors="replace")) < _SHORTEST_ENCODED:
        return []
    wide = "\0".join(secret)
    # In base64 it may begin at any of three places in a group, and shares its outer letters with its neighbours.
    in_base64 = [
        base64.b64encode(bytes(shift) + data).decode()[shift + bool(shift) : (shift + len(data)) * 4 // 3]
        for shift in range(3)
    ]
    return [wide, repr(wide)[1:-1], quote(data, safe=""), data.hex(), *in_base64]


def begins_a_secret(characters: Iterable[int]) -> bool:
    """Whether these numbers, taken as letters, hold the start of one."""
    text = "".join(chr(each % 256) for each in characters)
    return any(secret[:_SHORTEST_ENCODED] in text for secret in _secrets if len(secret) >= _SHORTEST_ENCODED)


def mask(text: str) -> str:
    if not _secrets:
        return text
    # One pass, so that a short secret is not looked for in what replaced a long one.
    text = _any_of(*_secrets).sub(lambda found: _secrets[found[0]], text)
    return _mask_abbreviations(text) if "..." in text else text


@cache
def _any_of(*texts: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, texts)))


def _mask_abbreviations(text: str) -> str:
    """pytest shortens a long value by putting three dots in its middle, which may fall inside a secret."""
    for secret in _secrets:
        for length in range(min(len(secret) - 1, 240), _SHORTEST_FRAGMENT - 1, -1):
            text = text.replace(f"{secret[:length]}...", f"{HIDDEN}...")
            text = text.replace(f"...{secret[-length:]}", f"...{HIDDEN}")
    return text


def mask_bytes(data: bytes) -> bytes:
    return mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def without_escapes(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def clean(text: str) -> str:
    """Hide secrets, drop colours, spell out control characters, and leave out the middle of a very long text."""
    if (excess := len(text) - LONGEST_MESSAGE) > 0:
        half = LONGEST_MESSAGE // 2 - 100
        text = f"{text[:half]}...\n[{excess + 200:,} characters are left out]\n...{text[-half:]}"
    return printable(text)


def printable(text: str) -> str:
    """As `clean`, at full length."""
    plain = mask(without_escapes(text)).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], plain)


def last_lines(text: str, count: int = 10) -> str:
    """The end of some output, indented for quoting in a message."""
    end = mask(text[-16_000:])[-8000:]
    lines = [line for line in printable(end.replace("\r", "")).split("\n") if line.strip()]
    return "\n".join(f"    {line}" for line in lines[-count:]) or "    (nothing)"


def did_you_mean(word: str, choices: list[str]) -> str:
    """A remedy for a name that is not one of `choices`."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"did you mean '{by_lower_case[near[0]]}'?"
    return f"use one of: {', '.join(choices)}" if choices else "none is listed"
