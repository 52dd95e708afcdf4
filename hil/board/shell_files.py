"""Uploads and downloads with the board's own applets."""

import errno
import hashlib
import os
import posixpath
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from shlex import quote

from hil.board.base import Source
from hil.board.transfer import Progress, cannot_fetch, cannot_store, chunks, mode_of, size_of, time_to_read
from hil.errors import LabError
from hil.storage import replacing
from hil.transport.base import Completed
from hil.transport.marks import UNOWNED

_CHUNK = 32704
_NEXT_BYTE = bytes((byte + 1) % 256 for byte in range(256))
_ERRORS = {
    "Read-only": errno.EROFS,
    "Permission denied": errno.EACCES,
    "No space": errno.ENOSPC,
    "folder": errno.EISDIR,
}


def _hashed(name: str, data: Iterable[bytes]) -> str:
    digest = hashlib.new(name, usedforsecurity=False)
    for chunk in data:
        digest.update(chunk)
    return digest.hexdigest()


def _shifted_crc(data: Iterable[bytes]) -> str:
    """All files that end in their own CRC share one, so the bytes are changed first."""
    crc = 0
    for chunk in data:
        crc = zlib.crc32(chunk.translate(_NEXT_BYTE), crc)
    return f"{crc:08x}"


_CHECKSUMS: dict[str, Callable[[Iterable[bytes]], str]] = {
    "md5sum": partial(_hashed, "md5"),
    "sha1sum": partial(_hashed, "sha1"),
    "sha256sum": partial(_hashed, "sha256"),
    r"(tr '\0-\377' '\1-\377\0'|crc32)": _shifted_crc,
}


class ShellFiles:
    def __init__(self, board: str, execute: Callable[..., Completed], tag: str) -> None:
        self._board, self._execute, self._tag = board, execute, tag

    def upload(self, source: Source, path: str, *, packed: bool = False) -> bool:
        """`packed` sends it through gunzip."""
        digest, size, mode = self._local_sum(source), size_of(source), mode_of(source)
        if self._remote_sum(path, size, executable=bool(mode & 0o100)) == digest:
            return False
        folder = posixpath.dirname(path)
        if packed:
            source = zlib.compress(b"".join(chunks(source, _CHUNK)), 9, wbits=31)
        script = (
            f"p={quote(path)};t={quote(folder)}/.hil-part-{os.urandom(4).hex()}\n"
            f'if [ -d "$p" ];then echo it is a folder>&2;elif [ -e "$p" -a ! -f "$p" ];then echo it is a device>&2\n'
            f'elif mkdir -p {quote(folder or "/")}&&{"gunzip" if packed else "cat"}>"$t"\n'
            f'then set -- $( {self._tool}<"$t")\n'
            f'[ "$1" = {digest} ]&&chmod {mode:o} "$t"&&mv -f "$t" "$p"&&exit;fi\n'
            f'rm -f "$t";df -Pk {quote(folder or "/")};exit 1'
        )
        with Progress(f"{self._board}: sending", size_of(source)) as progress:
            done = self._execute(script, time_to_read(10 * size), self._tag, _counted(source, progress))
        if done.returncode == 0:
            return True
        text = done.stderr.strip().partition("\n")[0] or "it was damaged on the way"
        number = next((number for words, number in _ERRORS.items() if words in text), 0)
        free = done.stdout.split()[-3:-2]
        raise cannot_store(self._board, path, number, text, size, int(free[0]) * 1024 if number and free else 0)

    def download(self, path: str, local: Path) -> bool:
        if local.is_file() and self._remote_sum(path, size_of(local)) == self._local_sum(local):
            return False
        size = self._execute(f"wc -c <{quote(path)}", 3600, self._tag)
        if size.returncode:
            raise cannot_fetch(self._board, path, size.stderr.strip())
        # The sum is of the very bytes sent, so that a growing log or a /proc file is no mismatch.
        script = f"exec 3>&1;set -- $({{ tee /proc/self/fd/4 <{quote(path)} >&3;}} 4>&1|{self._tool});echo $1>&2"
        with replacing(local) as partial_file:
            with partial_file.open("wb") as file, Progress(f"{self._board}: fetching", int(size.stdout)) as progress:
                timeout = time_to_read(10 * int(size.stdout))
                done = self._execute(script, timeout, self._tag, stdout=lambda data: progress.advance(file.write(data)))
            if done.stderr.strip() != self._local_sum(partial_file):
                raise cannot_fetch(
                    self._board, path, done.stderr.strip().rpartition("\n")[0] or "it was damaged on the way"
                )
        return True

    def checksum(self, path: str) -> str:
        if not (digest := self._remote_sum(path, 2**34)):
            raise cannot_fetch(self._board, path, "No such file or directory")
        return f"{self._tool.removesuffix('sum') if self._tool.isalnum() else 'crc'}:{digest}"

    @cached_property
    def _tool(self) -> str:
        probes = "||".join(f"echo|{tool}" for tool in _CHECKSUMS)
        found = self._execute(f"exec 2>/dev/null;{probes}", 60, UNOWNED).stdout.split()[:1]
        for tool, checksum in _CHECKSUMS.items():
            if found == [checksum([b"\n"])]:
                return tool
        raise LabError(
            "cannot verify a transfer: the board has none of md5sum, sha1sum, sha256sum and crc32",
            "enable one in BusyBox",
            board=self._board,
        )

    def _local_sum(self, source: Source) -> str:
        return _CHECKSUMS[self._tool](chunks(source, 2**18))

    def _remote_sum(self, path: str, size: int, *, executable: bool = False) -> str:
        script = f'p={quote(path)};[ -{"x" if executable else "f"} "$p" ]&&{self._tool}<"$p"'
        return self._execute(script, time_to_read(size), self._tag).stdout.strip().partition(" ")[0]


def _counted(source: Source, progress: Progress) -> Iterator[bytes]:
    for chunk in chunks(source, _CHUNK):
        yield chunk
        progress.advance(len(chunk))
