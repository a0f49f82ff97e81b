"""The MCP tasks that one instance runs, in both their forms, and the client that owns each."""

import secrets
from dataclasses import dataclass

import trio

from mcpd.protocol.capabilities import WITH_TASKS
from mcpd.protocol.messages import Fields, get, pack, raw
from mcpd.protocol.revisions import RELATED_TASK_KEY
from mcpd.router.caller import Caller
from mcpd.supervisor.instance import Instance
from mcpd.supervisor.pending import NoReplyError

MAX_TASKS = 10_000  # If one client has more at one instance, its oldest task is forgotten.
_POLL_INTERVAL = 2
_ORPHAN_TIMEOUT = 86400


@dataclass(eq=False)
class Task:
    own_id: str  # The server knows the task by this id.
    public_id: str  # The client knows the task by this id.
    caller: Caller
    # The call that made the task has ended, but its progress token stays in use.
    upstream_id: int
    progress_token: object


class TaskTable:
    def __init__(self, unit: str, instance: Instance) -> None:
        self.by_own_id: dict[str, Task] = {}
        self._by_caller: dict[Caller, dict[str, Task]] = {}
        self._instance = instance
        # The random part tells these ids from those of every other instance.
        self._prefix = f"{unit}.{secrets.token_hex(4)}."

    def add(self, own_id: str, caller: Caller, upstream_id: int, progress_token: object) -> None:
        self._forget(self.by_own_id.get(own_id))
        task = Task(own_id, self._prefix + own_id, caller, upstream_id, progress_token)
        self.by_own_id[own_id] = task
        owned = self._by_caller.setdefault(caller, {})
        owned[task.public_id] = task
        if len(owned) > MAX_TASKS:
            oldest = next(iter(owned.values()))
            self._forget(oldest)

    def _forget(self, task: Task | None) -> None:
        if task is None or self.by_own_id.get(task.own_id) is not task:
            return
        del self.by_own_id[task.own_id]
        owned = self._by_caller[task.caller]
        del owned[task.public_id]
        if not owned:
            del self._by_caller[task.caller]

    def clear(self) -> None:
        self.by_own_id.clear()
        self._by_caller.clear()

    def owned_by(self, caller: Caller) -> list[Task]:
        return list(self._by_caller.get(caller, {}).values())

    def find(self, caller: Caller, public_id: str) -> Task | None:
        """Another caller's task looks the same as no task."""
        return self._by_caller.get(caller, {}).get(public_id)

    def related_to(self, fields: Fields) -> Task | None:
        """Return the task that a server's message names in its `_meta`."""
        return self.by_own_id.get(_related_id(fields) or "")

    def subject_of(self, notification: Fields) -> Task | None:
        """Return the task that a notification names, by its id or by its progress token."""
        named = self.by_own_id.get(get(notification, "taskId", str) or "")
        if named:
            return named
        token = get(notification, "progressToken", int)
        return next((task for task in self.by_own_id.values() if task.upstream_id == token), None)

    def publish_ids(self, fields: Fields) -> None:
        """Replace the server's task id, at the top or in `_meta`, with the public one."""
        task = self.by_own_id.get(get(fields, "taskId", str) or "")
        if task:
            fields["taskId"] = raw(task.public_id)
        own_id = _related_id(fields)
        if own_id:
            meta = get(fields, "_meta", Fields) or {}
            meta[RELATED_TASK_KEY] = raw({"taskId": self._prefix + own_id})
            fields["_meta"] = raw(meta)

    async def state(self, task: Task) -> Fields | None:
        """Return the task as its server describes it now, or None if the server does not."""
        try:
            reply = await self._instance.ask("tasks/get", pack(taskId=task.own_id), WITH_TASKS)
        except NoReplyError:
            return None
        return reply.result

    async def forget_when_done(self, caller: Caller) -> None:
        """Wait for the tasks of a client that has gone, and forget each when it stops working."""
        for task in self.owned_by(caller):
            with trio.move_on_after(_ORPHAN_TIMEOUT):
                while get(await self.state(task), "status", str) == "working":
                    await trio.sleep(_POLL_INTERVAL)
            self._forget(task)


def _related_id(fields: Fields) -> str | None:
    meta = get(fields, "_meta", Fields)
    return get(get(meta, RELATED_TASK_KEY, Fields), "taskId", str)
