"""Roots: a server hears only of folders that its sandbox shows."""

import contextlib
import os
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import trio

from mcpd.base.symlinks import containing, real
from mcpd.confine.plan import SandboxPlan
from mcpd.confine.workspace import offered
from mcpd.confine.writers import Writers
from mcpd.protocol.capabilities import ROOTS
from mcpd.protocol.messages import Fields, RpcError, get, pack, raw
from mcpd.protocol.revisions import declares
from mcpd.router.session import Session

_WORKSPACE_PATIENCE = 0.75  # it comes out of the 5 s in which hosts want their first list


def path_of(root: Fields) -> Path | None:
    try:
        uri = urlsplit(get(root, "uri", str) or "")
        path = os.fsdecode(unquote_to_bytes(uri.path))
        is_local = uri.scheme == "file" and uri.netloc in ("", "localhost")
        return Path(path) if is_local and "\0" not in path and os.path.isabs(path) else None
    except ValueError:
        return None


async def workspace_of(session: Session, writers: Writers) -> Path | None:
    """The first of a legacy host's roots that can be a workspace."""
    if session.client and declares(session.client.capabilities, "roots"):
        with contextlib.suppress(RpcError), trio.move_on_after(_WORKSPACE_PATIENCE):
            roots = get(await session.ask(ROOTS, {}), "roots", list[Fields]) or ()
            return next(filter(None, (offered(path_of(root), writers) for root in roots)), None)
    return None


def visible(answer: Fields, plan: SandboxPlan | None) -> Fields:
    """A host's roots, narrowed to the grants. If that leaves none, the granted folders."""
    folders = plan.folders if plan else ()
    roots: dict[Path, Fields] = {}
    for root in get(answer, "roots", list[Fields]) or ():
        written = path_of(root)
        if written is None:
            continue
        path = real(written)
        if plan and containing(path, folders) and plan.shows(path):
            roots[path] = root | pack(uri=path.as_uri())
        else:
            roots |= {folder: _root(folder) for folder in folders if containing(folder, [path])}
    return answer | {"roots": raw(list(roots.values()) or [_root(folder) for folder in folders])}


def _root(folder: Path) -> Fields:
    return pack(uri=folder.as_uri(), name=os.fsencode(folder.name).decode(errors="replace"))
