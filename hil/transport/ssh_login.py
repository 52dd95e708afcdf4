"""Reach a board's SSH server and log in."""

import logging
import re
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import paramiko
from paramiko.common import OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

from hil.errors import LabError, LinkLost
from hil.text import last_lines
from hil.transport.host_keys import HostKeyPolicy
from hil.transport.refusals import refusal
from hil.transport.ssh_keys import Dialogue, ways_to_log_in
from hil.transport.ssh_proxy import Proxy
from hil.transport.ssh_route import Hop

SSH_ERRORS = (paramiko.SSHException, OSError, EOFError)
_OLD_SERVER = (
    "give the board an ECDSA host key (dropbearkey -t ecdsa) and use a password or an ECDSA key; "
    "or use --via serial; or pip install 'paramiko>=4,<5'"
)

# paramiko logs a traceback for every failed attempt; each is reported once, in words, from here.
_QUIET = logging.getLogger("hil.paramiko")
_QUIET.propagate = False
_QUIET.setLevel(logging.CRITICAL)


def log_in(
    board: str, hops: list[Hop], timeout: float, silence: float, *, is_reflashed: bool
) -> list[paramiko.Transport]:
    """One transport for each hop. The last is the board's, which may have a new host key if it `is_reflashed`."""
    deadline = time.monotonic() + timeout
    transports: list[paramiko.Transport] = []
    try:
        for count, hop in enumerate(hops, 1):
            # Labs reuse addresses behind different jump hosts.
            name = "/".join(step.host if step.port == 22 else f"[{step.host}]:{step.port}" for step in hops[:count])
            policy = HostKeyPolicy(board, name, hop.host_key)
            is_a_jump_host = count < len(hops)
            through = transports[-1] if transports else None
            dial = partial(_dial, board, hop, through, silence, is_a_jump_host=is_a_jump_host)
            transports.append(_handshake(board, hop, dial, policy, deadline))
            policy.check(transports[-1].get_remote_server_key(), may_be_new=is_reflashed and not is_a_jump_host)
            _authenticate(board, hop, transports[-1], deadline, is_a_jump_host=is_a_jump_host)
    except BaseException:
        for transport in reversed(transports):
            transport.close()
        raise
    return transports


def _dial(
    board: str, hop: Hop, through: paramiko.Transport | None, silence: float, timeout: float, *, is_a_jump_host: bool
) -> Any:
    target, remedy = str(hop), "check the board's power and network cable, and ssh.host and ssh.port"
    if is_a_jump_host:
        target, remedy = f"the jump host {hop}", "check that host, and ssh.jump or ProxyJump"
    try:
        if through:
            return through.open_channel("direct-tcpip", (hop.host, hop.port), ("", 0), timeout=timeout)
        if hop.proxy_command:
            return Proxy(hop.proxy_command)
        connection = socket.create_connection((hop.host, hop.port), timeout)
    except paramiko.ChannelException as error:
        cause = f"the jump host cannot reach {target}: {error.text}"
        if error.code == OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
            raise LabError(cause, "allow TCP forwarding on the jump host", board=board) from error
        raise LinkLost(cause, remedy, board=board) from error
    except (*SSH_ERRORS, UnicodeError) as error:
        cause = f"cannot reach {target}: {getattr(error, 'strerror', None) or error}"
        raise LinkLost(cause, remedy, board=board) from error
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # paramiko retries a blocked send for ever
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(silence * 1000))
    return connection


def _handshake(
    board: str, hop: Hop, dial: Callable[[float], Any], policy: HostKeyPolicy, deadline: float
) -> paramiko.Transport:
    """Retries while the port accepts but says nothing: the board is booting, or has too many logins."""
    while (left := deadline - time.monotonic()) > 0:
        transport = paramiko.Transport(connection := dial(left))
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
            if isinstance(connection, Proxy) and (complaint := connection.complaint()):
                cause = f"the ProxyCommand for {hop} has ended:\n{last_lines(complaint, 4)}"
                raise LinkLost(cause, "check the board, and that command in ~/.ssh/config", board=board) from error
            time.sleep(0.2)
        else:
            return transport
    raise LinkLost(
        f"{hop} accepts connections, but no SSH greeting came in time",
        "check that the board has booted and is not frozen, or raise connect_timeout",
        board=board,
    )


def _authenticate(
    board: str, hop: Hop, transport: paramiko.Transport, deadline: float, *, is_a_jump_host: bool
) -> None:
    version = re.search(r"dropbear_(\d+\.\d+)", transport.remote_version)
    lacks_sha2 = bool(version and float(version[1]) < 2020.79)
    if lacks_sha2:
        transport.disabled_algorithms = {"pubkeys": ["rsa-sha2-512", "rsa-sha2-256"]}
    tried, dialogue = [], Dialogue(hop.password)
    with closing(ways_to_log_in(board, hop, transport, dialogue)) as ways:
        for description, attempt in ways:
            transport.auth_timeout = max(deadline - time.monotonic(), 0.1)
            tried.append(description)
            with suppress(*SSH_ERRORS):
                attempt()
            if transport.is_authenticated():
                return
            if time.monotonic() > deadline or (len(tried) == 1 and not transport.is_active()):
                remedy = "check the board; if its logins are slow, raise connect_timeout"
                raise LinkLost(f"{hop} fell silent during the login", remedy, board=board)
    said = "\n".join([(transport.get_banner() or b"").decode(errors="replace"), *dialogue.unanswered]).strip()
    cause = f"{hop} refused the login of {hop.user} (tried: {', '.join(tried)})"
    remedy = "check ssh.user, and ssh.password or ssh.key"
    if is_a_jump_host:
        remedy = "give that jump host a User and an IdentityFile in ~/.ssh/config; it gets no password"
    elif not transport.is_active() and sum("agent key" in each for each in tried) > 2:
        remedy = "it hung up, maybe after too many of the agent's keys: set ssh.key, or IdentitiesOnly"
    if lacks_sha2:
        remedy += f". {transport.remote_version} takes RSA keys only from paramiko 4: {_OLD_SERVER}"
    raise refusal(board, f"{cause}. It said:\n{last_lines(said)}" if said else cause, remedy)
