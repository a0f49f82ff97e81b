"""Calls that only look at a path. They give no content, so the kernel may do them.

The broker still answers them under a grant, where a mount can be out of date or would claim that
nothing is writable. It also reports what a program looks for and lacks.
"""

import ctypes
import errno
import os

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.checks import Refusal
from mcpd_sandbox.broker.guard import Guard
from mcpd_sandbox.broker.kernel import AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, libc
from mcpd_sandbox.broker.notices import PASS_ON, Answer, Notice
from mcpd_sandbox.broker.rules import Reason
from mcpd_sandbox.broker.view import Found

_STAT_SIZE = 144 if os.uname().machine == "x86_64" else 128
_STATX_SIZE = 256


def _granted(
    guard: Guard, notice: Notice, folder: int, address: int, flags: int, *, is_exact: bool = False
) -> Found | None:
    """The file, if it is under a grant. Otherwise the kernel is to answer. Raises OSError."""
    text = notice.read_text(address)
    if not text:
        return None
    path = guard.absolute(notice, folder, text)
    if not is_exact and guard.is_runtime(path):
        return None
    found = guard.resolve(notice, path, follows=not flags & AT_SYMLINK_NOFOLLOW, opens=is_exact)
    guard.note_missing(found, "find")
    if found.grant or found.is_hidden:
        found.existing()
        return found
    return None


def look(guard: Guard, notice: Notice, folder: int, address: int, flags: int) -> Answer:
    """For a call whose result the read-only mount gives rightly, once that is up to date."""
    _granted(guard, notice, folder, address, flags)
    return PASS_ON


def read_link(
    guard: Guard, notice: Notice, folder: int, address: int, to: int, size: int
) -> Answer:
    if size <= 0:
        raise kernel.error(errno.EINVAL)
    found = _granted(guard, notice, folder, address, AT_SYMLINK_NOFOLLOW)
    if found is None:
        return PASS_ON
    try:
        text = os.readlink(b"", dir_fd=found.handle)[:size]
    except FileNotFoundError:  # which is how a descriptor says that it is not of a link
        raise kernel.error(errno.EINVAL) from None
    notice.write(to, ctypes.create_string_buffer(text, len(text)))
    return len(text)


def status(
    guard: Guard, notice: Notice, folder: int, address: int, to: int, flags: int, fstat: int
) -> Answer:
    """`fstat` is the number of that call, which fills the same structure as stat."""
    found = _granted(guard, notice, folder, address, flags)
    if found is None:
        return PASS_ON
    buffer = ctypes.create_string_buffer(_STAT_SIZE)
    kernel.syscall(fstat, found.handle, buffer)
    notice.write(to, buffer)
    return 0


def extended_status(
    guard: Guard, notice: Notice, folder: int, address: int, flags: int, wanted: int, to: int
) -> Answer:
    found = _granted(guard, notice, folder, address, flags)
    if found is None:
        return PASS_ON
    buffer = ctypes.create_string_buffer(_STATX_SIZE)
    kernel.checked(libc.statx(found.handle, b"", flags | AT_EMPTY_PATH, wanted, buffer))
    notice.write(to, buffer)
    return 0


def access(
    guard: Guard, notice: Notice, folder: int, address: int, mode: int, flags: int
) -> Answer:
    found = _granted(guard, notice, folder, address, flags, is_exact=bool(mode & os.W_OK))
    if mode & os.W_OK:
        _note_unwritable_project(guard, notice, folder, address)
    if found is None or found.grant is None:
        return PASS_ON
    handle = found.existing()
    try:
        if mode & os.R_OK:
            guard.checks.read(found, found.grant)
        # A folder that takes only some names, such as .git, counts as writable.
        if mode & os.W_OK and not (found.is_folder and found.path in guard.policy.rules.write):
            guard.checks.change(found, found.grant)
    except Refusal as refusal:  # the program only asked, so there is nothing to report
        raise kernel.error(refusal.errno) from None
    if mode & os.W_OK:
        handle = guard.view.for_change(notice, found)
    kernel.checked(libc.access(kernel.path_to(handle).encode(), mode))
    return 0


def _note_unwritable_project(guard: Guard, notice: Notice, folder: int, address: int) -> None:
    """A program that is told that it cannot write in its working folder never tries to."""
    text = notice.read_text(address)
    path = os.path.normpath(guard.absolute(notice, folder, text or "."))
    grant = guard.policy.grant_of(path)
    if path in guard.policy.rules.empty_folders:
        guard.report("write", path, Reason.NOT_GRANTED)
    elif grant and not grant.is_writable and path == notice.path_of(kernel.AT_FDCWD):
        guard.report("write", path, Reason.READ_ONLY)
