"""Resolves a unit's [files] grants, and refuses those that reach too far."""

import os
from pathlib import Path
from typing import NamedTuple

from mcpd.base.symlinks import containing, follow
from mcpd.config.references import WORKSPACE, expand, literal, references
from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.config.values import Key
from mcpd.confine import known
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.confine.worktrees import history_folders
from mcpd.confine.writers import PlantedLink


class FileGrant(NamedTuple):
    key: Key
    path: Path
    links: dict[Path, str]
    writable: bool
    named: bool  # the unit spells this path out, so it lifts the protection of exactly this path


class AskedGrant(NamedTuple):
    """A grant that is not in the unit, which the user gives when a server needs it."""

    written: Path
    path: Path  # the real path that the user is asked about; a file need not exist yet
    writable: bool


def resolve(unit: Unit, system: SystemPaths, workspace: Path | None) -> list[FileGrant]:
    """Without a workspace, grants that mention one are left out. Raises ConfinementError."""
    writers = system.writers.in_workspace(workspace)
    granted: list[FileGrant] = []
    through_links: list[tuple[FileGrant, Path, PlantedLink]] = []
    for key, template in unit.templates():
        if key[0] != "files" or (references(template) and not workspace):
            continue
        written = Path(expand(template, system.paths.user, workspace))
        try:
            resolved = follow(written)
            planted = writers.planted_link(resolved)
            if not planted:  # or a server would learn what exists where its link points
                resolved.real.stat()
        except OSError as error:
            cause = f"cannot grant {written}: {error.strerror}"
            raise ConfinementError(Fault(key, cause, "create it, or remove the grant")) from error
        named = template.rstrip("/") != WORKSPACE
        grant = FileGrant(key, resolved.real, resolved.links, key[1] == "write", named)
        if planted:
            through_links.append((grant, written, planted))
            continue
        _check(grant, template, written, system)
        granted.append(grant)
        if workspace and template == f"{WORKSPACE}/.git":
            for folder in history_folders(workspace):
                if not containing(
                    folder, [*system.sealed, *system.key_stores, *system.installation]
                ):
                    granted.append(FileGrant(key, folder, {}, grant.writable, named=True))
    # A planted link adds nothing. Where other grants cover both its ends, it works without this.
    for grant, written, planted in through_links:
        as_wide = [each.path for each in granted if each.writable >= grant.writable]
        is_visible = containing(planted.link, [each.path for each in granted])
        if not (is_visible and containing(grant.path, as_wide)):
            fix = "remove the link or, if you made it, grant the real path"
            raise ConfinementError(Fault(grant.key, f"cannot grant {written}: {planted}", fix))
    return granted


def resolve_asked(asked: AskedGrant, system: SystemPaths, project: Path | None) -> FileGrant:
    """Raises ConfinementError, or OSError on a loop of links."""
    key: Key = ("files", "write" if asked.writable else "read")
    resolved = follow(asked.written)
    planted = system.writers.in_workspace(project).planted_link(resolved)
    why = None
    if planted:
        why = str(planted)
    elif resolved.real != asked.path:
        why = f"it no longer leads to {asked.path}"
    elif any(asked.path in file.parents for file in system.secret_files):
        why = "it holds a secret's file"
    if why:
        raise ConfinementError(Fault(key, f"cannot grant {asked.written}: {why}", "leave it out"))
    grant = FileGrant(key, resolved.real, resolved.links, asked.writable, named=True)
    _check(grant, literal(str(asked.written)), asked.written, system)
    return grant


def _check(grant: FileGrant, template: str, written: Path, system: SystemPaths) -> None:
    objection = (
        _out_of_bounds(grant.path, system)
        or _unnamed_key_store(template, written, grant.path, system)
        or (_undermines_mcpd(grant.path, system) if grant.writable else None)
    )
    if objection:
        why, fix = objection
        raise ConfinementError(Fault(grant.key, f"cannot grant {written}: {why}", fix))


Objection = tuple[str, str] | None  # a cause and its fix


def _out_of_bounds(path: Path, system: SystemPaths) -> Objection:
    if path == Path("/"):
        return "that is the whole machine", 'grant "~" and any other folders by name'
    if containing(path, known.RESERVED):
        return "every sandbox has its own", "remove the grant"
    if containing(path, system.sealed) or path == system.paths.config.resolve():
        return "it belongs to mcpd, to a secret or to the session's services", "remove the grant"
    return None


def _unnamed_key_store(template: str, written: Path, path: Path, system: SystemPaths) -> Objection:
    store = containing(path, system.key_stores)
    if store is None:
        return None
    spelled = containing(Path(os.path.normpath(written)), (store, system.key_stores[store]))
    if spelled and not references(template):
        return None
    return f"it leads into the key store {store}", "remove the grant, or the link"


def _undermines_mcpd(path: Path, system: SystemPaths) -> Objection:
    if containing(path, system.installation):
        return "mcpd runs from there", "grant it for reading only"
    for link in system.anchors:
        # A grant of the home folder, or of one above it, covers none of its hidden entries.
        shielded = containing(system.user, [path]) and containing(link, [system.user])
        if containing(link, [path]) and not (shielded and _hidden_at_home(link, system.user)):
            return f"the server could redirect mcpd's link {link}", "grant a narrower folder"
    return None


def _hidden_at_home(path: Path, user: Path) -> bool:
    return path.parent == user or path.relative_to(user).parts[0].startswith(".")
