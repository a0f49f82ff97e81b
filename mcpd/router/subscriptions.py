"""mcpd's own subscriptions at one instance, kept equal to what its hosts want."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import trio

from mcpd.protocol.capabilities import WITH_TASKS
from mcpd.protocol.messages import Fields, Json, Message, get, pack, raw
from mcpd.protocol.revisions import SUBSCRIPTION_KEY, envelope
from mcpd.router import names
from mcpd.supervisor.pending import NoReplyError, PendingRequest

if TYPE_CHECKING:
    from mcpd.router.upstream import Upstream

LISTS = {f"{name}ListChanged": name for name in ("tools", "prompts", "resources")}
_PATIENCE = 5
_RELISTEN_DELAY = 1


class Subscriptions:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._instance = upstream.instance
        self._lock = trio.Lock()
        self._subscribed: set[str] = set()  # legacy
        self._streams: dict[int, _Stream] = {}  # modern; two only while one replaces the other
        self._current: _Stream | None = None

    def sync_soon(self) -> None:
        self._upstream.backend.spawn(self.sync)

    async def sync(self) -> dict[str, Fields]:
        """Returns the server's error for each URI that it refused."""
        async with self._lock:
            with contextlib.suppress(NoReplyError), trio.move_on_after(_PATIENCE):
                if not self._instance.is_modern:
                    return await self._subscribe(self._wanted_uris())
                await self._listen(self._wanted_filter())
        return {}

    def _wanted_uris(self) -> set[str]:
        if not self._instance.server_info.offers("resources", "subscribe"):
            return set()
        name, wanted = self._upstream.backend.name, set()
        for caller in self._upstream.callers:
            uris = {
                uri for watch in caller.watches for unit, uri in watch.resources if unit == name
            }
            if uris:
                self._upstream.note_heard_from(caller)
            wanted |= uris
        return wanted

    def _wanted_filter(self) -> Json:
        offers = self._instance.server_info.offers
        wanted: Json = {key: offers(name, "listChanged") for key, name in LISTS.items()}
        wanted["resourceSubscriptions"] = sorted(self._wanted_uris())
        wanted["taskIds"] = [
            task.own_id
            for task in self._upstream.tasks.values()
            if any(task.public_id in watch.tasks for watch in task.caller.watches)
        ]
        return {key: value for key, value in wanted.items() if value}

    async def _subscribe(self, wanted: set[str]) -> dict[str, Fields]:
        refused = {}
        for uri in self._subscribed - wanted:
            self._subscribed.remove(uri)
            await self._instance.ask("resources/unsubscribe", pack(uri=uri), {})
        for uri in wanted - self._subscribed:
            reply = await self._instance.ask("resources/subscribe", pack(uri=uri), {})
            if reply.error is None:
                self._subscribed.add(uri)
            else:
                refused[uri] = reply.error
        return refused

    async def _listen(self, wanted: Json) -> None:
        """A filter cannot be edited, so a new stream opens before the old one is cancelled."""
        if wanted == (self._current.filter if self._current else {}):
            return
        stream = _Stream(self, wanted)
        if wanted:
            params, meta = (
                pack(notifications=wanted),
                envelope(WITH_TASKS if "taskIds" in wanted else {}),
            )
            upstream_id = self._instance.request("subscriptions/listen", params, meta, stream)
            stream.holds = 1  # it stays open by design
            self._streams[upstream_id] = stream
            await stream.settled.wait()
        self._current = stream
        for upstream_id in [
            upstream_id for upstream_id, old in self._streams.items() if old is not stream
        ]:
            del self._streams[upstream_id]
            self._instance.cancel(upstream_id, None)

    def on_acknowledged(self, params: Fields) -> None:
        if stream := self._stream_of(params):
            self._current = stream
            stream.settled.set()

    def on_cancelled(self, upstream_id: object) -> None:
        if isinstance(upstream_id, int) and (stream := self._streams.get(upstream_id)):
            self._instance.forget(upstream_id)
            self.on_closed(stream)

    def on_closed(self, stream: _Stream) -> None:
        """The server ended a stream that it had accepted, so open another in a while."""

        async def again() -> None:
            await trio.sleep(_RELISTEN_DELAY)
            await self.sync()

        if stream is self._current:
            self._current = None
            self._upstream.backend.spawn(again)

    def accepts(self, params: Fields) -> bool:
        """False for the copy on a stream that is being replaced. Strips the stream's id."""
        if not self._instance.is_modern:
            return True
        stream = self._stream_of(params)
        meta = get(params, "_meta", Fields) or {}
        if meta.pop(SUBSCRIPTION_KEY, None):
            params["_meta"] = raw(meta)
        return stream is not None and stream is self._current

    def _stream_of(self, params: Fields) -> _Stream | None:
        return self._streams.get(get(get(params, "_meta", Fields), SUBSCRIPTION_KEY, int) or 0)

    def on_updated(self, params: Fields) -> None:
        uri, name = get(params, "uri", str), self._upstream.backend.name
        if uri is None or not self.accepts(params):
            return
        for watch in (watch for caller in self._upstream.callers for watch in caller.watches):
            spellings = {
                uri if spelled == subscribed else names.qualify(name, uri)
                for (unit, subscribed), spelled in watch.resources.items()
                if unit == name and _is_within(uri, subscribed)
            }
            for spelled in spellings:
                watch.send("notifications/resources/updated", params | pack(uri=spelled))


def _is_within(uri: str, subscribed: str) -> bool:
    rest = uri.removeprefix(subscribed)
    return uri.startswith(subscribed) and (rest[:1] in "/?#" or subscribed.endswith("/"))


class _Stream(PendingRequest):
    def __init__(self, owner: Subscriptions, wanted: Json) -> None:
        self.filter = wanted
        self.settled = trio.Event()
        self._owner = owner

    def on_reply(self, reply: Message) -> None:
        self.settled.set()
        if reply.error is None:
            self._owner.on_closed(self)

    def on_failure(self, cause: str) -> None:
        self.settled.set()
