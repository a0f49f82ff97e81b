"""Opens a server in the era that is wanted, or else in the one that it speaks."""

import trio

from mcpd.protocol.capabilities import EVERYTHING
from mcpd.protocol.messages import (
    UNSUPPORTED_VERSION,
    Fields,
    Json,
    Message,
    error_text,
    get,
    pack,
)
from mcpd.protocol.revisions import LAST_LEGACY, LEGACY, MCPD, MODERN, SERVER_KEY, Era, ServerInfo
from mcpd.supervisor.instance import Instance

_PROBE_TIMEOUT = 10
_AFTER_PING = 0.5  # a server that has answered the ping has read the probe as well


class HandshakeError(Exception):
    """The server would not be opened this way."""

    def __init__(self, cause: str, code: int | None = None) -> None:
        super().__init__(cause)
        self.code = code


async def greet(instance: Instance, era: Era, capabilities: Json, *, fall_back: bool) -> ServerInfo:
    """`capabilities` are for a legacy opening. Raises HandshakeError or NoReplyError."""
    if not fall_back:
        return await (
            _discover(instance) if era is Era.MODERN else _initialize(instance, capabilities)
        )
    if era is Era.MODERN:
        try:
            return await _probe(instance)
        except HandshakeError as declined:
            if declined.code == UNSUPPORTED_VERSION:
                raise
    try:
        return await _initialize(instance, capabilities)
    except HandshakeError as declined:
        # Even after a probe: a slow starter misses its timeout, yet is locked to its era by it.
        try:
            return await _probe(instance)
        except HandshakeError:
            raise declined from None


async def _probe(instance: Instance) -> ServerInfo:
    if instance.address:  # over HTTP every request gets a response, and in no fixed order
        return await _discover(instance)
    discovery = instance.begin("server/discover", {}, EVERYTHING)
    # Python SDKs up to 1.9.3 meet the probe with silence, and exit only at the next line.
    ping = instance.begin("ping", {})
    try:
        with trio.move_on_after(min(_PROBE_TIMEOUT, instance.limits.start_timeout / 2)) as patience:
            async with trio.open_nursery() as nursery:

                async def hurry() -> None:
                    await ping.done.wait()
                    patience.deadline = trio.current_time() + _AFTER_PING

                nursery.start_soon(hurry)
                await discovery.done.wait()
                nursery.cancel_scope.cancel()
    finally:
        # Forgotten, not cancelled: a notification before initialize is fatal to some servers.
        instance.forget(discovery.upstream_id)
        instance.forget(ping.upstream_id)
    if not discovery.done.is_set():
        raise HandshakeError("it did not answer server/discover")
    return _discovered(await discovery.reply())


async def _discover(instance: Instance) -> ServerInfo:
    return _discovered(await instance.begin("server/discover", {}, EVERYTHING).reply())


def _discovered(reply: Message) -> ServerInfo:
    if reply.result is None:
        supported = get(get(reply.error, "data", Fields), "supported", list[str]) or []
        # A server that offers a legacy revision instead is worth an initialize.
        code = None if set(supported) & set(LEGACY) else get(reply.error, "code", int)
        raise HandshakeError(f"it refused server/discover: {error_text(reply.error)}", code)
    if MODERN not in (get(reply.result, "supportedVersions", list[str]) or ()):
        raise HandshakeError(f"it does not offer revision {MODERN}")
    info = get(get(reply.result, "_meta", Fields), SERVER_KEY, Json)
    return _greeting(MODERN, reply.result, info)


async def _initialize(instance: Instance, capabilities: Json) -> ServerInfo:
    params = pack(protocolVersion=LAST_LEGACY, capabilities=capabilities, clientInfo=MCPD)
    exchange = instance.begin("initialize", params)
    with instance.holding([exchange]):  # start_timeout governs here, not call_timeout
        reply = await exchange.reply()
    if reply.result is None:
        raise HandshakeError(f"it refused initialize: {error_text(reply.error)}")
    revision = get(reply.result, "protocolVersion", str)
    if revision is None or revision not in LEGACY:
        raise HandshakeError(f"it speaks revision {revision}, which mcpd does not")
    instance.send(Message(method="notifications/initialized"))
    return _greeting(revision, reply.result, get(reply.result, "serverInfo", Json))


def _greeting(revision: str, result: Fields, info: Json | None) -> ServerInfo:
    capabilities = get(result, "capabilities", Json) or {}
    return ServerInfo(revision, capabilities, info, get(result, "instructions", str))
