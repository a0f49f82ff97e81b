"""The user's display, for a unit that is granted it."""

import os
import re
from pathlib import Path

from mcpd.config.schema import Fault
from mcpd.confine.system import ConfinementError
from mcpd_sandbox.mounts import Bind, Mount

_INSIDE = Path("/mcpd/display")


def share_display() -> tuple[list[Mount], dict[str, str]]:
    """Mounts and variables for Wayland and X11, whichever there are. Raises ConfinementError."""
    mounts: list[Mount] = []
    variables = {}

    def share(source: Path, path: Path) -> bool:
        exists = source.exists()
        if exists:
            mounts.append(Bind(path, source.resolve()))
        return exists

    runtime = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    wayland = os.environ.get("WAYLAND_DISPLAY")
    if wayland and share(Path(runtime, wayland), _INSIDE / "wayland"):
        variables["WAYLAND_DISPLAY"] = str(_INSIDE / "wayland")
    local = re.match(r":(\d+)", os.environ.get("DISPLAY", ""))
    if local:
        socket = Path(f"/tmp/.X11-unix/X{local[1]}")
        if share(socket, socket):
            variables["DISPLAY"] = os.environ["DISPLAY"]
            key = Path(os.environ.get("XAUTHORITY", "~/.Xauthority")).expanduser()
            if share(key, _INSIDE / "Xauthority"):
                variables["XAUTHORITY"] = str(_INSIDE / "Xauthority")
                variables["XAUTHLOCALHOSTNAME"] = os.uname().nodename  # its keys are filed by this
    if not variables:
        fix = "run `mcpd shutdown` in a terminal on the desktop, so that mcpd learns of it"
        raise ConfinementError(Fault(("files", "display"), "mcpd knows of no display", fix))
    return mounts, variables
