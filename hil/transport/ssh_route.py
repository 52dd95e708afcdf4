"""Where an SSH login goes, once ~/.ssh/config has had its say."""

import glob
import os
import re
import shlex
import socket
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from hil.config.schema import SshConfig
from hil.errors import ConfigError
from hil.storage import home_folder, user_name

MAX_NESTING = 8
_INCLUDE = re.compile(r"^[ \t]*include[ \t=]+(.*)$", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Hop:
    host: str
    port: int
    user: str
    identities: list[Path]
    proxy_command: str | None = None
    key: Path | None = None
    password: str = field(default="", repr=False)
    host_key: str | None = None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def route(config: SshConfig) -> list[Hop]:
    """The jump hosts, then the board."""
    return _route(config, "root", 0)


def answers(config: SshConfig, timeout: float) -> bool:
    """Whether anything is there. Behind a jump host or a proxy, only a login can tell, so those count."""
    first = route(config)[0]
    try:
        if not first.proxy_command:
            socket.create_connection((first.host, first.port), timeout).close()
    except (OSError, UnicodeError):
        return False
    return True


def _route(config: SshConfig, default_user: str, depth: int) -> list[Hop]:
    if depth > MAX_NESTING:
        raise ConfigError(f"the jump hosts of {config.host} form a loop", "check ProxyJump in ~/.ssh/config")
    options, identities = _lookup(config.host)
    jumps = config.jump or options.get("proxyjump", "none")
    hops: list[Hop] = []
    for jump in [] if jumps.lower() == "none" else jumps.split(","):
        try:
            url = urlsplit("ssh://" + jump.strip().removeprefix("ssh://"))
            step = SshConfig(host=url.hostname or "", port=url.port, user=url.username, jump="none" if hops else None)
        except ValueError:
            raise ConfigError(f"cannot read the jump host of {config.host}", "write [user@]host[:port]") from None
        hops += _route(step, user_name(), depth + 1)
    board = Hop(
        host=options.get("hostname", config.host),
        port=config.port or int(options.get("port", 22)),
        user=config.user or options.get("user", default_user),
        identities=identities or [home_folder() / ".ssh" / f"id_{kind}" for kind in ("ed25519", "ecdsa", "rsa")],
        proxy_command=None if hops else options.get("proxycommand"),
        key=config.key,
        password=config.password.get_secret_value(),
        host_key=config.host_key,
    )
    return [*hops, board]


def _lookup(host: str) -> tuple[dict[str, str], list[Path]]:
    path = home_folder() / ".ssh" / "config"
    if not path.is_file():
        return {}, []
    import paramiko

    try:
        options = paramiko.SSHConfig.from_text(_with_includes(path, 0)).lookup(host)
    except (paramiko.SSHException, OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {error}", "correct that file") from error
    return options, [Path(name) for name in options.get("identityfile", [])]


def _with_includes(path: Path, depth: int) -> str:
    """paramiko does not follow Include."""

    def included(found: re.Match[str]) -> str:
        patterns = [str(home_folder() / ".ssh" / os.path.expanduser(word)) for word in shlex.split(found[1])]
        files = [Path(name) for pattern in patterns for name in sorted(glob.glob(pattern))]
        return "\n".join(_with_includes(file, depth + 1) for file in files if depth < MAX_NESTING)

    return _INCLUDE.sub(included, path.read_text(errors="replace"))
