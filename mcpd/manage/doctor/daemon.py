"""Checks the daemon, its socket and its systemd service."""

import shlex
import stat

from mcpd import __version__
from mcpd.base.paths import Paths
from mcpd.manage.doctor.verdict import Verdict
from mcpd.protocol.control import DaemonStatus
from mcpd.systemd import service
from mcpd.systemd.manager import SystemdError, show
from mcpd.systemd.unit_files import NAMES, SERVICE

_REINSTALL = "run `mcpd install`"


def check_socket(paths: Paths, daemon: DaemonStatus) -> Verdict:
    modes = [(paths.socket, 0o077, "600"), (paths.run, 0o022, "700")]
    for path, forbidden_bits, safe_mode in modes:
        if stat.S_IMODE(path.stat().st_mode) & forbidden_bits:
            fix = f"chmod {safe_mode} {shlex.quote(str(path))}"
            return Verdict("warning", f"{path} is open to other users", fix)
    if daemon.version != __version__:
        detail = f"mcpd {__version__} is installed, but the daemon still runs {daemon.version}"
        return Verdict("warning", detail, "run `mcpd shutdown && mcpd status`")
    return Verdict("ok", f"the daemon (pid {daemon.pid}) answers at {paths.socket}")


def check_service(paths: Paths, daemon_pid: int) -> Verdict:
    if not service.is_installed(paths):
        return Verdict("ok", "not installed; clients start the daemon on demand")
    try:
        if not service.is_current(paths):
            return Verdict("warning", "its files are for another installation of mcpd", _REINSTALL)
        if show("UnitFileState", *NAMES) != ["enabled"] * len(NAMES):
            return Verdict("warning", "it does not start at login", _REINSTALL)
        if show("MainPID", SERVICE) != [str(daemon_pid)]:
            fix = f"read `journalctl --user -u mcpd`, then {_REINSTALL}"
            return Verdict("warning", "it is installed, but something else started the daemon", fix)
    except SystemdError as error:
        fix = "run `loginctl enable-linger`, or log in again"
        return Verdict("warning", f"it is installed, but systemd does not answer: {error}", fix)
    return Verdict("ok", f"{SERVICE} runs the daemon, and starts at login")
