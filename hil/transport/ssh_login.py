"""Reach a board's SSH server and log in."""

import logging
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from hil.errors import ConfigError, LabError, LinkLost
from hil.transport.host_keys import HostKeyPolicy
from hil.transport.ssh_route import Hop

SSH_ERRORS = (paramiko.SSHException, OSError, EOFError)
_KEY_ERRORS = (*SSH_ERRORS, ValueError, TypeError, UnsupportedAlgorithm, paramiko.pkey.UnknownKeyType)
_OLD_SERVER = (
    "give the board an ECDSA host key (dropbearkey -t ecdsa) and use a password or an ECDSA key; "
    "or use --via serial; or pip install 'paramiko>=4,<5'"
)

# paramiko logs a traceback for every failed attempt; each is reported once, in words, from here.
_QUIET = logging.getLogger("hil.paramiko")
_QUIET.propagate = False
_QUIET.setLevel(logging.CRITICAL)


def log_in(board: str, hops: list[Hop], timeout: float, silence: float) -> list[paramiko.Transport]:
    """One transport for each hop. The last is the board's."""
    deadline = time.monotonic() + timeout
    transports: list[paramiko.Transport] = []
    try:
        for count, hop in enumerate(hops, 1):
            # Labs reuse addresses behind different jump hosts.
            name = "/".join(step.host if step.port == 22 else f"[{step.host}]:{step.port}" for step in hops[:count])
            policy = HostKeyPolicy(board, name, hop.host_key)
            dial = partial(_dial, board, hop, transports[-1] if transports else None, silence)
            transports.append(_handshake(board, hop, dial, policy, deadline))
            policy.check(transports[-1].get_remote_server_key())
            _authenticate(board, hop, transports[-1], deadline)
    except BaseException:
        for transport in reversed(transports):
            transport.close()
        raise
    return transports


def _dial(board: str, hop: Hop, through: paramiko.Transport | None, silence: float, timeout: float) -> Any:
    try:
        if through:
            return through.open_channel("direct-tcpip", (hop.host, hop.port), ("", 0), timeout=timeout)
        if hop.proxy_command:
            return paramiko.ProxyCommand(hop.proxy_command)
        connection = socket.create_connection((hop.host, hop.port), timeout)
    except (*SSH_ERRORS, UnicodeError) as error:
        raise LinkLost(
            f"cannot reach {hop}: {getattr(error, 'strerror', None) or error}",
            "check the board's power and network cable, and ssh.host and ssh.port",
            board=board,
        ) from error
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # paramiko retries a blocked send for ever
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(silence * 1000))
    return connection


def _handshake(
    board: str, hop: Hop, dial: Callable[[float], Any], policy: HostKeyPolicy, deadline: float
) -> paramiko.Transport:
    """Retries while the port accepts but says nothing: the board is booting, or has too many logins."""
    while (left := deadline - time.monotonic()) > 0:
        transport = paramiko.Transport(dial(left))
        transport.set_log_channel(_QUIET.name)
        transport.banner_timeout = transport.handshake_timeout = left  # type: ignore[attr-defined,unused-ignore]
        policy.prefer_known_type(transport)
        try:
            transport.start_client(timeout=left)
            transport.get_remote_server_key()
        except BaseException as error:
            transport.close()
            if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
                cause = f"{transport.remote_version} at {hop} is too old for paramiko {paramiko.__version__}: {error}"
                raise LabError(cause, _OLD_SERVER, board=board) from error
            if not isinstance(error, SSH_ERRORS):
                raise
            time.sleep(0.2)
        else:
            return transport
    raise LinkLost(
        f"{hop} accepts connections, but no SSH greeting came in time",
        "check that the board has booted and is not frozen, or raise connect_timeout",
        board=board,
    )


def _authenticate(board: str, hop: Hop, transport: paramiko.Transport, deadline: float) -> None:
    version = re.search(r"dropbear_(\d+\.\d+)", transport.remote_version)
    lacks_sha2 = bool(version and float(version[1]) < 2020.79)
    if lacks_sha2:
        transport.disabled_algorithms = {"pubkeys": ["rsa-sha2-512", "rsa-sha2-256"]}
    tried = []
    with closing(_ways_in(board, hop, transport)) as ways:  # type: ignore[type-var]
        for description, attempt in ways:
            transport.auth_timeout = max(deadline - time.monotonic(), 0.1)
            tried.append(description)
            with suppress(*SSH_ERRORS):
                attempt()
            if transport.is_authenticated():
                return
            if time.monotonic() > deadline or (len(tried) == 1 and not transport.is_active()):
                raise LinkLost(f"{hop} fell silent during the login", "check the board", board=board)
    remedy = "check ssh.user, and ssh.password or ssh.key"
    if lacks_sha2:
        remedy += f". {transport.remote_version} takes RSA keys only from paramiko 4: {_OLD_SERVER}"
    raise LabError(f"{hop} refused the login of {hop.user} (tried: {', '.join(tried)})", remedy, board=board)


def _ways_in(board: str, hop: Hop, transport: paramiko.Transport) -> Iterator[tuple[str, Callable[[], object]]]:
    with_key = partial(transport.auth_publickey, hop.user)
    if hop.key:
        yield f"key {hop.key}", partial(with_key, _named_key(board, hop))
    if hop.password:
        yield "the password", partial(transport.auth_password, hop.user, hop.password)
    yield "no password", partial(transport.auth_none, hop.user)
    if hop.key:
        return
    with suppress(paramiko.SSHException), closing(paramiko.Agent()) as agent:
        for key in agent.get_keys():
            yield f"agent key {key.fingerprint}", partial(with_key, key)
    for path in hop.identities:
        with suppress(*_KEY_ERRORS):
            yield f"key {path}", partial(with_key, paramiko.PKey.from_path(path))
    if not hop.password:
        yield "an empty password", partial(transport.auth_password, hop.user, "")


def _named_key(board: str, hop: Hop) -> paramiko.PKey:
    for passphrase in (None, hop.password.encode()):
        with suppress(*_KEY_ERRORS):
            return paramiko.PKey.from_path(str(hop.key), passphrase)  # type: ignore[arg-type]  # it needs bytes
    raise ConfigError(
        f"cannot read a private key from {hop.key}",
        "name the private file, not the .pub; for an encrypted key, give its passphrase as ssh.password",
        board=board,
    )
