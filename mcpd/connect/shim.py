"""`mcpd connect`: a host's stdio, relayed to the daemon's socket.

It remembers what the host has set up and what it is waiting for. When the daemon goes, the open
requests get an error; when the host next speaks, a new daemon is started and brought up to date.
"""

import contextlib
import json
import os
import select
import socket
import sys

from mcpd.base import address
from mcpd.protocol.framing import EDGE, MAX_CLIENT_MESSAGE, TOO_LARGE, guess_id

TYPE_CHECKING = False  # importing typing would add a tenth to the start
if TYPE_CHECKING:
    import mmap
    from typing import Any, NoReturn

    from mcpd.ledger import Ledger

_STDIN, _STDOUT = 0, 1
_CHUNK = 1 << 16
_FIRST_SPOOL = 16 << 20  # of address space
_SHORT_LINE = 1 << 20  # not worth the huge page that a view of it would keep
_NEWLINE = ord("\n")
_FIRST_READING = 256 << 10  # bytes of traffic that are worth loading the ledger for
_LATER_READINGS = 6000  # few enough that reading them holds no call up
_RETRY = 1000  # milliseconds between looks for a new daemon, while the host has subscriptions
_OPTIONS = {"--home": "home", "--profile": "profile", "--workspace": "workspace"}
_LOST = "the daemon stopped during this request. It may have taken effect, and was not repeated."


def parse_plainly(words: list[str]) -> dict[str, str | None] | None:
    """The options of a well-formed `connect` command line, or None for anything else."""
    options: dict[str, str | None] = dict.fromkeys(["unit", *_OPTIONS.values()])
    plain, rest = [], iter(words)
    for word in rest:
        if word in _OPTIONS and (value := next(rest, None)):
            options[_OPTIONS[word]] = value
        elif word.startswith("-"):
            return None
        else:
            plain.append(word)
    if plain[:1] != ["connect"] or len(plain) + bool(options["profile"]) > 2:
        return None
    return options | {"unit": plain[1] if plain[1:] else None}


def whereabouts(workspace: str | None) -> dict[str, str | None]:
    """What is known here of the host's project, for the daemon to choose from."""
    cwd = None
    with contextlib.suppress(OSError):  # it may have been deleted
        cwd = os.getcwd()
    folders = os.environ.get("WORKSPACE_FOLDER_PATHS", "").split(",")
    return {
        "workspace": workspace and os.path.abspath(os.path.expanduser(workspace)),
        "project": os.environ.get("CLAUDE_PROJECT_DIR") or folders[0] or None,
        "cwd": cwd,
    }


def attach(home: str | None, params: "dict[str, Any]") -> socket.socket:
    """A connection to the daemon, for the view that `params` name. Raises address.NoDaemonError."""
    hello = _line({"jsonrpc": "2.0", "id": 0, "method": "mcpd/attach", "params": params})
    for _ in range(3):  # a daemon that is shutting down accepts, then hangs up
        connection, reply = address.connect_or_start(home), b""
        with contextlib.suppress(ConnectionError):
            connection.sendall(hello)
            with connection.makefile("rb", buffering=0) as stream:
                reply = stream.readline()
        if b'"result"' in reply[:40]:
            return connection
        connection.close()
        if reply:
            raise address.NoDaemonError(json.loads(reply)["error"]["message"])
    raise address.NoDaemonError("the daemon keeps hanging up; see `mcpd logs`")


