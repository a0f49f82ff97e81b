"""One sandbox, as the broker's operations need it: its view, its checks, and its reports."""

import errno
import os
import stat
from collections.abc import Callable

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.checks import Checks, Refusal
from mcpd_sandbox.broker.home import PrivateHome
from mcpd_sandbox.broker.notices import Notice
from mcpd_sandbox.broker.rules import Policy, Reason, Rules, prefixes
from mcpd_sandbox.broker.view import Found, View, ending_of

# Takes the operation, the path and the reason of each refusal.
Report = Callable[[str, str, Reason], None]

_KERNEL_FOLDERS = "/proc", "/dev"


class Guard:
    def __init__(self, pid: int, rules: Rules, report: Report) -> None:
        self.policy = Policy(rules)
        self.view = View(pid, self.policy)
        self.checks = Checks(self.policy)
        self.home = PrivateHome(rules, self.view)
        self.report = report
        self.own_sockets: dict[tuple[int, int, int], int] = {}  # a handle keeps the inode taken
        self._runtime = prefixes((*rules.runtime, *_KERNEL_FOLDERS))
        self._granted = prefixes(self.policy.grants)

    def close(self) -> None:
        self.view.close()
        for handle in self.own_sockets.values():
            os.close(handle)

    def widened(self, pid: int, rules: Rules) -> "Guard":
        """Return a guard with more grants, and close this one. If that fails, this one stays."""
        policy = Policy(rules)
        if not rules.outside_sockets and _has_datagram_sockets(pid):
            raise OSError(errno.EBUSY, "it has a datagram socket, which could reach the grant")
        for path in sorted(policy.grants):
            is_nested = policy.grant_of(os.path.dirname(path)) is not None
            if not is_nested and path not in self.policy.grants:
                self.view.mount_new(path, rules)
        wider = Guard(pid, rules, self.report)
        wider.own_sockets = self.own_sockets
        self.view.close()
        return wider

    def is_runtime(self, path: str) -> bool:
        """A quick test for most of what a program looks at. A link or ".." can mislead it."""
        path += "/"
        return path.startswith(self._runtime) and not path.startswith(self._granted)

    def absolute(self, notice: Notice, folder: int, path: str) -> str:
        """`path` is relative to the caller's descriptor `folder`."""
        if path.startswith("/"):
            return path
        if not path:
            raise kernel.error(errno.ENOENT)
        base = notice.path_of(folder)
        if not base.startswith("/"):
            raise kernel.error(errno.ENOTDIR)
        # The base holds no link, so going up from it needs no walk.
        while path.startswith(("./", "../")) and path.partition("/")[2].strip("./"):
            step, _, path = path.partition("/")
            base = os.path.dirname(base) if step == ".." else base
        return f"{base.rstrip('/')}/{path}"

    def resolve(
        self,
        notice: Notice,
        path: str,
        *,
        follows: bool,
        opens: bool = False,
        creates: bool = False,
    ) -> Found:
        """Like View.resolve. A slash at the end asks for a folder."""
        plain = path if creates else path.rstrip("/") or "/"
        follows = follows or plain != path
        found = self.view.resolve(notice, plain, follows=follows, opens=opens, creates=creates)
        if found.handle is None:
            return found
        if plain != path and not found.is_folder:
            return Found(found.path, found.grant, error=errno.ENOTDIR)
        # An earlier sandbox's mount point must not pass for the user's folder, found empty.
        is_stale = not (found.grant or self.home.is_fixed(found.path))
        if is_stale and self.home.would_shadow(notice, found.path):
            return Found(found.path, None, error=errno.ENOENT, is_hidden=True)
        return found

    def entry(self, notice: Notice, folder: int, address: int) -> Found:
        return self.entry_at(notice, self.absolute(notice, folder, notice.read_text(address)))

    def entry_at(self, notice: Notice, path: str) -> Found:
        """The entry that a call creates, removes or renames. A last link is not followed."""
        plain = path.rstrip("/") or "/"
        return self.resolve(notice, plain, follows=False)._replace(ending=ending_of(path))

    def note_missing(self, found: Found, operation: str) -> None:
        """Report a path that exists outside. The sandbox is told only that it is missing."""
        if found.error != errno.ENOENT or (found.grant and not found.is_hidden):
            return
        if not found.path.startswith(_KERNEL_FOLDERS) and os.path.lexists(found.path):
            reason = Reason.HIDDEN if found.grant else Reason.NOT_GRANTED
            self.report(operation, found.path, reason)

    def check_change(self, notice: Notice, found: Found, *, is_folder: bool = False) -> None:
        """Raise Refusal unless the path may be created or changed, or OSError if it cannot be."""
        if found.handle is None and found.error != errno.ENOENT:
            raise kernel.error(found.error)
        if found.grant:
            self.checks.change(found, found.grant, is_folder=is_folder)
        elif self.home.is_mount_point(found):  # without its mark, it would pass for the user's
            raise kernel.error(errno.EROFS)
        elif found.handle is None and self._is_outside(notice, found.path):
            raise Refusal(found.path, Reason.NOT_GRANTED)
        notice.confirm()

    def check_fixed(self, found: Found) -> None:
        """The broker's own mounts differ, so the kernel would let it move a mount point."""
        if found.ending.endswith("."):  # the kernel neither moves nor removes such a name
            return
        is_grant = found.is_folder and found.path in self.policy.grants
        is_mount_point = not found.grant and (self.home.is_mount_point(found) or found.path == "/")
        if is_grant or is_mount_point or (not found.grant and self.home.is_fixed(found.path)):
            raise kernel.error(errno.EBUSY)

    def check_regular(self, found: Found) -> None:
        """A granted file must stay a file, or the next start would grant a folder or a link."""
        if found.grant and self.policy.is_file_grant(found.grant):
            raise Refusal(found.path, Reason.PROTECTED)

    def _is_outside(self, notice: Notice, path: str) -> bool:
        """Whether a new file is meant for a folder of the user's that the sandbox lacks."""
        if self.home.would_shadow(notice, path):
            return True
        folder = self.view.find(notice, os.path.dirname(path))
        if folder.handle is not None:
            return stat.S_ISDIR(folder.mode) and bool(
                os.statvfs(folder.handle).f_flag & os.ST_RDONLY
            )
        # A program makes a missing folder of its own once it is told that the folder is missing.
        is_own = path.startswith(("/tmp/", f"{self.policy.rules.home}/", *_KERNEL_FOLDERS))
        return not is_own and os.path.isdir(folder.path)


def _has_datagram_sockets(pid: int) -> bool:
    with open(f"/proc/{pid}/net/unix", "rb") as table:
        return any(row.split()[4:5] == [b"0002"] for row in table)
