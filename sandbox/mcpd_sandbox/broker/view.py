"""A sandbox's files as it sees them: from the path in a call to the file that it means."""

import errno
import os
import re
import stat
from typing import NamedTuple

from mcpd_sandbox.broker import kernel, remount
from mcpd_sandbox.broker.kernel import AT_FDCWD
from mcpd_sandbox.broker.notices import Notice
from mcpd_sandbox.broker.rules import Grant, Policy, Rules, upwards

_MAX_REMOUNTS = 1000
_DESCRIPTOR_LINK = re.compile(r"/proc/(\d+)(?:/task/\d+)?/fd/(\d+)")


class Found(NamedTuple):
    """Where a path leads. Without a `handle`, `error` says why nothing is there."""

    path: str  # without links, "." or ".."
    grant: Grant | None
    handle: int | None = None  # O_PATH, and closed with the notice
    mode: int = 0
    error: int = 0
    is_hidden: bool = False
    descriptor: int | None = None  # the caller's own, if the path is its link in /proc
    ending: str = ""  # the "/", "/." or "/.." after the last name, which the kernel is to judge

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def existing(self) -> int:
        """The handle. Raises OSError if there is none."""
        if self.handle is None:
            raise kernel.error(self.error)
        return self.handle


class _Mount(NamedTuple):
    handle: int
    identity: tuple[int, int, int]


class View:
    """Make it while the sandbox's first program waits at the gate."""

    def __init__(self, pid: int, policy: Policy) -> None:
        self._policy = policy
        self._root = os.open(f"/proc/{pid}/root", os.O_PATH)
        self._namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        self._remounts = 0
        folders = policy.grants.keys() - policy.rules.files
        self._mount_points = {path: self._outermost(path) for path in folders}
        self._mounts = {point: self._mount_at(point) for point in set(self._mount_points.values())}
        self._ungranted_mounts = {
            ident for ident, path in _mount_table(pid) if policy.grant_of(path) is None
        }

    def close(self) -> None:
        for handle in self._root, self._namespace, *(m.handle for m in self._mounts.values()):
            os.close(handle)

    def resolve(
        self,
        notice: Notice,
        path: str,
        *,
        follows: bool,
        opens: bool = False,
        creates: bool = False,
    ) -> Found:
        """Follow the links in an absolute path, and with `follows` a last one too.

        With `opens`, it stops at a link in /proc to one of the caller's own descriptors.
        With `creates`, a slash after the last name is an error, as for O_CREAT.
        """
        if not ("//" in path or "/./" in path or "/../" in path or path.endswith((".", "/"))):
            found = self.find(notice, path)
            if found.error != errno.ELOOP and not (follows and stat.S_ISLNK(found.mode)):
                return found
        return self._walk(notice, path, follows, opens, creates)

    def find(self, notice: Notice, path: str) -> Found:
        """What lies at a path that has no link on the way."""
        _check_length(path)
        grant = self._policy.grant_of(path)
        if grant and self._policy.is_hidden(path, grant):
            return Found(path, grant, error=errno.ENOENT, is_hidden=True)
        try:
            if grant:
                handle = notice.hold(self._find_granted(path, grant))
            else:
                handle = notice.hold(kernel.find(self._root, path[1:] or "."))
            facts = kernel.facts_of(handle)
        except OSError as error:
            return Found(path, grant, error=error.errno or errno.EIO)
        # Another sandbox with the same private home could have moved a mount point in it.
        if grant is None and facts.mount not in self._ungranted_mounts:
            return Found(path, None, error=errno.EACCES)
        return Found(path, grant, handle, facts.mode)

    def mount_new(self, path: str, rules: Rules) -> None:
        """This view never reaches the new mount, so it stays safe to use. Raises OSError."""
        remount.mount_new(self._namespace, path, rules)

    def for_change(self, notice: Notice, found: Found) -> int:
        """A handle through which an allowed change of the file works. Raises OSError."""
        handle = found.existing()
        return notice.hold(kernel.find(AT_FDCWD, found.path)) if found.grant else handle

    def folder_for_change(self, notice: Notice, found: Found) -> tuple[int, str]:
        """The same for the folder that it lies in, and its name there."""
        folder, _, name = found.path.rpartition("/")
        name += found.ending
        if found.grant:
            return notice.hold(kernel.find(AT_FDCWD, folder or "/")), name
        return self.find(notice, folder or "/").existing(), name

    def _walk(self, notice: Notice, path: str, follows: bool, opens: bool, creates: bool) -> Found:
        ahead = path.split("/")[::-1]
        here, links = "", 0
        while ahead:
            name = ahead.pop()
            if name in ("", ".", ".."):
                here = here.rpartition("/")[0] if name == ".." else here
                continue
            if creates and ahead and not any(ahead):
                raise kernel.error(errno.EISDIR)
            found = self.find(notice, f"{here}/{name}")
            if found.handle is None:
                return self._missing(found, ahead)
            if not stat.S_ISLNK(found.mode) or not (ahead or follows):
                if not ahead:
                    return found
                if not found.is_folder:
                    return Found(found.path, found.grant, error=errno.ENOTDIR)
                here = found.path
                notice.release(found.handle)  # all sandboxes share one limit on descriptors
                continue
            own = _own_descriptor(notice, found.path) if opens and not ahead else None
            if own is not None:
                return found._replace(descriptor=own)
            pipe = self._others_pipe(notice, found) if opens and not ahead else None
            if pipe:
                return pipe
            links += 1
            if links > kernel.MAX_LINKS:
                raise kernel.error(errno.ELOOP)
            text = _link_text(notice, found)
            notice.release(found.handle)
            here = "" if text.startswith("/") else here
            ahead += text.split("/")[::-1]
        return self.find(notice, here or "/")

    def _others_pipe(self, notice: Notice, link: Found) -> Found | None:
        """A child may write to its parent's stderr as /proc/PID/fd/2. A pipe has no path."""
        if not _DESCRIPTOR_LINK.fullmatch(link.path):
            return None
        handle = notice.hold(os.open(link.path[1:], os.O_PATH, dir_fd=self._root))
        is_pipe = os.readlink(kernel.path_to(handle)).startswith("pipe:")
        return Found(link.path, None, handle, stat.S_IFIFO) if is_pipe else None

    def _missing(self, found: Found, ahead: list[str]) -> Found:
        """A step of the way is missing. The whole path is kept, since a refusal names it."""
        rest = [name for name in reversed(ahead) if name not in ("", ".")]
        if ".." in rest:
            raise kernel.error(found.error)
        path = "/".join([found.path, *rest])
        _check_length(path)
        grant = self._policy.grant_of(path) or found.grant
        ending = ending_of("/".join([found.path, *reversed(ahead)]))
        return found._replace(path=path, grant=grant, ending=ending)

    def _find_granted(self, path: str, grant: Grant) -> int:
        if self._policy.is_file_grant(grant):
            return _find_file(path, grant.path)
        point = self._mount_points[grant.path]
        outside = os.lstat(point)
        identity = outside.st_ino, os.major(outside.st_dev), os.minor(outside.st_dev)
        if identity != self._mounts[point].identity:
            self._remount(point, outside.st_mode)
        return kernel.find(self._mounts[point].handle, path[len(point) + 1 :] or ".")

    def _remount(self, point: str, mode: int) -> None:
        if not stat.S_ISDIR(mode) or self._remounts == _MAX_REMOUNTS:
            raise kernel.error(errno.ESTALE)
        self._remounts += 1
        old = self._mounts[point].handle
        remount.mount_over(self._namespace, point, old)
        self._mounts[point] = self._mount_at(point)
        os.close(old)

    def _mount_at(self, point: str) -> _Mount:
        handle = kernel.find(self._root, point[1:])
        return _Mount(handle, kernel.facts_of(handle).identity)

    def _outermost(self, path: str) -> str:
        """A grant inside another is seen through the outer one's mount."""
        outermost = path
        for folder in upwards(path):
            if self._policy.grant_of(folder) is None:
                break
            outermost = folder
        return outermost


