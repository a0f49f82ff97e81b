"""`mcpd connect`, the shim: it relays a client's stdio to the daemon's socket.

A client takes the shim for its server, and the shim outlives any daemon. When a daemon ends, the
shim answers the open requests with a failure. Later it connects to the next daemon, and tells it
what the client had set up. For both jobs it must know what has passed. It records the traffic,
and a `Ledger` parses that record later, so that no call waits for the parsing.

1. The shim owns the socket. It closes the socket when the daemon hangs up, and never closes stdio.
2. Only whole lines are passed on. Half a line could not be taken back if the daemon ended.
3. A side is read only when the other side has taken everything. So the shim holds little.
4. Each request gets one answer: from the daemon, or from the shim if the daemon has ended. Only
   `initialize`, the log level and subscriptions are ever sent again.
5. Only a message from the client starts a daemon. While the client has subscriptions, the shim
   also joins a daemon that somebody else has started.
6. The shim ends when stdout is closed, or when stdin has ended and all answers are written.
7. A client waits for the shim at each start, so the shim imports nothing slow until it has to.
"""

import contextlib
import json
import os
import select
import socket
import sys

from mcpd.base import address
from mcpd.connect.buffers import LineBuffer, Lines, OutputBuffer
from mcpd.protocol.framing import MAX_CLIENT_MESSAGE, TOO_LARGE, guess_id

TYPE_CHECKING = False  # Importing typing would make the start a tenth slower.
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from mcpd.ledger import Ledger

_STDIN, _STDOUT = 0, 1
_READ_SIZE = 1 << 16
_MAX_COPIED = 1 << 20  # A shorter line is copied, since a view would keep the whole buffer.
_FIRST_PARSE_AT = 256 << 10  # This many bytes of traffic are worth importing the ledger for.
_PARSE_AT = 6000  # Parsing this many bytes delays no call noticeably.
_REJOIN_INTERVAL = 1000  # milliseconds
_INVALID_REQUEST = -32600
_OPTIONS = {"--home": "home", "--profile": "profile", "--workspace": "workspace"}
_DAEMON_ENDED = (
    "the daemon stopped during this request. It may have taken effect, and was not repeated."
)


def parse_arguments(words: list[str]) -> dict[str, str | None] | None:
    """Return the options of a well-formed `connect` command line, or None for any other."""
    options: dict[str, str | None] = dict.fromkeys(["unit", *_OPTIONS.values()])
    positional = []
    remaining = iter(words)
    for word in remaining:
        if word in _OPTIONS:
            value = next(remaining, None)
            if not value:
                return None
            options[_OPTIONS[word]] = value
        elif word.startswith("-"):
            return None
        else:
            positional.append(word)
    match positional:
        case ["connect"]:
            return options
        case ["connect", unit] if not options["profile"]:
            return options | {"unit": unit}
    return None


def workspace_hints(workspace: str | None) -> dict[str, str | None]:
    """Return the folders that may be the client's project. The daemon chooses among them."""
    cwd = None
    with contextlib.suppress(OSError):  # It may have been deleted.
        cwd = os.getcwd()
    folders = os.environ.get("WORKSPACE_FOLDER_PATHS", "").split(",")
    return {
        "workspace": workspace and os.path.abspath(os.path.expanduser(workspace)),
        "project": os.environ.get("CLAUDE_PROJECT_DIR") or folders[0] or None,
        "cwd": cwd,
        "pwd": os.environ.get("PWD"),  # The shell spells the folder with its links.
    }


def attach(home: str | None, params: "dict[str, Any]") -> socket.socket:
    """Connect to the daemon for the view that `params` name. Raises address.NoDaemonError."""
    request = _encode({"id": 0, "method": "mcpd/attach", "params": params})
    for _ in range(3):  # A daemon that is shutting down accepts, and then hangs up.
        connection = address.connect_or_start(home)
        reply = _exchange(connection, request)
        if "result" in reply:
            return connection
        connection.close()
        if "error" in reply:
            raise address.NoDaemonError(reply["error"]["message"])
    raise address.NoDaemonError("the daemon keeps hanging up", "read `mcpd logs`")


def _exchange(connection: socket.socket, request: bytes) -> "dict[str, Any]":
    """Return the reply, which is empty if the daemon hung up. Nothing after it is read."""
    try:
        connection.sendall(request)
        with connection.makefile("rb", buffering=0) as stream:
            return dict(json.loads(stream.readline()))
    except (ConnectionError, ValueError):
        return {}


