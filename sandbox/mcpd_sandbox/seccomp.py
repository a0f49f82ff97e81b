"""The system call filter: it closes the ways out that namespaces leave open."""

import errno
import functools
import socket
import tempfile
import termios

from mcpd_sandbox.errors import SandboxError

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

_CLONE_NEWUSER = 0x10000000  # every other namespace needs a capability that only this one gives
_INT = 0xFFFFFFFF  # the kernel ignores the upper half of an int argument, so the filter must too
_SOCKET_TYPE = 0xF


@functools.cache
def program(*, unix_sockets: bool) -> bytes:
    """The filter as BPF. Calls through a foreign ABI, such as i386, kill the caller."""
    try:
        import pyseccomp as seccomp  # loads libseccomp, which may be missing
    except (OSError, RuntimeError) as error:
        raise SandboxError(
            f"libseccomp cannot be loaded ({error})",
            "install libseccomp2 (Debian, Ubuntu) or libseccomp (Fedora)",
        ) from error

    rules = seccomp.SyscallFilter(seccomp.ALLOW)

    def refuse(code: int, call: str, *conditions: tuple[int, ...]) -> None:
        rules.add_rule(seccomp.ERRNO(code), call, *(seccomp.Arg(*each) for each in conditions))

    for call in " ".join(_FORBIDDEN.values()).split():
        refuse(errno.EPERM, call)
    for call in _OPAQUE.split():
        refuse(errno.ENOSYS, call)
    refuse(errno.EPERM, "clone", (0, seccomp.MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER))
    for request in termios.TIOCSTI, termios.TIOCLINUX:
        refuse(errno.EPERM, "ioctl", (1, seccomp.MASKED_EQ, _INT, request))

    # Some families, such as vsock, reach past the network namespace.
    families = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    refuse(errno.EAFNOSUPPORT, "socket", (0, seccomp.GT, max(families)))
    for family in set(range(max(families))) - families:
        refuse(errno.EAFNOSUPPORT, "socket", (0, seccomp.EQ, family))
    if not unix_sockets:
        refuse(errno.EACCES, "socket", (0, seccomp.EQ, socket.AF_UNIX))
        # Unlike a stream pair, a datagram pair can be pointed at a path afterwards.
        for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
            refuse(errno.EACCES, "socketpair", (1, seccomp.MASKED_EQ, _SOCKET_TYPE, kind))

    with tempfile.TemporaryFile() as exported:
        rules.export_bpf(exported)
        exported.seek(0)
        return exported.read()
