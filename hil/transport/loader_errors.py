"""Tell from its words that a command has failed, for a boot loader that has no `$?`."""

import re

_WORDS = (
    r"(?<!\b0 )(?<!\bno )\b(errors|failures)\b(?!=|: ?0\b)",
    r"(?<!\bno )(?<!, 0 )\b(error|fail(s|ed|ure)?)\b(?!=|: ?0\b)",
    r"\b(cannot|can't|could not|couldn't|did not|does not|will not|unable|invalid|illegal|unsupported|denied)\b",
    r"\bnot (found|set|available|supported|erased|multiple|present|ready|initiali[sz]ed|\S*aligned)\b",
    r"\b(abort(ed|ing)?|timed? ?out|exceeds|exceeded|too (big|large|long|many)|outside|out of|mismatch|link down)\b",
    r"\bbad (data|magic|header|device|crc)|\bwrong image|\bunknown (command|image|device|partition)",
    r"\bno such\b|\bno \S+( \S+)? (selected|found|available|present)",
    r"usage:|^\*\* |!= ",
)
_ERROR = re.compile("|".join(_WORDS), re.IGNORECASE | re.MULTILINE)
_TRANSFER_DONE = "Bytes transferred"


def error_words(output: str, command: str, expected: str | None = None) -> str:
    """Empty if there are none. What comes before the text of success was overcome, as by a retry."""
    for argument in command.split()[1:]:  # a file's name that the loader repeats is no error
        output = output.replace(f"'{argument}'", "")
    success = expected or (_TRANSFER_DONE if not re.search(r"[;&|]|\brun\b", command) else None)
    if success and success in output:
        output = output.partition(success)[2]
    return found[0].strip() if (found := _ERROR.search(output)) else ""
