"""Tasks, in both their forms: whose each is, and which instance runs it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import trio

from mcpd.protocol.capabilities import WITH_TASKS
from mcpd.protocol.messages import INVALID_PARAMS, Fields, RpcError, get, pack, raw, require
from mcpd.protocol.revisions import RELATED_TASK_KEY
from mcpd.router.caller import Caller
from mcpd.supervisor.pending import NoReplyError

if TYPE_CHECKING:
    from mcpd.router.upstream import Upstream

MAX_TASKS = 10_000  # for each caller; the oldest is forgotten
_POLL_INTERVAL = 2
_MAX_ORPHAN_TIME = 86400


@dataclass(eq=False)
class Task:
    upstream: Upstream
    own_id: str
    caller: Caller
    upstream_id: int  # of the call that made it, whose progress token stays in use
    progress_token: object

    @property
    def public_id(self) -> str:
        return public_id(self.upstream, self.own_id)

    def forget(self) -> None:
        self.caller.tasks.pop(self.public_id, None)
        self.upstream.tasks.pop(self.own_id, None)

    async def state(self) -> Fields | None:
        """The task as its server describes it now, or None if that no longer knows it."""
        with contextlib.suppress(NoReplyError):
            reply = await self.upstream.instance.ask(
                "tasks/get", pack(taskId=self.own_id), WITH_TASKS
            )
            return reply.result
        return None


def public_id(upstream: Upstream, own_id: str) -> str:
    return f"{upstream.backend.name}.{upstream.nonce}.{own_id}"


def register(task: Task) -> None:
    if earlier := task.upstream.tasks.get(task.own_id):
        earlier.forget()
    task.upstream.tasks[task.own_id] = task.caller.tasks[task.public_id] = task
    if len(task.caller.tasks) > MAX_TASKS:
        next(iter(task.caller.tasks.values())).forget()


def find(caller: Caller, params: Fields) -> Task:
    """Another caller's task looks the same as none. Raises RpcError."""
    task = caller.tasks.get(require(params, "taskId"))
    if task is None:
        raise RpcError(INVALID_PARAMS, "no such task; tasks end when their server restarts")
    return task


def related_id(fields: Fields) -> str | None:
    """The server's id of the task that a message is about."""
    return get(get(get(fields, "_meta", Fields), RELATED_TASK_KEY, Fields), "taskId", str)


def publish_ids(fields: Fields, upstream: Upstream) -> None:
    """Replace the server's task id, at the top or in `_meta`, with the one that hosts know."""
    if (own := get(fields, "taskId", str)) in upstream.tasks:
        fields["taskId"] = raw(upstream.tasks[own or ""].public_id)
    if own := related_id(fields):
        related = {RELATED_TASK_KEY: raw({"taskId": public_id(upstream, own)})}
        fields["_meta"] = raw((get(fields, "_meta", Fields) or {}) | related)


async def outlast(task: Task) -> None:
    """Wait while a task whose host has gone is still at work, then forget it."""
    with trio.move_on_after(_MAX_ORPHAN_TIME):
        while get(await task.state(), "status", str) == "working":
            await trio.sleep(_POLL_INTERVAL)
    task.forget()
