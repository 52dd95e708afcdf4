"""Uploads and downloads through the hub's helper. Requests are pipelined, so a slow link costs few trips."""

import errno
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import xxhash

from hil.board.base import Source
from hil.board.hub import HELPER, Hub
from hil.board.transfer import Progress, cannot_fetch, cannot_store, chunks, mode_of, size_of, time_to_read
from hil.errors import LabError, LinkLost
from hil.storage import replacing
from hil.transport.wire import Message, encode

REPLY, STAT, SUM, CREATE, DATA, COMMIT, FETCH, PAUSE = range(8)
_FILES_AT_ONCE = 1000
_CHUNK_TIMEOUT = 600  # enough at 1200 baud; a silent board is noticed long before


class Helper:
    """A child of the hub for work that blocks. See hil/c/helper.c."""

    def __init__(self, hub: Hub) -> None:
        self._board, self._pipe = hub.board, hub.pipe
        self._job = hub.start(HELPER, "", len, len)
        self._unsent = bytearray()
        self._remote_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._job.sinks = (len, len, len)
        with suppress(LinkLost):
            self._job.signal("TERM")  # it removes an unfinished file as it goes

    def pause(self, group: int, seconds: float) -> float:
        self._request(PAUSE, (group, round(seconds * 1e6)))
        return self._receive(seconds + 60)[1][1] / 1e6

    def upload(self, files: Sequence[tuple[Source, str]]) -> int:
        changed = self._changed(files, with_modes=True)
        awaited: deque[tuple[str, int, int]] = deque()  # a reply each: path, file size, bytes it confirms
        in_flight = 0
        with Progress(f"{self._board}: sending", sum(size_of(source) for source, _ in changed)) as progress:
            for source, path in changed:
                size, digest = size_of(source), xxhash.xxh64()
                self._request(CREATE, (size,), path)
                for chunk in chunks(source, self._pipe.chunk):
                    digest.update(chunk)
                    self._request(DATA, (), chunk)
                    awaited.append((path, size, len(chunk)))
                    in_flight += len(chunk)
                    while in_flight > self._pipe.window * self._pipe.chunk or len(awaited) > _FILES_AT_ONCE:
                        in_flight -= self._confirm(*awaited.popleft(), progress)
                self._request(COMMIT, (digest.intdigest(), mode_of(source)))
                awaited.append((path, size, 0))
            while awaited:
                self._confirm(*awaited.popleft(), progress)
        return len(changed)

    def download(self, files: Sequence[tuple[Path, str]]) -> int:
        changed = self._changed(files, with_modes=False)
        with Progress(f"{self._board}: fetching", self._remote_bytes) as progress:
            for start in range(0, len(changed), _FILES_AT_ONCE):
                for _, path in (batch := changed[start : start + _FILES_AT_ONCE]):
                    self._request(FETCH, (self._pipe.chunk,), path)
                for local, path in batch:
                    assert isinstance(local, Path)
                    self._save(path, local, progress)
        return len(changed)

    def size(self, path: str) -> int | None:
        """None for a folder."""
        self._request(STAT, (), path)
        _, (error, size, _), text = self._receive(60)
        if error not in (0, errno.EISDIR):
            raise cannot_fetch(self._board, path, text.decode(errors="replace"))
        return None if error else size

    def checksum(self, path: str) -> int:
        self._request(SUM, (size := self.size(path) or 0,), path)
        _, (error, digest, _), text = self._receive(time_to_read(size))
        if error:
            raise cannot_fetch(self._board, path, text.decode(errors="replace"))
        return digest

    def _changed(self, files: Sequence[tuple[Source, str]], *, with_modes: bool) -> list[tuple[Source, str]]:
        changed, self._remote_bytes = [], 0
        for start in range(0, len(files), _FILES_AT_ONCE):
            batch = files[start : start + _FILES_AT_ONCE]
            sizes = [size_of(local) if isinstance(local, bytes) or local.is_file() else 2**63 for local, _ in batch]
            for (_, path), size in zip(batch, sizes, strict=True):
                self._request(STAT, (), path)
                self._request(SUM, (size,), path)
            for (local, path), size in zip(batch, sizes, strict=True):
                missing, remote_size, mode = self._receive(60)[1]
                # Both sides now read their copy, at the same time.
                alike = not missing and remote_size == size and not (with_modes and mode_of(local) & ~mode & 0o100)
                ours = _digest(local) if alike else None
                if self._receive(time_to_read(remote_size))[1][:2] != [0, ours]:
                    changed.append((local, path))
                    self._remote_bytes += remote_size
        return changed

    def _confirm(self, path: str, size: int, confirmed: int, progress: Progress) -> int:
        _, (error, free, _), text = self._receive(_CHUNK_TIMEOUT)
        if error:
            raise cannot_store(self._board, path, error, text.decode(errors="replace"), size, free)
        progress.advance(confirmed)
        return confirmed

    def _save(self, path: str, local: Path, progress: Progress) -> None:
        digest = xxhash.xxh64()
        with replacing(local) as partial, partial.open("wb") as file:
            while (message := self._receive(_CHUNK_TIMEOUT))[0] == DATA:
                digest.update(message[2])
                progress.advance(file.write(message[2]))
            _, (error, theirs, mode), text = message
            if error or theirs != digest.intdigest():
                raise cannot_fetch(self._board, path, text.decode(errors="replace") or "it was damaged on the way")
            partial.chmod(mode | 0o600)

    def _request(self, op: int, numbers: Sequence[int], blob: bytes | str = b"") -> None:
        self._unsent += encode(op, numbers, blob.encode(errors="surrogateescape") if isinstance(blob, str) else blob)
        if len(self._unsent) >= self._pipe.chunk:
            self._flush()

    def _flush(self) -> None:
        if self._unsent:
            self._job.send(bytes(self._unsent))
            self._unsent.clear()

    def _receive(self, timeout: float) -> Message:
        self._flush()
        if message := self._job.receive(timeout):
            return message
        raise LabError("a file operation on the board did not finish", "check its storage", board=self._board)


def _digest(source: Source) -> int:
    digest = xxhash.xxh64()
    for chunk in chunks(source, 2**18):
        digest.update(chunk)
    return digest.intdigest()
