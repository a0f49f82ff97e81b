"""Replaces the entries of one client's file with entries that run `mcpd connect`.

An entry is either *merged* into the one entry that serves its whole scope through a profile, or
*redirected*: it keeps its name and its settings, and only its command changes.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from mcpd.base.paths import Paths
from mcpd.config.editing.config_file import ConfigFile, ConfigFileError
from mcpd.config.editing.reversals import map_reversals
from mcpd.config.load import load_unit
from mcpd.config.references import needs_workspace
from mcpd.manage.clients import entries, profiles, record, scopes
from mcpd.manage.clients.placeholders import SecretMasker
from mcpd.manage.clients.planning import PlannedEntry
from mcpd.manage.clients.record import ImportRecord, Move, SavedLayout
from mcpd.manage.clients.scopes import Scope
from mcpd.manage.drafting.naming import free_name
from mcpd.secrets.store import SecretStore


def replace_entries(
    paths: Paths, imports: ImportRecord, path: Path, planned: Sequence[tuple[str, PlannedEntry]]
) -> None:
    """Point each entry at the unit named with it: all of them, or none. Raises McpdError."""
    # The file is read again, because a client may rewrite it at any time.
    file = scopes.open_file(path, scopes.project_of(path, paths.user))
    original_text = file.text
    settings = profiles.open_settings(paths)
    masker = SecretMasker(SecretStore(paths))
    moves = list(imports.moves)
    for unit, entry in planned:
        if file.table(entry.scope.path).get(entry.name) != entry.keys:
            cause = f'"{entry.name}" in {path} has just been changed'
            raise ConfigFileError(cause, "run this again")
        move = None
        if not entry.keeps_name:
            move = _merge(paths, file, settings, moves, unit, entry)
        if move is None:
            move = _redirect(paths, file, unit, entry)
        masked, references = masker.mask_entry(entry.keys, unit)
        moves.append(msgspec.structs.replace(move, entry=masked, references=references))

    layouts = dict(imports.layouts)
    layouts.pop(str(path), None)
    earlier = _layout_before(imports, file)
    if earlier and masker.finds_all_in(original_text):
        layouts[str(path)] = SavedLayout(
            record.digest(file.content),
            earlier.reversals + map_reversals(file.reversals, masker.mask_text),
            earlier.references | masker.references,
            earlier.bare_lines,
        )

    # The record is written first, so that no entry is gone before it can be restored.
    with contextlib.ExitStack() as undo:
        record.write(paths, ImportRecord(moves=moves, units=imports.units, layouts=layouts))
        undo.callback(record.write, paths, imports)
        settings.save()
        undo.callback(profiles.open_settings(paths).save, settings.original)
        file.save()
        undo.pop_all()
    imports.moves = moves
    imports.layouts = layouts


def _layout_before(imports: ImportRecord, file: ConfigFile) -> SavedLayout | None:
    if imports.has_moves_in(file.path):
        return imports.current_layout(file)
    return SavedLayout(record.digest(file.original), bare_lines=file.bare_lines)


def _redirect(paths: Paths, file: ConfigFile, unit: str, entry: PlannedEntry) -> Move:
    command = [*_connect_command(paths), unit]
    written, _ = load_unit(paths.unit_file(unit))
    if written.project or needs_workspace(written):
        command += _workspace_option(paths, entry.scope)
    place = (*entry.scope.path, entry.name)
    entries.set_launch(file, place, entry.keys, entries.launch_keys(command, entry.keys))
    return Move(str(file.path), entry.scope.path, entry.name, entry.keys, unit)


def _merge(
    paths: Paths,
    file: ConfigFile,
    settings: ConfigFile,
    moves: list[Move],
    unit: str,
    entry: PlannedEntry,
) -> Move | None:
    """Return None if the scope's merged entry cannot serve this one."""
    scope = entry.scope
    name = scope.entry_name
    in_scope = [move for move in moves if move.file == str(file.path) and move.table == scope.path]
    merged = [move for move in in_scope if move.shared]
    is_users_own = name in file.table(scope.path) and not merged
    if is_users_own or any(move.unit == unit for move in merged):
        return None

    profile = merged[0].profile if merged else None
    if not profile:
        profile = _new_profile_name(scope, settings)
    profiles.join(settings, profile, unit, entry.tools)
    if name not in file.table(scope.path):
        command = [*_connect_command(paths), "--profile", profile, *_workspace_option(paths, scope)]
        kind = {key: entry.keys[key] for key in ("type", "source") if key in entry.keys}
        file.assign((*scope.path, name), kind | entries.launch_keys(command, entry.keys))
    file.assign((*scope.path, entry.name), None)
    return Move(str(file.path), scope.path, entry.name, entry.keys, unit, name, profile)


def _new_profile_name(scope: Scope, settings: ConfigFile) -> str:
    wanted = scope.client.name
    if scope.project:
        wanted += f"-{scope.project.name}"
    return free_name(wanted, taken=settings.table(("profiles",)))


def _connect_command(paths: Paths) -> list[str]:
    """Use the path that the user ran. It outlasts an upgrade, and a resolved path may not."""
    program = Path(os.path.abspath(sys.argv[0]))
    if program.name != "mcpd":
        program = Path(sys.executable).with_name("mcpd")
    command = [str(program), "connect"]
    if paths.home:
        command += ["--home", paths.home]
    return command


def _workspace_option(paths: Paths, scope: Scope) -> list[str]:
    return ["--workspace", str(scope.project)] if scope.workspace(paths.user) else []
