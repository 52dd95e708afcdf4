"""Ed25519 keys, as ssh-keygen or openssl writes them."""

import base64
import hashlib
import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from hil.errors import ConfigError

PASSPHRASE = "HIL_KEY_PASSPHRASE"
_MAKE_ONE = "make a pair with `ssh-keygen -t ed25519 -f KEY`"


def read_private_key(path: Path) -> Ed25519PrivateKey:
    data, passphrase = path.read_bytes(), os.environb.get(PASSPHRASE.encode()) or None
    load = serialization.load_ssh_private_key if b"OPENSSH" in data else serialization.load_pem_private_key
    try:
        if isinstance(key := load(data, passphrase), Ed25519PrivateKey):
            return key
    except ValueError, TypeError, UnsupportedAlgorithm:
        pass
    raise ConfigError(
        f"cannot read a private Ed25519 key from {path}", f"{_MAKE_ONE}; put a passphrase in {PASSPHRASE}"
    )


def read_public_key(path: Path) -> Ed25519PublicKey:
    data = path.read_bytes()
    load = serialization.load_pem_public_key if b"-----BEGIN" in data else serialization.load_ssh_public_key
    try:
        if isinstance(key := load(data), Ed25519PublicKey):
            return key
    except ValueError, UnsupportedAlgorithm:
        pass
    raise ConfigError(f"cannot read a public Ed25519 key from {path}", "name the signer's .pub file")


def fingerprint(key: Ed25519PublicKey) -> str:
    """As `ssh-keygen -l` shows it."""
    blob = base64.b64decode(
        key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).split()[1]
    )
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")
