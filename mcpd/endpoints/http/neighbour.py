"""What the kernel knows of the other end of a loopback connection."""

import contextlib
import functools
import ipaddress
import os
import socket
import sys
from pathlib import Path


class Neighbour:
    def __init__(self, connection: socket.socket) -> None:
        self._inode = _own_users_socket(connection)
        self.is_own_user = self._inode is not None

    @functools.cached_property
    def process(self) -> str:
        """The process that holds it, by a name that no later one gets. It may not be visible."""
        wanted = f"socket:[{self._inode}]"
        for pid in sorted((int(n) for n in os.listdir("/proc") if n.isdigit()), reverse=True):
            with contextlib.suppress(OSError):
                for descriptor in os.scandir(f"/proc/{pid}/fd"):
                    with contextlib.suppress(FileNotFoundError):
                        if os.readlink(descriptor) == wanted:
                            return _name_of(pid)
        return wanted


def _name_of(pid: int) -> str:
    started = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
    return f"process:{pid}:{int(started)}"


def has_ended(process: str) -> bool:
    kind, *rest = process.split(":")
    try:
        return kind == "process" and _name_of(int(rest[0])) != process
    except OSError:
        return True


def _own_users_socket(connection: socket.socket) -> str | None:
    """The inode of the other end, if that is a socket that this user holds open."""
    try:
        ends = connection.getpeername()[:2], connection.getsockname()[:2]
    except OSError:
        return None
    for table, mapped in ("tcp", ""), ("tcp6", "::ffff:"):
        file = Path("/proc/net", table)
        wanted = [_as_in_proc(host if ":" in host else mapped + host, port) for host, port in ends]
        for line in file.read_text().splitlines() if file.exists() else ():
            fields = line.split()
            # A closed socket lingers with inode 0 and uid 0, whoever made it.
            if fields[1:3] == wanted and fields[9] != "0":
                return fields[9] if int(fields[7]) == os.getuid() else None
    return None


def _as_in_proc(host: str, port: int) -> str:
    packed = ipaddress.ip_address(host).packed
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
