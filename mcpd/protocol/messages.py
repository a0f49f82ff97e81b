"""JSON-RPC messages whose bodies stay as bytes, so that relaying them is cheap and lossless."""

import functools
from typing import Any, TypeVar, overload

import msgspec
from msgspec import UNSET, Raw, UnsetType

from mcpd.base.errors import McpdError

Id = int | str
Fields = dict[str, Raw]  # a JSON object, parsed one level deep
Json = dict[str, Any]  # a JSON object, parsed whole

T = TypeVar("T")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # legacy
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042  # 2025-11-25
UNAVAILABLE = -31000  # mcpd's own, outside the range that JSON-RPC reserves

encode = msgspec.json.Encoder().encode
encode_lines = msgspec.json.Encoder().encode_lines
_string = msgspec.json.Decoder(str).decode


class Message(msgspec.Struct, tag_field="jsonrpc", tag="2.0", omit_defaults=True, gc=False):
    """A request, notification or response."""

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
    """Fields from plain values, leaving out those that are None."""
    return {key: raw(value) for key, value in values.items() if value is not None}


@overload
def get(fields: Fields | None, key: str, kind: type[T]) -> T | None: ...
@overload
def get(fields: Fields | None, key: str, kind: object) -> Any: ...
def get(fields: Fields | None, key: str, kind: object) -> Any:
    """A field's value, or None if it is absent or of another type."""
    if not fields or (value := fields.get(key)) is None:
        return None
    try:
        return _decoder(kind).decode(value)
    except (msgspec.DecodeError, RecursionError):
        return None


@functools.cache
def _decoder(kind: object) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def require(fields: Fields, key: str) -> str:
    """A string parameter. Raises RpcError."""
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
    """Says that mcpd could not see a request through, where the model can read it if it can."""
    text = f"mcpd: {cause}"
    if method == "tools/call" and "task" not in params:
        return Message(ident, result=pack(content=[text_block(text)], isError=True))
    return RpcError(UNAVAILABLE, text, ident=ident).response()
