"""`mcpd remove`: deletes a unit, and with `purge` everything that mcpd keeps for it."""

from pathlib import Path

from mcpd.base.paths import Paths
from mcpd.config.load import unit_files
from mcpd.config.unit import NAME
from mcpd.manage.clients import record
from mcpd.manage.unit_lookup import unknown_unit
from mcpd.manage.unit_packages import packaged_units
from mcpd.manage.unit_state import delete_all, has_leftovers, notify_daemon
from mcpd.packages.store import PackageStore
from mcpd.secrets.store import SecretStore


def remove_unit(paths: Paths, name: str, *, purge: bool) -> list[str]:
    """Remove the unit, and return the clients' files that it was imported from.

    A purge also accepts the name of a unit that was removed earlier. Raises McpdError.
    """
    has_data = purge and NAME.fullmatch(name) and has_leftovers(paths, name)
    if name not in unit_files(paths) and not has_data:
        raise unknown_unit(paths, name)
    imported_from = [move.file for move in record.read(paths).moves if move.unit == name]
    doomed = paths.derived_files(name)
    if purge:
        record.forget(paths, name)
        doomed += paths.data_files(name) + _unshared_package(paths, name)

    # The server must have ended before its files go, or it could create them again.
    notify_daemon(paths, "stop", unit=name)
    delete_all([paths.unit_file(name)])
    notify_daemon(paths, "reload")
    try:
        delete_all(doomed)
    finally:
        if purge:
            _delete_secrets(SecretStore(paths), name)
    return imported_from


def _unshared_package(paths: Paths, name: str) -> list[Path]:
    """Return the folder of the unit's package, unless another unit runs the same package."""
    packages = {unit: each.package for unit, each in packaged_units(paths).items()}
    package = packages.pop(name, None)
    if package is None or package in packages.values():
        return []
    return [PackageStore(paths, package).folder]


def _delete_secrets(store: SecretStore, unit: str) -> None:
    for name in store.all().get(unit, {}):
        store.remove(unit, name)