def run(
    home: str | None, unit: str | None, profile: str | None, workspace: str | None
) -> "NoReturn":
    was_blocking = os.get_blocking(_STDOUT)
    try:
        view = {"unit": unit, "profile": profile}
        shim = _Shim(address.chosen_home(home), view | whereabouts(workspace))
        # A host may write much before it reads. A terminal never does, and the shell shares it.
        os.set_blocking(_STDOUT, was_blocking and os.isatty(_STDOUT))
        shim.relay()
    except address.NoDaemonError as error:
        sys.exit(f"mcpd: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        os.set_blocking(_STDOUT, was_blocking)
    sys.exit(0)


class _Outlet:
    """A descriptor, and what it has not taken yet."""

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
        except OSError:  # the loop will see that the other end has gone
            written = len(self.unsent)
        self.unsent = memoryview(self.unsent)[written:] if written < len(self.unsent) else b""


class _Spool:
    """Holds a line until it is whole, since half of one cannot be taken back."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self._limit = limit
        self._pages: mmap.mmap | None = None

    def feed(self, chunk: bytes) -> list[bytes | memoryview]:
        """Runs of whole lines. A view is of one line, which lacks its middle past the limit."""
        if self._pages is None and chunk[-1] == _NEWLINE:
            return [chunk]
        runs: list[bytes | memoryview] = []
        start, end = 0, chunk.rfind(b"\n") + 1
        if self._pages is not None and end:
            start = chunk.find(b"\n") + 1
            runs.append(self._add(chunk[:start]))
            self._pages = None
        if start < end:
            runs.append(chunk[start:end])
        if end < len(chunk):
            self._add(chunk[end:])
        return runs

    def _add(self, piece: bytes) -> memoryview:
        """Returns the line so far."""
        pages = self._pages = self._pages or _huge_pages()
        if (held := pages.tell()) > self._limit + EDGE:
            pages.move(self._limit, held - EDGE, EDGE)
            pages.seek(self._limit + EDGE)
        if pages.tell() + len(piece) > len(pages):
            pages.resize(2 * len(pages))
        pages.write(piece)
        return memoryview(pages)[: pages.tell()]


def _huge_pages() -> "mmap.mmap":
    """Touching fresh small pages would take longer than all else that a large message needs."""
    import mmap

    pages = mmap.mmap(-1, _FIRST_SPOOL, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


class _Shim:
    """A side is read only while the other has taken everything, so little is ever held."""

    def __init__(self, home: str | None, params: "dict[str, Any]") -> None:
        self._home = home
        self._params = params
        self._unread: list[tuple[bool, bytes | memoryview]] = []  # True for the host's lines
        self._unread_size = 0
        self._ledger: Ledger | None = None
        self._from_host = _Spool(MAX_CLIENT_MESSAGE)
        self._to_host = _Outlet(_STDOUT)
        self._input_ended = False
        self._connect(params)

    def _connect(self, params: "dict[str, Any]") -> None:
        connection = attach(self._home, params)
        connection.setblocking(False)
        self._daemon: socket.socket | None = connection
        self._from_daemon = _Spool()
        self._to_daemon = _Outlet(connection.fileno())

    def relay(self) -> None:
        """Until the host goes, or its input has ended and it has had its answers."""
        state, poller = None, select.poll()
        while not self._input_ended or self._daemon or self._to_host.unsent:
            now = (
                self._daemon,
                not self._to_daemon.unsent,
                not self._to_host.unsent,
                self._input_ended,
            )
            if now != state:
                state, poller = now, self._poller()
            is_watching = not self._daemon and self._caught_up().has_subscriptions()
            if not (ready := poller.poll(_RETRY if is_watching else None)):
                self._rejoin()
            for descriptor, events in ready:
                if descriptor == _STDIN:
                    self._read_host()
                elif descriptor == _STDOUT:
                    if events != select.POLLOUT:
                        return
                    self._to_host.flush()
                elif events & select.POLLOUT and self._to_daemon.unsent:
                    self._to_daemon.flush()
                else:
                    self._read_daemon()
            is_due = self._unread_size > (_LATER_READINGS if self._ledger else _FIRST_READING)
            if is_due and not self._to_daemon.unsent:
                self._caught_up()

    def _poller(self) -> "select.poll":
        poller = select.poll()
        poller.register(_STDOUT, select.POLLOUT * bool(self._to_host.unsent))
        if self._daemon:
            reading = select.POLLIN * (not self._to_host.unsent)
            poller.register(self._daemon, reading | select.POLLOUT * bool(self._to_daemon.unsent))
        if self._to_daemon.unsent:
            return poller
        if not self._input_ended:
            poller.register(_STDIN, select.POLLIN)
        elif self._daemon:
            with contextlib.suppress(OSError):
                self._daemon.shutdown(socket.SHUT_WR)
        return poller

    def _read_host(self) -> None:
        if (chunk := _read(_STDIN)) is None:
            return
        if not chunk:  # in a pipeline, the host still wants its answers
            self._input_ended = True
            chunk = b"\n"
        for lines in self._from_host.feed(chunk):
            if len(lines) > MAX_CLIENT_MESSAGE + 1:
                self._to_host.send(_error(guess_id(lines), -32600, TOO_LARGE))
            elif lines != b"\n":
                self._forward(lines)

    def _rejoin(self) -> None:
        """Join a daemon that someone else has started. Only a message from the host starts one."""
        with contextlib.suppress(address.NoDaemonError):
            if running := address.connect(self._home):
                running.close()
                self._reconnect()

    def _reconnect(self) -> None:
        self._connect(self._params | {"resume": self._caught_up().setup()})

    def _forward(self, lines: bytes | memoryview) -> None:
        try:
            if self._daemon is None:
                self._reconnect()
        except address.NoDaemonError as error:
            self._note(lines, from_client=True)
            self._to_host.send(self._caught_up().fail_open(f"{error}. The request was not sent."))
        else:
            self._to_daemon.send(lines)
            self._note(lines, from_client=True)

    def _read_daemon(self) -> None:
        assert self._daemon
        if (chunk := _read(self._to_daemon.descriptor)) is None:
            return
        if not chunk:
            self._daemon.close()
            self._daemon, self._to_daemon.unsent = None, b""
            self._to_host.send(self._caught_up().fail_open(_LOST))
            return
        for lines in self._from_daemon.feed(chunk):
            self._to_host.send(lines)
            self._note(lines if isinstance(lines, bytes) else _abridged(lines), from_client=False)

    def _note(self, lines: bytes | memoryview, *, from_client: bool) -> None:
        self._unread.append((from_client, lines if len(lines) > _SHORT_LINE else bytes(lines)))
        self._unread_size += len(lines)

    def _caught_up(self) -> "Ledger":
        """Traffic is read after it has passed, which keeps parsing out of a call's latency."""
        from mcpd.ledger import Ledger  # slow to import, and a quiet host never needs it

        ledger = self._ledger = self._ledger or Ledger()
        for from_client, lines in self._unread:
            (ledger.note_from_host if from_client else ledger.note_from_daemon)(lines)
        self._unread, self._unread_size = [], 0
        return ledger


def _abridged(line: memoryview) -> bytes | memoryview:
    """The ledger needs no result, and the daemon writes that last."""
    head, result, _ = bytes(line[:1024]).partition(b',"result":{')
    return head + result + b"}}\n" if result and head.rfind(b"{") == 0 else line


def _read(descriptor: int) -> bytes | None:
    """Empty at the end, and None if nothing is waiting after all."""
    try:
        return os.read(descriptor, _CHUNK)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _error(ident: object, code: int, text: str) -> bytes:
    return _line({"jsonrpc": "2.0", "id": ident, "error": {"code": code, "message": text}})
