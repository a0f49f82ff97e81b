"""Mounts a granted folder into a running sandbox again, after the user has replaced it."""

import errno
import fcntl
import os
import struct

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.kernel import AT_EMPTY_PATH, libc

_NS_GET_USERNS = 0xB701
_CLONE_TREE = 1
_RECURSIVE = 0x8000
_READ_ONLY_NO_SETUID_NO_DEVICES = 0x7
_PRIVATE = 1 << 18
_BY_DESCRIPTORS = 0x44  # MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH


def mount_over(namespace: int, source: str, target: int) -> None:
    """Show the folder `source`, read-only, on top of `target` in a mount namespace.

    The old mount stays beneath, since a process may be working in it. Raises OSError.
    """
    # Only a process with a single thread can join a user namespace.
    child = os.fork()
    if child == 0:
        status = 1
        try:
            _mount(namespace, source, target)
            status = 0
        finally:
            os._exit(status)
    if os.waitpid(child, 0)[1]:
        raise kernel.error(errno.ESTALE)


def _mount(namespace: int, source: str, target: int) -> None:
    kernel.checked(libc.setns(fcntl.ioctl(namespace, _NS_GET_USERNS), 0))
    kernel.checked(libc.unshare(kernel.CLONE_NEWNS))  # a copy of the outside that may be cloned
    folder = kernel.find(kernel.AT_FDCWD, source)
    tree = kernel.syscall(kernel.OPEN_TREE, folder, b"", _CLONE_TREE | _RECURSIVE | AT_EMPTY_PATH)
    how = struct.pack("QQQQ", _READ_ONLY_NO_SETUID_NO_DEVICES, 0, _PRIVATE, 0)
    kernel.syscall(kernel.MOUNT_SETATTR, tree, b"", _RECURSIVE | AT_EMPTY_PATH, how, len(how))
    kernel.checked(libc.setns(namespace, 0))
    kernel.syscall(kernel.MOVE_MOUNT, tree, b"", target, b"", _BY_DESCRIPTORS)
