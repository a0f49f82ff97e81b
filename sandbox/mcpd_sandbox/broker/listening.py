"""Starts a process whose file operations go to the broker.

bubblewrap cannot hand out a seccomp listener. But a filter belongs to a thread and passes to the
thread's children, so a new thread loads the filter and then starts bubblewrap.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import queue
import re
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from mcpd_sandbox import libseccomp
from mcpd_sandbox.broker import kernel
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.libseccomp import MASKED_EQUAL, NOTIFY, Rule

_PATH_CALLS = (
    "open openat creat stat lstat access faccessat faccessat2 readlink readlinkat chdir"
    " inotify_add_watch mkdir mkdirat mknod mknodat symlink symlinkat unlink rmdir unlinkat"
    " link linkat rename renameat renameat2 chmod fchmodat chown lchown fchownat truncate"
    " utime utimes futimesat utimensat setxattr lsetxattr removexattr lremovexattr"
    " execve"
)
# A sandbox without grants has no descriptor or socket from outside.
_GRANT_CALLS = "fchmod fchown fsetxattr fremovexattr connect bind"
_SOCKET_CALLS = "socket", "socketpair"
# With AT_EMPTY_PATH these are the C library's fstat. The number is that of their flags.
_STATUS_CALLS = {"newfstatat": 3, "statx": 2}

_NO_NEW_PRIVILEGES = 38
_SET_FILTER = 1
_NEW_LISTENER = 0x8
_ONLY_FATAL_SIGNALS = 0x20  # Linux 5.19; before it, a signal can make a finished call repeat
_OLDEST_KERNEL = 5, 14  # it can answer a call with a descriptor in one step
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


@functools.cache
def call_numbers() -> dict[str, int]:
    names = [
        *_PATH_CALLS.split(),
        *_GRANT_CALLS.split(),
        *_STATUS_CALLS,
        *_SOCKET_CALLS,
        "fstat",
        "seccomp",
    ]
    numbers = {name: libseccomp.number_of(name) for name in names}
    return {name: number for name, number in numbers.items() if number is not None}


@functools.cache
def obstacle() -> SandboxError | None:
    """Why the broker cannot work on this machine, if it cannot."""
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        return SandboxError(f"Linux {release} is too old for it", "upgrade to Linux 5.14 or later")
    if _YAMA.exists() and _YAMA.read_text().strip() == "3":
        fix = "set kernel.yama.ptrace_scope to 2 or less, and restart the machine"
        return SandboxError("Yama keeps it from reading a server's paths", fix)
    try:
        with filtered_thread(_try_listener, has_grants=False):
            return None
    except OSError as error:
        if error.errno == errno.EBUSY:
            cause = "another program already supervises this session's system calls"
            return SandboxError(cause, "on WSL2, set networkingMode=nat in .wslconfig")
        cause = f"the kernel refuses seccomp notification: {error.strerror}"
        return SandboxError(cause, "allow seccomp and pidfd_getfd in your container's profile")


def _try_listener(listener: int) -> int:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, listener)
        process = kernel.syscall(kernel.PIDFD_OPEN, os.getpid(), 0)
        cleanup.callback(os.close, process)
        os.close(kernel.syscall(kernel.PIDFD_GETFD, process, listener, 0))
    return 0


@contextlib.contextmanager
def filtered_thread(work: Callable[[int], int], *, has_grants: bool) -> Iterator[int]:
    """Call `work` in a new thread that has the filter, and yield what it returns.

    `work` gets the listener, which it must close. It must not use a path. The thread lives until
    the block ends, since a parent-death signal fires when the parent thread ends.
    """
    program, seccomp = _filter(has_grants), call_numbers()["seccomp"]
    outcome = queue.SimpleQueue[int | Exception]()
    finished = threading.Event()

    def run() -> None:
        try:
            outcome.put(work(_load(program, seccomp)))
        except Exception as error:
            outcome.put(error)
        finished.wait()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        result = outcome.get()
        if isinstance(result, Exception):
            raise result
        yield result
    finally:
        finished.set()
        # Python ends a leftover thread with pthread_exit, which aborts if it cannot open libgcc.
        thread.join()


@functools.cache
def _filter(has_grants: bool) -> bytes:
    names = _PATH_CALLS.split() + (_GRANT_CALLS.split() if has_grants else [])
    rules = [Rule(NOTIFY, name) for name in names]
    for name, position in _STATUS_CALLS.items():
        rules.append(Rule(NOTIFY, name, (position, MASKED_EQUAL, kernel.AT_EMPTY_PATH, 0)))
    for name in _SOCKET_CALLS if has_grants else ():
        for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
            is_unix = 0, MASKED_EQUAL, 0xFFFFFFFF, socket.AF_UNIX
            rules.append(Rule(NOTIFY, name, is_unix, (1, MASKED_EQUAL, 0xF, kind)))
    # A lease would make the broker wait in an open, and with it every call of that sandbox.
    is_lease = 1, MASKED_EQUAL, 0xFFFFFFFF, fcntl.F_SETLEASE
    rules.append(Rule(libseccomp.fail_with(errno.EINVAL), "fcntl", is_lease))
    return libseccomp.compile_filter(rules)


def _load(program: bytes, seccomp: int) -> int:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    one, zero = ctypes.c_ulong(1), ctypes.c_ulong(0)
    kernel.checked(kernel.libc.prctl(_NO_NEW_PRIVILEGES, one, zero, zero, zero))
    try:
        return kernel.syscall(seccomp, _SET_FILTER, _NEW_LISTENER | _ONLY_FATAL_SIGNALS, header)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return kernel.syscall(seccomp, _SET_FILTER, _NEW_LISTENER, header)
