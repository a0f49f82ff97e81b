"""The shim's two buffers: one for a line that is not complete, and one for unsent bytes."""

import contextlib
import os
import sys

from mcpd.protocol.framing import EDGE

TYPE_CHECKING = False  # Importing typing would make the start a tenth slower.
if TYPE_CHECKING:
    import mmap

Lines = bytes | memoryview  # These are whole lines, each with its newline.

_INITIAL_SIZE = 16 << 20  # This is address space. Only the pages in use take memory.
_NEWLINE = ord("\n")


class OutputBuffer:
    """This writes to a non-blocking descriptor, and keeps what could not be written yet."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.unsent: bytes | memoryview = b""

    def send(self, data: bytes | memoryview) -> None:
        self.unsent = b"".join((self.unsent, data)) if self.unsent else data
        self.flush()

    def flush(self) -> None:
        try:
            written = os.write(self.descriptor, self.unsent)
        except BlockingIOError:
            return
        except OSError:  # The shim's loop will see that the other end has gone.
            written = len(self.unsent)
        self.unsent = memoryview(self.unsent)[written:] if written < len(self.unsent) else b""


class LineBuffer:
    """This holds back the last line of a stream until that line is complete.

    Unlike `LineSplitter`, it does not separate lines, because the shim only passes them on. That
    makes it four times as fast for a small message, and ten times for one of 8 MiB.
    """

    def __init__(self, limit: int = sys.maxsize) -> None:
        self._limit = limit
        self._pages: mmap.mmap | None = None

    def feed(self, chunk: bytes) -> list[Lines]:
        """Return what is complete now.

        A memoryview is always a single line. If that line is over the limit, its middle is missing.
        """
        if self._pages is None and chunk[-1] == _NEWLINE:
            return [chunk]
        complete: list[Lines] = []
        start = 0
        end = chunk.rfind(b"\n") + 1
        if self._pages is not None and end:
            start = chunk.find(b"\n") + 1
            complete.append(self._append(chunk[:start]))
            self._pages = None
        if start < end:
            complete.append(chunk[start:end])
        if end < len(chunk):
            self._append(chunk[end:])
        return complete

    def _append(self, piece: bytes) -> memoryview:
        """Return the line so far."""
        if self._pages is None:
            self._pages = _huge_pages()
        pages = self._pages
        if pages.tell() > self._limit + EDGE:  # The end is kept, since it may hold the id.
            pages.move(self._limit, pages.tell() - EDGE, EDGE)
            pages.seek(self._limit + EDGE)
        if pages.tell() + len(piece) > len(pages):
            pages.resize(2 * len(pages))
        pages.write(piece)
        return memoryview(pages)[: pages.tell()]


def _huge_pages() -> "mmap.mmap":
    """With small pages, page faults would take most of the time that a large message needs."""
    import mmap

    pages = mmap.mmap(-1, _INITIAL_SIZE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages
