"""The files and commands that a page of the manual shows."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def save_files(page):
    """A block whose first line is a comment with a file's name is that file."""
    found = [re.fullmatch(r"(?s)# (\S+\.\w+)\n(.*)", block) for block in blocks(page, r"\w+")]
    for name, text in (match.groups() for match in found if match):
        Path(name).write_text(text)
    return [match[1] for match in found if match]
