"""What a host has set up and what it is waiting for, worked out from the lines that passed."""

import contextlib
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import UNSET

from mcpd.protocol import parsing
from mcpd.protocol.messages import Fields, Id, RpcError, encode_lines, failure, get
from mcpd.protocol.translate import COMPLETE

Lines = bytes | memoryview  # a view is of a single line, too long to be worth copying

_LISTEN = "subscriptions/listen"


class _Head(msgspec.Struct, gc=False):
    id: Id | None = None
    method: str | None = None
    error: object = None


_head = msgspec.json.Decoder(_Head).decode


class Ledger:
    def __init__(self) -> None:
        self._open: dict[Id | None, tuple[str, Lines]] = {}
        self._setup: dict[tuple[str, str | None], Lines] = {}

    def note_from_host(self, lines: Lines) -> None:
        for head, line in _heads(lines):
            if head.method == "notifications/cancelled":
                self._open.pop(get(_params(line), "requestId", Id), None)
            elif head.method is not None and head.id is not None:
                self._open.setdefault(head.id, (head.method, line))

    def note_from_daemon(self, lines: Lines) -> None:
        for head, _ in _heads(lines):
            request = None if head.method else self._open.pop(head.id, None)
            if request and request[0] != "tools/call" and not head.error:
                self._note_answered(*request)

    def _note_answered(self, method: str, line: Lines) -> None:
        if method == "initialize":
            self._setup.setdefault((method, None), line)
        elif method in ("logging/setLevel", "resources/subscribe"):
            self._setup[method, get(_params(line), "uri", str)] = line
        elif method == "resources/unsubscribe":
            self._setup.pop(("resources/subscribe", get(_params(line), "uri", str)), None)

    def setup(self) -> list[str]:
        """The requests that would bring a new daemon up to date."""
        listens = (line for method, line in self._open.values() if method == _LISTEN)
        return [str(line, errors="replace") for line in (*self._setup.values(), *listens)]

    def has_subscriptions(self) -> bool:
        methods = {key[0] for key in self._setup} | {method for method, _ in self._open.values()}
        return bool(methods & {_LISTEN, "resources/subscribe"})

    def fail_open(self, cause: str) -> bytes:
        """An answer to every open request but the subscriptions, which can be restored."""
        answers = []
        for ident, (method, line) in list(self._open.items()):
            if method != _LISTEN:
                del self._open[ident]
                answer = failure(ident, method, _params(line), cause)
                if answer.result:  # modern hosts need this, and legacy ones allow it
                    answer.result["resultType"] = COMPLETE
                answers.append(answer)
        return encode_lines(answers)


def _heads(lines: Lines) -> Iterable[tuple[_Head, Lines]]:
    each = lines.split(b"\n")[:-1] if isinstance(lines, bytes) else [lines[:-1]]
    try:
        return zip(list(map(_head, each)), each, strict=True)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return (found for line in each for found in _heads_with_care(bytes(line)))


def _heads_with_care(line: bytes) -> Iterator[tuple[_Head, Lines]]:
    """It may be a batch, or need mending. What the daemon refuses, it answers itself."""
    with contextlib.suppress(RpcError):
        for member in parsing.split_batch(line) or [line]:
            with contextlib.suppress(RpcError):
                message = parsing.from_server(member)
                yield (
                    _Head(
                        None if message.id is UNSET else message.id, message.method, message.error
                    ),
                    member,
                )


def _params(line: Lines) -> Fields:
    try:
        return parsing.from_client(bytes(line)).params or {}
    except RpcError:
        return {}
