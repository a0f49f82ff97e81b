"""This module names the revisions of MCP, and what each side says about itself in them."""

import enum
from typing import Self

import msgspec
from msgspec import Raw

from mcpd import __version__
from mcpd.protocol.messages import (
    INVALID_PARAMS,
    UNSUPPORTED_VERSION,
    Fields,
    Json,
    RpcError,
    get,
    raw,
)

# Revisions are dates, so they compare as strings.
OLDEST = "2024-11-05"
WITH_BATCHES = WITH_AUDIO = "2025-03-26"
WITH_LINKS = WITH_STRUCTURE = "2025-06-18"
LAST_LEGACY = "2025-11-25"
MODERN = "2026-07-28"
LEGACY = (LAST_LEGACY, WITH_LINKS, WITH_AUDIO, OLDEST)

_PREFIX = "io.modelcontextprotocol/"
VERSION_KEY = _PREFIX + "protocolVersion"
CAPABILITIES_KEY = _PREFIX + "clientCapabilities"
CLIENT_KEY = _PREFIX + "clientInfo"
LOG_LEVEL_KEY = _PREFIX + "logLevel"
SERVER_KEY = _PREFIX + "serverInfo"
SUBSCRIPTION_KEY = _PREFIX + "subscriptionId"
RELATED_TASK_KEY = _PREFIX + "related-task"
TASKS_EXTENSION = _PREFIX + "tasks"
APPS_EXTENSION = _PREFIX + "ui"

MCPD = {"name": "mcpd", "version": __version__}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

_MODERN = raw(MODERN)
_MCPD = raw(MCPD)


class Era(enum.StrEnum):
    LEGACY = "legacy"
    MODERN = "modern"

    @classmethod
    def of(cls, revision: str) -> "Era":
        return cls.MODERN if revision == MODERN else cls.LEGACY


class ClientInfo(msgspec.Struct, frozen=True, gc=False):
    """A legacy client says this about itself once, and a modern client in every request."""

    revision: str
    capabilities: Json
    info: Raw = _MCPD
    log_level: str | None = None

    @classmethod
    def from_initialize(cls, params: Fields) -> Self:
        asked = get(params, "protocolVersion", str)
        capabilities = get(params, "capabilities", Json)
        if asked is None or capabilities is None:
            raise RpcError(INVALID_PARAMS, "initialize needs protocolVersion and capabilities")
        revision = asked if asked in LEGACY else LAST_LEGACY
        return cls(revision, capabilities, params.get("clientInfo", _MCPD))

    @classmethod
    def take_from(cls, meta: Fields) -> Self:
        """Remove the modern envelope from a request's `_meta`. Raises RpcError."""
        revision = get(meta, VERSION_KEY, str)
        capabilities = get(meta, CAPABILITIES_KEY, Json)
        if revision is None or capabilities is None:
            text = f"send initialize first, or put {VERSION_KEY} and {CAPABILITIES_KEY} in _meta"
            raise RpcError(INVALID_PARAMS, text)
        if revision != MODERN:
            data = {"supported": [MODERN], "requested": revision}
            raise RpcError(UNSUPPORTED_VERSION, "unsupported protocol version", data)
        level = log_level(meta, LOG_LEVEL_KEY) if LOG_LEVEL_KEY in meta else None
        del meta[VERSION_KEY], meta[CAPABILITIES_KEY]
        meta.pop(LOG_LEVEL_KEY, None)
        return cls(revision, capabilities, meta.pop(CLIENT_KEY, _MCPD), level)

    def level_for_modern_server(self) -> str | None:
        """A modern server logs only if it is given a level, but a legacy client expects logs."""
        if self.log_level is None and self.revision != MODERN:
            return "info"
        return self.log_level

    def wants_log(self, level: str | None) -> bool:
        if level not in LOG_LEVELS:
            return False
        if self.log_level is None:  # A legacy client then gets what the server sends by default.
            return self.revision != MODERN
        return LOG_LEVELS.index(level) >= LOG_LEVELS.index(self.log_level)


class ServerInfo(msgspec.Struct, frozen=True):
    """A server says this about itself in the handshake."""

    revision: str
    capabilities: Json
    info: Json | None = None
    instructions: str | None = None

    def offers(self, *path: str) -> bool:
        return declares(self.capabilities, *path)


def declares(capabilities: object, *path: str) -> bool:
    """Say whether a capability, such as ("resources", "subscribe"), is present and not false."""
    for key in path:
        capabilities = capabilities.get(key) if isinstance(capabilities, dict) else None
    return capabilities is not None and capabilities is not False


def log_level(fields: Fields, key: str) -> str:
    level = get(fields, key, str)
    if level is None or level not in LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"the log level must be one of {', '.join(LOG_LEVELS)}")
    return level


def envelope(capabilities: Json, info: Raw = _MCPD, level: str | None = None) -> Fields:
    """Return the `_meta` entries that a modern server needs in every request."""
    meta = {VERSION_KEY: _MODERN, CAPABILITIES_KEY: raw(capabilities), CLIENT_KEY: info}
    if level:
        meta[LOG_LEVEL_KEY] = raw(level)
    return meta