def run(
    home: str | None, unit: str | None, profile: str | None, workspace: str | None
) -> "NoReturn":
    was_blocking = os.get_blocking(_STDOUT)
    try:
        view = {"unit": unit, "profile": profile}
        shim = _Shim(address.chosen_home(home), view | workspace_hints(workspace))
        # A client may write much before it reads, so stdout must not block.
        # A terminal is left as it is, because the shell shares it.
        os.set_blocking(_STDOUT, was_blocking and os.isatty(_STDOUT))
        shim.relay()
    except address.NoDaemonError as error:
        sys.exit(f"mcpd: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        os.set_blocking(_STDOUT, was_blocking)
    sys.exit(0)


class _Shim:
    def __init__(self, home: str | None, params: "dict[str, Any]") -> None:
        self._home = home
        self._params = params
        self._from_client = LineBuffer(MAX_CLIENT_MESSAGE)
        self._to_client = OutputBuffer(_STDOUT)
        self._input_ended = False
        self._ledger: Ledger | None = None
        self._unparsed: list[tuple[OutputBuffer, Lines]] = []  # each with where it was sent
        self._unparsed_size = 0
        self._parse_at = _FIRST_PARSE_AT
        self._connect(params)

    def _connect(self, params: "dict[str, Any]") -> None:
        connection = attach(self._home, params)
        connection.setblocking(False)
        self._daemon: socket.socket | None = connection
        self._from_daemon = LineBuffer()
        self._to_daemon = OutputBuffer(connection.fileno())

    def relay(self) -> None:
        state, poller = None, select.poll()
        while not self._input_ended or self._daemon or self._to_client.unsent:
            new_state = (
                self._daemon,
                not self._to_daemon.unsent,
                not self._to_client.unsent,
                self._input_ended,
            )
            if new_state != state:
                state, poller = new_state, self._new_poller()
            may_rejoin = not self._daemon and self._updated_ledger().has_subscriptions()
            ready = poller.poll(_REJOIN_INTERVAL if may_rejoin else None)
            if not ready:
                self._rejoin()
            for descriptor, events in ready:
                if descriptor == _STDIN:
                    self._read_client()
                elif descriptor == _STDOUT:
                    if events != select.POLLOUT:
                        return
                    self._to_client.flush()
                elif events & select.POLLOUT and self._to_daemon.unsent:
                    self._to_daemon.flush()
                else:
                    self._read_daemon()
            if self._unparsed_size > self._parse_at:
                last_output, _ = self._unparsed[-1]
                if not last_output.unsent:  # A large message is written before it is parsed.
                    self._updated_ledger()

    def _new_poller(self) -> "select.poll":
        poller = select.poll()
        # Even with no events asked for, poll reports that the client has closed its end.
        poller.register(_STDOUT, select.POLLOUT if self._to_client.unsent else 0)
        if self._daemon:
            reading = 0 if self._to_client.unsent else select.POLLIN
            writing = select.POLLOUT if self._to_daemon.unsent else 0
            poller.register(self._daemon, reading | writing)
        if self._to_daemon.unsent:
            return poller
        if not self._input_ended:
            poller.register(_STDIN, select.POLLIN)
        elif self._daemon:  # The daemon answers what is open, and then hangs up.
            with contextlib.suppress(OSError):
                self._daemon.shutdown(socket.SHUT_WR)
        return poller

    def _read_client(self) -> None:
        chunk = _read(_STDIN)
        if chunk is None:
            return
        if not chunk:
            self._input_ended = True
            chunk = b"\n"  # The last line may lack its newline.
        for lines in self._from_client.feed(chunk):
            if len(lines) > MAX_CLIENT_MESSAGE + 1:
                error = {"code": _INVALID_REQUEST, "message": TOO_LARGE}
                self._to_client.send(_encode({"id": guess_id(lines), "error": error}))
            elif lines != b"\n":
                self._forward(lines)

    def _forward(self, lines: Lines) -> None:
        try:
            if self._daemon is None:
                self._reconnect()
        except address.NoDaemonError as error:
            self._record(self._to_daemon, lines)
            self._fail_open_requests(f"{error}. The request was not sent.")
        else:
            self._to_daemon.send(lines)
            self._record(self._to_daemon, lines)

    def _read_daemon(self) -> None:
        assert self._daemon
        chunk = _read(self._to_daemon.descriptor)
        if chunk is None:
            return
        if not chunk:
            self._daemon.close()
            self._daemon = None
            self._to_daemon.unsent = b""
            self._fail_open_requests(_DAEMON_ENDED)
            return
        for lines in self._from_daemon.feed(chunk):
            self._to_client.send(lines)
            self._record(self._to_client, lines)

    def _rejoin(self) -> None:
        """Join a daemon that somebody else has started."""
        with contextlib.suppress(address.NoDaemonError):
            probe = address.connect(self._home)
            if probe:
                probe.close()
                self._reconnect()

    def _reconnect(self) -> None:
        self._connect(self._params | {"resume": self._updated_ledger().setup()})

    def _fail_open_requests(self, cause: str) -> None:
        self._to_client.send(self._updated_ledger().fail_open(cause))

    def _record(self, output: OutputBuffer, lines: Lines) -> None:
        self._unparsed.append((output, lines if len(lines) > _MAX_COPIED else bytes(lines)))
        self._unparsed_size += len(lines)

    def _updated_ledger(self) -> "Ledger":
        if self._ledger is None:
            from mcpd.ledger import Ledger  # It is slow to import, and seldom needed.

            self._ledger = Ledger()
            self._parse_at = _PARSE_AT
        for output, lines in self._unparsed:
            if output is self._to_client:
                self._ledger.note_from_daemon(lines)
            else:
                self._ledger.note_from_host(lines)
        self._unparsed = []
        self._unparsed_size = 0
        return self._ledger


def _read(descriptor: int) -> bytes | None:
    """Return the next chunk, which is empty at the end, or None if nothing is waiting."""
    try:
        return os.read(descriptor, _READ_SIZE)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def _encode(message: "dict[str, Any]") -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
