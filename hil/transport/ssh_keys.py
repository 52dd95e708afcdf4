"""The keys and passwords that a login offers, in order."""

import os
import re
import socket
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from hil.errors import ConfigError
from hil.transport.ssh_route import Hop

Way = tuple[str, Callable[[], object]]
"""Its description, and a function that tries it."""
Offer = Callable[[paramiko.PKey], None]

_AGENT_TIME = 3
_CHANGING_THE_ENVIRONMENT = threading.Lock()
_LIST_KEYS = b"\0\0\0\x01\x0b"  # SSH_AGENTC_REQUEST_IDENTITIES
_KEY_ERRORS = (
    *(paramiko.SSHException, OSError, EOFError, ValueError, TypeError),
    *(UnsupportedAlgorithm, paramiko.pkey.UnknownKeyType),
)


class Dialogue:
    """A keyboard-interactive login. Only the first question gets the password, so that none can change it."""

    def __init__(self, password: str) -> None:
        self._password, self._was_given = password, False
        self.unanswered: list[str] = []

    def __call__(self, title: str, instructions: str, questions: list[tuple[str, bool]]) -> list[str]:
        self.unanswered += [title, instructions]
        if len(questions) == 1 and not self._was_given:
            self._was_given = True
            return [self._password]
        self.unanswered += [question for question, _ in questions]
        return [""] * len(questions)


def ways_to_log_in(board: str, hop: Hop, transport: paramiko.Transport, dialogue: Dialogue) -> Generator[Way]:
    def with_password() -> None:
        try:
            transport.auth_password(hop.user, hop.password, fallback=False)
        except paramiko.BadAuthenticationType as refusal:
            if "keyboard-interactive" in refusal.allowed_types:
                transport.auth_interactive(hop.user, dialogue)

    def with_key(key: paramiko.PKey) -> None:
        # A server may want both, and then lists what is still to come.
        if {"password", "keyboard-interactive"} & set(transport.auth_publickey(hop.user, key)) and hop.password:
            with_password()

    if hop.key and (named := _read_key(hop.key, hop.password)):
        yield from _ways_with(f"key {hop.key}", named, hop, with_key)
    elif hop.key:
        yield from _ways_through_the_agent(board, hop, with_key)
    if hop.password:
        yield "the password", with_password
    yield "no password", partial(transport.auth_none, hop.user)
    if hop.key:
        return
    yield from _ways_through_the_agent(board, hop, with_key)
    for path in hop.identities:
        if key := _read_key(path, ""):
            yield from _ways_with(f"key {path}", key, hop, with_key)
        elif path.exists():
            yield f"not {path}, which is encrypted or not in OpenSSH's format", lambda: None
    if not hop.password:
        yield "an empty password", with_password


def _ways_through_the_agent(board: str, hop: Hop, offer: Offer) -> Iterator[Way]:
    """With `ssh.key`, which could not be read, just the agent's copy of that."""
    listed, has_offered = _listed_keys([hop.key] if hop.key else hop.identities), False
    if _agent_answers(hop.agent):
        with suppress(paramiko.SSHException), closing(_agent_at(hop.agent)) as agent:
            # A server hangs up after a few wrong keys, so those that the configuration names come first.
            for key in sorted(agent.get_keys(), key=lambda key: key.get_base64() not in listed):
                if key.get_base64() in listed or not (hop.identities_only or hop.key):
                    has_offered = True
                    yield from _ways_with(f"agent key {key.fingerprint}", key, hop, offer)
    if hop.key and not has_offered:
        raise ConfigError(
            f"cannot read a private key from {hop.key}",
            "name the private file, not the .pub; for an encrypted key, give its passphrase as ssh.password; "
            "convert a PKCS#8 key with `ssh-keygen -p -f FILE`",
            board=board,
        )


def _agent_at(path: str) -> paramiko.Agent:
    """paramiko takes the path only from the environment."""
    with _CHANGING_THE_ENVIRONMENT:
        before, os.environ["SSH_AUTH_SOCK"] = os.environ.get("SSH_AUTH_SOCK"), path
        try:
            return paramiko.Agent()
        finally:
            if before is None:
                del os.environ["SSH_AUTH_SOCK"]
            else:
                os.environ["SSH_AUTH_SOCK"] = before


def _agent_answers(path: str) -> bool:
    """paramiko would wait for ever for one that does not."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(_AGENT_TIME)
        agent.connect(path)
        agent.sendall(_LIST_KEYS)
        return bool(agent.recv(2**16))
    return False


def _ways_with(name: str, key: paramiko.PKey, hop: Hop, offer: Offer) -> Iterator[Way]:
    """With each certificate of this key, and then plainly: dropbear, for one, knows no certificates."""
    if key.public_blob:  # paramiko has found one beside the key
        yield f"the certificate of {name}", partial(offer, key)
    for certificate in hop.certificates:
        with suppress(*_KEY_ERRORS):
            key.load_certificate(str(certificate))
            if key.public_blob and key.asbytes()[-32:] in key.public_blob.key_blob:
                yield f"certificate {certificate}", partial(offer, key)
    key.public_blob = None
    yield name, partial(offer, key)


def _listed_keys(identities: list[Path]) -> set[str]:
    """In base64. An IdentityFile may be a private key or a public one, and is often encrypted."""
    listed: set[str] = set()
    for path in identities:
        for public in (path, f"{path}.pub", f"{path}-cert.pub"):
            with suppress(OSError):
                listed.update(re.findall(r" (AAAA\S+)", Path(public).read_text(errors="replace")))
    return listed


def _read_key(path: Path, password: str) -> paramiko.PKey | None:
    for passphrase in (None, password.encode()):
        with suppress(*_KEY_ERRORS):
            return paramiko.PKey.from_path(path, passphrase)  # type: ignore[arg-type]  # it needs bytes
    return None
