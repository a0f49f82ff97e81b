"""Opens the list of System V segments in a sandbox's IPC namespace, and sends it over stdout.

The file lists the namespace in which it was opened, whoever reads it later. This is a program
of its own because only a process with one thread can join a user namespace. Its stdin is the
IPC namespace.
"""

import ctypes
import fcntl
import os
import socket

_NS_GET_USERNS = 0xB701

if __name__ == "__main__":
    libc = ctypes.CDLL(None, use_errno=True)
    for namespace in fcntl.ioctl(0, _NS_GET_USERNS), 0:
        if libc.setns(namespace, 0) != 0:
            raise SystemExit(os.strerror(ctypes.get_errno()))
    segments = os.open("/proc/sysvipc/shm", os.O_RDONLY)
    socket.send_fds(socket.socket(fileno=1), [b"."], [segments])
