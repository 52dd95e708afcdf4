"""What a terminal would show of a console's bytes, and what it would answer."""

import re

INTERRUPT, END_OF_INPUT, ERASE_LINE, RESUME_OUTPUT = b"\x03", b"\x04", b"\x15", b"\x11"
CURSOR_REPORT = b"\x1b[24;80R"

_KERNEL_LINE = re.compile(rb"\[ *\d+\.\d+\] [^\n]*(\n|$)")
_UNSEEN = re.compile(
    rb"\x1b\[[0-?]*[ -/]*[@-~]"  # colours and cursor movements
    rb"|\x1b[\]P_k][^\x07\x1b\n]*(\x07|\x1b\\)"  # window titles and the like
    rb"|\x1b[ -/]*[0-~]|[\x00\x01\x02\x0e\x0f]"
)
_SCREEN_DRAWING = re.compile(rb"\x1b\[[\d;]*[Hf]")  # a move of the cursor to a row and column
_RETURN = re.compile(rb"\n\r+|\r+\n?")
_REPLIES = {
    b"H\x1b[6n": CURSOR_REPORT,  # after a move to the far corner, which is how a program measures the screen
    b"C\x1b[6n": CURSOR_REPORT,
    b"B\x1b[6n": CURSOR_REPORT,
    b"\x1b[6n": b"\x1b[24;1R",
    b"\x1b[5n": b"\x1b[0n",
    b"\x1b[18t": b"\x1b[8;24;80t",
    b"\x1b[c": b"\x1b[?1;2c",
    b"\x1b[0c": b"\x1b[?1;2c",
}
_QUERY = re.compile(b"|".join(map(re.escape, _REPLIES)))


def visible(heard: bytes) -> str:
    """Without the kernel's lines, wherever they landed, and without terminal sequences. A return begins a line."""
    return _RETURN.sub(b"\n", _UNSEEN.sub(b"", _KERNEL_LINE.sub(b"", heard))).decode(errors="replace")


def draws_a_screen(heard: bytes) -> bool:
    return bool(_SCREEN_DRAWING.search(heard))


def replies_to(heard: bytes) -> list[bytes]:
    """One for each question to the terminal, as a VT100 of 24 lines would give."""
    return [_REPLIES[query] for query in _QUERY.findall(heard)]
