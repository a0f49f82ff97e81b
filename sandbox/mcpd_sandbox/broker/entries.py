"""Creates, removes, links and renames the entries of folders for a sandbox."""

import contextlib
import errno
import os
import stat

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.checks import Refusal
from mcpd_sandbox.broker.guard import Guard
from mcpd_sandbox.broker.kernel import AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, libc
from mcpd_sandbox.broker.notices import Answer, Notice
from mcpd_sandbox.broker.view import Found

Name = tuple[int, int]  # a folder's descriptor, and the address of a path relative to it


def make_folder(guard: Guard, notice: Notice, name: Name, mode: int) -> Answer:
    found = _new(guard, notice, name, is_folder=True)
    guard.check_regular(found)
    folder, last = guard.view.folder_for_change(notice, found)
    notice.adopt_umask()
    os.mkdir(last, mode & 0o7777, dir_fd=folder)
    return 0


def make_node(guard: Guard, notice: Notice, name: Name, mode: int) -> Answer:
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        raise kernel.error(errno.EPERM)
    found = _new(guard, notice, name)
    guard.check_regular(found)
    folder, last = guard.view.folder_for_change(notice, found)
    notice.adopt_umask()
    os.mknod(last, mode & 0o177777, dir_fd=folder)
    return 0


def make_symlink(guard: Guard, notice: Notice, text: int, name: Name) -> Answer:
    target = notice.read_text(text)
    found = _new(guard, notice, name)
    _check_redirection(guard, found)
    folder, last = guard.view.folder_for_change(notice, found)
    os.symlink(target, last, dir_fd=folder)
    return 0


def remove(guard: Guard, notice: Notice, name: Name, flags: int) -> Answer:
    found = _old(guard, notice, name, "remove")
    guard.check_fixed(found)
    if found.grant:
        try:
            guard.checks.removal(found, found.grant)
        except Refusal:
            if flags == AT_REMOVEDIR and _has_entries(found):  # as git tries by routine
                raise kernel.error(errno.ENOTEMPTY) from None
            raise
        if stat.S_ISLNK(found.mode):
            guard.checks.redirection(found, found.grant)
    folder, last = guard.view.folder_for_change(notice, found)
    notice.confirm()
    kernel.checked(libc.unlinkat(folder, os.fsencode(last), flags))
    return 0


def link(guard: Guard, notice: Notice, old: Name, new: Name, flags: int) -> Answer:
    if flags & ~(AT_EMPTY_PATH | AT_SYMLINK_FOLLOW):
        raise kernel.error(errno.EINVAL)
    text = notice.read_text(old[1])
    if not text and flags & AT_EMPTY_PATH:
        text, flags = f"/proc/self/fd/{old[0]}", AT_SYMLINK_FOLLOW
    path = guard.absolute(notice, old[0], text)
    source = guard.resolve(notice, path, follows=bool(flags & AT_SYMLINK_FOLLOW), opens=True)
    source.existing()
    target = _new(guard, notice, new)
    if source.descriptor is not None and not target.grant:  # such as a file made with O_TMPFILE
        handle = notice.take(source.descriptor)  # the kernel refuses one from another mount
    else:
        source = guard.resolve(notice, path, follows=bool(flags & AT_SYMLINK_FOLLOW))
        _check_same_side(source, target)
        handle = guard.view.for_change(notice, source)
        source = source._replace(handle=handle, mode=kernel.facts_of(handle).mode)
        guard.check_change(notice, source)  # the new name would allow whatever the old one does not
    if not stat.S_ISREG(kernel.facts_of(handle).mode):
        _check_redirection(guard, target)
    folder, last = guard.view.folder_for_change(notice, target)
    origin = kernel.path_to(handle).encode()
    kernel.checked(libc.linkat(-1, origin, folder, os.fsencode(last), AT_SYMLINK_FOLLOW))
    return 0


def rename(guard: Guard, notice: Notice, old: Name, new: Name, flags: int) -> Answer:
    if flags not in (0, kernel.RENAME_NOREPLACE, kernel.RENAME_EXCHANGE):
        raise kernel.error(errno.EINVAL)
    source = _old(guard, notice, old, "rename")
    target = guard.entry(notice, *new)
    if source.ending.endswith("."):
        raise kernel.error(errno.EBUSY)
    if target.handle is not None and flags == kernel.RENAME_NOREPLACE:
        raise kernel.error(errno.EEXIST)
    if target.handle is not None and target.ending.endswith("."):
        raise kernel.error(errno.EBUSY)
    _check_move(guard, notice, source, target)
    if flags & kernel.RENAME_EXCHANGE:
        target.existing()
        _check_move(guard, notice, target, source)
    elif stat.S_ISLNK(target.mode):
        _check_redirection(guard, target)
    from_folder, from_name = guard.view.folder_for_change(notice, source)
    to_folder, to_name = guard.view.folder_for_change(notice, target)
    names = from_folder, os.fsencode(from_name), to_folder, os.fsencode(to_name)
    kernel.checked(libc.renameat2(*names, flags))
    return 0


def _check_move(guard: Guard, notice: Notice, source: Found, target: Found) -> None:
    guard.check_fixed(source)
    guard.check_fixed(target)
    # A folder may be called .env, but the file that takes its place may not.
    replaced = target._replace(mode=0) if target.is_folder else target
    guard.check_change(notice, replaced, is_folder=source.is_folder)
    _check_same_side(source, target)
    if not (source.grant and target.grant):
        return
    guard.checks.change(source, source.grant)
    if not stat.S_ISREG(source.mode):
        _check_redirection(guard, source)
        _check_redirection(guard, target)
    was_dependency = guard.policy.is_dependency(source.path, source.grant)
    is_dependency = guard.policy.is_dependency(target.path, target.grant)
    if source.is_folder and not (was_dependency and is_dependency):
        shows_keys = not guard.policy.may_hold_keys(f"{target.path}/", target.grant)
        guard.checks.tree(source, source.grant, shows_keys=shows_keys)


def _check_same_side(source: Found, target: Found) -> None:
    """As between two mounts. Programs then copy, which is checked file by file."""
    if bool(source.grant) != bool(target.grant):
        raise kernel.error(errno.EXDEV)


def _check_redirection(guard: Guard, found: Found) -> None:
    guard.check_fixed(found)
    guard.check_regular(found)
    if found.grant:
        guard.checks.redirection(found, found.grant)


def _has_entries(found: Found) -> bool:
    with contextlib.suppress(OSError), os.scandir(kernel.path_to(found.existing())) as entries:
        return found.is_folder and any(entries)
    return False


def _new(guard: Guard, notice: Notice, name: Name, *, is_folder: bool = False) -> Found:
    found = guard.entry(notice, *name)
    if found.handle is not None:
        raise kernel.error(errno.EEXIST)
    guard.check_change(notice, found, is_folder=is_folder)
    return found


def _old(guard: Guard, notice: Notice, name: Name, operation: str) -> Found:
    found = guard.entry(notice, *name)
    if found.error:
        guard.note_missing(found, operation)
        raise kernel.error(found.error)
    return found
