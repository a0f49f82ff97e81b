"""Replaces entries with mcpd's, and puts them back."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from mcpd.base import files
from mcpd.base.paths import Paths
from mcpd.config.load import load_unit
from mcpd.config.references import needs_workspace
from mcpd.manage.clients import concealing, entries, layout, profiles, record, scopes
from mcpd.manage.clients.file import HostFile, Table, Unusable
from mcpd.manage.clients.planning import Use, free_name
from mcpd.manage.clients.record import Move, Record, Snapshot
from mcpd.manage.clients.scopes import Scope
from mcpd.secrets.store import SecretStore


class Superseded(NamedTuple):
    """An entry that is not put back, because the user has since changed or deleted it."""

    move: Move


class Incomplete(NamedTuple):
    """An entry that is put back with <NAME> in the place of each of these secrets."""

    move: Move
    secrets: list[str]


def move_in(paths: Paths, done: Record, path: Path, uses: Sequence[tuple[str, Use]]) -> None:
    """Point one file's entries at their units: all of them, or none. Raises Unusable."""
    project = scopes.project_of(path, paths.user)
    file = scopes.opened(path, project)  # anew: hosts rewrite their files at will
    settings, source = _settings(paths), file.text
    concealer = concealing.Concealer(SecretStore(paths))
    moves = list(done.moves)
    for unit, use in uses:
        if file.table(use.scope.path).get(use.name) != use.entry:
            raise Unusable(f'"{use.name}" in {path} has just been changed; fix: run this again')
        shared = None if use.keeps_name else _share(paths, file, settings, moves, unit, use)
        move = shared or _redirect(paths, file, unit, use)
        entry, references = concealer.entry(use.entry, unit)
        moves.append(msgspec.structs.replace(move, entry=entry, references=references))

    snapshots = dict(done.snapshots)
    earlier = snapshots.pop(str(path), None)
    if not any(move.file == str(path) for move in done.moves):
        earlier = Snapshot(record.digest(file.found), bare_lines=file.bare_lines)
    if earlier and earlier.digest == record.digest(file.found) and concealer.finds_all_in(source):
        snapshots[str(path)] = Snapshot(
            record.digest(file.content),
            earlier.reversals + layout.rewritten(file.reversals, concealer.text),
            earlier.references | concealer.references,
            earlier.bare_lines,
        )

    # The way back is on disk before anything is taken away.
    with contextlib.ExitStack() as on_failure:
        record.write(paths, Record(moves=moves, made=done.made, snapshots=snapshots))
        on_failure.callback(record.write, paths, done)
        settings.save()
        on_failure.callback(_settings(paths).save, settings.found)
        file.save()
        on_failure.pop_all()
    done.moves, done.snapshots = moves, snapshots


def _redirect(paths: Paths, file: HostFile, unit: str, use: Use) -> Move:
    """The entry stays, with its name and the host's own settings, and now runs `mcpd connect`."""
    command = [*_connect(paths), unit]
    written, _ = load_unit(paths.units / f"{unit}.toml")
    if written.project or needs_workspace(written):
        command += _workspace(paths, use.scope)
    _set_launch(file, (*use.scope.path, use.name), use.entry, entries.spelled(command, use.entry))
    return Move(str(file.path), use.scope.path, use.name, use.entry, unit)


def _share(
    paths: Paths, file: HostFile, settings: HostFile, moves: list[Move], unit: str, use: Use
) -> Move | None:
    """The entry gives way to the scope's one entry. None if that cannot serve it."""
    scope, name = use.scope, use.scope.entry_name
    siblings = [m for m in moves if m.shared and (m.file, m.table) == (str(file.path), scope.path)]
    is_taken = name in file.table(scope.path) and not siblings
    if is_taken or any(move.unit == unit for move in siblings):
        return None
    wanted = f"{scope.host.name}-{scope.project.name}" if scope.project else scope.host.name
    profile = next((m.profile for m in siblings), None) or free_name(
        wanted, "", settings.table(("profiles",))
    )
    profiles.join(settings, profile, unit, use.tools)
    if name not in file.table(scope.path):
        command = [*_connect(paths), "--profile", profile, *_workspace(paths, scope)]
        kind = {key: use.entry[key] for key in ("type", "source") if key in use.entry}
        file.assign((*scope.path, name), kind | entries.spelled(command, use.entry))
    file.assign((*scope.path, use.name), None)
    return Move(str(file.path), scope.path, use.name, use.entry, unit, name, profile)


