"""From a layout to the mounts that make it, with the files that every sandbox gets."""

import os
import pwd
from collections.abc import Iterator, Mapping
from pathlib import Path

from mcpd.base.symlinks import containing
from mcpd.confine.browsers import DEBIAN_FLAGS
from mcpd.confine.layout import FileAccess, Layout, access_at
from mcpd_sandbox.egress import RESOLVER
from mcpd_sandbox.mounts import Bind, Blank, File, Link, Mount, Scratch

_TMP = Path("/tmp")


def mounts_for(
    layout: Layout, links: Mapping[Path, str], home: Path, scratch_size: int
) -> Iterator[Mount]:
    """`home` is the path at which the sandbox has its home."""
    for path, access in layout.items():
        if access is not FileAccess.HIDDEN:
            yield Bind(path, path, writable=access is FileAccess.WRITE)
        elif path.is_dir():
            yield Blank(path)
        else:
            yield Bind(path, Path(os.devnull))  # binds forbid devices, so it cannot be opened

    made: list[Mount] = [Link(link, to) for link, to in links.items()]
    made += [File(Path("/etc", name), text.encode()) for name, text in _etc(home).items()]
    made.append(DEBIAN_FLAGS)
    made += [Scratch(_TMP, scratch_size), Scratch(Path("/dev/shm"), scratch_size)]
    for mount in made:
        if access_at(layout, mount.path) is FileAccess.HIDDEN:
            yield mount

    # A write beside a grant under /tmp must fail, not vanish into the private /tmp.
    deep_in_tmp = [
        path for path in (*layout, *links, home) if containing(path.parent.parent, [_TMP])
    ]
    for top in {Path(*path.parts[:3]) for path in deep_in_tmp} - {*layout, home}:
        if access_at(layout, top) is FileAccess.HIDDEN:
            yield Blank(top)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run under a uid with no entry
        return "user"


def _etc(home: Path) -> dict[str, str]:
    name, uid, gid = user_name(), os.getuid(), os.getgid()
    return {
        "passwd": f"{name}:x:{uid}:{gid}::{home}:/bin/sh\n",
        "group": f"{name}:x:{gid}:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "resolv.conf": f"nameserver {RESOLVER}\n",
    }
