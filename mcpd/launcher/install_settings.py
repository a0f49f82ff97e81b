"""Finds the user's registries, in files that no server or cloned repository can have written."""

import functools
import os
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.confine import known, unconfined
from mcpd.confine.system import SystemPaths
from mcpd.packages import indexes, npmrc
from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError, Registries

_MAX_SIZE = 1 << 20


def of_npm(
    package: Package, launcher: str, npm: Path, node: Path, system: SystemPaths
) -> Registries:
    """Return the registries that the user's npm would use. Raises InstallError."""
    user = system.paths.user
    npm = real(npm)
    node = real(node)
    # The unit's command chooses npm and node, so it also chooses these two files.
    chosen_by_command = npm.parent.parent / "npmrc", node.parent.parent / "etc/npmrc"

    def read(file: Path) -> str:
        if file in chosen_by_command and os.path.lexists(file) and not is_installed(file, system):
            cause = f"{file} holds settings for npm, outside the places where programs are kept"
            raise InstallError(cause, f"if it is yours, add {node.parent} to your PATH")
        return _read(system, file)

    npmrc.check_launcher(os.path.basename(launcher), package, user, read)
    return npmrc.registries(package, npmrc.load(npm, node, user, os.environ, read))


def of_uv(package: Package, system: SystemPaths) -> Registries:
    """Return the indexes that the user's uv and pip would use. Raises InstallError."""
    read = functools.partial(_read, system)
    found = indexes.registries(package, system.paths.user, os.environ, read)
    for folder in found.folders:
        _refuse_if_writable(folder, system)
        if containing(system.user, [real(folder)]):
            cause = f"the index {folder} holds your home folder, which no install may see"
            raise InstallError(cause, "keep the packages in a folder of their own")
    return found


def _read(system: SystemPaths, file: Path) -> str:
    """Return the text of a settings file, which is empty if the file does not exist."""
    try:
        if file == Path(os.devnull):
            return ""
        file.stat()  # A missing file is fine, even where others could create it.
        _refuse_if_writable(file, system)
        if not file.is_file() or file.stat().st_size > _MAX_SIZE:
            raise InstallError(f"{file} is not a file of under 1 MiB", "correct it")
        content = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise InstallError(f"{file} cannot be read: {error.strerror}", "correct it") from error
    if b"\0" in content:  # In UTF-16, for example, no setting would be found.
        raise InstallError(f"{file} is not UTF-8 text", "save it as that")
    return content.decode(errors="replace")


def _refuse_if_writable(path: Path, system: SystemPaths) -> None:
    try:
        unconfined.check_path(path, system)
    except unconfined.UntrustedPathError as error:
        cause = f"{path} decides what is installed, and {error}"
        raise InstallError(cause, "move it") from error


def is_installed(file: Path, system: SystemPaths) -> bool:
    """Return whether a file belongs to the system, a version manager or a prefix on the PATH."""
    if system.writers.folders(file):
        return False
    folders = (real(folder) for folder in system.search_path if "node_modules" not in folder)
    prefixes = [each.parent for each in folders if not containing(system.user, [each.parent])]
    trusted = [*known.SYSTEM, Path("/etc")]
    is_hidden_at_home = str(file).startswith(f"{system.user}/.")
    return is_hidden_at_home or bool(containing(file, [*trusted, *prefixes]))
