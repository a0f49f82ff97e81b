"""Keeps mcpd's own subscriptions at one instance equal to what its clients want."""

import contextlib
from collections.abc import Callable

import trio

from mcpd.protocol.capabilities import WITH_TASKS
from mcpd.protocol.messages import Fields, Json, Message, get, pack, raw
from mcpd.protocol.revisions import SUBSCRIPTION_KEY, envelope
from mcpd.router import names
from mcpd.router.background import Background
from mcpd.router.caller import Caller, Watch
from mcpd.router.tasks import TaskTable
from mcpd.supervisor.instance import Instance
from mcpd.supervisor.pending import NoReplyError, PendingRequest

# Each key of a modern filter that is about a list leads to that list's capability.
LISTS = {f"{name}ListChanged": name for name in ("tools", "prompts", "resources")}
_SYNC_TIMEOUT = 5
_RELISTEN_DELAY = 1


class _ListenStream(PendingRequest):
    """One open `subscriptions/listen` at a modern server."""

    def __init__(self, wanted: Json, on_closed: Callable[["_ListenStream"], None]) -> None:
        self.filter = wanted
        self.settled = trio.Event()
        self._on_closed = on_closed

    def on_reply(self, reply: Message) -> None:
        self.settled.set()
        if reply.error is None:
            self._on_closed(self)

    def on_failure(self, cause: str) -> None:
        self.settled.set()


class Subscriptions:
    """`callers` gives the instance's clients. `on_disclosed` is told whose URIs the server sees."""

    def __init__(
        self,
        unit: str,
        instance: Instance,
        tasks: TaskTable,
        background: Background,
        callers: Callable[[], list[Caller]],
        on_disclosed: Callable[[Caller], None],
    ) -> None:
        self._unit = unit
        self._instance = instance
        self._tasks = tasks
        self._background = background
        self._callers = callers
        self._on_disclosed = on_disclosed
        self._lock = trio.Lock()
        self._legacy_uris: set[str] = set()
        self._streams: dict[int, _ListenStream] = {}  # It has two while one replaces the other.
        self._current: _ListenStream | None = None

    def sync_soon(self) -> None:
        self._background.spawn(self.sync)

    async def sync(self) -> dict[str, Fields]:
        """Return the server's error for each URI that it refused."""
        async with self._lock:
            with contextlib.suppress(NoReplyError), trio.move_on_after(_SYNC_TIMEOUT):
                if not self._instance.is_modern:
                    return await self._subscribe(self._wanted_uris())
                await self._listen(self._wanted_filter())
        return {}

    def _wanted_uris(self) -> set[str]:
        wanted: set[str] = set()
        if not self._instance.server_info.offers("resources", "subscribe"):
            return wanted
        for caller in self._callers():
            for watch in caller.watches:
                uris = {uri for unit, uri in watch.resources if unit == self._unit}
                if uris:
                    self._on_disclosed(caller)
                wanted |= uris
        return wanted

    def _wanted_filter(self) -> Json:
        offers = self._instance.server_info.offers
        wanted: Json = {key: offers(name, "listChanged") for key, name in LISTS.items()}
        wanted["resourceSubscriptions"] = sorted(self._wanted_uris())
        wanted["taskIds"] = [
            task.own_id
            for task in self._tasks.by_own_id.values()
            if any(task.public_id in watch.tasks for watch in task.caller.watches)
        ]
        return {key: value for key, value in wanted.items() if value}

    async def _subscribe(self, wanted: set[str]) -> dict[str, Fields]:
        refused = {}
        for uri in self._legacy_uris - wanted:
            self._legacy_uris.remove(uri)
            await self._instance.ask("resources/unsubscribe", pack(uri=uri), {})
        for uri in wanted - self._legacy_uris:
            reply = await self._instance.ask("resources/subscribe", pack(uri=uri), {})
            if reply.error is None:
                self._legacy_uris.add(uri)
            else:
                refused[uri] = reply.error
        return refused

    async def _listen(self, wanted: Json) -> None:
        """A filter cannot be edited, so a new stream opens before the old one is cancelled."""
        current_filter = self._current.filter if self._current else {}
        if wanted == current_filter:
            return
        stream = _ListenStream(wanted, self._on_closed)
        if wanted:
            params = pack(notifications=wanted)
            meta = envelope(WITH_TASKS if "taskIds" in wanted else {})
            upstream_id = self._instance.request("subscriptions/listen", params, meta, stream)
            stream.holds = 1  # It is meant to stay open, so it must not time out.
            self._streams[upstream_id] = stream
            await stream.settled.wait()
        self._current = stream
        for upstream_id, other in list(self._streams.items()):
            if other is not stream:
                del self._streams[upstream_id]
                self._instance.cancel(upstream_id, None)

    def on_acknowledged(self, params: Fields) -> None:
        stream = self._stream_of(params)
        if stream:
            self._current = stream
            stream.settled.set()

    def on_cancelled(self, upstream_id: object) -> None:
        if isinstance(upstream_id, int) and upstream_id in self._streams:
            self._instance.forget(upstream_id)
            self._on_closed(self._streams[upstream_id])

    def _on_closed(self, stream: _ListenStream) -> None:
        """The server has ended a stream that it had accepted, so another must be opened."""
        if stream is self._current:
            self._current = None
            self._background.spawn(self._listen_again)

    async def _listen_again(self) -> None:
        await trio.sleep(_RELISTEN_DELAY)
        await self.sync()

    def accepts(self, params: Fields) -> bool:
        """Remove the stream's id. Return False for a copy on a stream that is being replaced."""
        if not self._instance.is_modern:
            return True
        stream = self._stream_of(params)
        meta = get(params, "_meta", Fields) or {}
        if meta.pop(SUBSCRIPTION_KEY, None):
            params["_meta"] = raw(meta)
        return stream is not None and stream is self._current

    def _stream_of(self, params: Fields) -> _ListenStream | None:
        meta = get(params, "_meta", Fields)
        return self._streams.get(get(meta, SUBSCRIPTION_KEY, int) or 0)

    def on_updated(self, params: Fields) -> None:
        uri = get(params, "uri", str)
        if uri is None or not self.accepts(params):
            return
        for caller in self._callers():
            for watch in caller.watches:
                for spelled in self._spellings(uri, watch):
                    watch.send("notifications/resources/updated", params | pack(uri=spelled))

    def _spellings(self, uri: str, watch: Watch) -> set[str]:
        """Spell the URI in the manner of each of the watch's subscriptions that covers it."""
        spellings = set()
        for (unit, subscribed), spelled in watch.resources.items():
            if unit == self._unit and _is_within(uri, subscribed):
                spellings.add(uri if spelled == subscribed else names.qualify(unit, uri))
        return spellings


def _is_within(uri: str, subscribed: str) -> bool:
    if not uri.startswith(subscribed):
        return False
    rest = uri.removeprefix(subscribed)
    return not rest or rest[0] in "/?#" or subscribed.endswith("/")
