"""Answers the tool calls of a client in search mode."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from mcpd.base.text import one_line
from mcpd.catalog.listing import TOOLS
from mcpd.protocol.messages import encode, get, pack, require, text_block
from mcpd.router import lists
from mcpd.router.calls import routing
from mcpd.router.conversation import Conversation
from mcpd.router.search.directory import directory_of
from mcpd.router.search.tools import (
    CALL,
    DESCRIBE,
    SEARCH,
    CallArguments,
    DescribeArguments,
    SearchArguments,
)
from mcpd.router.session import Request

Arguments = TypeVar("Arguments")

_SUMMARY_LENGTH = 160
_NOT_FOR_MODELS = ("icons", "_meta")


def handle_call(conversation: Conversation, request: Request) -> None:
    """A unit's tool always has "__" in its name, so it cannot be taken for one of mcpd's three."""
    name = get(request.params, "name", str)
    if name == SEARCH:
        _answer_later(conversation, request, SearchArguments, _search)
    elif name == DESCRIBE:
        _answer_later(conversation, request, DescribeArguments, _describe)
    elif name == CALL:
        _unwrap_and_route(conversation, request)
    else:
        routing.route_tool(conversation, request)


def _unwrap_and_route(conversation: Conversation, request: Request) -> None:
    """Make it the request that a direct call would have been. A retry is unwrapped the same way."""
    call = _parse_arguments(request, CallArguments)
    if call is None:
        return
    request.params = request.params | pack(name=call.name, arguments=call.arguments)
    # The HTTP headers mirror the wrapper's arguments, since the client knows no other schema.
    request.session.headers = None
    routing.route_tool(conversation, request)


def _parse_arguments(request: Request, shape: type[Arguments]) -> Arguments | None:
    """If they do not fit, tell the model so that it can try again, and return None."""
    try:
        return msgspec.json.decode(request.params.get("arguments", b"{}"), type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        name = require(request.params, "name")
        cause = one_line(str(error), 200)
        request.fail(f"these arguments do not fit {name}: {cause}. Nothing was called.")
        return None


def _answer_later(
    conversation: Conversation,
    request: Request,
    shape: type[Arguments],
    reply: Callable[[Conversation, Request, Arguments], Awaitable[None]],
) -> None:
    async def answer() -> None:
        arguments = _parse_arguments(request, shape)
        if arguments is not None:
            await reply(conversation, request, arguments)

    conversation.background.in_order(conversation, request, answer)


async def _search(conversation: Conversation, request: Request, wanted: SearchArguments) -> None:
    directory = directory_of(await lists.complete_index(conversation, TOOLS))
    lines = []
    for name in await directory.best(wanted.query, wanted.limit):
        description = get(directory.tools[name], "description", str) or ""
        lines.append(f"{name}: {one_line(description, _SUMMARY_LENGTH)}")
    if not lines:
        lines.append("No tool matches. Try other words, or a server's name.")
    for unit, obstacle in lists.unlisted_units(conversation, for_model=True).items():
        lines.append(one_line(f"(The server {unit} was not searched: {obstacle.text})"))
    request.answer(pack(content=[text_block("\n".join(lines))]))


async def _describe(
    conversation: Conversation, request: Request, wanted: DescribeArguments
) -> None:
    directory = directory_of(await lists.complete_index(conversation, TOOLS))
    tool = directory.tools.get(wanted.name)
    if tool is None:
        request.fail(f'there is no tool "{one_line(wanted.name, 200)}"; find one with {SEARCH}.')
        return
    shown = {key: value for key, value in tool.items() if key not in _NOT_FOR_MODELS}
    request.answer(pack(content=[text_block(encode(shown).decode())]))
