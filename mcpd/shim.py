"""`mcpd connect`: a host's stdio, relayed to the daemon's socket.

It remembers what the host has set up and what it is waiting for. When the daemon goes, the open
requests get an error; when the host next speaks, a new daemon is started and brought up to date.
"""

import contextlib
import json
import os
import re
import select
import socket
import sys
import threading

from mcpd import address
from mcpd.protocol.framing import MAX_HOST_MESSAGE, TOO_LARGE, LineSplitter, Oversized, guess_id

TYPE_CHECKING = False  # importing typing would add a tenth to the start
if TYPE_CHECKING:
    from typing import Any, NoReturn

_CHUNK = 1 << 16
_LINGER = 60  # seconds for which open requests outlast the host's input
_OPTIONS = {"--home": "home", "--profile": "profile", "--workspace": "workspace"}
# The daemon writes every response this way, so none has to be parsed here.
_RESPONSE = re.compile(rb'\{"jsonrpc":"2.0","id":(-?\d+|"(?:[^"\\]|\\.)*"),"(?:result|error)"')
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
    """A connection to the daemon, for the view that `params` name. Raises address.Unreachable."""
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
            raise address.Unreachable(json.loads(reply)["error"]["message"])
    raise address.Unreachable("the daemon keeps hanging up; see `mcpd logs`")


def run(
    home: str | None, unit: str | None, profile: str | None, workspace: str | None
) -> "NoReturn":
    try:
        view = {"unit": unit, "profile": profile}
        _Shim(address.chosen_home(home), view | whereabouts(workspace)).relay()
    except address.Unreachable as error:
        sys.exit(f"mcpd: {error}")
    except KeyboardInterrupt:
        os._exit(130)
    os._exit(0)  # without waiting for a thread that is blocked in a read


class _Ledger:
    """What the host has set up, and the requests that it awaits answers to."""

    def __init__(self) -> None:
        self.open: dict[object, tuple[str, bool]] = {}  # id: method, and whether it is modern
        self.setup: dict[object, str] = {}

    def note_request(self, line: bytes) -> None:
        with contextlib.suppress(ValueError, RecursionError):  # the daemon will say what is wrong
            parsed = json.loads(line.decode())
            for message in parsed if isinstance(parsed, list) else [parsed]:
                with contextlib.suppress(AttributeError, KeyError, TypeError):
                    self._note(message)

    def _note(self, message: "dict[str, Any]") -> None:
        method, params = message["method"], message.get("params") or {}
        if method == "notifications/cancelled":
            self._forget(params["requestId"])
        elif type(ident := message["id"]) in (int, str):
            meta = params.get("_meta") or ()
            self.open[ident] = method, "io.modelcontextprotocol/protocolVersion" in meta
            if method == "initialize":
                self.setup.setdefault(method, json.dumps(message))
            elif method in ("logging/setLevel", "resources/subscribe"):
                self.setup[method, params.get("uri")] = json.dumps(message)
            elif method == "resources/unsubscribe":
                self.setup.pop(("resources/subscribe", params["uri"]), None)
            elif method == "subscriptions/listen":
                self.setup["listen", ident] = json.dumps(message)

    def note_reply(self, line: bytes) -> None:
        if found := _RESPONSE.match(line):
            self._forget(json.loads(found[1]) if found[1][:1] == b'"' else int(found[1]))
        elif line[:1] == b"[":
            for response in json.loads(line):
                self._forget(response["id"])

    def _forget(self, ident: object) -> None:
        self.open.pop(ident, None)
        self.setup.pop(("listen", ident), None)

    def fail_open(self, cause: str) -> bytes:
        """An answer to every open request but the subscriptions, which can be restored."""
        answers = []
        for ident, (method, is_modern) in list(self.open.items()):
            if method == "tools/call":
                result = {"content": [{"type": "text", "text": f"mcpd: {cause}"}], "isError": True}
                kind = {"resultType": "complete"} if is_modern else {}
                answers.append(_line({"jsonrpc": "2.0", "id": ident, "result": result | kind}))
            elif method == "subscriptions/listen":
                continue
            else:
                answers.append(_error(ident, -31000, f"mcpd: {cause}"))
            if self.open.pop(ident)[0] == "initialize":
                self.setup.pop("initialize", None)
        return b"".join(answers)


class _Shim:
    """One thread for each direction, so that neither a slow host nor a busy daemon can jam it."""

    def __init__(self, home: str | None, params: "dict[str, Any]") -> None:
        self._home = home
        self._params = params
        self._ledger = _Ledger()
        self._lock = threading.Lock()  # for the ledger and `_daemon`
        self._stdout_lock = threading.Lock()
        self._daemon: socket.socket | None = None
        self._connect(params)

    def _connect(self, params: "dict[str, Any]") -> socket.socket:
        self._daemon = daemon = attach(self._home, params)
        threading.Thread(target=self._to_host, args=[daemon], daemon=True).start()
        return daemon

    def relay(self) -> None:
        lines = LineSplitter(MAX_HOST_MESSAGE)
        while chunk := _read_stdin():
            if whole := lines.feed(chunk):
                self._to_daemon(whole)
        if last := lines.feed(b"\n")[0]:
            self._to_daemon([last])
        if daemon := self._daemon:
            self._await_answers(daemon)

    def _to_daemon(self, lines: list[bytes]) -> None:
        if any(isinstance(line, Oversized) for line in lines):
            self._write(_error(guess_id(lines.pop(0)), -32600, TOO_LARGE))
        with self._lock:
            daemon, trouble = self._daemon, b""
            try:
                daemon = daemon or self._connect(
                    self._params | {"resume": list(self._ledger.setup.values())}
                )
            except address.Unreachable as error:
                cause = f"{error}. The request was not sent."
            for line in lines:
                self._ledger.note_request(line)
            if daemon is None:
                trouble = self._ledger.fail_open(cause)
        if daemon is None:
            self._write(trouble)
            return
        try:
            daemon.sendall(b"\n".join([*lines, b""]))
        except OSError:
            return  # the other thread sees the end as well, and answers for these

    def _to_host(self, daemon: socket.socket) -> None:
        splitter = LineSplitter(sys.maxsize)
        with contextlib.suppress(ConnectionError):
            while chunk := daemon.recv(_CHUNK):
                if lines := splitter.feed(chunk):
                    with self._lock:
                        for line in lines:
                            self._ledger.note_reply(line)
                    self._write(b"\n".join([*lines, b""]))
        with self._lock:
            self._daemon = None
            answers = self._ledger.fail_open(_LOST)
        self._write(answers)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._stdout_lock:
            while rest:
                try:
                    rest = rest[os.write(1, rest) :]
                except BlockingIOError:
                    select.select([], [1], [])
                except OSError:
                    os._exit(0)  # the host has gone

    def _await_answers(self, daemon: socket.socket) -> None:
        """The host's input has ended, but in a pipeline it still wants its answers."""
        with contextlib.suppress(OSError):
            daemon.shutdown(socket.SHUT_WR)
        host_gone = select.poll()
        host_gone.register(1, select.POLLERR)
        for _ in range(_LINGER * 200):
            if threading.active_count() == 1 or host_gone.poll(5):
                return


def _read_stdin() -> bytes:
    while True:
        try:
            return os.read(0, _CHUNK)
        except BlockingIOError:
            select.select([0], [], [])
        except OSError:
            return b""


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _error(ident: object, code: int, text: str) -> bytes:
    return _line({"jsonrpc": "2.0", "id": ident, "error": {"code": code, "message": text}})
