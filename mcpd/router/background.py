"""Runs the router's tasks. A bug in one fails its request and leaves the daemon running."""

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
        self._queues: dict[Hashable, collections.deque[tuple[Work, Request]]] = {}

    def spawn(
        self,
        work: Callable[[*Arguments], Awaitable[object]],
        *arguments: *Arguments,
        request: Request | None = None,
    ) -> None:
        """Run `work`. If it raises, the error is the answer to `request`."""
        self.nursery.start_soon(_guarded, lambda: work(*arguments), request)

    def in_order(self, key: Hashable, request: Request, work: Work) -> None:
        """Run `work` after the earlier work with the same key. trio alone keeps no order."""
        if key not in self._queues:
            self._queues[key] = collections.deque()
            self.nursery.start_soon(self._drain, key)
        self._queues[key].append((work, request))

    async def _drain(self, key: Hashable) -> None:
        queue = self._queues[key]
        while queue:
            work, request = queue.popleft()
            if request.is_open:
                await _guarded(work, request)
        del self._queues[key]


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
