"""The bodies of these JSON-RPC messages stay as bytes, so relaying is cheap and loses nothing."""

import functools
from typing import Any, TypeVar, overload

import msgspec
from msgspec import UNSET, Raw, UnsetType

from mcpd.base.errors import McpdError

Id = int | str
Fields = dict[str, Raw]  # This is a JSON object, parsed one level deep.
Json = dict[str, Any]  # This is a JSON object, parsed whole.

T = TypeVar("T")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # Only legacy revisions have this.
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042  # Only 2025-11-25 has this.
UNAVAILABLE = -31000  # This is mcpd's own, outside the range that JSON-RPC reserves.

encode = msgspec.json.Encoder().encode
encode_lines = msgspec.json.Encoder().encode_lines
_string = msgspec.json.Decoder(str).decode


class Message(msgspec.Struct, tag_field="jsonrpc", tag="2.0", omit_defaults=True, gc=False):
    """A message is a request, a notification or a response."""

    id: Id | UnsetType | None = UNSET
    method: str | None = None
    params: Fields | None = None
    result: Fields | None = None
    error: Fields | None = None


class RpcError(McpdError):
    """A request must be answered with a JSON-RPC error.

    `number` is JSON-RPC's error code. `ident` is the request's id, if that is known.
    """

    def __init__(
        self, number: int, cause: str, data: object = None, ident: Id | None = None, fix: str = ""
    ) -> None:
        super().__init__(cause, fix)
        self.number = number
        self.data = data
        self.ident = ident

    def fields(self) -> Fields:
        return pack(code=self.number, message=str(self), data=self.data)

    def response(self) -> Message:
        return Message(id=self.ident, error=self.fields())


def raw(value: object) -> Raw:
    return Raw(encode(value))


def pack(**values: object) -> Fields:
    """Make Fields from plain values, and leave out those that are None."""
    return {key: raw(value) for key, value in values.items() if value is not None}


@overload
def get(fields: Fields | None, key: str, kind: type[T]) -> T | None: ...
@overload
def get(fields: Fields | None, key: str, kind: object) -> Any: ...
def get(fields: Fields | None, key: str, kind: object) -> Any:
    """Return a field's value, or None if it is absent or of another type."""
    if not fields:
        return None
    value = fields.get(key)
    if value is None:
        return None
    try:
        return _decoder(kind).decode(value)
    except (msgspec.DecodeError, RecursionError):
        return None


@functools.cache
def _decoder(kind: object) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def require(fields: Fields, key: str) -> str:
    """Return a string parameter. Raises RpcError."""
    try:
        return _string(fields[key])
    except (KeyError, msgspec.DecodeError):
        raise RpcError(INVALID_PARAMS, f'"{key}" must be a string') from None


def put_last(fields: Fields, key: str, value: object) -> None:
    """Write a value that policy has read, so that the server reads the same one.

    It goes last because Go's decoder takes "Name" for "name", and keeps the last of them.
    """
    fields.pop(key, None)
    fields[key] = Raw(encode(value))


def error_text(error: Fields | None) -> str:
    return f"{get(error, 'message', str)} (error {get(error, 'code', int)})"


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def failure(ident: Id | None, method: str, params: Fields, cause: str) -> Message:
    """Answer that mcpd could not complete a request.

    A tool call gets a result and not an error, because clients show results to the model.
    """
    text = f"mcpd: {cause}"
    if method == "tools/call" and "task" not in params:
        return Message(ident, result=pack(content=[text_block(text)], isError=True))
    return RpcError(UNAVAILABLE, text, ident=ident).response()
