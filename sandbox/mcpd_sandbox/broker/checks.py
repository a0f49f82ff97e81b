"""Whether a sandbox may read, change or move what a path leads to. Each check raises Refusal."""

import errno
import os
import stat

from mcpd_sandbox.broker import contents, kernel
from mcpd_sandbox.broker.projects import Projects
from mcpd_sandbox.broker.rules import Grant, Policy, Reason, is_commit_file, is_within, upwards
from mcpd_sandbox.broker.view import Found


class Refusal(Exception):
    def __init__(self, path: str, reason: Reason) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    @property
    def errno(self) -> int:
        return errno.EACCES if self.reason in (Reason.KEY, Reason.SOCKET) else errno.EROFS


class Checks:
    """For paths under a grant. Elsewhere the sandbox's mounts decide."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._projects = Projects(policy.rules)

    def read(self, found: Found, grant: Grant) -> None:
        if not found.is_folder and self._policy.is_key_file(found.path, grant):
            raise Refusal(found.path, Reason.KEY)

    def content(self, path: str, grant: Grant, descriptor: int) -> None:
        """`descriptor` is of a regular file, and open for reading."""
        if self._policy.may_hold_keys(path, grant) and contents.is_private_key(path, descriptor):
            raise Refusal(path, Reason.KEY)

    def is_git_config(self, path: str, grant: Grant) -> bool:
        folder, _, name = path.rpartition("/")
        if name not in ("config", "config.worktree") or path == grant.path:
            return False
        return self._projects.setup_of(folder).is_git_folder

    def change(self, found: Found, grant: Grant, *, is_folder: bool = False) -> None:
        """Of a file's content or attributes, or by creating it."""
        path = found.path
        if found.is_hidden:
            raise Refusal(path, Reason.HIDDEN)
        if not grant.is_writable:
            raise Refusal(path, Reason.READ_ONLY)
        if not (is_folder or found.is_folder) and self._policy.is_key_file(path, grant):
            raise Refusal(path, Reason.KEY)
        if self._policy.is_protected_path(path, grant) or self._is_executed(path, grant):
            raise Refusal(path, Reason.PROTECTED)
        if stat.S_ISREG(found.mode):
            self._content_of(path, grant, found.existing())

    def removal(self, found: Found, grant: Grant) -> None:
        # Packages bring their authors' .vscode and the like, and an update removes those.
        is_packaged = (
            self._policy.is_dependency(found.path, grant) and "/.git/" not in f"{found.path}/"
        )
        if is_packaged and grant.is_writable and not found.is_hidden:
            is_protected = self._policy.is_protected_path(found.path, grant)
            if (
                is_protected
                or self._git_folder_of(found.path, grant)
                or self._is_run(found.path, grant)
            ):
                raise Refusal(found.path, Reason.PROTECTED)
        else:
            self.change(found, grant)

    def redirection(self, found: Found, grant: Grant) -> None:
        """Before a link or a folder takes a path's place, or leaves it."""
        leads_to_rule = self._policy.is_fixed(found.path) or any(
            is_within(executed, found.path) for executed in self._executed_above(found.path)
        )
        if leads_to_rule or self._git_folder_of(found.path, grant):
            raise Refusal(found.path, Reason.PROTECTED)

    def tree(self, folder: Found, grant: Grant, *, shows_keys: bool) -> None:
        """Before a folder moves: nothing in it may be protected or a key.

        With `shows_keys`, it moves to where keys can be read, so contents count as well.
        """
        ahead = [folder.path]
        while ahead:
            path = ahead.pop()
            try:
                with os.scandir(path) as listing:
                    entries = list(listing)
            except PermissionError:  # a server can close a folder to hide what is in it
                raise Refusal(path, Reason.PROTECTED) from None
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                self._member(entry.path, Grant(folder.path, True, False), is_folder)
                if is_folder and entry.name not in self._policy.rules.dependency_folders:
                    ahead.append(entry.path)
                elif shows_keys and entry.is_file(follow_symlinks=False):
                    self._content_at(entry.path, grant)

    def _member(self, path: str, top: Grant, is_folder: bool) -> None:
        if self._policy.has_protected_name(path, top) or path.endswith("/HEAD"):
            raise Refusal(path, Reason.PROTECTED)
        if not is_folder and self._policy.is_key_file(path, top):
            raise Refusal(path, Reason.KEY)

    def _content_at(self, path: str, grant: Grant) -> None:
        handle = kernel.find(kernel.AT_FDCWD, path)
        try:
            self._content_of(path, grant, handle)
        finally:
            os.close(handle)

    def _content_of(self, path: str, grant: Grant, handle: int) -> None:
        """Or a server would spoil a key's first line, and then read the rest."""
        try:
            descriptor = kernel.reopen(handle, os.O_RDONLY | os.O_NONBLOCK)
        except PermissionError:  # a key that a server could make unreadable was never hidden
            return
        try:
            self.content(path, grant, descriptor)
        finally:
            os.close(descriptor)

    def _is_executed(self, path: str, grant: Grant) -> bool:
        git = self._git_folder_of(path, grant)
        if git:
            may_commit = git == grant.path and grant.is_named
            return not (may_commit and is_commit_file(path[len(git) + 1 :]))
        # A file HEAD would make its folder a repository, with whatever config lies beside it.
        if self._policy.has_protected_name(path, grant) or path.endswith("/HEAD"):
            return True
        return self._is_run(path, grant)

    def _is_run(self, path: str, grant: Grant) -> bool:
        """Whether git's settings, or a link with a protected name, lead to the path."""
        return any(
            is_within(path, executed) and not (grant.is_named and is_within(grant.path, executed))
            for executed in self._executed_above(path)
        )

    def _git_folder_of(self, path: str, grant: Grant) -> str | None:
        """The outermost one. A grant that names a part of one, such as its hooks, lifts that."""
        outermost = None
        for folder in upwards(path):
            if grant.is_named and not is_within(folder, grant.path):
                break
            is_own_entry = folder == path != grant.path  # which may be any file
            if folder.endswith("/.git") or (not is_own_entry and self._is_git_folder(folder)):
                outermost = folder
        return outermost

    def _is_git_folder(self, folder: str) -> bool:
        return self._projects.setup_of(folder).is_git_folder

    def _executed_above(self, path: str) -> list[str]:
        folders = [*upwards(path.rpartition("/")[0]), "/"]
        return [each for folder in folders for each in self._projects.setup_of(folder).executed]
