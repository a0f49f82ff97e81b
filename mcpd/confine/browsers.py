"""Lets any server start a browser that the user has installed.

Chromium confines its own processes with user namespaces, and refuses to start without them. A
sandbox has none, because they open much of the kernel to a server. So Chromium is told to do
without its own confinement, and mcpd's sandbox is the boundary.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from mcpd.base.symlinks import Resolved, containing, follow
from mcpd.confine.system import SystemPaths
from mcpd_sandbox.mounts import File

BROWSER_VARIABLES = {
    "CHROME_EXTRA_FLAGS": "--no-sandbox",
    # These two also reach older versions and the headless shell, which ignore the first.
    "PUPPETEER_DANGEROUS_NO_SANDBOX": "true",
    "PLAYWRIGHT_MCP_SANDBOX": "false",
}
# Debian's start script runs each file of this folder, and fails if there is none.
DEBIAN_FLAGS = File(Path("/etc/chromium.d/mcpd"), b'CHROMIUM_FLAGS="--no-sandbox"\n')

_PACKAGED = ("/opt/google/chrome", "/opt/microsoft/msedge", "/opt/brave.com/brave")
# Only the programs are shown, since profiles with the user's logins lie beside them.
_DOWNLOADED = {
    ".cache/ms-playwright": (
        *("chromium-[0-9]*", "chromium_headless_shell-[0-9]*"),
        *("firefox-[0-9]*", "webkit-[0-9]*", "ffmpeg-[0-9]*"),
    ),
    ".cache/puppeteer": ("chrome/linux*", "chrome-headless-shell/linux*", "firefox/linux*"),
}


def installed_browsers(system: SystemPaths) -> Iterator[Resolved]:
    """Yield the folders of the browsers that lie outside the system's folders."""
    for folder in _candidates(system.user):
        with contextlib.suppress(OSError):
            resolved = follow(folder)
            is_closed = containing(resolved.real, [*system.sealed, *system.key_stores])
            if not is_closed and not system.writers.planted_link(resolved):
                yield resolved


def _candidates(user: Path) -> list[Path]:
    folders = list(map(Path, _PACKAGED))
    for cache, patterns in _DOWNLOADED.items():
        for pattern in patterns:
            folders += (user / cache).glob(pattern)
    return [folder for folder in folders if os.path.isdir(folder)]
