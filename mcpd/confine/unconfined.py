"""Checks on the few things that mcpd runs or reads as the user, outside any sandbox."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcpd.confine.paths import follow, real
from mcpd.confine.site import Site

# A command may hand paths to a shell, as in ["sh", "-c", "cd ~/project && ./token"].
_SEPARATORS = re.compile(r"""[\s'"`;|&<>()=,:]+""")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/|$)")


class Untrusted(Exception):
    """A server or a repository could decide what is run or read. The argument says how."""


def search_path(site: Site) -> str:
    """The user's PATH, without the folders that a server could have written to."""
    folders = (each for each in site.search_path if not site.writers.server_folder(real(each)))
    return ":".join(folders)


def check_path(path: Path, site: Site) -> Path:
    """The real path, unless a planted link leads there or a server can write it.

    Raises Untrusted or OSError.
    """
    trail = follow(path)
    if planted := site.writers.planted_link(trail):
        raise Untrusted(str(planted))
    if folder := site.writers.server_folder(trail.real):
        raise Untrusted(f"{trail.real} is in {folder}, where a server has had write access")
    return trail.real


def check_command(command: Sequence[str], site: Site) -> None:
    """Raise Untrusted if a server could change the program or any file that the command names."""
    program = shutil.which(command[0], path=":".join(site.search_path))
    words = [*command, program, *_first_line(Path(program))] if program else command
    for path in _paths_in(words, site.user):
        with contextlib.suppress(OSError):  # a loop of links leads nowhere
            check_path(path, site)


def read_file(path: Path, limit: int, site: Site) -> bytes:
    """At most `limit` bytes of a file that only the user chose. Raises Untrusted or OSError."""
    with check_path(path, site).open("rb") as stream:
        return stream.read(limit)


def _paths_in(words: Sequence[str], user: Path) -> Iterator[Path]:
    for word in words:
        for part in filter(None, {word, *_SEPARATORS.split(word)}):
            path = _HOME.sub(lambda _: str(user), part)
            # A relative word is usually no path at all, so it counts only if the file is there.
            if os.path.isabs(path) or os.path.lexists(user / path):
                yield user / path


def _first_line(program: Path) -> list[str]:
    """The #! line of a script, which names one more program."""
    with contextlib.suppress(OSError), program.open("rb") as stream:
        line = stream.readline(4096)
        if line.startswith(b"#!"):
            return [os.fsdecode(line[2:]).replace("\0", " ")]
    return []
