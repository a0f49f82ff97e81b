"""Installs, starts and removes the user service. A user has one, for one home."""

import contextlib
import os
import sys
from pathlib import Path

from mcpd.base import files
from mcpd.base.paths import Paths
from mcpd.systemd import unit_files
from mcpd.systemd.manager import SystemdError, show, systemctl
from mcpd.systemd.unit_files import NAMES


def folder(paths: Paths) -> Path:
    config = os.environ.get("XDG_CONFIG_HOME", "")
    if os.path.isabs(config):
        return Path(config, "systemd/user")
    return paths.user / ".config/systemd/user"


def _installed_texts(paths: Paths) -> dict[str, str]:
    found = {}
    for name in NAMES:
        with contextlib.suppress(FileNotFoundError):
            found[name] = (folder(paths) / name).read_text(errors="replace")
    return found


def is_installed(paths: Paths) -> bool:
    return paths.socket in map(unit_files.socket_of, _installed_texts(paths).values())


def is_current(paths: Paths) -> bool:
    """Return whether `install` would write the same files again. Raises SystemdError."""
    return _installed_texts(paths) == unit_files.render(paths, sys.executable)


def refuse_foreign(paths: Paths) -> None:
    """Raise SystemdError if a file of these names belongs to another program or home."""
    for name, text in _installed_texts(paths).items():
        file = folder(paths) / name
        socket = unit_files.socket_of(text)
        if socket is None:
            raise SystemdError(
                f"{file} was not written by mcpd, so it stays", "rename or remove it"
            )
        if socket != paths.socket:
            raise SystemdError(
                f"{file} serves another home, whose socket is {socket}",
                "run `mcpd uninstall` with that home",
            )


def install(paths: Paths) -> None:
    """Write and enable the files, and start nothing. Raises SystemdError."""
    refuse_foreign(paths)
    texts = unit_files.render(paths, sys.executable)
    _require_systemd("Nothing was installed, and clients still start the daemon on demand")
    for name, text in texts.items():
        files.replace(folder(paths) / name, text.encode(), 0o644)
    # Given full paths, systemd finds the files even if it has another XDG_CONFIG_HOME.
    systemctl("enable", *(str(folder(paths) / name) for name in NAMES))


def start(*, restart: bool = False) -> None:
    """Return once the daemon is ready. Raises SystemdError, leaving the socket free."""
    _forget_failures()
    try:
        systemctl("restart" if restart else "start", *NAMES)
    except SystemdError:
        systemctl("stop", *NAMES)  # Otherwise clients would wait at an unserved socket.
        raise


def uninstall(paths: Paths) -> None:
    """Stop the service and remove its files. Raises SystemdError."""
    _require_systemd("Nothing was removed")
    systemctl("stop", *NAMES)
    _forget_failures()
    systemctl("disable", "--no-reload", *NAMES)
    for name in NAMES:
        (folder(paths) / name).unlink(missing_ok=True)
    systemctl("daemon-reload")


def _require_systemd(consequence: str) -> None:
    try:
        show("Version")
    except SystemdError as error:
        raise SystemdError(
            f"your systemd does not answer: {error}. {consequence}",
            "run this from a login of your own, not through su or sudo; see `mcpd doctor`",
        ) from error


def _forget_failures() -> None:
    with contextlib.suppress(SystemdError):  # It fails for units that systemd has not loaded.
        systemctl("reset-failed", *NAMES)
