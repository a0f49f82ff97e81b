"""From a line to messages, such that mcpd and the next reader cannot see different ones."""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Raw

from mcpd.protocol.framing import guess_id
from mcpd.protocol.messages import (
    INVALID_REQUEST,
    PARSE_ERROR,
    Fields,
    Id,
    Message,
    RpcError,
    encode,
    get,
)

MAX_BATCH = 1000

T = TypeVar("T")

_message = msgspec.json.Decoder(Message).decode
_batch = msgspec.json.Decoder(list[Raw]).decode
_fields = msgspec.json.Decoder(Fields).decode
_ESCAPE = re.compile(
    rb"\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|(?P<lone>u[dD][89a-fA-F][0-9a-fA-F]{2})|\\)"
)


def split_batch(line: bytes) -> list[bytes] | None:
    """The members of a batch, or None if the line is not one. Raises RpcError."""
    if line[:1] == b"{" or not line.lstrip().startswith(b"["):
        return None
    members = _guarded(_batch, line)
    if not 0 < len(members) <= MAX_BATCH:
        raise RpcError(INVALID_REQUEST, f"a batch must hold 1 to {MAX_BATCH} messages")
    return [bytes(member) for member in members]


def from_server(line: bytes) -> Message:
    """Raises RpcError."""
    # Outside strings, which cannot hold one, a CR is blank space to JSON but a line end to some.
    return _guarded(_checked, line.replace(b"\r", b" "))


def from_host(text: bytes) -> Message:
    """Stricter than `from_server`: it also refuses repeated keys. Raises RpcError."""
    return _guarded(_unambiguous, text)


def _checked(line: bytes) -> Message:
    message = _message(line)
    if message.method is not None:
        valid = message.id is not None and message.result is None and message.error is None
    else:
        valid = message.error is not None or (
            message.result is not None and message.id is not UNSET
        )
    if not valid:
        raise msgspec.ValidationError("it is neither a request, a notification nor a response")
    return message


def _unambiguous(text: bytes) -> Message:
    line = msgspec.json.format(text, indent=-1)  # drops all blank space, CR and LF included
    message = _checked(line)
    if len(encode(message)) != len(line):  # something was lost, so look closer
        members = _unique(json.loads(line, object_pairs_hook=tuple, parse_int=len))
        _unique(members.get("params") or ())
        if "jsonrpc" not in members:
            raise msgspec.ValidationError('"jsonrpc" must be "2.0"')
    return message


def _unique(pairs: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise msgspec.ValidationError("a key appears twice")
    return members


def _guarded(decode: Callable[[bytes], T], line: bytes) -> T:
    try:
        if not line.isascii():
            line.decode()  # msgspec does not check the text that it skips
        return decode(line)
    except msgspec.ValidationError as error:
        raise RpcError(INVALID_REQUEST, f"invalid message: {error}", ident=_id_of(line)) from None
    except msgspec.DecodeError as error:
        # JavaScript cuts strings between the halves of a pair. JSON allows that; msgspec does not.
        mended = _ESCAPE.sub(lambda found: rb"\ufffd" if found["lone"] else found[0], line)
        if mended != line:
            return _guarded(decode, mended)
        cause = str(error)
    except UnicodeDecodeError:
        cause = "it is not UTF-8"
    except RecursionError:
        cause = "it is nested too deeply"
    raise RpcError(PARSE_ERROR, f"unreadable message: {cause}", ident=guess_id(line))


def _id_of(line: bytes) -> Id | None:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        ident: Id | None = get(_fields(line), "id", Id)
        return ident
    return guess_id(line)
