"""This module finds, connects to and starts the daemon of a home.

`mcpd connect` imports it at every start, so it must import nothing slow.
"""

import fcntl
import os
import pwd
import socket
import sys

from mcpd.base.errors import McpdError

SOCKET = "mcpd.sock"
XDG_VARIABLES = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")


class NoDaemonError(McpdError):
    """No daemon answers, and none could be started."""


def user_home() -> str:
    return os.environ.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir


def chosen_home(option: str | None) -> str | None:
    """Return the folder that holds everything, if `--home` or MCPD_HOME names one."""
    home = option or os.environ.get("MCPD_HOME")
    return os.path.realpath(os.path.expanduser(home)) if home else None


def socket_folder(home: str | None) -> str:
    """This path follows no XDG variable, because clients remove those from the environment."""
    return home or os.path.join(user_home(), ".local/state/mcpd/run")


def short_address(folder: int) -> str:
    """Name the socket in an open folder, by a path that fits in sockaddr_un's 108 bytes."""
    return f"/proc/self/fd/{folder}/{SOCKET}"


def peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[4:8], sys.byteorder)


def peer_pid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder)


def is_served(home: str | None) -> bool:
    """A daemon locks the socket's folder for as long as it accepts new clients."""
    try:
        folder = os.open(socket_folder(home), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finally:
            os.close(folder)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def connect(home: str | None) -> socket.socket | None:
    """Connect to the running daemon, or return None if there is none. Never start one."""
    return try_connect(home) if is_served(home) else None


def try_connect(home: str | None) -> socket.socket | None:
    """Connect to whoever listens. That may be systemd, which then starts the daemon."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        folder = os.open(socket_folder(home), os.O_PATH)
        try:
            connection.connect(short_address(folder))
        finally:
            os.close(folder)
        if peer_uid(connection) != os.getuid():
            raise PermissionError("it belongs to another user")
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionError):
            return None
        place = os.path.join(socket_folder(home), SOCKET)
        raise NoDaemonError(f"cannot use {place}: {error.strerror or error}") from error
    return connection


def connect_or_start(home: str | None) -> socket.socket:
    """Connect, and start a daemon first if there is none. Raises NoDaemonError.

    The new daemon inherits only the variables that say where its files are.
    """
    connection = try_connect(home)
    if connection:
        return connection
    import subprocess  # This module is slow to import, and is seldom needed.

    environment = {name: os.environ[name] for name in XDG_VARIABLES if name in os.environ}
    environment |= {"HOME": user_home(), "LANG": "C.UTF-8"}
    if home:
        environment["MCPD_HOME"] = home
    started = subprocess.run(
        [sys.executable, "-m", "mcpd", "serve", "--detach"],
        cwd="/",
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
        check=False,
    )
    connection = try_connect(home)
    if connection:
        return connection
    raise NoDaemonError(f"the daemon did not start: {started.stderr.strip()}")
