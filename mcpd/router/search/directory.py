"""The tools that can be found in one index."""

import weakref
from typing import TYPE_CHECKING

import msgspec
import trio

from mcpd.catalog.listing import TOOLS
from mcpd.protocol.messages import Fields, require
from mcpd.protocol.revisions import MODERN
from mcpd.router.index import ViewIndex

if TYPE_CHECKING:
    from mcpd.router.search.ranking import Ranking


class ToolDirectory:
    """It is read from the index's own list, so a tool that the list hides cannot be found."""

    def __init__(self, index: ViewIndex) -> None:
        listed = msgspec.json.decode(index.page(TOOLS, MODERN), type=list[Fields])
        self.tools = {require(tool, "name"): tool for tool in listed}
        self.unit_descriptions = _unit_descriptions(index)
        self._ranking: Ranking | None = None
        self._lock = trio.Lock()

    async def best(self, query: str, limit: int) -> list[str]:
        # It runs in a thread, because thousands of tools would stall the other clients.
        async with self._lock:
            return await trio.to_thread.run_sync(self._rank, query, limit)

    def _rank(self, query: str, limit: int) -> list[str]:
        # It is imported late, because most daemons never need SQLite.
        from mcpd.router.search.ranking import Ranking

        if self._ranking is None:
            self._ranking = Ranking(self.tools, self.unit_descriptions)
        return self._ranking.best(query, limit)


_directories = weakref.WeakKeyDictionary[ViewIndex, ToolDirectory]()


def directory_of(index: ViewIndex) -> ToolDirectory:
    directory = _directories.get(index)
    # An edit of a unit's description does not replace the index.
    if directory is None or directory.unit_descriptions != _unit_descriptions(index):
        directory = ToolDirectory(index)
        _directories[index] = directory
    return directory


def _unit_descriptions(index: ViewIndex) -> dict[str, str]:
    return {name: backend.unit.description for name, backend in index.backends.items()}
