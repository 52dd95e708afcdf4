"""Where an SSH login goes, once ~/.ssh/config has had its say."""

import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hil.config.schema import SshConfig
from hil.errors import ConfigError
from hil.storage import user_name
from hil.transport.ssh_config import options_for, with_tokens

MAX_NESTING = 8
_JUMP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<address>.+)\]|(?P<host>[^:/]+))(?::(?P<port>\d+))?/?")
_USUAL_KEYS = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"]


@dataclass(frozen=True)
class Hop:
    host: str
    port: int
    user: str
    identities: list[Path]
    certificates: list[Path]
    identities_only: bool
    """Whether the agent's other keys are left out."""
    agent: str
    """The path of the agent's socket, or nothing."""
    proxy_command: str | None
    key: Path | None
    host_key: str | None
    password: str = field(repr=False)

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
    except OSError, UnicodeError:
        return False
    return True


def _route(config: SshConfig, default_user: str, depth: int) -> list[Hop]:
    if depth > MAX_NESTING:
        raise ConfigError(f"the jump hosts of {config.host} form a loop", "check ProxyJump in ~/.ssh/config")
    options = options_for(config.host, config.port, config.user, default_user)
    first = {keyword: values[0] for keyword, values in options.items()}
    host, port = first.get("hostname", config.host), config.port or int(first.get("port", 22))
    user = config.user or first.get("user", default_user)

    def expanded(text: str) -> str:
        return with_tokens(text, config.host, host, port, user)

    def paths(names: list[str]) -> list[Path]:
        return [Path(expanded(_with_home_and_variables(name))) for name in names]

    jumps = config.jump or expanded(first.get("proxyjump", "none"))
    hops: list[Hop] = []
    for jump in [] if jumps.lower() == "none" else jumps.split(","):
        hops += _route(_jump_host(jump, config.host, is_first=not hops), user_name(), depth + 1)
    board = Hop(
        host=host,
        port=port,
        user=user,
        identities=paths(options.get("identityfile", _USUAL_KEYS)),
        certificates=paths(options.get("certificatefile", [])),
        identities_only=first.get("identitiesonly") == "yes",
        agent=_agent_socket(expanded(first.get("identityagent", "SSH_AUTH_SOCK"))),
        proxy_command=expanded(first["proxycommand"]) if "proxycommand" in first and not hops else None,
        key=config.key,
        host_key=config.host_key,
        password=config.password.get_secret_value(),
    )
    return [*hops, board]


def _agent_socket(identity_agent: str) -> str:
    if identity_agent == "SSH_AUTH_SOCK":
        return os.environ.get("SSH_AUTH_SOCK", "")
    return "" if identity_agent == "none" else _with_home_and_variables(identity_agent)


def _with_home_and_variables(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def _jump_host(text: str, destination: str, *, is_first: bool) -> SshConfig:
    """Only the first of a list can have jump hosts of its own."""
    with suppress(ValueError):
        if found := _JUMP.fullmatch(text.strip()):
            host, port = found["address"] or found["host"], int(found["port"]) if found["port"] else None
            return SshConfig(host=host, port=port, user=found["user"], jump=None if is_first else "none")
    raise ConfigError(f"cannot read the jump host of {destination}", "write [user@]host[:port]")
