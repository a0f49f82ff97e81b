"""A linked git worktree keeps its history in another folder."""

import os
from pathlib import Path

from mcpd.base.symlinks import real


def history_folders(worktree: Path) -> list[Path]:
    """If `worktree` is a linked one: the repository's .git, and the worktree's record in that.

    Anyone who can write to the worktree can make its .git point anywhere. So the repository has
    to point back, and is taken to be the folder above the record, whatever `commondir` says.
    """
    try:
        record = real(worktree / _line_of(worktree / ".git").removeprefix("gitdir: "))
        claimed = real(record / _line_of(record / "gitdir"))
    except (OSError, ValueError):
        return []
    is_mutual = claimed == real(worktree) / ".git" and record.parent.name == "worktrees"
    common = record.parent.parent
    return [common, record] if is_mutual and (common / "objects").is_dir() else []


def _line_of(file: Path) -> str:
    if not file.is_file():  # opening a pipe would wait for ever
        raise FileNotFoundError(file)
    with file.open("rb") as stream:
        return os.fsdecode(stream.readline(4096)).strip()
