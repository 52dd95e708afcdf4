"""Make text from boards and users safe to show and to store."""

import re

_secrets: list[str] = []
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# What moves a terminal's cursor, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def keep_secret(secret: str) -> None:
    """Have `mask` and `clean` hide this text from now on."""
    # Tracebacks and reports quote strings, which doubles their backslashes.
    for form in (secret, repr(secret)[1:-1], repr(secret.encode(errors="replace"))[2:-1]):
        if form and form not in _secrets:
            _secrets.append(form)
    _secrets.sort(key=len, reverse=True)


def mask(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "***")
    return text


def mask_bytes(data: bytes) -> bytes:
    for secret in _secrets:
        data = data.replace(secret.encode(errors="replace"), b"***")
    return data


def without_escapes(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def clean(text: str) -> str:
    """Hide passwords, drop colours, and spell out control characters."""
    plain = mask(without_escapes(text)).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], plain)


def last_lines(text: str, count: int = 10) -> str:
    """The end of some output, indented for quoting in a message."""
    lines = [line for line in clean(text[-8000:].replace("\r", "")).split("\n") if line.strip()]
    return "\n".join(f"    {line}" for line in lines[-count:]) or "    (nothing)"


def did_you_mean(word: str, choices: list[str]) -> str:
    """A remedy for a name that is not one of `choices`."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"did you mean '{by_lower_case[near[0]]}'?"
    return f"use one of: {', '.join(choices)}" if choices else "none is listed"
