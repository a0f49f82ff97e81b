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
    from collections.abc import Iterator
    from typing import Any, NoReturn

_CHUNK = 1 << 16
_NEWLINE = ord("\n")
_MAX_UNREAD = 64
_LINGER = 60  # seconds for which open requests outlast the host's input
_OPTIONS = {"--home": "home", "--profile": "profile", "--workspace": "workspace"}
# The daemon writes every response this way, so none has to be parsed here.
_RESPONSE = re.compile(
    rb'\n\{"jsonrpc":"2.0","id":(?:(-?\d+)|("(?:[^"\\]|\\.)*")),"(?:result|error)"'
)
_LISTEN = "subscriptions/listen"
_LOST = "the daemon stopped during this request. It may have taken effect, and was not repeated."

_decode = json.JSONDecoder().raw_decode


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
    """What the host has set up, and the requests that it awaits answers to.

    Traffic is only appended to `unread` as it passes. Reading it later, many lines at a time,
    keeps the parsing out of each call's latency and makes it several times cheaper.
    """

    def __init__(self) -> None:
        self.unread: list[tuple[bool, bytes]] = []  # whole lines, and whether the host sent them
        self._open: dict[object, dict[str, Any]] = {}
        self._setup: dict[object, str] = {}

    def catch_up(self) -> None:
        count = len(self.unread)  # the other thread may append meanwhile
        for from_host, lines in self.unread[:count]:
            if from_host:
                for message in _messages(lines):
                    try:  # noqa: SIM105
                        self._note(message)
                    except (AttributeError, KeyError, TypeError):
                        pass  # a response, or something that the daemon refuses
            elif lines[:1] == b"[" or b"\n[" in lines:
                for message in _messages(lines):
                    if "method" not in message:
                        self._open.pop(message["id"], None)
            else:
                for number, string in _RESPONSE.findall(b"\n" + lines):
                    self._open.pop(int(number) if number else json.loads(string), None)
        del self.unread[:count]

    def setup(self) -> list[str]:
        """The requests that would bring a new daemon up to date."""
        listens = (each for each in self._open.values() if each["method"] == _LISTEN)
        return [*self._setup.values(), *map(json.dumps, listens)]

    def _note(self, message: "dict[str, Any]") -> None:
        method = message["method"]
        if method == "notifications/cancelled":
            self._open.pop(message["params"]["requestId"], None)
        elif type(ident := message["id"]) in (int, str):
            self._open[ident] = message
            if method == "tools/call":
                message["params"]["arguments"] = None  # they may be large, and are never resent
            elif method == "initialize":
                self._setup.setdefault(method, json.dumps(message))
            elif method in ("logging/setLevel", "resources/subscribe"):
                self._setup[method, message["params"].get("uri")] = json.dumps(message)
            elif method == "resources/unsubscribe":
                self._setup.pop(("resources/subscribe", message["params"]["uri"]), None)

    def fail_open(self, cause: str) -> bytes:
        """An answer to every open request but the subscriptions, which can be restored."""
        self.catch_up()
        lost = [request for request in self._open.values() if request["method"] != _LISTEN]
        for request in lost:
            del self._open[request["id"]]
            if request["method"] == "initialize":
                self._setup.pop("initialize", None)
        return b"".join(_failure(request, f"mcpd: {cause}") for request in lost)


def _messages(lines: bytes) -> "Iterator[dict[str, Any]]":
    for line in lines.split(b"\n")[:-1]:
        try:
            parsed = _decode(line.decode().lstrip())[0]
        except (ValueError, RecursionError):
            continue  # the daemon says what is wrong with it
        yield from parsed if isinstance(parsed, list) else (parsed,)


def _failure(request: "dict[str, Any]", text: str) -> bytes:
    if request["method"] != "tools/call":
        return _error(request["id"], -31000, text)
    # Legacy results may hold unknown fields, so the one that modern hosts need does no harm.
    result = {
        "content": [{"type": "text", "text": text}],
        "isError": True,
        "resultType": "complete",
    }
    return _line({"jsonrpc": "2.0", "id": request["id"], "result": result})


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
        splitter = LineSplitter(MAX_HOST_MESSAGE)
        while chunk := _read_stdin():
            if chunk[-1] == _NEWLINE and not splitter.unfinished:
                self._to_daemon(chunk)
            elif lines := splitter.feed(chunk):
                self._to_daemon_checked(lines)
        if splitter.unfinished:
            self._to_daemon_checked(splitter.feed(b"\n"))
        if daemon := self._daemon:
            self._await_answers(daemon)

    def _to_daemon_checked(self, lines: list[bytes]) -> None:
        if isinstance(lines[0], Oversized):  # only the first can be longer than a chunk
            self._write(_error(guess_id(lines.pop(0)), -32600, TOO_LARGE))
        self._to_daemon(b"\n".join([*lines, b""]))

    def _to_daemon(self, lines: bytes) -> None:
        with self._lock:
            try:
                daemon = self._daemon or self._connect(
                    self._params | {"resume": self._ledger.setup()}
                )
            except address.Unreachable as error:
                self._ledger.unread.append((True, lines))
                self._write(self._ledger.fail_open(f"{error}. The request was not sent."))
                return
            self._ledger.unread.append((True, lines))
        try:
            daemon.sendall(lines)
        except OSError:
            return  # the other thread sees the end as well, and answers for these
        self._tidy(lines)

    def _to_host(self, daemon: socket.socket) -> None:
        splitter = LineSplitter(sys.maxsize)
        with contextlib.suppress(ConnectionError):
            while lines := daemon.recv(_CHUNK):
                if lines[-1] != _NEWLINE or splitter.unfinished:
                    lines = b"\n".join([*splitter.feed(lines), b""])
                self._ledger.unread.append((False, lines))
                self._write(lines)
                self._tidy(lines)
        with self._lock:
            self._daemon = None
            answers = self._ledger.fail_open(_LOST)
        self._write(answers)

    def _tidy(self, latest: bytes) -> None:
        if len(self._ledger.unread) > _MAX_UNREAD or len(latest) > _CHUNK // 4:
            with self._lock:
                self._ledger.catch_up()

    def _write(self, data: bytes) -> None:
        with self._stdout_lock:
            while data:
                try:
                    data = data[os.write(1, data) :]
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
