"""The keys and passwords that a login offers, in order."""

import re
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


def ways_to_log_in(
    board: str, hop: Hop, transport: paramiko.Transport, dialogue: Dialogue
) -> Generator[Way, None, None]:
    def with_password() -> None:
        try:
            transport.auth_password(hop.user, hop.password, fallback=False)
        except paramiko.BadAuthenticationType as refusal:
            if "keyboard-interactive" in refusal.allowed_types:
                transport.auth_interactive(hop.user, dialogue)

    if hop.key:
        yield from _ways_with(hop.key, _named_key(board, hop), hop, transport)
    if hop.password:
        yield "the password", with_password
    yield "no password", partial(transport.auth_none, hop.user)
    if hop.key:
        return
    listed = _listed_keys(hop.identities)
    with suppress(paramiko.SSHException), closing(paramiko.Agent()) as agent:
        # A server hangs up after a few wrong keys, so those that the configuration names come first.
        for key in sorted(agent.get_keys(), key=lambda key: key.get_base64() not in listed):
            if key.get_base64() in listed or not hop.identities_only:
                yield f"agent key {key.fingerprint}", partial(transport.auth_publickey, hop.user, key)
    for path in hop.identities:
        with suppress(*_KEY_ERRORS):
            yield from _ways_with(path, paramiko.PKey.from_path(path), hop, transport)
    if not hop.password:
        yield "an empty password", with_password


def _ways_with(path: Path, key: paramiko.PKey, hop: Hop, transport: paramiko.Transport) -> Iterator[Way]:
    """With each certificate, and then plainly: dropbear, for one, knows no certificates."""
    attempt = partial(transport.auth_publickey, hop.user, key)
    if key.public_blob:  # paramiko has found one beside the key
        yield f"the certificate of key {path}", attempt
    for certificate in hop.certificates:
        with suppress(*_KEY_ERRORS):
            key.load_certificate(str(certificate))
            yield f"certificate {certificate}", attempt
    key.public_blob = None
    yield f"key {path}", attempt


def _listed_keys(identities: list[Path]) -> set[str]:
    """In base64. An IdentityFile may be a private key or a public one, and is often encrypted."""
    listed: set[str] = set()
    for path in identities:
        for public in (path, f"{path}.pub", f"{path}-cert.pub"):
            with suppress(OSError):
                listed.update(re.findall(r" (AAAA\S+)", Path(public).read_text(errors="replace")))
    return listed


def _named_key(board: str, hop: Hop) -> paramiko.PKey:
    for passphrase in (None, hop.password.encode()):
        with suppress(*_KEY_ERRORS):
            return paramiko.PKey.from_path(str(hop.key), passphrase)  # type: ignore[arg-type]  # it needs bytes
    raise ConfigError(
        f"cannot read a private key from {hop.key}",
        "name the private file, not the .pub; for an encrypted key, give its passphrase as ssh.password",
        board=board,
    )
