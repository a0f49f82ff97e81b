"""Checks on the few things that mcpd runs or reads as the user, outside any sandbox."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcpd.base.errors import McpdError
from mcpd.base.symlinks import containing, follow, real
from mcpd.confine.system import SystemPaths

# A command may hand paths to a shell, as in ["sh", "-c", "cd ~/project && ./token"].
_SEPARATORS = re.compile(r"[\s`;|&<>()=,:]+")
_QUOTES = re.compile(r"""['"\\]""")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/|$)")


class UntrustedPathError(McpdError):
    """A server or a repository could decide what is run or read. The caller knows the fix."""


def search_path(system: SystemPaths) -> str:
    """The user's PATH, without the folders that a server could have written to."""
    folders = (each for each in system.search_path if not system.writers.server_folder(real(each)))
    return ":".join(folders)


def check_path(path: Path, system: SystemPaths) -> Path:
    """The real path, unless a planted link leads there or a server can write it.

    Raises UntrustedPathError or OSError.
    """
    resolved = follow(path)
    planted = system.writers.planted_link(resolved)
    if planted:
        raise UntrustedPathError(str(planted))
    folder = system.writers.server_folder(resolved.real)
    key_store = containing(resolved.real, system.key_stores)
    # A wider grant hides a key store, such as a ~/.npmrc that is a link into ~/dotfiles.
    if folder and not (key_store and not containing(folder, [key_store])):
        raise UntrustedPathError(
            f"{resolved.real} is in {folder}, where a server has had write access"
        )
    return resolved.real


def check_command(command: Sequence[str], system: SystemPaths) -> None:
    """Raise UntrustedPathError if a server could change any file that the command names."""
    program = shutil.which(command[0], path=":".join(system.search_path))
    words = [*command, program, *_first_line(Path(program))] if program else command
    for path in _paths_in(words, system.user):
        with contextlib.suppress(OSError):  # a loop of links leads nowhere
            check_path(path, system)


def read_file(path: Path, limit: int, system: SystemPaths) -> bytes:
    """At most `limit` bytes of a file that only the user chose.

    Raises UntrustedPathError or OSError.
    """
    with check_path(path, system).open("rb") as stream:
        return stream.read(limit)


def _paths_in(words: Sequence[str], user: Path) -> Iterator[Path]:
    for word in words:
        for part in {word, *_SEPARATORS.split(_QUOTES.sub("", word))}:
            path = _HOME.sub(lambda _: str(user), part)
            # A command starts in an empty folder, but it may change to the home folder.
            if os.path.isabs(path) or ("/" in path and os.path.lexists(user / path)):
                yield user / path


def _first_line(program: Path) -> list[str]:
    """The #! line of a script, which names one more program."""
    with contextlib.suppress(OSError), program.open("rb") as stream:
        line = stream.readline(4096)
        if line.startswith(b"#!"):
            return [os.fsdecode(line[2:]).replace("\0", " ")]
    return []
