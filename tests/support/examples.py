"""The files and commands that a page of the manual shows."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def save_files(page):
    """A block whose first line is a comment with a file's name is that file."""
    found = [re.fullmatch(r"(?s)(?:#|//) (\S+\.\w+)\n(.*)", block) for block in blocks(page, r"\w+")]
    for name, text in (match.groups() for match in found if match):
        Path(name).write_text(text)
    return [match[1] for match in found if match]


def run_commands(page):
    env = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    script = "".join(blocks(page, "sh"))
    done = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True, timeout=600)
    assert script and done.returncode == 0, done.stdout[-3000:] + done.stderr
    return done.stdout
