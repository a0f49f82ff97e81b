"""The kernel's mount table, and the check that a sandbox got the binds that were planned.

bubblewrap mounts by path. Anything that can write above such a path, another sandbox included,
could swap a folder for a symlink at the wrong moment. So each source is identified beforehand,
and looked for in one snapshot of the finished sandbox's table.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.mounts import Bind

_ESCAPE = re.compile(r"\\([0-7]{3})")
_RETRY = "start it again; if this repeats, find out what keeps replacing that path"


class Mounted(NamedTuple):
    """The folder `root` of a filesystem, shown at `path`. As text, since Paths are slow to make."""

    device: str
    root: str
    path: str
    writable: bool
    filesystem: str


def mount_table(process: int | str = "self") -> dict[int, Mounted]:
    """A process's mounts by id. The format is in proc_pid_mountinfo(5)."""
    table = {}
    for line in _read(f"/proc/{process}/mountinfo").split("\n")[:-1]:
        ident, _, device, root, path, options, *rest = line.split(" ")
        table[int(ident)] = Mounted(
            device,
            _unescape(root),
            _unescape(path),
            options.startswith("rw"),
            rest[rest.index("-") + 1],
        )
    return table


def _read(file: str) -> str:
    with open(file, "rb", buffering=0) as stream:
        return os.fsdecode(stream.read())


def _unescape(field: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 8)), field)


def expect(binds: Iterable[Bind]) -> set[Mounted]:
    """The entries that these binds should add to a mount table."""
    table = mount_table()
    expected = set()
    for bind in binds:
        handle = os.open(bind.source, os.O_PATH)
        try:
            real = os.readlink(f"/proc/self/fd/{handle}")
            facts = _read(f"/proc/self/fdinfo/{handle}")
        finally:
            os.close(handle)
        holder = table.get(int(facts.split("mnt_id:")[1].split()[0]))
        if real != str(bind.source) or holder is None:
            raise SandboxError(f"{bind.source} changed while the sandbox was planned", _RETRY)
        root = str(Path(holder.root, real.removeprefix(holder.path).lstrip("/")))
        # A bind of a read-only mount stays read-only, whatever was asked.
        writable = bind.writable and holder.writable
        expected.add(holder._replace(root=root, path=str(bind.path), writable=writable))
    return expected


def confirm(expected: set[Mounted], pid: int) -> None:
    """Raise SandboxError unless the process's mount table holds every expected entry."""
    missing = expected - set(mount_table(pid).values())
    if missing:
        raise SandboxError(f"{min(missing).path} changed while the sandbox was built", _RETRY)
