"""The zip file: its manifest, and the signature over that. Nothing is ever unpacked to disk."""

import hashlib
import json
import struct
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
_LOCAL_HEADER, _DIRECTORY_ENTRY_SIZE, _END_RECORD_SIZE = struct.Struct("<I5H3I2H"), 46, 22  # of the ZIP format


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


def _check_layout(raw: bytes, entries: list[zipfile.ZipInfo]) -> None:
    """Every byte must belong to a listed file. Other programs would unpack what zipfile passes over."""
    stray = Refused("it holds data besides the files that it lists", "get the package as `hil certify` wrote it")
    at = directory_size = 0
    for entry in entries:
        name = entry.orig_filename.encode()
        *_, flags, method, _, _, crc, packed, size, name_size, extra_size = _LOCAL_HEADER.unpack_from(raw, at)
        local = (at, flags, method, crc, packed, size, name_size, extra_size, b"", b"")
        listed = (entry.header_offset, entry.flag_bits, entry.compress_type, entry.CRC, entry.compress_size)
        if local != (*listed, entry.file_size, len(name), 0, entry.extra, entry.comment):
            raise stray
        at += _LOCAL_HEADER.size + name_size + packed
        if not (_is_one_stream(raw[at - packed : at], size) if method == zipfile.ZIP_DEFLATED else packed == size):
            raise stray
        directory_size += _DIRECTORY_ENTRY_SIZE + name_size
    if len(raw) != at + directory_size + _END_RECORD_SIZE or raw[-6:] != struct.pack("<IH", at, 0):
        raise stray


def _is_one_stream(packed: bytes, size: int) -> bool:
    stream = zlib.decompressobj(wbits=-15)
    while size >= 0 and (piece := stream.decompress(packed, 2**20)):
        packed, size = stream.unconsumed_tail, size - len(piece)
    return stream.eof and size == 0 and not stream.unused_data


@contextmanager
def open_package(path: Path, trusted: Ed25519PublicKey | None = None) -> Iterator[Package]:
    try:
        if path.stat().st_size > MAX_ARCHIVE:
            raise Refused(f"it is larger than {MAX_ARCHIVE // 2**20} MiB")
        with zipfile.ZipFile(path) as archive:
            package = Package(archive, trusted)
            _check_layout(path.read_bytes(), archive.infolist())
            yield package
    except Refused as refusal:
        raise Refused(f"{path} is refused: {refusal.cause}", refusal.remedy) from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
    ) as damage:
        cause = str(damage).partition("\n")[0]
        raise Refused(f"{path} is refused: it is damaged, or no package of this hil's ({cause})") from None
