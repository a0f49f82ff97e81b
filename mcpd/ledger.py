"""Works out, from the lines that passed, what a client has set up and what it waits for.

The shim imports this module late. So a `mcpd connect` of release 0.1.0 that runs through an
upgrade imports the new version of it. The name of this module, the class `Ledger` and its five
public methods must therefore stay as they are. `note_from_host` keeps that release's word for a
client.
"""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import UNSET

from mcpd.protocol import parsing
from mcpd.protocol.messages import Fields, Id, RpcError, encode_lines, failure, get
from mcpd.protocol.translate import COMPLETE

Lines = bytes | memoryview  # A memoryview holds one line that is too long to copy.

_LISTEN = "subscriptions/listen"


class _Head(msgspec.Struct, gc=False):
    """These are the only fields of a message that are parsed at once."""

    id: Id | None = None
    method: str | None = None
    error: object = None


_decode_head = msgspec.json.Decoder(_Head).decode


class Ledger:
    def __init__(self) -> None:
        self._open: dict[Id | None, tuple[str, Lines]] = {}  # the method and line, by id
        self._setup: dict[tuple[str, str | None], Lines] = {}  # the line, by method and URI

    def note_from_host(self, lines: Lines) -> None:
        for head, line in _heads(lines):
            if head.method == "notifications/cancelled":
                self._open.pop(get(_params(line), "requestId", Id), None)
            elif head.method is not None and head.id is not None:
                self._open.setdefault(head.id, (head.method, line))

    def note_from_daemon(self, lines: Lines) -> None:
        for head, _ in _heads(lines):
            if head.method or head.id not in self._open:
                continue
            method, line = self._open.pop(head.id)
            if method != "tools/call" and not head.error:
                self._note_success(method, line)

    def _note_success(self, method: str, line: Lines) -> None:
        if method == "initialize":
            self._setup.setdefault((method, None), line)
        elif method in ("logging/setLevel", "resources/subscribe"):
            self._setup[method, get(_params(line), "uri", str)] = line
        elif method == "resources/unsubscribe":
            self._setup.pop(("resources/subscribe", get(_params(line), "uri", str)), None)

    def setup(self) -> list[str]:
        """Return the requests that would bring a new daemon up to date."""
        listens = (line for method, line in self._open.values() if method == _LISTEN)
        return [str(line, errors="replace") for line in (*self._setup.values(), *listens)]

    def has_subscriptions(self) -> bool:
        methods = {method for method, _ in (*self._setup, *self._open.values())}
        return _LISTEN in methods or "resources/subscribe" in methods

    def fail_open(self, cause: str) -> bytes:
        """Return a failure for each open request. Subscriptions stay, to be restored later."""
        answers = []
        for ident, (method, line) in list(self._open.items()):
            if method != _LISTEN:
                del self._open[ident]
                answer = failure(ident, method, _params(line), cause)
                if answer.result:  # Modern clients need this, and legacy ones allow it.
                    answer.result["resultType"] = COMPLETE
                answers.append(answer)
        return encode_lines(answers)


def _heads(lines: Lines) -> Iterable[tuple[_Head, Lines]]:
    separate = lines.split(b"\n")[:-1] if isinstance(lines, bytes) else [lines[:-1]]
    try:
        return zip(list(map(_decode_head, separate)), separate, strict=True)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return (found for line in separate for found in _heads_of_unusual_line(bytes(line)))


def _heads_of_unusual_line(line: bytes) -> Iterator[tuple[_Head, Lines]]:
    """The line may be a batch, or need repair. The daemon itself answers an invalid line."""
    try:
        members = parsing.split_batch(line) or [line]
    except RpcError:
        return
    for member in members:
        try:
            message = parsing.from_server(member)
        except RpcError:
            continue
        ident = None if message.id is UNSET else message.id
        yield _Head(ident, message.method, message.error), member


def _params(line: Lines) -> Fields:
    try:
        return parsing.from_client(bytes(line)).params or {}
    except RpcError:
        return {}
