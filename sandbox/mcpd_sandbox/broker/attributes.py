"""Changes a file's mode, owner, times, length or extended attributes for a sandbox.

The kernel allows these through any descriptor, so those that take one are checked too.
"""

import errno
import fcntl
import os
import struct

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.guard import Guard
from mcpd_sandbox.broker.kernel import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, libc
from mcpd_sandbox.broker.notices import Answer, Notice

# A folder's descriptor, the address of a path or 0 for that descriptor itself, and AT_ flags.
Target = tuple[int, int, int]

_MAX_ATTRIBUTE = 1 << 16


def change_mode(guard: Guard, notice: Notice, target: Target, mode: int) -> Answer:
    os.chmod(_writable(guard, notice, target), mode & 0o7777)
    return 0


def change_owner(guard: Guard, notice: Notice, target: Target, user: int, group: int) -> Answer:
    os.chown(_writable(guard, notice, target), user, group)
    return 0


def truncate(guard: Guard, notice: Notice, target: Target, length: int) -> Answer:
    os.truncate(_writable(guard, notice, target), length)
    return 0


def set_times(
    guard: Guard, notice: Notice, target: Target, address: int, per_second: int
) -> Answer:
    """The two times are whole seconds if `per_second` is 1, and otherwise have a second part."""
    times = None
    if address and per_second == 1:
        accessed, modified = struct.unpack("2q", notice.read(address, 16))
        times = struct.pack("4q", accessed, 0, modified, 0)
    elif address:
        parts = struct.unpack("4q", notice.read(address, 32))
        scale = 1_000_000_000 // per_second
        if scale > 1 and not all(0 <= part < per_second for part in parts[1::2]):
            raise kernel.error(errno.EINVAL)
        times = struct.pack("4q", parts[0], parts[1] * scale, parts[2], parts[3] * scale)
    kernel.checked(libc.utimensat(AT_FDCWD, _writable(guard, notice, target).encode(), times, 0))
    return 0


def set_attribute(
    guard: Guard, notice: Notice, target: Target, name: int, value: int, size: int, flags: int
) -> Answer:
    if size > _MAX_ATTRIBUTE:
        raise kernel.error(errno.E2BIG)
    content = notice.read(value, size) if size else b""
    os.setxattr(_writable(guard, notice, target), notice.read_text(name), content, flags)
    return 0


def remove_attribute(guard: Guard, notice: Notice, target: Target, name: int) -> Answer:
    os.removexattr(_writable(guard, notice, target), notice.read_text(name))
    return 0


def _writable(guard: Guard, notice: Notice, target: Target) -> str:
    """A path for the broker to the very file that has passed the checks."""
    folder, address, flags = target
    text = notice.read_text(address) if address else ""
    if text or (address and not flags & AT_EMPTY_PATH):
        path = guard.absolute(notice, folder, text)
    elif folder == AT_FDCWD:
        if not address:
            raise kernel.error(errno.EFAULT)
        path = notice.path_of(folder)
    else:
        own = notice.take(folder)
        path, flags = os.readlink(kernel.path_to(own)), AT_SYMLINK_NOFOLLOW
        opened_with = fcntl.fcntl(own, fcntl.F_GETFL)
        if opened_with & os.O_PATH and not address:
            raise kernel.error(errno.EBADF)
        was_checked = opened_with & os.O_ACCMODE in (os.O_WRONLY, os.O_RDWR)
        if was_checked or not path.startswith("/"):  # the second is a pipe or a socket
            return kernel.path_to(own)
    found = guard.resolve(notice, path, follows=not flags & AT_SYMLINK_NOFOLLOW)
    guard.note_missing(found, "change")
    handle = guard.view.for_change(notice, found)
    guard.check_change(notice, found._replace(handle=handle, mode=kernel.facts_of(handle).mode))
    return kernel.path_to(handle)
