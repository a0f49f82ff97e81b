"""`mcpd eject` and `mcpd import --undo`: put imported entries back into the clients' files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.config.editing.config_file import ConfigFileError
from mcpd.manage.clients import profiles, record, restoring
from mcpd.manage.clients.record import ImportRecord, Move
from mcpd.manage.clients.restoring import RestoredEntry
from mcpd.manage.interaction import Reporter


def eject_unit(paths: Paths, unit: str, reporter: Reporter) -> None:
    """Put back the entries that one unit replaced. Raises McpdError."""
    if not _put_back(paths, lambda move: move.unit == unit, reporter):
        raise McpdError(f'no client\'s entry was replaced by "{unit}"')


def undo_import(paths: Paths, files: Sequence[Path], reporter: Reporter) -> None:
    """Put back the entries of these files, or of all files if none is named. Raises McpdError."""
    named = set(map(os.path.realpath, files))
    if not _put_back(
        paths, lambda move: not named or os.path.realpath(move.file) in named, reporter
    ):
        reporter.say("Nothing to undo.")


def count_imported(paths: Paths) -> int:
    """Count the entries that could be put back. Raises McpdError."""
    return len(record.read(paths).moves)


def _put_back(paths: Paths, is_wanted: Callable[[Move], bool], reporter: Reporter) -> bool:
    """Return whether any entry was wanted. A file that cannot be edited does not stop the rest."""
    outcomes: list[RestoredEntry] = []
    problems = []
    with record.locked(paths) as imports:
        wanted = list(filter(is_wanted, imports.moves))
        for file in dict.fromkeys(move.file for move in wanted):
            moves = [move for move in wanted if move.file == file]
            try:
                outcomes += restoring.restore_entries(paths, imports, Path(file), moves)
            except ConfigFileError as error:
                problems.append(str(error))

    for outcome in outcomes:
        _report_entry(outcome, reporter)
    restored = [outcome.move for outcome in outcomes if outcome.is_restored]
    if restored:
        _report_remaining_entries(paths, imports, restored, reporter)
        _report_stored_data(paths, restored, reporter)
        reporter.say("Restart those clients. The units stay until you run `mcpd remove UNIT`.")
    if problems:
        raise McpdError("\n".join(problems))
    return bool(wanted)


def _report_entry(outcome: RestoredEntry, reporter: Reporter) -> None:
    move = outcome.move
    if not outcome.is_restored:
        reporter.say(
            f'"{move.name}" in {move.file} has since been changed or deleted, and stays so.'
        )
        return
    reporter.say(f'Put "{move.name}" back in {move.file}.')
    if outcome.missing_secrets:
        names = ", ".join(f"<{name}>" for name in outcome.missing_secrets)
        cause = "the imported value is no longer in the secret store"
        reporter.say(f'Fill in {names} in "{move.name}" in {move.file}: {cause}.')


def _report_remaining_entries(
    paths: Paths, imports: ImportRecord, restored: list[Move], reporter: Reporter
) -> None:
    """mcpd's own entry stays in a file while its profile has units that no import put there."""
    existing = profiles.open_settings(paths).table(("profiles",))
    still_imported = {move.profile for move in imports.moves}
    by_profile = {move.profile: move for move in restored}
    for profile, move in by_profile.items():
        if profile in existing and profile not in still_imported:
            reason = f"the profile {profile} has units that were added later"
            reporter.say(f'"{move.shared}" stays in {move.file}, as {reason}.')


def _report_stored_data(paths: Paths, restored: list[Move], reporter: Reporter) -> None:
    for unit in sorted({move.unit for move in restored}):
        homes = paths.unit_homes(unit)
        if any(homes.glob("*/[!.]*")):
            reporter.say(f"What {unit} stored under mcpd is in {homes}.")
