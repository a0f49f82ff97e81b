"""What programs outside run because of how a project is set up, whatever it is called.

Git can keep its hooks in any folder, and a protected name can be a link. This is worked out for
the folders above each path that a sandbox changes, so no grant is ever searched.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.rules import Rules

_SECTION = re.compile(r"\s*\[\s*([\w.-]+)[^\]]*\](.*)")
_SETTING = re.compile(r"""\s*([\w-]+)\s*=\s*((?:"(?:\\.|[^"\\])*+"|\\.|[^"#;\\])*+)""")
_QUOTING = re.compile(r'\\(.)|"')
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", None: ""}
_CONTINUED = re.compile(r"^((?:\\[^\r\n]|[^#;\\\r\n])*+)\\\r?\n", re.MULTILINE)
_RUN_SETTINGS = {("core", "hookspath"), ("core", "fsmonitor"), ("init", "templatedir")}
_NO_NAME = "\0"  # no file has it, so a path that ends in it only keeps its folders in place
_MAX_CONFIG = 1 << 20
_MAX_CONFIGS = 64
_MAX_ENTRIES = 1000  # of a protected folder, among which links are looked for
_MAX_CACHED = 256
_CLOCK_TICK = 20_000_000  # nanoseconds within which two changes can get the same time


class Setup(NamedTuple):
    """Of one folder."""

    is_git_folder: bool
    executed: tuple[str, ...]  # real paths, and the links on the way to them


class Projects:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        home = rules.home
        self._user_configs = "/etc/gitconfig", f"{home}/.gitconfig", f"{home}/.config/git/config"
        self._cache: dict[str, tuple[Setup, dict[str, object]]] = {}

    def setup_of(self, folder: str) -> Setup:
        """It is worked out again once any file that it rests on has changed."""
        cached = self._cache.get(folder)
        if cached and all(_stamp(path) == stamp for path, stamp in cached[1].items()):
            return cached[0]
        stamps = {folder: _stamp(folder, is_new=True)}
        executed = tuple(self._executed(folder, stamps))
        setup = Setup(_is_git_folder(folder), executed)
        if len(self._cache) >= _MAX_CACHED:
            self._cache.clear()
        self._cache[folder] = setup, stamps
        return setup

    def _executed(self, folder: str, stamps: dict[str, object]) -> Iterator[str]:
        if folder == "/":  # the user's own git settings hold everywhere
            yield from self._from_configs(list(self._user_configs), "/", stamps)
            return
        for name in self._rules.protected_names:
            path = f"{folder}/{name}"
            if not os.access(path, os.F_OK, follow_symlinks=False):
                continue
            if os.path.islink(path):
                yield from _route(path, stamps)
            if name == ".git":
                yield from self._from_repository(folder, stamps)
            else:
                yield from _link_targets(path, stamps)

    def _from_repository(self, tree: str, stamps: dict[str, object]) -> Iterator[str]:
        git = f"{tree}/.git"
        pointer = _read(git, stamps).partition("gitdir: ")[2].strip()
        *to_own, own = _route(os.path.join(tree, pointer) if pointer else git, stamps)
        shared = _read(f"{own}/commondir", stamps).strip()
        *to_common, common = _route(os.path.join(own, shared), stamps)
        yield from {*to_own, own, *to_common, common} - {git}
        yield from _link_targets(common, stamps)
        yield from _link_targets(f"{common}/hooks", stamps)
        configs = [*self._user_configs, f"{common}/config", f"{own}/config.worktree"]
        yield from self._from_configs(configs, tree, stamps)

    def _from_configs(
        self, configs: list[str], tree: str, stamps: dict[str, object]
    ) -> Iterator[str]:
        for _ in range(_MAX_CONFIGS):
            if not configs:
                return
            config = configs.pop()
            for section, key, value in _settings(_read(config, stamps)):
                path = self._rules.home + value[1:] if value.startswith("~/") else value
                if section in ("include", "includeif") and key == "path":
                    configs.append(os.path.join(os.path.dirname(config), path))
                    yield from _route(configs[-1], stamps)
                elif (section, key) in _RUN_SETTINGS and path not in ("", "true", "false"):
                    yield from _route(os.path.join(tree, path), stamps)
                    yield from _link_targets(os.path.join(tree, path), stamps)


def _is_git_folder(folder: str) -> bool:
    if not os.access(f"{folder}/HEAD", os.F_OK, follow_symlinks=False):
        return False
    return any(os.path.lexists(f"{folder}/{name}") for name in ("objects", "commondir"))


def _settings(text: str) -> Iterator[tuple[str, str, str]]:
    """The section, key and value of each line of a git config file."""
    section = ""
    for line in _CONTINUED.sub(r"\1", text.removeprefix("\ufeff")).split("\n"):
        header = _SECTION.match(line)
        if header:
            section = header[1].lower()
        setting = _SETTING.match(header[2] if header else line)
        if setting:
            value = _QUOTING.sub(lambda mark: _ESCAPES.get(mark[1], mark[1]), setting[2].strip())
            yield section, setting[1].lower(), value


def _link_targets(folder: str, stamps: dict[str, object]) -> list[str]:
    stamps[folder] = _stamp(folder, is_new=True)
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        first = (entry for entry, _ in zip(entries, range(_MAX_ENTRIES), strict=False))
        links = [entry.path for entry in first if entry.is_symlink()]
        return [path for link in links for path in _route(link, stamps)]
    return []


def _route(path: str, stamps: dict[str, object]) -> list[str]:
    """Each link on the way, since replacing any of them redirects it, and then the real path."""
    ahead = path[: kernel.PATH_MAX].split("/")[::-1]
    here = ""
    links: list[str] = []
    while ahead and len(links) <= kernel.MAX_LINKS and len(here) < kernel.PATH_MAX:
        name = ahead.pop()
        if name in ("", ".", ".."):
            here = here.rpartition("/")[0] if name == ".." else here
            continue
        try:
            text = os.readlink(f"{here}/{name}")
        except OSError:
            if ahead and ahead[-1] == "..":  # a link in this folder's place would lead elsewhere
                links.append(f"{here}/{name}/{_NO_NAME}")
            here = f"{here}/{name}"
            continue
        links.append(f"{here}/{name}")
        stamps[here or "/"] = _stamp(here or "/", is_new=True)
        here = "" if text.startswith("/") else here
        ahead += text.split("/")[::-1]
    return [*links, here or "/"]


def _read(file: str, stamps: dict[str, object]) -> str:
    """Nothing unless it is a regular file. A clone can make it a link to a pipe or a device."""
    stamps[file] = _stamp(file, is_new=True)
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.stat(file).st_mode):
            with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
                return os.fsdecode(stream.read(_MAX_CONFIG)).replace("\0", "")
    return ""


def _stamp(path: str, *, is_new: bool = False) -> object:
    """A value that changes with the file. A new one of a file that has just changed never fits."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if is_new and time.time_ns() - status.st_ctime_ns < _CLOCK_TICK:
        return object()
    return status.st_ino, status.st_ctime_ns
