"""The control requests whose replies matter, with one function for each. All raise McpdError.

They start the daemon unless they say otherwise. This module is apart from `daemon_client` so that
commands which read no reply do not have to load msgspec.
"""

import os
import select
from collections.abc import Sequence
from typing import Literal, TypeVar

import msgspec

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.connect import shim
from mcpd.manage.daemon_client import Json, control, control_if_running
from mcpd.protocol.control import (
    AnsweredRequest,
    AnswerReply,
    ApprovalReply,
    RequestsReply,
    ReviewReply,
    ShutdownReply,
    StatusReply,
    UnitReview,
    UnitStatus,
    WaitingRequest,
)

T = TypeVar("T")

_EXIT_TIMEOUT = 30  # seconds


def status(paths: Paths, unit: str | None = None) -> StatusReply:
    """Return the status of the daemon, and of `unit` or else of all units."""
    return _parse(control(paths, "status", unit=unit), StatusReply)


def status_if_running(paths: Paths, unit: str | None = None) -> StatusReply | None:
    """Return what `status` does, or None if no daemon is running."""
    result = control_if_running(paths, "status", unit=unit)
    return None if result is None else _parse(result, StatusReply)


def reload(paths: Paths) -> StatusReply:
    return _parse(control(paths, "reload"), StatusReply)


def start_unit(
    paths: Paths, unit: str, *, restart: bool = False, folder: str | None = None
) -> UnitStatus:
    """Start a unit for `folder`, or else for the current folder. Raise if it does not start."""
    verb = "restart" if restart else "start"
    after = _parse(control(paths, verb, unit=unit, cwd=folder or _current_folder()), UnitStatus)
    if not after.instances:
        stderr = "".join(f"\n  | {line}" for line in after.stderr)
        raise McpdError(f"{unit} did not start: {after.reason or f'it is {after.state}'}{stderr}")
    return after


def change_unit(
    paths: Paths, verb: Literal["stop", "quarantine", "release"], unit: str
) -> UnitStatus:
    return _parse(control(paths, verb, unit=unit), UnitStatus)


def review(paths: Paths, unit: str | None, audience: str | None) -> Sequence[UnitReview]:
    """Return what waits for review. The daemon remembers that it was shown to `audience`."""
    result = control(paths, "review", unit=unit, cwd=_current_folder(), audience=audience)
    return _parse(result, ReviewReply).units


def approve(
    paths: Paths,
    unit: str,
    names: Sequence[str],
    *,
    audiences: Sequence[str] = (),
    digests: Sequence[str] = (),
    ids: Sequence[str] = (),
    always: bool = False,
    is_terminal: bool = False,
) -> ApprovalReply:
    """Approve the definitions and requests with these `digests` and `ids`, or what was seen."""
    result = control(
        paths,
        "approve",
        unit=unit,
        names=names,
        audiences=audiences,
        digests=digests,
        ids=ids,
        always=always,
        is_terminal=is_terminal,
    )
    return _parse(result, ApprovalReply)


def waiting_requests(
    paths: Paths, unit: str | None, *, is_watching: bool = False
) -> Sequence[WaitingRequest]:
    """This starts no daemon. While a terminal is watching, calls wait for its answer."""
    result = control_if_running(paths, "requests", unit=unit, is_watching=is_watching)
    return [] if result is None else _parse(result, RequestsReply).requests


def answer(paths: Paths, unit: str, ids: Sequence[str], choice: str) -> Sequence[AnsweredRequest]:
    """Answer requests, and return those that had no answer yet."""
    return _parse(control(paths, "answer", unit=unit, ids=ids, answer=choice), AnswerReply).answered


def shut_down(paths: Paths) -> bool:
    """Stop the daemon and wait until it has exited. Return False if none was running."""
    result = control_if_running(paths, "shutdown")
    if result is None:
        return False
    pid = _parse(result, ShutdownReply).daemon.pid
    try:
        process = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    exited, _, _ = select.select([process], [], [], _EXIT_TIMEOUT)
    os.close(process)
    if not exited:
        raise McpdError(f"the daemon (pid {pid}) is still stopping", "read `mcpd logs`")
    return True


def _current_folder() -> str | None:
    return shim.workspace_hints(None)["cwd"]


def _parse(result: Json, kind: type[T]) -> T:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError as error:
        cause = f"the daemon is another version of mcpd, and its reply cannot be read: {error}"
        raise McpdError(cause, "run `mcpd shutdown`, and try again") from error
