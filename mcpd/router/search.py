"""Search mode: a host finds a profile's tools through three of mcpd's own."""

from __future__ import annotations

import weakref
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import msgspec
import trio

from mcpd.base.text import one_line
from mcpd.catalog.listing import TOOLS
from mcpd.protocol.messages import Fields, encode, get, pack, require, text_block
from mcpd.protocol.revisions import MODERN
from mcpd.router import describing, forwarding, search_tools
from mcpd.router.index import Index
from mcpd.router.router import Router
from mcpd.router.search_tools import CALL, DESCRIBE, SEARCH
from mcpd.router.session import Request

if TYPE_CHECKING:
    from mcpd.router.ranking import Ranking

Wanted = TypeVar("Wanted")

_SUMMARY_LENGTH = 160
_FOR_HOSTS_ONLY = ("icons", "_meta")


class _Directory:
    """An index's tools, read from its list, so that whatever that leaves out is not here either."""

    def __init__(self, index: Index) -> None:
        listed = msgspec.json.decode(index.page(TOOLS, MODERN), type=list[Fields])
        self.tools = {require(tool, "name"): tool for tool in listed}
        self.units = _descriptions(index)
        self._ranking: Ranking | None = None
        self._turn = trio.Lock()

    async def best(self, query: str, limit: int) -> list[str]:
        async with self._turn:  # in a thread, since thousands of tools would stall other hosts
            return await trio.to_thread.run_sync(self._rank, query, limit)

    def _rank(self, query: str, limit: int) -> list[str]:
        from mcpd.router.ranking import Ranking  # late, because most daemons never need SQLite

        self._ranking = self._ranking or Ranking(self.tools, self.units)
        return self._ranking.best(query, limit)


_directories = weakref.WeakKeyDictionary[Index, _Directory]()


def _directory_of(index: Index) -> _Directory:
    directory = _directories.get(index)
    if directory is None or directory.units != _descriptions(index):  # an index outlasts that edit
        directory = _directories[index] = _Directory(index)
    return directory


def _descriptions(index: Index) -> dict[str, str]:
    return {name: backend.unit.description for name, backend in index.backends.items()}


def call_tool(router: Router, request: Request) -> None:
    """Every tools/call. A unit's tool always has "__" in its name, so none can pass for these."""
    caller = request.session.caller
    name = None
    if caller.view.profile and router.index(caller).is_searched:
        name = get(request.params, "name", str)
    if name == SEARCH:
        _answer_later(router, request, search_tools.Search, _search)
    elif name == DESCRIBE:
        _answer_later(router, request, search_tools.Describe, _describe)
    elif name != CALL or _unwrap(request):
        forwarding.call_tool(router, request)


def _unwrap(request: Request) -> bool:
    """Make it the request that a direct call would have been. A retry is unwrapped the same way."""
    if call := _arguments(request, search_tools.Call):
        request.params = request.params | pack(name=call.name, arguments=call.arguments)
        request.session.headers = None  # they mirror the wrapper: the host knows no other schema
    return call is not None


def _arguments(request: Request, shape: type[Wanted]) -> Wanted | None:
    """None if they do not fit, which the model is told so that it can try again."""
    try:
        return msgspec.json.decode(request.params.get("arguments", b"{}"), type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        name, cause = require(request.params, "name"), one_line(str(error), 200)
        request.fail(f"these arguments do not fit {name}: {cause}. Nothing was called.")
        return None


def _answer_later(
    router: Router,
    request: Request,
    shape: type[Wanted],
    reply: Callable[[Router, Request, _Directory, Wanted], Awaitable[None]],
) -> None:
    async def answer() -> None:
        if wanted := _arguments(request, shape):
            index = await describing.current_index(router, request.caller, TOOLS)
            await reply(router, request, _directory_of(index), wanted)

    router.background.in_turn(request.caller, request, answer)


async def _search(
    router: Router, request: Request, directory: _Directory, wanted: search_tools.Search
) -> None:
    lines = [
        f"{name}: {one_line(get(directory.tools[name], 'description', str) or '', _SUMMARY_LENGTH)}"
        for name in await directory.best(wanted.query, wanted.limit)
    ] or ["No tool matches. Try other words, or a server's name."]
    for unit, obstacle in describing.unlisted_units(router, request.caller).items():
        lines.append(one_line(f"(The server {unit} was not searched: {obstacle.text})"))
    request.answer(pack(content=[text_block("\n".join(lines))]))


async def _describe(
    router: Router, request: Request, directory: _Directory, wanted: search_tools.Describe
) -> None:
    if tool := directory.tools.get(wanted.name):
        shown = {key: value for key, value in tool.items() if key not in _FOR_HOSTS_ONLY}
        request.answer(pack(content=[text_block(encode(shown).decode())]))
    else:
        request.fail(f'there is no tool "{one_line(wanted.name, 200)}"; find one with {SEARCH}.')
