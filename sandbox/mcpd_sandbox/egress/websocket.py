"""This module removes secrets from a host's WebSocket messages (RFC 6455). It does no I/O."""

import struct

from mcpd_sandbox.egress.outbound import BlockedError
from mcpd_sandbox.egress.scrubbing import ScrubbedStream, Scrubber

# These bits are in a frame's first byte.
_FINAL = 0x80
_EXTENSIONS = 0x70
_CONTROL = 0x08
# This bit is in its second byte.
_MASKED = 0x80
_LENGTH_BYTES = {126: 2, 127: 8}
_MAX_FRAME = 1 << 20  # A longer frame is passed on as several.


class ScrubbedFrames:
    """A message's last frame is passed on as soon as it is whole, with all that was held back."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._messages = ScrubbedStream(scrubber)
        self._unread = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Raises BlockedError."""
        self._unread += data
        return b"".join(iter(self._next_frame, b""))

    def _next_frame(self) -> bytes:
        unread = self._unread
        if len(unread) < 2:
            return b""
        kind, length = unread[:2]
        if kind & _EXTENSIONS or length & _MASKED:
            raise BlockedError("its WebSocket has an encoding that cannot be searched for secrets")
        start = 2 + _LENGTH_BYTES.get(length, 0)
        if start > 2:
            length = int.from_bytes(unread[2:start])
        end = start + min(length, _MAX_FRAME)
        if len(unread) < end:
            return b""
        payload = bytes(unread[start:end])
        if length > _MAX_FRAME:
            unread[:end] = _head(kind & _FINAL, length - _MAX_FRAME)
            kind &= ~_FINAL
        else:
            del unread[:end]
        clean = self._scrubbed(kind, payload)
        return _head(kind, len(clean)) + clean

    def _scrubbed(self, kind: int, payload: bytes) -> bytes:
        if kind & _CONTROL:  # A control frame may come between the frames of a message.
            return self._scrubber.scrub(payload)
        clean = self._messages.feed(payload)
        return clean + self._messages.release() if kind & _FINAL else clean


def _head(kind: int, length: int) -> bytes:
    if length < 126:
        return struct.pack("!BB", kind, length)
    if length < 1 << 16:
        return struct.pack("!BBH", kind, 126, length)
    return struct.pack("!BBQ", kind, 127, length)
