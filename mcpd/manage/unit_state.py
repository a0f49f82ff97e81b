"""Finds and deletes what mcpd keeps for one unit. `mcpd.base.paths` lists the files."""

import contextlib
import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from mcpd.base import files
from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.manage import daemon_client
from mcpd.secrets.store import SecretStore


def would_inherit(paths: Paths, name: str) -> bool:
    """Return whether a new unit of this name would get an earlier one's data, pins or secrets."""
    if any(map(os.path.lexists, paths.inherited_files(name))):
        return True
    return name in SecretStore(paths).all()


def has_leftovers(paths: Paths, name: str) -> bool:
    """Return whether a purge of this name would delete anything."""
    own = paths.derived_files(name) + paths.data_files(name)
    return any(map(os.path.lexists, own)) or would_inherit(paths, name)


def delete_all(doomed: Iterable[Path]) -> None:
    """Delete as many of these files and folders as possible. Raises McpdError if any stays."""
    failures = {}
    for path in doomed:
        try:
            _delete(path)
        except OSError as error:
            failures[str(path)] = error.strerror
    if failures:
        causes = [f"{path} cannot be deleted: {why}" for path, why in failures.items()]
        command = shlex.join(["rm", "-rf", *failures])
        fix = f"correct the owner and permissions of it and its folder, then run `{command}`"
        raise McpdError("\n".join(causes), fix)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        files.remove_tree(path)
    elif os.path.lexists(path):
        path.unlink(missing_ok=True)


def notify_daemon(paths: Paths, verb: str, **params: object) -> None:
    """Send a control request if a daemon is running. The caller goes on even if it fails."""
    with contextlib.suppress(McpdError):
        daemon_client.control_if_running(paths, verb, **params)
