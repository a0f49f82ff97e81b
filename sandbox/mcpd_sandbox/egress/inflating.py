"""This module decompresses a gzip or deflate body as it arrives. It does no I/O."""

import zlib
from collections.abc import Iterator

from mcpd_sandbox.egress.outbound import BlockedError
from mcpd_sandbox.egress.streams import CHUNK

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_FLUSH = b"\0\0\xff\xff"  # A sender ends a message with this empty block.


class Inflater:
    """It yields pieces of one size, and a shorter one only where the host flushed or finished.

    Other sizes would leak a secret: how much a packet expands to depends on how well a server's
    guess compresses beside the secret.
    """

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._piece = bytearray()
        self._last = b""
        self.is_mid_member = False

    @property
    def is_flushed(self) -> bool:
        return self._last == _FLUSH or not self.is_mid_member

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Raises BlockedError."""
        self._last = (self._last + data)[-len(_FLUSH) :]
        is_full = False
        while data or (is_full and self.is_mid_member):
            try:
                self._piece += self._zlib.decompress(data, CHUNK - len(self._piece))
            except zlib.error:
                raise BlockedError("its compressed reply is damaged") from None
            data = self._zlib.unconsumed_tail
            self.is_mid_member = not self._zlib.eof
            if self._zlib.eof:  # A gzip body may have several members.
                data = self._zlib.unused_data
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            is_full = len(self._piece) == CHUNK
            if is_full:
                yield self._take()
        if self.is_flushed:
            yield self._take()

    def _take(self) -> bytes:
        piece = bytes(self._piece)
        self._piece = bytearray()
        return piece
