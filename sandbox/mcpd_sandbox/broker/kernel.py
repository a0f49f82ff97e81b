"""The system calls that Python's os module lacks. Each raises OSError."""

import ctypes
import os
import struct
from typing import NamedTuple

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000
RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
PATH_MAX = 4096
MAX_LINKS = 40  # in one lookup
CLONE_FS = 0x200
CLONE_NEWNS = 0x20000

# Calls from number 424 on have the same number on every architecture.
OPEN_TREE = 428
MOVE_MOUNT = 429
PIDFD_OPEN = 434
OPENAT2 = 437
PIDFD_GETFD = 438
MOUNT_SETATTR = 442

_RESOLVE_NO_SYMLINKS = 0x04
_HOW_TO_FIND = struct.pack("QQQ", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_HOW_SIZE = ctypes.c_size_t(len(_HOW_TO_FIND))
_StatxBuffer = ctypes.c_char * 256
_STATX_WANTED = 0x1103  # type, mode, inode and mount
_STATX = struct.Struct("28xH2xQ96xIIQ")
_CAPABILITY_VERSION = 0x20080522

libc = ctypes.CDLL(None, use_errno=True)


class Facts(NamedTuple):
    mode: int
    inode: int
    major: int
    minor: int
    mount: int

    @property
    def identity(self) -> tuple[int, int, int]:
        return self.inode, self.major, self.minor


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def checked(result: int) -> int:
    """The result of a call through `libc`, unless it has failed."""
    if result < 0:
        raise error(ctypes.get_errno())
    return result


def syscall(number: int, *arguments: object) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return checked(libc.syscall(ctypes.c_long(number), *words))


def find(folder: int, path: str) -> int:
    """An O_PATH handle. It fails with ELOOP if any folder on the way is a link."""
    return checked(libc.syscall(OPENAT2, folder, os.fsencode(path), _HOW_TO_FIND, _HOW_SIZE))


def facts_of(handle: int) -> Facts:
    buffer = _StatxBuffer()
    checked(libc.statx(handle, b"", AT_EMPTY_PATH, _STATX_WANTED, buffer))
    return Facts(*_STATX.unpack_from(buffer))


def path_to(handle: int) -> str:
    """A path that leads to exactly the file of this descriptor, even if that is a link."""
    return f"/proc/self/fd/{handle}"


def reopen(handle: int, flags: int) -> int:
    """Unlike os.open, it gives up when a signal interrupts it."""
    flags = flags & ~(os.O_NOFOLLOW | os.O_CREAT) | os.O_CLOEXEC | os.O_NOCTTY
    return checked(libc.open(path_to(handle).encode(), flags, 0))


def drop_capabilities() -> None:
    """A broker that root runs must not reach more than its sandboxes' user does."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    checked(libc.capset(header, ctypes.create_string_buffer(24)))
