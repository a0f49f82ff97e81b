"""Decides whether a path that a command names may become a grant.

`mcpd.confine.writers` knows the untrusted folders, where a server or a repository can put a link.
A sandbox refuses a grant that passes through such a link. A draft names the real path instead, if
the link stays inside its folder and does not lead to a protected name.
"""

import os
from pathlib import Path

from mcpd.base.symlinks import containing, follow, real, real_below
from mcpd.config.references import WORKSPACE, literal
from mcpd.confine import known
from mcpd.confine.workspace import guessed
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import Launch, Origin


def without_links(template: str, origin: Origin) -> str:
    """Return the template of the real path, so that the plan shows what the server gets."""
    path = _path_of(template, origin)
    if path is None or real(path) == path:
        return template
    resolved = literal(str(real(path)))
    if template.startswith(WORKSPACE) and origin.folder:
        project = real(origin.folder)
        if containing(real(path), [project]):
            return resolved.replace(literal(str(project)), WORKSPACE, 1)
    return resolved


def why_not_grantable(template: str, origin: Origin) -> str | None:
    """Return the reason why the path must not be granted, or None."""
    path = _path_of(template, origin)
    if path is None:
        return None
    problem = misleading_link(path, origin)
    if problem:
        return problem
    if origin.is_untrusted and origin.folder:
        if not containing(real(path), [real(origin.folder)]):
            return f"{real(path)} is outside the project"
        if is_protected(real(path), origin):
            return f"{real(path)} is protected"
    return None


def check_working_folder(launch: Launch, origin: Origin) -> None:
    """Raises DraftError if the folder in which the server starts must not be granted."""
    problem = launch.cwd and why_not_grantable(launch.cwd, origin)
    if problem:
        raise DraftError(f"it cannot start in its folder: {problem}")


def misleading_link(path: Path, origin: Origin) -> str | None:
    """Describe a link on the way that others could have made, and that would widen a grant."""
    try:
        resolved = follow(path)
    except OSError as error:
        return f"{path} cannot be followed: {error.strerror}"
    writers = origin.writers.in_workspace(_project(origin))
    for link in resolved.links:
        for folder in writers.folders(link.parent):
            if not containing(resolved.real, [folder]):
                return f"the link {link} leads out of {folder}, to {resolved.real}"
            if is_protected(resolved.real, origin):
                return f"the link {link} leads to {resolved.real}, which is protected"
    return None


def is_protected(path: Path, origin: Origin) -> bool:
    """Return whether a real path is in a key store, or is run by a program outside the sandbox."""
    names = (*known.KEY_STORES, *known.EXECUTED_AT_HOME)
    if containing(path, (real_below(real(origin.user), name) for name in names)):
        return True
    # Clients keep ordinary checkouts under protected names, as in .claude/worktrees/NAME.
    project = origin.folder and containing(path, [real(origin.folder)])
    if project and repository_of(path, origin.user):
        path = path.relative_to(project)
    return not known.EXECUTED.isdisjoint(path.parts)


def repository_of(path: Path, user: Path) -> Path | None:
    """Return the nearest git checkout that holds the path, unless that is the home folder."""
    for folder in (path, *path.parents):
        if not containing(real(user), [folder]) and os.path.lexists(folder / ".git"):
            return folder
    return None


def _project(origin: Origin) -> Path | None:
    if origin.folder is None:
        return None
    if origin.is_untrusted:
        return real(origin.folder)
    return guessed(real(origin.folder), real(origin.user))


def _path_of(template: str, origin: Origin) -> Path | None:
    if template.startswith(WORKSPACE) and not origin.is_workspace:
        return None  # The path differs from client to client, so each start checks it.
    return origin.path(template)