def ending_of(path: str) -> str:
    plain = path.rstrip("/")
    if plain.endswith(("/.", "/..")):
        return plain[plain.rindex("/") :]
    return "/" if plain != path else ""


def _check_length(path: str) -> None:
    """Links can add up to any length, and the cost of the checks grows with its square."""
    if len(path) >= kernel.PATH_MAX:
        raise kernel.error(errno.ENAMETOOLONG)


def _find_file(path: str, granted: str) -> int:
    """A granted file is looked up outside, since its mount goes stale when it is replaced."""
    if path != granted:
        raise kernel.error(errno.ENOTDIR)
    handle = kernel.find(AT_FDCWD, path)
    if stat.S_IFMT(kernel.facts_of(handle).mode) in (stat.S_IFDIR, stat.S_IFLNK):
        os.close(handle)
        raise kernel.error(errno.ESTALE)
    return handle


def _link_text(notice: Notice, link: Found) -> str:
    if link.path == "/proc/self":
        return notice.status("NStgid").decode()
    if link.path == "/proc/thread-self":
        return f"{notice.status('NStgid').decode()}/task/{notice.status('NSpid').decode()}"
    return os.readlink("", dir_fd=link.handle)


def _own_descriptor(notice: Notice, link: str) -> int | None:
    found = _DESCRIPTOR_LINK.fullmatch(link)
    return int(found[2]) if found and found[1] == notice.status("NStgid").decode() else None


def _mount_table(pid: int) -> list[tuple[int, str]]:
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        rows = [line.split(b" ") for line in table]
    escape = re.compile(rb"\\([0-7]{3})")
    return [
        (int(row[0]), os.fsdecode(escape.sub(lambda code: bytes([int(code[1], 8)]), row[4])))
        for row in rows
    ]
