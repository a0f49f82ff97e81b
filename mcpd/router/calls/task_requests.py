"""The requests about MCP tasks. They meet no rule, since the call that made the task has."""

from mcpd.catalog.listing import TOOLS
from mcpd.protocol.capabilities import WITH_TASKS
from mcpd.protocol.messages import (
    INVALID_PARAMS,
    MISSING_CAPABILITY,
    RpcError,
    pack,
    put_last,
    require,
)
from mcpd.protocol.revisions import MODERN, TASKS_EXTENSION, declares
from mcpd.router.calls import admission
from mcpd.router.calls.call import Call
from mcpd.router.conversation import Conversation
from mcpd.router.index import Route
from mcpd.router.session import Request


def forward(conversation: Conversation, request: Request) -> None:
    """Send a request about one task to the instance that runs the task."""
    client = request.client
    has_extension = declares(client.capabilities, "extensions", TASKS_EXTENSION)
    if client.revision == MODERN and not has_extension:
        cause = "the request does not declare the Tasks extension"
        raise RpcError(MISSING_CAPABILITY, cause, {"requiredCapabilities": WITH_TASKS})
    public_id = require(request.params, "taskId")
    for backend, upstream in conversation.upstreams().items():
        task = upstream.tasks.find(conversation.caller, public_id)
        if task:
            params = request.params.copy()
            put_last(params, "taskId", task.own_id)
            route = Route(backend, task.own_id)
            Call(conversation, request, TOOLS, route, params, admission.readmit).send(upstream)
            return
    raise RpcError(INVALID_PARAMS, "no such task; tasks end when their server restarts")


def list_tasks(conversation: Conversation, request: Request) -> None:
    """Ask for each task alone, because a shared server's own list has other clients' tasks."""

    async def answer() -> None:
        states = []
        for upstream in conversation.upstreams().values():
            for task in upstream.tasks.owned_by(conversation.caller):
                state = await upstream.tasks.state(task)
                if state:
                    upstream.tasks.publish_ids(state)
                    states.append(state)
        request.answer(pack(tasks=states))

    conversation.background.spawn(answer, request=request)
