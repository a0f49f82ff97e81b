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

_RETRY = "start it again; if this repeats, find out what keeps replacing that path"


class Mounted(NamedTuple):
    """The folder `root` of a filesystem, shown at `path`."""

    device: str
    root: Path
    path: Path
    writable: bool
    filesystem: str


def mount_table(process: int | str = "self") -> dict[int, Mounted]:
    """A process's mounts by id. The format is in proc_pid_mountinfo(5)."""
    table = {}
    for line in Path(f"/proc/{process}/mountinfo").read_bytes().split(b"\n")[:-1]:
        ident, _, device, root, path, options, *rest = line.split(b" ")
        table[int(ident)] = Mounted(
            device.decode(),
            _unescape(root),
            _unescape(path),
            options.startswith(b"rw"),
            os.fsdecode(rest[rest.index(b"-") + 1]),
        )
    return table


def _unescape(field: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field)))


def expect(binds: Iterable[Bind]) -> set[Mounted]:
    """The entries that these binds should add to a mount table."""
    table = mount_table()
    expected = set()
    for bind in binds:
        handle = os.open(bind.source, os.O_PATH)
        try:
            real = Path(os.readlink(f"/proc/self/fd/{handle}"))
            facts = Path(f"/proc/self/fdinfo/{handle}").read_text()
        finally:
            os.close(handle)
        holder = table.get(int(facts.split("mnt_id:")[1].split()[0]))
        if real != bind.source or holder is None:
            raise SandboxError(f"{bind.source} changed while the sandbox was planned", _RETRY)
        root = holder.root / real.relative_to(holder.path)
        # A bind of a read-only mount stays read-only, whatever was asked.
        writable = bind.writable and holder.writable
        expected.add(holder._replace(root=root, path=bind.path, writable=writable))
    return expected


def confirm(expected: set[Mounted], pid: int) -> None:
    """Raise SandboxError unless the process's mount table holds every expected entry."""
    if missing := expected - set(mount_table(pid).values()):
        raise SandboxError(f"{min(missing).path} changed while the sandbox was built", _RETRY)
