"""The router's tasks. A bug in one fails its request and leaves the daemon running."""

import collections
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVarTuple

import structlog
import trio

from mcpd.protocol.messages import INTERNAL_ERROR, RpcError
from mcpd.router.session import Request

log = structlog.get_logger()

Arguments = TypeVarTuple("Arguments")
Work = Callable[[], Awaitable[object]]


class Background:
    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        # Hundreds of new units that all started at once would all run out of time.
        self.first_starts = trio.CapacityLimiter(24)
        self._lanes: dict[Hashable, collections.deque[tuple[Work, Request]]] = {}

    def spawn(
        self,
        work: Callable[[*Arguments], Awaitable[object]],
        *arguments: *Arguments,
        request: Request | None = None,
    ) -> None:
        """Run `work`. If it raises, that is the answer to `request`."""
        self.nursery.start_soon(_guarded, lambda: work(*arguments), request)

    def in_turn(self, lane: Hashable, request: Request, work: Work) -> None:
        """Like `spawn`, but after the earlier work in the same lane: trio wakes in any order."""
        if lane not in self._lanes:
            self._lanes[lane] = collections.deque()
            self.nursery.start_soon(self._drain, lane)
        self._lanes[lane].append((work, request))

    async def _drain(self, lane: Hashable) -> None:
        queue = self._lanes[lane]
        while queue:
            work, request = queue.popleft()
            if request.is_open:
                await _guarded(work, request)
        del self._lanes[lane]


async def _guarded(work: Work, request: Request | None) -> None:
    try:
        await work()
    except Exception as error:
        answer = as_rpc_error(error)
        if request:
            request.reject(answer)


def as_rpc_error(error: Exception) -> RpcError:
    if isinstance(error, RpcError):
        return error
    log.error("bug", exc_info=error)
    return RpcError(INTERNAL_ERROR, "mcpd hit a bug; its log has the details")
