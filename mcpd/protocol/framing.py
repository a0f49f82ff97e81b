"""One message a line, however the bytes arrive. The shim imports this."""

import io
import json
import re

MAX_CLIENT_MESSAGE = 64 << 20
TOO_LARGE = f"the message is over mcpd's limit of {MAX_CLIENT_MESSAGE >> 20} MiB"
EDGE = 1024  # bytes at each end of a line in which its id is looked for

_ID = rb'"id"\s*:\s*(-?(?:0|[1-9]\d{0,18})(?![\d.eE])|"[ !#-\[\]-~]{0,200}")'
_ID_FIRST = rb'\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*,)*\s*' + _ID
_ID_LAST = _ID + rb'(?:\s*,\s*"jsonrpc"\s*:\s*"2.0")?\s*\}\s*$'


class Oversized(bytes):
    """The two ends of a line that was over the limit. A NUL between them keeps it from parsing."""


class LineSplitter:
    """Time is linear in the input, and little more than `limit` bytes are ever held."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._line = io.BytesIO()  # grows in place, and hands its bytes over without a copy
        self.unfinished = 0  # the length of the last line so far, counting what was thrown away

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes, without their newlines."""
        is_middle = self.unfinished and chunk.find(b"\n") < 0  # finding is 15 times as fast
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
            held, self._line = self._line.getvalue(), io.BytesIO()
            self._line.writelines((held[:EDGE], held[-EDGE:]))

    def _finish(self, end: bytes) -> bytes:
        self._extend(end)
        line, self._line = self._line.getvalue(), io.BytesIO()
        overflowed, self.unfinished = self.unfinished > self.limit, 0
        return Oversized(line[:EDGE] + b"\0" + line[-EDGE:]) if overflowed else line


def guess_id(line: bytes | memoryview) -> int | str | None:
    """The id at either end of a line that cannot be parsed, so that its request can be answered."""
    found = re.match(_ID_FIRST, line[:EDGE]) or re.search(_ID_LAST, line[-EDGE:])
    ident: int | str | None = json.loads(found[1]) if found else None
    return ident
