"""Where a named path really leads, and whether a grant may be inferred from it."""

import os
from pathlib import Path

from mcpd.base.symlinks import containing, follow, real, real_below
from mcpd.config.references import WORKSPACE, literal
from mcpd.confine import known
from mcpd.confine.workspace import guessed
from mcpd.manage.drafting.launch import Origin


def spelled_really(template: str, origin: Origin) -> str:
    """The same path without links, so that the plan shows what the server gets."""
    path = _path_of(template, origin)
    if path is None or real(path) == path:
        return template
    if template.startswith(WORKSPACE) and origin.folder:
        project = real(origin.folder)
        if containing(real(path), [project]):
            return literal(str(real(path))).replace(literal(str(project)), WORKSPACE, 1)
    return literal(str(real(path)))


def objection(template: str, origin: Origin) -> str | None:
    """Why the path must not be granted, if there is a reason."""
    path = _path_of(template, origin)
    if path is None:
        return None
    if misleading := misleading_link(path, origin):
        return misleading
    if not (origin.is_foreign and origin.folder):
        return None
    if not containing(real(path), [real(origin.folder)]):
        return f"{real(path)} is outside the project"
    return f"{real(path)} is protected" if is_protected(real(path), origin) else None


def misleading_link(path: Path, origin: Origin) -> str | None:
    """Describes a link on the way that others could have made, and that widens the path."""
    try:
        resolved = follow(path)
    except OSError as error:
        return f"{path} cannot be followed: {error.strerror}"
    for link in resolved.links:
        for folder in _others_folders(link, origin):
            if not containing(resolved.real, [folder]):
                return f"the link {link} leads out of {folder}, to {resolved.real}"
            if is_protected(resolved.real, origin):
                return f"the link {link} leads to {resolved.real}, which is protected"
    return None


def is_protected(path: Path, origin: Origin) -> bool:
    """Whether a real path is in a key store, or in what a program outside the sandbox runs."""
    names = (*known.KEY_STORES, *known.EXECUTED_AT_HOME)
    if containing(path, (real_below(real(origin.user), name) for name in names)):
        return True
    project = origin.folder and containing(path, [real(origin.folder)])
    # Clients keep ordinary checkouts under their own names, as in .claude/worktrees/NAME.
    inner = path.relative_to(project) if project and repository_of(path, origin.user) else path
    return not known.EXECUTED.isdisjoint(inner.parts)


def repository_of(path: Path, user: Path) -> Path | None:
    """The checkout that holds the path, unless that is the home folder."""
    folders = (each for each in (path, *path.parents) if not containing(real(user), [each]))
    return next((each for each in folders if os.path.lexists(each / ".git")), None)


def _others_folders(link: Path, origin: Origin) -> list[Path]:
    """The folders around a link in which a repository or a server can put one."""
    user = real(origin.user)
    if link.parent == user:  # no grant can write to the home folder itself
        return []
    project = origin.folder and real(origin.folder)
    if not origin.is_foreign:
        project = guessed(project, user)
    folders = filter(None, (project, repository_of(link.parent, user), *origin.writable))
    return [folder for folder in folders if containing(link, [folder])]


def _path_of(template: str, origin: Origin) -> Path | None:
    if template.startswith(WORKSPACE) and not origin.is_workspace:
        return None  # it differs from client to client, and each start checks it
    return origin.path(template)
