"""This module splits bytes into lines, each of which is one message.

`mcpd connect` imports it at every start, so it must import nothing slow.

A `connect` that runs through an upgrade keeps the old version of this module, and may import the
new mcpd/ledger.py later. So nothing that the ledger imports may need a new name from here.
"""

import io
import json
import re

MAX_CLIENT_MESSAGE = 64 << 20
TOO_LARGE = f"the message is over mcpd's limit of {MAX_CLIENT_MESSAGE >> 20} MiB"
EDGE = 1024  # The id of an unparsable line is looked for in this many bytes at each end.

_ID = rb'"id"\s*:\s*(-?(?:0|[1-9]\d{0,18})(?![\d.eE])|"[ !#-\[\]-~]{0,200}")'
_ID_FIRST = rb'\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*,)*\s*' + _ID
_ID_LAST = _ID + rb'(?:\s*,\s*"jsonrpc"\s*:\s*"2.0")?\s*\}\s*$'


class Oversized(bytes):
    """These are the two ends of a line that was too long. A NUL between them prevents parsing."""


class LineSplitter:
    """A splitter takes linear time, and holds little more than `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._line = io.BytesIO()  # It grows in place, and returns its bytes without a copy.
        self.unfinished = 0  # This is the length of the last line, including discarded bytes.

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that `chunk` completes, without their newlines."""
        is_middle = self.unfinished and chunk.find(b"\n") < 0  # `find` is 15 times as fast.
        lines = [chunk] if is_middle else chunk.split(b"\n")
        rest = lines.pop()
        if len(chunk) > self.limit:
            lines = [self._finish(line) for line in lines]
        elif self.unfinished and lines:
            lines[0] = self._finish(lines[0])
        if rest:
            self._extend(rest)
        return lines

    def _extend(self, piece: bytes) -> None:
        self.unfinished += self._line.write(piece)
        if self.unfinished > self.limit:
            held = self._line.getvalue()
            self._line = io.BytesIO()
            self._line.writelines((held[:EDGE], held[-EDGE:]))

    def _finish(self, end: bytes) -> bytes:
        self._extend(end)
        line = self._line.getvalue()
        self._line = io.BytesIO()
        overflowed = self.unfinished > self.limit
        self.unfinished = 0
        return Oversized(line[:EDGE] + b"\0" + line[-EDGE:]) if overflowed else line


def guess_id(line: bytes | memoryview) -> int | str | None:
    """Look for an id at both ends of an unparsable line, so that its request can be answered."""
    found = re.match(_ID_FIRST, line[:EDGE]) or re.search(_ID_LAST, line[-EDGE:])
    ident: int | str | None = json.loads(found[1]) if found else None
    return ident
