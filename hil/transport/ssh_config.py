"""What OpenSSH makes of a host name. Its own `ssh -G` reads the configuration files, so that hil cannot differ."""

import hashlib
import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from hil.errors import ConfigError
from hil.storage import home_folder, user_name
from hil.text import last_lines

Options = Mapping[str, list[str]]
"""Each keyword in lower case, with its values."""

_TIMEOUT = 30  # a `Match exec` runs a command
# The first value wins, so the last lines only give the default.
_ALL_FILES = 'Include ~/.ssh/config\nInclude /etc/ssh/ssh_config\nHost *\n  User "{default_user}"\n'


def options_for(host: str, port: int | None, user: str | None, default_user: str) -> Options:
    """`port` and `user` are given as on the command line: `Match` blocks see them, and nothing overrides them."""
    file = home_folder() / ".ssh" / "config"
    arguments = [*(["-p", str(port)] if port else []), *(["-l", user] if user else []), "--", host]
    changed_at = file.stat().st_mtime_ns if file.exists() else None
    try:
        return _ask_ssh(tuple(arguments), default_user, home_folder(), changed_at)
    except ConfigError:
        if changed_at is not None:
            raise
        return {}  # a host that has no SSH settings needs no OpenSSH


@cache
def _ask_ssh(arguments: tuple[str, ...], default_user: str, home: Path, _changed_at: int | None) -> Options:
    with tempfile.NamedTemporaryFile("w") as files:
        files.write(_ALL_FILES.format(default_user=default_user))
        files.flush()
        try:
            done = subprocess.run(
                ["ssh", "-GT", "-F", files.name, *arguments],
                env=os.environ | {"HOME": str(home)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="surrogateescape",
                timeout=_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = f"cannot run `ssh -G`, which reads ~/.ssh/config: {error}"
            raise ConfigError(cause, "install the OpenSSH client, and try that command by hand") from error
    if done.returncode:
        cause = f"ssh cannot read its settings for {arguments[-1]}:\n{last_lines(done.stderr, 4)}"
        raise ConfigError(cause, "correct ~/.ssh/config; `ssh -G HOST` checks it")
    options: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        options.setdefault(keyword, []).append(value)
    return options


def with_tokens(text: str, alias: str, host: str, port: int, user: str) -> str:
    """`ssh -G` leaves the % tokens of ssh_config(5) in paths and proxies."""
    local = socket.gethostname()
    tokens = {
        "%": "%",
        "C": hashlib.sha1(f"{local}{host}{port}{user}".encode(), usedforsecurity=False).hexdigest(),
        "d": str(home_folder()),
        "h": host,
        "i": str(os.getuid()),
        "k": alias,
        "L": local.partition(".")[0],
        "l": local,
        "n": alias,
        "p": str(port),
        "r": user,
        "u": user_name(),
    }
    return re.sub("%(.)", lambda found: tokens.get(found[1], found[0]), text)
