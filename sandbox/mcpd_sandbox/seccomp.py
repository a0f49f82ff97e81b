"""The system call filter: it closes the ways out that namespaces leave open."""

import errno
import functools
import socket
import termios
from collections.abc import Iterator

from mcpd_sandbox.libseccomp import EQUAL, GREATER, MASKED_EQUAL, Rule, compile_filter, fail_with

_FORBIDDEN = {
    "other processes": "ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp",
    "namespaces": "unshare setns chroot pivot_root",
    "mounts": "mount umount2 open_tree move_mount fsopen fsconfig fsmount fspick mount_setattr",
    "state that no namespace covers": "keyctl add_key request_key syslog open_by_handle_at",
    "favourites of kernel exploits": "bpf perf_event_open userfaultfd fanotify_init",
    "administration": "acct quotactl swapon swapoff reboot kexec_load kexec_file_load"
    " init_module finit_module delete_module",
}
# A filter cannot read the arguments of these. Libraries fall back when they seem not to exist.
_OPAQUE = "clone3 io_uring_setup io_uring_enter io_uring_register"
# Calls from fchmodat2 on, some of which take a path and are unknown to the broker.
_NEWER_CALLS = range(452, 512)
# FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR and FS_IOC_ENABLE_VERITY work on a read-only descriptor.
_FILE_IOCTLS = 0x40086602, 0x401C5820, 0x40806685

_CLONE_NEWUSER = 0x10000000  # every other namespace needs a capability that only this one gives
_NEW_LISTENER = 0x8
_PR_SET_DUMPABLE = 4
_PUNCH_HOLE = 2
_INT = 0xFFFFFFFF  # the kernel ignores the upper half of an int argument, so the filter must too
_SOCKET_TYPE = 0xF

_DENIED, _MISSING = fail_with(errno.EPERM), fail_with(errno.ENOSYS)


@functools.cache
def program(*, unix_sockets: bool, is_brokered: bool) -> bytes:
    """The filter as BPF. `unix_sockets` says whether any socket that it sees may be used."""
    rules = list(_always())
    if is_brokered:
        rules += _for_the_broker()
    elif not unix_sockets:
        rules += _against_unix_sockets()
    return compile_filter(rules)


def _always() -> Iterator[Rule]:
    for call in " ".join(_FORBIDDEN.values()).split():
        yield Rule(_DENIED, call)
    for call in _OPAQUE.split():
        yield Rule(_MISSING, call)
    yield Rule(_DENIED, "clone", (0, MASKED_EQUAL, _CLONE_NEWUSER, _CLONE_NEWUSER))
    for request in termios.TIOCSTI, termios.TIOCLINUX:
        yield Rule(_DENIED, "ioctl", (1, MASKED_EQUAL, _INT, request))

    # It takes space faster than the disk can be watched. The C library then writes the blocks.
    yield Rule(fail_with(errno.EOPNOTSUPP), "fallocate", (1, MASKED_EQUAL, _PUNCH_HOLE, 0))
    # It would close the process's /proc entry to the broker and to the watchdog.
    yield Rule(fail_with(0), "prctl", (0, MASKED_EQUAL, _INT, _PR_SET_DUMPABLE))

    # Some families, such as vsock, reach past the network namespace.
    families = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    unsupported = fail_with(errno.EAFNOSUPPORT)
    yield Rule(unsupported, "socket", (0, GREATER, max(families)))
    for family in set(range(max(families))) - families:
        yield Rule(unsupported, "socket", (0, EQUAL, family))


def _for_the_broker() -> Iterator[Rule]:
    """The ways around the broker."""
    for call in "openat2", "uselib", *_NEWER_CALLS:
        yield Rule(_MISSING, call)
    for request in _FILE_IOCTLS:
        yield Rule(_DENIED, "ioctl", (1, MASKED_EQUAL, _INT, request))
    # Once the broker had died, a listener of the sandbox's own could allow every call.
    yield Rule(_DENIED, "seccomp", (1, MASKED_EQUAL, _NEW_LISTENER, _NEW_LISTENER))


def _against_unix_sockets() -> Iterator[Rule]:
    refused = fail_with(errno.EACCES)
    yield Rule(refused, "socket", (0, EQUAL, socket.AF_UNIX))
    # Unlike a stream pair, a datagram pair can be pointed at a path afterwards.
    for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
        yield Rule(refused, "socketpair", (1, MASKED_EQUAL, _SOCKET_TYPE, kind))
