"""This module parses a line into messages.

mcpd checks a message and then relays its bytes, so the next reader must see the same message that
mcpd saw. These rules ensure that:

1. A message is UTF-8 throughout, even in the parts that mcpd does not parse.
2. A relayed message holds no CR or LF, which some readers take for the end of a line.
3. A client's message repeats no key at the top or in `params`, because parsers disagree about which
   of the two values counts.
"""

import codecs
import contextlib
import json
import re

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

_LONG = 64 << 10  # This is in bytes.
_CAUSES: dict[type, str] = {
    UnicodeDecodeError: "it is not UTF-8",
    RecursionError: "it is nested too deeply",
}
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_format = msgspec.json.format
_message = msgspec.json.Decoder(Message).decode
_batch = msgspec.json.Decoder(list[Raw]).decode
_fields = msgspec.json.Decoder(Fields).decode
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity')
_HIGH = rb"\\u[dD][89abAB][0-9a-fA-F]{2}"
_LOW = rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b.{6})" % (_HIGH, _LOW, _LOW, _HIGH))


def split_batch(line: bytes) -> list[bytes] | None:
    """Return the members of a batch, or None if the line is not one. Raises RpcError."""
    if line[:1] == b"{" or not line.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
        return None
    try:
        members = _batch(line)
    except _UNREADABLE as error:
        return split_batch(_repaired(line, error))
    if not 0 < len(members) <= MAX_BATCH:
        raise RpcError(INVALID_REQUEST, f"a batch must hold 1 to {MAX_BATCH} messages")
    return [bytes(member) for member in members]


def from_server(line: bytes) -> Message:
    """Raises RpcError."""
    try:
        if not line.isascii():
            _check_utf8(line)  # msgspec does not check the text that it skips.
        # No string can hold a CR. Elsewhere it is blank space to JSON, but a line end to some.
        message = _message(line.replace(b"\r", b" "))
    except _UNREADABLE as error:
        return from_server(_repaired(line, error))
    if message.method is not None:
        if message.id is not None and message.result is None and message.error is None:
            return message
    elif message.error is not None or (message.result is not None and message.id is not UNSET):
        return message
    raise _invalid("it is neither a request, a notification nor a response", line)


def as_strict_json(line: bytes) -> bytes:
    """Return a server's line with U+FFFD for bytes that are not UTF-8, and null for NaN.

    The TypeScript client accepts the first, and the Python client accepts NaN and Infinity.
    """
    valid = line.decode(errors="replace").encode()
    if b"NaN" not in valid and b"Infinity" not in valid:
        return valid
    return _STRING_OR_NAN.sub(lambda found: found[1] or b"null", valid)


def from_client(text: bytes) -> Message:
    """Parse as `from_server` does, and also refuse repeated keys. Raises RpcError."""
    # The SDKs write compact JSON. For a long message, skipping `_format` saves a pass and a copy.
    if len(text) > _LONG and _seems_compact(text):
        with contextlib.suppress(RpcError):
            message = from_server(text)
            if len(encode(message)) == len(text):
                return message
    try:
        line = _format(text, indent=-1)  # This drops all blank space, CR and LF included.
    except _UNREADABLE as error:
        return from_client(_repaired(text, error))
    message = from_server(line)
    if len(encode(message)) != len(line):  # Parsing lost something, perhaps a repeated key.
        _check_keys(line)
    return message


def _seems_compact(text: bytes) -> bool:
    return b" " not in text[:16] and b"\n" not in text and b"\r" not in text


def _check_utf8(line: bytes) -> None:
    """Decode a piece at a time, because one emoji makes a string take four bytes a character."""
    done = 0
    while len(line) - done > _LONG:
        done += codecs.utf_8_decode(line[done : done + _LONG])[1]
    line[done:].decode()


def _check_keys(line: bytes) -> None:
    try:
        envelope = json.loads(line, object_pairs_hook=tuple, parse_int=len)
    except RecursionError:
        raise _invalid("it is nested too deeply", line) from None
    members = dict(envelope)
    for pairs in (envelope, members.get("params") or ()):
        if len(dict(pairs)) != len(pairs):
            raise _invalid("a key appears twice", line)
    if "jsonrpc" not in members:
        raise _invalid('"jsonrpc" must be "2.0"', line)


def _repaired(line: bytes, error: Exception) -> bytes:
    """Return a repaired line to parse again. Raises RpcError if the line cannot be repaired."""
    if isinstance(error, msgspec.ValidationError):
        raise _invalid(str(error), line) from None
    if line.startswith(codecs.BOM_UTF8):  # .NET and PowerShell start their output with it.
        return line.lstrip(codecs.BOM_UTF8)
    # JavaScript cuts strings between the halves of a pair. JSON allows that; msgspec does not.
    if b"\\ud" in line.lower() and b"\0" not in line:
        # With escaped backslashes out of the way, each one that is left begins an escape.
        repaired, count = _LONE_SURROGATE.subn(rb"\\ufffd", line.replace(b"\\\\", b"\0"))
        if count:
            return repaired.replace(b"\0", b"\\\\")
    cause = _CAUSES.get(type(error), error)
    raise RpcError(PARSE_ERROR, f"unreadable message: {cause}", ident=guess_id(line)) from None


def _invalid(cause: str, line: bytes) -> RpcError:
    return RpcError(INVALID_REQUEST, f"invalid message: {cause}", ident=_id_of(line))


def _id_of(line: bytes) -> Id | None:
    with contextlib.suppress(*_UNREADABLE):
        ident: Id | None = get(_fields(line), "id", Id)
        return ident
    return guess_id(line)
