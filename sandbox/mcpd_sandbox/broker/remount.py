"""Mounts granted folders into a running sandbox: a new grant, or one that the user has replaced."""

import errno
import fcntl
import os
import struct
from collections.abc import Callable

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.kernel import AT_EMPTY_PATH, AT_FDCWD, libc
from mcpd_sandbox.broker.rules import MOUNT_POINT, Rules, is_within, prefixes, upwards

_NS_GET_USERNS = 0xB701
_CLONE_TREE = 1
_RECURSIVE = 0x8000
_READ_ONLY = 0x1
_READ_ONLY_NO_SETUID_NO_DEVICES = 0x7
_PRIVATE = 1 << 18
_BY_DESCRIPTORS = 0x44  # MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH


def mount_over(namespace: int, source: str, target: int) -> None:
    """Show the folder `source`, read-only, on top of `target` in a mount namespace.

    The old mount stays beneath, since a process may be working in it. Raises OSError.
    """
    _in_child(namespace, lambda: _attach(_join_with(namespace, source), target))


def mount_new(namespace: int, path: str, rules: Rules) -> None:
    """Show a newly granted path at its own place. A file needs only its folder to be there."""

    def mount() -> None:
        if path in rules.files:
            kernel.checked(libc.setns(namespace, 0))
            _make_folders(os.path.dirname(path), rules)
        else:
            tree = _join_with(namespace, path)
            _attach(tree, _make_folders(path, rules))

    _in_child(namespace, mount)


def _in_child(namespace: int, work: Callable[[], None]) -> None:
    """Only a process with a single thread can join the sandbox's user namespace."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            kernel.checked(libc.setns(fcntl.ioctl(namespace, _NS_GET_USERNS), 0))
            work()
            status = 0
        finally:
            os._exit(status)
    if os.waitpid(child, 0)[1]:
        raise kernel.error(errno.ESTALE)


def _join_with(namespace: int, source: str) -> int:
    """Enter the sandbox's mount namespace, bringing a read-only copy of an outside folder."""
    kernel.checked(libc.unshare(kernel.CLONE_NEWNS))  # a copy of the outside that may be cloned
    tree = _clone(kernel.find(AT_FDCWD, f"{source}/."), _RECURSIVE)
    _change(tree, _RECURSIVE, added=_READ_ONLY_NO_SETUID_NO_DEVICES)
    kernel.checked(libc.setns(namespace, 0))
    return tree


def _make_folders(path: str, rules: Rules) -> int:
    """Return a handle on the folder, which is made if the sandbox lacks it."""
    os.umask(0)
    here = kernel.find(AT_FDCWD, "/")
    for folder in reversed([*upwards(path)]):
        name = os.path.basename(folder)
        try:
            os.lstat(name, dir_fd=here)
        except FileNotFoundError:
            # Only the sandbox's own folders can lack a part of a path that exists outside.
            writable = _clone(here, _RECURSIVE)
            _change(writable, 0, removed=_READ_ONLY)
            os.mkdir(name, _mode_of(folder, rules), dir_fd=writable)
        here = kernel.find(here, f"{name}/.")
    return here


def _mode_of(folder: str, rules: Rules) -> int:
    is_own = folder in rules.shared_folders or f"{folder}/".startswith(prefixes(rules.caches))
    if is_own:
        return 0o700
    return MOUNT_POINT | 0o500 if rules.home and is_within(folder, rules.home) else 0o500


def _clone(folder: int, flags: int) -> int:
    return kernel.syscall(kernel.OPEN_TREE, folder, b"", _CLONE_TREE | AT_EMPTY_PATH | flags)


def _change(tree: int, flags: int, *, added: int = 0, removed: int = 0) -> None:
    how = struct.pack("QQQQ", added, removed, _PRIVATE, 0)
    kernel.syscall(kernel.MOUNT_SETATTR, tree, b"", AT_EMPTY_PATH | flags, how, len(how))


def _attach(tree: int, target: int) -> None:
    kernel.syscall(kernel.MOVE_MOUNT, tree, b"", target, b"", _BY_DESCRIPTORS)
