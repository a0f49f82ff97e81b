"""Gives a process a name that no later process gets, as a pid alone would."""

from pathlib import Path


def name_of(pid: int) -> str:
    """Raises OSError if there is no such process."""
    start_time = int(_status_fields(pid)[19])
    return f"process:{pid}:{start_time}"


def parent_of(pid: int) -> int:
    """Raises OSError if there is no such process."""
    return int(_status_fields(pid)[1])


def has_ended(name: str) -> bool:
    """A name that is not a process's never ends."""
    kind, *rest = name.split(":")
    try:
        return kind == "process" and name_of(int(rest[0])) != name
    except OSError:
        return True


def _status_fields(pid: int) -> list[bytes]:
    _, _, after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
    return after_name.split()
