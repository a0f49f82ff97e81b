"""Runs `systemctl` for the user's systemd."""

import os
import subprocess
from pathlib import Path

from mcpd.base.errors import McpdError

# The user's PATH is not used, because a sandbox may be able to write to a folder on it.
_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"


class SystemdError(McpdError):
    """systemd cannot be reached, or cannot do what was asked."""


def runtime_folder() -> Path:
    """Clients remove the variable, but a login always puts the folder in the same place."""
    return Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")


def systemctl(*words: str) -> str:
    """Return what `systemctl --user` prints, once its jobs are done. Raises SystemdError."""
    try:
        done = subprocess.run(
            ["systemctl", "--user", *words],
            env={"PATH": _SYSTEM_PATH, "XDG_RUNTIME_DIR": str(runtime_folder())},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    except FileNotFoundError:
        raise SystemdError("systemctl is not installed") from None
    if done.returncode:
        raise SystemdError(" ".join(done.stderr.split()))
    return done.stdout.strip()


def show(name: str, *units: str) -> list[str]:
    """Return a property of each unit, or of systemd itself. Raises SystemdError."""
    return systemctl("show", "--value", f"--property={name}", *units).split()