def _connect(paths: Paths) -> list[str]:
    """By the path that the user ran, which outlasts an upgrade where a resolved one may not."""
    program = Path(os.path.abspath(sys.argv[0]))
    if program.name != "mcpd":
        program = Path(sys.executable).with_name("mcpd")
    return [str(program), "connect", *(["--home", paths.home] if paths.home else [])]


def _workspace(paths: Paths, scope: Scope) -> list[str]:
    return ["--workspace", str(scope.project)] if scope.workspace(paths.user) else []


def _set_launch(file: HostFile, place: tuple[str, ...], original: Table, keys: Table) -> None:
    for key in entries.start_keys(original):
        file.assign((*place, key), keys.get(key))


def _settings(paths: Paths) -> HostFile:
    files.private_folder(paths.config)
    return HostFile(paths.settings, may_be_absent=True)


def move_out(
    paths: Paths, done: Record, wanted: Callable[[Move], bool]
) -> Iterator[Move | Incomplete | Superseded | Unusable]:
    """Put entries back, file by file. Yields each, or why it is not back."""
    for path in dict.fromkeys(move.file for move in done.moves if wanted(move)):
        moves = [move for move in done.moves if move.file == path and wanted(move)]
        try:
            yield from _restore(paths, done, Path(path), moves)
        except Unusable as error:
            yield error


def _restore(
    paths: Paths, done: Record, path: Path, moves: list[Move]
) -> list[Move | Incomplete | Superseded]:
    project, store = scopes.project_of(path, paths.user), SecretStore(paths)
    file, settings = scopes.opened(path, project, may_be_absent=True), _settings(paths)
    # A project's file is shared with others, so a value that was set later must not get into it.
    values_of = functools.partial(concealing.values_of, store=store, as_imported=bool(project))
    newest = {(move.table, move.name): move for move in moves}.values()  # of a name used twice
    outcomes: list[Move | Incomplete | Superseded] = []
    for move in sorted(moves, key=lambda move: move not in newest):
        values = values_of(move.references)
        entry = concealing.revealed_entry(move.entry, move.references, values)
        if file.found and _put_back(file, msgspec.structs.replace(move, entry=entry)):
            outcomes.append(move)
            if lacking := {each.name for key, each in move.references.items() if key not in values}:
                outcomes.append(Incomplete(move, sorted(lacking)))
        else:
            outcomes.append(Superseded(move))
        _leave(file, settings, move)

    snapshot, content = done.snapshots.get(str(path)), file.content
    if snapshot and snapshot.digest != record.digest(file.found):
        snapshot = None
    if snapshot:
        snapshot = msgspec.structs.replace(
            snapshot, digest=record.digest(content), reversals=snapshot.reversals + file.reversals
        )
        content = _as_laid_out(file, snapshot, values_of(snapshot.references)) or content
    if file.found:  # else it has been deleted, perhaps with its project
        file.save(content)
    settings.save()
    done.moves = [move for move in done.moves if move not in moves]
    done.snapshots.pop(str(path), None)
    if snapshot and any(move.file == str(path) for move in done.moves):
        done.snapshots[str(path)] = snapshot
    record.write(paths, done)
    for move in moves:
        concealing.drop_spares(move.references, store)
    return outcomes


def _as_laid_out(file: HostFile, snapshot: Snapshot, values: dict[str, str]) -> bytes | None:
    """The file as it was before the import, with its order and layout, if all is back in it."""
    reversals = layout.rewritten(
        snapshot.reversals, lambda text: concealing.revealed_text(text, values)
    )
    try:
        text = layout.reverse(file.text, reversals)
    except IndexError:  # a secret of another length has moved the places of earlier edits
        return None
    return file.encoded(text, set(snapshot.bare_lines)) if file.means_the_same_as(text) else None


def _put_back(file: HostFile, move: Move) -> bool:
    """An entry that the user has since rewritten or deleted stays so."""
    place, now = (*move.table, move.name), file.table(move.table).get(move.name)
    if now is None and move.shared:
        file.assign(place, move.entry)
    elif isinstance(now, dict) and entries.runs_mcpd(now):
        _set_launch(file, place, move.entry, move.entry)
    else:
        return False
    return True


def _leave(file: HostFile, settings: HostFile, move: Move) -> None:
    if move.shared and move.profile:
        profiles.leave(settings, move.profile, move.unit)
        shared = (*move.table, move.shared)
        if not settings.table(("profiles", move.profile)) and move.profile in str(
            file.table(shared)
        ):
            file.assign(shared, None)
