"""Replaces entries with mcpd's, and puts them back."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd import files
from mcpd.config.load import load_unit
from mcpd.config.references import needs_workspace
from mcpd.hosts import entries, profiles, record
from mcpd.hosts.file import HostFile, Table, Unusable
from mcpd.hosts.planning import Use, free_name
from mcpd.hosts.record import Move, Record, Snapshot
from mcpd.hosts.scopes import Scope
from mcpd.places import Places


class Superseded(NamedTuple):
    """An entry that is not put back, because the user has since changed or deleted it."""

    move: Move


def move_in(places: Places, done: Record, path: Path, uses: Sequence[tuple[str, Use]]) -> None:
    """Point one file's entries at their units: all of them, or none. Raises Unusable."""
    file, settings = HostFile(path), _settings(places)  # anew: hosts rewrite their files at will
    moves = list(done.moves)
    for unit, use in uses:
        if file.table(use.scope.path).get(use.name) != use.entry:
            raise Unusable(f'"{use.name}" in {path} has just been changed; fix: run this again')
        shared = None if use.keeps_name else _share(places, file, settings, moves, unit, use)
        moves.append(shared or _redirect(places, file, unit, use))

    backup = record.backups(places) / f"{time.time_ns()}-{path.name.lstrip('.')}"
    files.replace(backup, file.found)
    snapshots = dict(done.snapshots)
    earlier = snapshots.pop(str(path), None)
    if not any(move.file == str(path) for move in done.moves):
        snapshots[str(path)] = Snapshot(record.digest(file.content), backup.name)
    elif earlier and earlier.digest == record.digest(file.found):
        snapshots[str(path)] = Snapshot(record.digest(file.content), earlier.backup)

    # The way back is on disk before anything is taken away.
    with contextlib.ExitStack() as on_failure:
        record.write(places, Record(moves=moves, made=done.made, snapshots=snapshots))
        on_failure.callback(record.write, places, done)
        settings.save()
        on_failure.callback(_settings(places).save, settings.found)
        file.save()
        on_failure.pop_all()
    done.moves, done.snapshots = moves, snapshots


def _redirect(places: Places, file: HostFile, unit: str, use: Use) -> Move:
    """The entry stays, with its name and the host's own settings, and now runs `mcpd connect`."""
    command = [*_connect(places), unit]
    if needs_workspace(load_unit(places.units / f"{unit}.toml")[0]):
        command += _workspace(places, use.scope)
    _set_launch(file, (*use.scope.path, use.name), use.entry, entries.spelled(command, use.entry))
    return Move(str(file.path), use.scope.path, use.name, use.entry, unit)


def _share(
    places: Places, file: HostFile, settings: HostFile, moves: list[Move], unit: str, use: Use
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
        command = [*_connect(places), "--profile", profile, *_workspace(places, scope)]
        kind = {key: use.entry[key] for key in ("type", "source") if key in use.entry}
        file.assign((*scope.path, name), kind | entries.spelled(command, use.entry))
    file.assign((*scope.path, use.name), None)
    return Move(str(file.path), scope.path, use.name, use.entry, unit, name, profile)


def _connect(places: Places) -> list[str]:
    """By the path that the user ran, which outlasts an upgrade where a resolved one may not."""
    program = Path(os.path.abspath(sys.argv[0]))
    if program.name != "mcpd":
        program = Path(sys.executable).with_name("mcpd")
    return [str(program), "connect", *(["--home", places.home] if places.home else [])]


def _workspace(places: Places, scope: Scope) -> list[str]:
    return ["--workspace", str(scope.project)] if scope.workspace(places.user) else []


def _set_launch(file: HostFile, place: tuple[str, ...], original: Table, keys: Table) -> None:
    for key in entries.start_keys(original):
        file.assign((*place, key), keys.get(key))


def _settings(places: Places) -> HostFile:
    files.private_folder(places.config)
    return HostFile(places.settings, may_be_absent=True)


def move_out(
    places: Places, done: Record, wanted: Callable[[Move], bool]
) -> Iterator[Move | Superseded | Unusable]:
    """Put entries back, file by file. Yields each, or why it is not back."""
    for path in dict.fromkeys(move.file for move in done.moves if wanted(move)):
        moves = [move for move in done.moves if move.file == path and wanted(move)]
        try:
            back = _restore(places, done, Path(path), moves)
        except Unusable as error:
            yield error
        else:
            yield from (move if move in back else Superseded(move) for move in moves)


def _restore(places: Places, done: Record, path: Path, moves: list[Move]) -> list[Move]:
    file, settings = HostFile(path, may_be_absent=True), _settings(places)
    staying = [move for move in done.moves if move not in moves]
    newest = {(move.table, move.name): move for move in moves}.values()  # of a name used twice
    back = []
    for move in sorted(moves, key=lambda move: move not in newest):
        if file.found and _put_back(file, move):
            back.append(move)
        _leave(file, settings, move)

    snapshot, content = done.snapshots.get(str(path)), None
    is_untouched = snapshot and snapshot.digest == record.digest(file.found)
    if snapshot and is_untouched:
        backup = record.backups(places) / snapshot.backup
        if backup.exists() and HostFile(backup).data == file.data:
            content = backup.read_bytes()  # which also has the entries' order and layout
    if file.found:  # else it has been deleted, perhaps with its project
        file.save(content)
    settings.save()
    done.moves = staying
    if snapshot and is_untouched:
        done.snapshots[str(path)] = Snapshot(
            record.digest(content or file.content), snapshot.backup
        )
    record.write(places, done)
    return back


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
