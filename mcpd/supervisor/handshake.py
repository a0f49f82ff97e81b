"""Performs the handshake with a server, in the wanted era or else in the one that it speaks."""

import re

import trio

from mcpd.base.errors import McpdError
from mcpd.protocol.capabilities import EVERYTHING
from mcpd.protocol.messages import (
    UNSUPPORTED_VERSION,
    Fields,
    Json,
    Message,
    encode,
    error_text,
    get,
    pack,
)
from mcpd.protocol.revisions import (
    LEGACY,
    MCPD,
    MODERN,
    OLDEST,
    SERVER_KEY,
    Era,
    ServerInfo,
)
from mcpd.supervisor.instance import Instance

_DRAFT_OF_OLDEST = "2024-10-07"  # The TypeScript client accepts it.
_PROBE_TIMEOUT = 10
_TIMEOUT_AFTER_PING = 0.5  # A server that has answered the ping has also read the probe.


class HandshakeError(McpdError):
    """The server refused this kind of handshake. `rpc_code` is from its error, if it sent one."""

    def __init__(self, cause: str, rpc_code: int | None = None) -> None:
        super().__init__(cause)
        self.rpc_code = rpc_code


async def perform_handshake(
    instance: Instance, era: Era, capabilities: Json, *, fall_back: bool
) -> ServerInfo:
    """Only a legacy handshake sends `capabilities`. Raises HandshakeError or NoReplyError."""
    if not fall_back:
        if era is Era.MODERN:
            return await _discover(instance)
        return await _initialize(instance, capabilities)
    if era is Era.MODERN:
        try:
            return await _probe(instance)
        except HandshakeError as error:
            if error.rpc_code == UNSUPPORTED_VERSION:
                raise
    try:
        return await _initialize(instance, capabilities)
    except HandshakeError as error:
        # A slow server may have read an earlier probe after its timeout, and now be modern only.
        try:
            return await _probe(instance)
        except HandshakeError:
            raise error from None


async def _probe(instance: Instance) -> ServerInfo:
    """Try server/discover on a server that may not know it."""
    if instance.address:  # Over HTTP, every request gets a response, in any order.
        return await _discover(instance)
    discovery = instance.begin("server/discover", {}, EVERYTHING)
    # Python SDKs up to 1.9.3 do not answer the probe, and exit only when they read another line.
    ping = instance.begin("ping", {})
    timeout = min(_PROBE_TIMEOUT, instance.limits.start_timeout / 2)
    try:
        with trio.move_on_after(timeout) as waiting, instance.timed(waiting):
            async with trio.open_nursery() as nursery:

                async def shorten_after_ping() -> None:
                    await ping.done.wait()
                    waiting.deadline = trio.current_time() + _TIMEOUT_AFTER_PING

                nursery.start_soon(shorten_after_ping)
                await discovery.done.wait()
                nursery.cancel_scope.cancel()
    finally:
        # They are not cancelled: some servers exit on a notification before initialize.
        instance.forget(discovery.upstream_id)
        instance.forget(ping.upstream_id)
    if not discovery.done.is_set():
        raise HandshakeError("it did not answer server/discover")
    return _parse_discovery(await discovery.reply())


async def _discover(instance: Instance) -> ServerInfo:
    return _parse_discovery(await instance.begin("server/discover", {}, EVERYTHING).reply())


def _parse_discovery(reply: Message) -> ServerInfo:
    if reply.result is None:
        supported = _supported_in(reply.error)
        # A server that offers a legacy revision instead is worth an initialize.
        code = None if set(supported) & set(LEGACY) else get(reply.error, "code", int)
        raise HandshakeError(f"it refused server/discover: {error_text(reply.error)}", code)
    if MODERN not in (get(reply.result, "supportedVersions", list[str]) or ()):
        raise HandshakeError(f"it does not offer revision {MODERN}")
    info = get(get(reply.result, "_meta", Fields), SERVER_KEY, Json)
    return _server_info(MODERN, reply.result, info)


async def _initialize(instance: Instance, capabilities: Json) -> ServerInfo:
    untried = list(LEGACY)
    while True:
        params = pack(protocolVersion=untried.pop(0), capabilities=capabilities, clientInfo=MCPD)
        request = instance.begin("initialize", params)
        with instance.holding([request]):  # Only start_timeout applies here.
            reply = await request.reply()
        if reply.result is not None:
            break
        untried = _worth_trying(untried, reply.error)
        if not untried:
            raise HandshakeError(f"it refused initialize: {error_text(reply.error)}")
    revision = get(reply.result, "protocolVersion", str)
    if revision == _DRAFT_OF_OLDEST:
        revision = OLDEST
    if revision is None or revision not in LEGACY:
        raise HandshakeError(f"it speaks revision {revision}, which mcpd does not")
    instance.send(Message(method="notifications/initialized"))
    return _server_info(revision, reply.result, get(reply.result, "serverInfo", Json))


def _worth_trying(revisions: list[str], error: Fields | None) -> list[str]:
    """A server should answer with a revision that it speaks, but some refuse all others."""
    supported = _supported_in(error)
    if supported:
        return [each for each in revisions if each in supported]
    is_about_version = re.search("(?i)version|protocol", encode(error).decode())
    return revisions if is_about_version else []


def _supported_in(error: Fields | None) -> list[str]:
    return get(get(error, "data", Fields), "supported", list[str]) or []


def _server_info(revision: str, result: Fields, info: Json | None) -> ServerInfo:
    capabilities = get(result, "capabilities", Json) or {}
    return ServerInfo(revision, capabilities, info, get(result, "instructions", str))
