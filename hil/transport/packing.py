"""Compression on a console. Messages are much alike, so each one may refer to those before it, as in hil/c/hub.c."""

import zlib

HISTORY = 8192
"""How many of the bytes that went the same way, compressed, both ends remember."""
_RAW_DEFLATE = -15


class Packing:
    """For one direction."""

    def __init__(self) -> None:
        self._history = b""

    def pack(self, data: bytes) -> bytes:
        packer = zlib.compressobj(9, wbits=_RAW_DEFLATE, zdict=self._history)
        self._remember(data)
        return packer.compress(data) + packer.flush()

    def unpack(self, packed: bytes) -> bytes:
        self._remember(data := zlib.decompressobj(_RAW_DEFLATE, zdict=self._history).decompress(packed))
        return data

    def _remember(self, data: bytes) -> None:
        self._history = (self._history + data)[-HISTORY:]
