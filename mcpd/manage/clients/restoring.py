"""Puts imported entries back into one client's file.

1. An entry that the user has changed or deleted since the import stays as it is.
2. If nobody else has edited the file, it also gets back its order and layout, byte for byte.
3. Secrets come from the secret store. A project's file is shared with other people, so it gets
   only the value that was imported from it, and never one that was set later.
"""

from pathlib import Path
from typing import NamedTuple

import msgspec

from mcpd.base.paths import Paths
from mcpd.config.editing.config_file import ConfigFile, Table
from mcpd.config.editing.reversals import apply_reversals, map_reversals
from mcpd.manage.clients import entries, placeholders, profiles, record, scopes
from mcpd.manage.clients.record import ImportRecord, Move, SavedLayout
from mcpd.secrets.store import SecretStore


class RestoredEntry(NamedTuple):
    move: Move
    is_restored: bool  # False if the user has changed or deleted the entry.
    missing_secrets: list[str]  # The entry has <NAME> in the place of each of these.


def restore_entries(
    paths: Paths, imports: ImportRecord, path: Path, moves: list[Move]
) -> list[RestoredEntry]:
    """Undo these moves, which all belong to the file at `path`. Raises McpdError."""
    project = scopes.project_of(path, paths.user)
    file = scopes.open_file(path, project, may_be_absent=True)
    exists = bool(file.original)  # The user may have deleted it, perhaps with its project.
    settings = profiles.open_settings(paths)
    store = SecretStore(paths)
    only_imported = project is not None

    outcomes = []
    for move in _newest_first(moves):
        values = placeholders.look_up(move.references, store, only_imported=only_imported)
        entry = placeholders.unmask_entry(move.entry, move.references, values)
        is_restored = exists and _put_back(file, move, entry)
        missing = {each.name for key, each in move.references.items() if key not in values}
        outcomes.append(RestoredEntry(move, is_restored, sorted(missing)))
        _leave_profile(file, settings, move)

    content = file.content
    layout = imports.current_layout(file)
    if layout:
        reversals = layout.reversals + file.reversals
        layout = msgspec.structs.replace(layout, digest=record.digest(content), reversals=reversals)
        values = placeholders.look_up(layout.references, store, only_imported=only_imported)
        content = _original_content(file, layout, values) or content
    if exists:
        file.save(content)
    settings.save()

    imports.moves = [move for move in imports.moves if move not in moves]
    imports.layouts.pop(str(path), None)
    if layout and imports.has_moves_in(path):
        imports.layouts[str(path)] = layout
    record.write(paths, imports)
    for move in moves:
        placeholders.delete_spares(move.references, store)
    return outcomes


def _newest_first(moves: list[Move]) -> list[Move]:
    """If a name was imported twice, its newer entry is the one that comes back."""
    newest = {(move.table, move.name): move for move in moves}.values()
    return sorted(moves, key=lambda move: move not in newest)


def _put_back(file: ConfigFile, move: Move, entry: Table) -> bool:
    place = (*move.table, move.name)
    current = file.table(move.table).get(move.name)
    if current is None and move.shared:
        file.assign(place, entry)
        return True
    if isinstance(current, dict) and entries.runs_mcpd(current):
        entries.set_launch(file, place, entry, entry)
        return True
    return False


def _leave_profile(file: ConfigFile, settings: ConfigFile, move: Move) -> None:
    """The merged entry is deleted with its profile, unless the user has pointed it elsewhere."""
    if not (move.shared and move.profile):
        return
    profiles.leave(settings, move.profile, move.unit)
    place = (*move.table, move.shared)
    is_deleted = not settings.table(("profiles", move.profile))
    if is_deleted and move.profile in str(file.table(place)):
        file.assign(place, None)


def _original_content(
    file: ConfigFile, layout: SavedLayout, values: dict[str, str]
) -> bytes | None:
    """Return the file as it was before the import, if all its entries are back."""
    unmasked = map_reversals(layout.reversals, lambda text: placeholders.unmask_text(text, values))
    try:
        text = apply_reversals(file.text, unmasked)
    except IndexError:  # A secret of another length has moved the places of earlier edits.
        return None
    if not file.means_the_same_as(text):
        return None
    return file.encoded(text, set(layout.bare_lines))
