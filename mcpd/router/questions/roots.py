"""A client's roots. They can name its workspace, and a server hears only of those it can see."""

import os
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import trio

from mcpd.base.symlinks import containing, real
from mcpd.confine.plan import SandboxPlan
from mcpd.confine.workspace import WorkspaceLinks, offered
from mcpd.confine.writers import Writers
from mcpd.protocol.capabilities import ROOTS
from mcpd.protocol.messages import Fields, RpcError, get, pack, raw
from mcpd.protocol.revisions import declares
from mcpd.router.caller import Caller

_WORKSPACE_TIMEOUT = 0.75  # This is part of the 5 s in which clients want their first list.


async def find_workspace(caller: Caller, writers: Writers, links: WorkspaceLinks) -> Path | None:
    """Return the first of a legacy client's roots that can be a workspace."""
    if not (caller.session and declares(caller.client.capabilities, "roots")):
        return None
    answer: Fields = {}
    try:
        with trio.move_on_after(_WORKSPACE_TIMEOUT):
            answer = await caller.session.ask(ROOTS, {})
    except RpcError:
        return None
    for root in get(answer, "roots", list[Fields]) or ():
        workspace = offered(_path_of(root), writers)
        if workspace:
            links.note(_path_of(root), writers)
            return workspace
    return None


def visible(answer: Fields, plan: SandboxPlan | None) -> Fields:
    """Narrow a client's roots to the grants. If no root is left, give the granted folders."""
    folders = plan.folders if plan else ()
    roots: dict[Path, Fields] = {}
    for root in get(answer, "roots", list[Fields]) or ():
        written = _path_of(root)
        if written is None:
            continue
        path = real(written)
        if plan and containing(path, folders) and plan.shows(path):
            roots[path] = root | pack(uri=path.as_uri())
        else:
            roots |= {folder: _root(folder) for folder in folders if containing(folder, [path])}
    if roots and plan:  # The user has just allowed these, so the server is meant to use them.
        for folder in plan.asked:
            if folder in folders:
                roots.setdefault(folder, _root(folder))
    shown = list(roots.values()) or [_root(folder) for folder in folders]
    return answer | {"roots": raw(shown)}


def narrow_answers(params: Fields, plan: SandboxPlan | None) -> None:
    """Narrow the answers to `roots/list` that a modern client has put into its retry."""
    answers = get(params, "inputResponses", Fields) or {}
    for key in answers:
        answer = get(answers, key, Fields) or {}
        if "roots" in answer:
            answers[key] = raw(visible(answer, plan))
            params["inputResponses"] = raw(answers)


def _path_of(root: Fields) -> Path | None:
    try:
        uri = urlsplit(get(root, "uri", str) or "")
        path = os.fsdecode(unquote_to_bytes(uri.path))
    except ValueError:
        return None
    is_local = uri.scheme == "file" and uri.netloc in ("", "localhost")
    if is_local and "\0" not in path and os.path.isabs(path):
        return Path(path)
    return None


def _root(folder: Path) -> Fields:
    return pack(uri=folder.as_uri(), name=os.fsencode(folder.name).decode(errors="replace"))
