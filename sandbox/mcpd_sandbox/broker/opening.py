"""Opens a file for a sandbox."""

import errno
import fcntl
import os
import stat

from mcpd_sandbox.broker import contents, kernel
from mcpd_sandbox.broker.guard import Guard
from mcpd_sandbox.broker.notices import PASS_ON, Answer, Notice, Opened
from mcpd_sandbox.broker.rules import Grant, Reason
from mcpd_sandbox.broker.view import Found

_CHANGES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_MAX_ATTEMPTS = 8
_PSEUDO_TERMINALS = 136  # the major number of /dev/pts/N
_PATH_FLAGS = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW  # with O_PATH, the kernel drops the rest
# The kernel picks these by the namespaces of whoever opens them, which would be the broker's.
_NAMESPACED = "/proc/sys/net/", "/proc/sysvipc/"


def open_file(
    guard: Guard, notice: Notice, folder: int, address: int, flags: int, mode: int
) -> Answer:
    path = guard.absolute(notice, folder, notice.read_text(address))
    if flags & os.O_PATH:
        flags &= _PATH_FLAGS
    # The flags lie in a register, where no other thread can change them.
    is_harmless = flags & os.O_PATH or not (
        guard.policy.may_have_grants or flags & (_CHANGES | os.O_CREAT)
    )
    if is_harmless and guard.is_runtime(path):
        return PASS_ON
    creates = bool(flags & os.O_CREAT)
    is_exclusive = creates and flags & os.O_EXCL
    follows = not (flags & os.O_NOFOLLOW or is_exclusive)
    for _ in range(_MAX_ATTEMPTS):
        found = guard.resolve(notice, path, follows=follows, opens=True, creates=creates)
        if found.descriptor is not None and not is_harmless:
            own = notice.take(found.descriptor)
            if _gives_nothing_new(own, flags):
                return _open_existing(notice, own, kernel.facts_of(own).mode, flags)
            found = guard.resolve(notice, path, follows=True)
        if found.handle is not None:
            if is_exclusive:
                raise kernel.error(errno.EEXIST)
            return PASS_ON if is_harmless else _open(guard, notice, found, flags, mode)
        if not creates:
            guard.note_missing(found, "write" if flags & _CHANGES else "read")
            raise kernel.error(found.error)
        try:
            return _create(guard, notice, found, flags, mode)
        except FileExistsError:  # another thread has just made it
            continue
    raise kernel.error(errno.EEXIST)


def _gives_nothing_new(own: int, flags: int) -> bool:
    """Whether /proc/self/fd/N, as in /dev/stdout, asks for no more than that descriptor allows."""
    had = fcntl.fcntl(own, fcntl.F_GETFL)
    is_read_only = had & os.O_ACCMODE == os.O_RDONLY
    if had & os.O_PATH or (is_read_only and flags & _CHANGES):
        return False
    return had & os.O_ACCMODE in (os.O_RDWR, flags & os.O_ACCMODE)


def _create(guard: Guard, notice: Notice, found: Found, flags: int, mode: int) -> Answer:
    guard.check_change(notice, found)
    folder, name = guard.view.folder_for_change(notice, found)
    notice.adopt_umask()
    made = os.open(name, flags | os.O_EXCL | os.O_NOCTTY, mode & 0o7777, dir_fd=folder)
    return Opened(notice.hold(made), flags)


def _open(guard: Guard, notice: Notice, found: Found, flags: int, mode: int) -> Answer:
    if stat.S_ISLNK(found.mode):
        raise kernel.error(errno.ENOTDIR if flags & os.O_DIRECTORY else errno.ELOOP)
    if flags & os.O_DIRECTORY and not found.is_folder:
        raise kernel.error(errno.ENOTDIR)
    if found.is_folder and flags & os.O_CREAT:
        raise kernel.error(errno.EISDIR)
    if flags & os.O_TMPFILE == os.O_TMPFILE:
        return _open_unnamed(notice, found, flags, mode)
    if found.grant:
        return _open_granted(guard, notice, found, found.grant, flags)
    if found.path in guard.policy.rules.empty_folders:
        guard.report("read", found.path, Reason.NOT_GRANTED)
        raise kernel.error(errno.EACCES)
    if found.path.startswith(_NAMESPACED):
        raise kernel.error(errno.EACCES)
    is_pipe_write = stat.S_ISFIFO(found.mode) and flags & _CHANGES
    if is_pipe_write and os.statvfs(found.existing()).f_flag & os.ST_RDONLY:
        raise kernel.error(errno.EROFS)  # the mount itself would allow it
    if found.path == "/dev/tty":
        found = guard.view.find(notice, _terminal_of(notice))
    return _open_existing(notice, found.existing(), found.mode, flags)


def _open_unnamed(notice: Notice, folder: Found, flags: int, mode: int) -> Answer:
    """Under a grant, programs fall back to a named file, as on file systems that lack these."""
    if folder.grant:
        raise kernel.error(errno.EOPNOTSUPP)
    notice.adopt_umask()
    return Opened(notice.hold(os.open(".", flags, mode & 0o7777, dir_fd=folder.handle)), flags)


def _open_granted(guard: Guard, notice: Notice, found: Found, grant: Grant, flags: int) -> Answer:
    if stat.S_ISCHR(found.mode) or stat.S_ISBLK(found.mode):
        raise kernel.error(errno.EACCES)
    if flags & _CHANGES:
        if found.is_folder:
            raise kernel.error(errno.EISDIR)
        # The checks look at the very file that is then opened.
        handle = guard.view.for_change(notice, found)
        found = found._replace(handle=handle, mode=kernel.facts_of(handle).mode)
        guard.check_change(notice, found)
        return _open_existing(notice, handle, found.mode, flags)
    guard.checks.read(found, grant)
    if not stat.S_ISREG(found.mode):
        return _open_existing(notice, found.existing(), found.mode, flags)
    opened = notice.hold(kernel.reopen(found.existing(), flags & ~os.O_DIRECT))
    guard.checks.content(found.path, grant, opened)
    is_config = guard.checks.is_git_config(found.path, grant)
    clean = contents.without_logins(opened) if is_config else None
    if clean is not None:
        opened = notice.hold(kernel.checked(kernel.libc.memfd_create(b"config", 0)))
        os.pwrite(opened, clean, 0)
    return Opened(opened, flags)


def _open_existing(notice: Notice, handle: int, mode: int, flags: int) -> Answer:
    def finish() -> Answer:
        return Opened(notice.hold(kernel.reopen(handle, flags)), flags)

    if stat.S_ISFIFO(mode) and not flags & os.O_NONBLOCK:
        return finish  # it waits for the other end, whose open needs the broker too
    return finish()


def _terminal_of(notice: Notice) -> str:
    with open(f"/proc/{notice.thread}/stat", "rb") as file:
        device = int(file.read().rpartition(b")")[2].split()[4])
    if os.major(device) != _PSEUDO_TERMINALS:
        raise kernel.error(errno.ENXIO)
    return f"/dev/pts/{os.minor(device)}"
