"""The zip file: its manifest, and the signature over that. Nothing is ever unpacked to disk."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from hil.certificate.signing import fingerprint
from hil.certificate.verdict import Refused
from hil.storage import replacing

MANIFEST, SIGNATURE, CLAIM = "manifest.json", "manifest.sig", "certificate.json"
MAX_ARCHIVE, MAX_CONTENT, MAX_JSON, MAX_FILES = 64 * 2**20, 512 * 2**20, 32 * 2**20, 1000


def write_package(path: Path, files: Mapping[str, bytes], key: Ed25519PrivateKey | None) -> None:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
    sealed = {MANIFEST: json.dumps({"format": 1, "sha256": hashes}, indent=1).encode()}
    if key:
        signed = {
            "public_key": key.public_key().public_bytes_raw().hex(),
            "signature": key.sign(sealed[MANIFEST]).hex(),
        }
        sealed[SIGNATURE] = json.dumps(signed, indent=1).encode()
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {**files, **sealed}.items():
            archive.writestr(name, content)


class Package:
    """Checked against its manifest and signature as it is opened."""

    def __init__(self, archive: zipfile.ZipFile, trusted: Ed25519PublicKey | None) -> None:
        self._archive, entries = archive, archive.infolist()
        if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > MAX_CONTENT:
            raise Refused(f"it holds more than {MAX_FILES} files or {MAX_CONTENT // 2**20} MiB")
        # Only DEFLATE is read in bounded steps.
        if any(
            entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1
            for entry in entries
        ):
            raise Refused("it is encrypted, or compressed in a way that hil does not use")
        self.names = archive.namelist()
        if repeated := [name for name in self.names if self.names.count(name) > 1]:
            raise Refused(f"the file {repeated[0]} is repeated")
        self.signer = self._check_signature(trusted)
        listed = json.loads(self.read(MANIFEST))["sha256"]
        for name in sorted({*listed, *self.names} - {MANIFEST, SIGNATURE}):
            if name not in listed or name not in self.names:
                raise Refused(f"the file {name} {'is missing' if name in listed else 'was added'}")
            with archive.open(name) as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != listed[name]:  # type: ignore[call-overload]
                    raise Refused(f"the file {name} was changed")

    def read(self, name: str, most: int = MAX_JSON) -> bytes:
        if name not in self.names:
            raise Refused(f"the file {name} is missing")
        with self._archive.open(name) as file:
            if len(content := file.read(most + 1)) > most:
                raise Refused(f"the file {name} is larger than {most // 2**20} MiB")
        return content

    def _check_signature(self, trusted: Ed25519PublicKey | None) -> str | None:
        if SIGNATURE not in self.names:
            if trusted:
                raise Refused("it is not signed")
            return None
        signed = json.loads(self.read(SIGNATURE))
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed["public_key"]))
        if trusted and key != trusted:
            raise Refused(f"it is signed by {fingerprint(key)}, not by {fingerprint(trusted)}")
        try:
            key.verify(bytes.fromhex(signed["signature"]), self.read(MANIFEST))
        except InvalidSignature:
            raise Refused("the manifest was changed after it was signed") from None
        return fingerprint(key)


@contextmanager
def open_package(path: Path, trusted: Ed25519PublicKey | None = None) -> Iterator[Package]:
    try:
        if path.stat().st_size > MAX_ARCHIVE:
            raise Refused(f"it is larger than {MAX_ARCHIVE // 2**20} MiB")
        with zipfile.ZipFile(path) as archive:
            yield Package(archive, trusted)
    except Refused as refusal:
        raise Refused(f"{path} is refused: {refusal.cause}", refusal.remedy) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError, RuntimeError) as damage:
        cause = str(damage).partition("\n")[0]
        raise Refused(f"{path} is refused: it is damaged, or no package of this hil's ({cause})") from None
