"""Asks the kernel who is at the other end of a loopback connection."""

import contextlib
import functools
import os
import socket
import struct

from mcpd.base.processes import name_of

# As sock_diag(7) says, a message is a netlink header, then inet_diag_req_v2 or inet_diag_msg.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_QUERY = struct.Struct("=IHH8x BB6x 4s16s16sI8s")
_ANSWER = struct.Struct("=4xH10x 4x 4s44x 12xII")
_LOOPBACK, _ANY_COOKIE = 1, b"\xff" * 8


class PeerIdentity:
    def __init__(self, connection: socket.socket) -> None:
        self._inode = _own_users_socket(connection)
        self.is_own_user = self._inode is not None

    @functools.cached_property
    def process(self) -> str:
        """Return a name for the process at the other end, which no later process gets.

        If that process is not visible, this is the name of its socket.
        """
        wanted = f"socket:[{self._inode}]"
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        for pid in sorted(pids, reverse=True):  # A client is usually a recent process.
            with contextlib.suppress(OSError):
                for descriptor in os.scandir(f"/proc/{pid}/fd"):
                    with contextlib.suppress(FileNotFoundError):
                        if os.readlink(descriptor) == wanted:
                            return name_of(pid)
        return wanted

    @property
    def is_visible(self) -> bool:
        return self.is_own_user and self.process.startswith("process:")


def _own_users_socket(connection: socket.socket) -> int | None:
    """Return the inode of the other end, if that is a socket that this user holds open.

    It asks for that one socket, because reading /proc/net/tcp would take milliseconds.
    """
    try:
        theirs, their_port, *_ = connection.getpeername()
        ours, our_port, *_ = connection.getsockname()
        ports = struct.pack("!HH", their_port, our_port)
        addresses = (socket.inet_pton(connection.family, host) for host in (theirs, ours))
        query = _QUERY.pack(
            *(_QUERY.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST),
            *(connection.family, socket.IPPROTO_TCP, ports, *addresses, _LOOPBACK, _ANY_COOKIE),
        )
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(query)
            kind, found, uid, inode = _ANSWER.unpack_from(kernel.recv(1024))
    except (OSError, struct.error):
        return None
    # If that socket is gone, the kernel names a listener. A closed socket has inode 0 and uid 0.
    is_open = kind == _SOCK_DIAG_BY_FAMILY and found == ports and inode != 0
    return inode if is_open and uid == os.getuid() else None
