"""Makes the text of the service and its socket, for one home and one installation."""

import os
import re
from pathlib import Path

from mcpd.base.paths import Paths
from mcpd.systemd.manager import SystemdError

SOCKET = "mcpd.socket"
SERVICE = "mcpd.service"
NAMES = SOCKET, SERVICE

_TEMPLATES = Path(__file__).with_name("templates")
_HEADING = "# Written by `mcpd install`; make changes with `systemctl --user edit`.\n# Socket: "
_MAX_ADDRESS = 107  # This is the limit of sockaddr_un.


def render(paths: Paths, python: str) -> dict[str, str]:
    """Return each file's text by name. Raises SystemdError for a path that systemd cannot take."""
    socket = str(paths.socket)
    for path in socket, python, str(paths.user):
        if not path.isprintable():
            raise SystemdError(f"a unit file cannot hold the path {path!r}", "rename it")
    if len(os.fsencode(socket)) > _MAX_ADDRESS:
        raise SystemdError(
            f"systemd cannot listen on {socket}, which is over {_MAX_ADDRESS} bytes long",
            "choose a shorter folder with MCPD_HOME",
        )
    if re.search(r"""["'\\]""", python):
        raise SystemdError(
            f"systemd does not run a program with a quote or backslash in its path: {python}",
            "install mcpd in another folder",
        )
    variables = f"HOME={paths.user}", f"MCPD_HOME={paths.home or ''}"
    values = {
        "socket": _escape_specifiers(socket),
        "python": _quoted(python),
        "environment": " ".join(map(_quoted, variables)),
    }
    return {
        name: f"{_HEADING}{socket}\n\n{(_TEMPLATES / name).read_text().format_map(values)}"
        for name in NAMES
    }


def socket_of(text: str) -> Path | None:
    """Return the socket that `render` made this text for, or None if mcpd did not write it."""
    if not text.startswith(_HEADING):
        return None
    return Path(text.removeprefix(_HEADING).partition("\n")[0])


def _escape_specifiers(text: str) -> str:
    return text.replace("%", "%%")


def _quoted(word: str) -> str:
    return '"' + _escape_specifiers(word).replace("\\", "\\\\").replace('"', '\\"') + '"'
