"""What a sandbox's filesystem is made of, and the bubblewrap arguments that build it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import assert_never


@dataclass(frozen=True)
class Bind:
    """An outside file or folder. `source` must hold no symlink."""

    path: Path
    source: Path
    writable: bool = False


@dataclass(frozen=True)
class Blank:
    """An empty read-only folder that hides what is beneath it. Deeper mounts show through."""

    path: Path


@dataclass(frozen=True)
class Scratch:
    """A writable folder in memory."""

    path: Path
    size: int


@dataclass(frozen=True)
class Link:
    path: Path
    to: str


@dataclass(frozen=True)
class File:
    """A generated file."""

    path: Path
    content: bytes
    mode: int = 0o644


Mount = Bind | Blank | Scratch | Link | File


def arguments(mounts: Iterable[Mount], descriptor_for: Callable[[bytes], int]) -> list[str]:
    """Arguments for a read-only root that holds /proc, /dev and `mounts`, shallowest first."""
    words: list[object] = ["--proc", "/proc", "--dev", "/dev"]
    # A writable /proc would let the program rewrite its init through /proc/1/mem,
    # and so disarm the signal that ties the sandbox to its owner's life.
    sealed: list[object] = ["/proc", "/dev", "/"]
    for mount in sorted(mounts, key=lambda mount: mount.path.parts):
        match mount:
            case Bind(path, source, writable):
                words += ["--bind" if writable else "--ro-bind", source, path]
            case Blank(path):
                words += ["--tmpfs", path]
                sealed.append(path)
            case Scratch(path, size):
                words += ["--size", size, "--perms", "1777", "--tmpfs", path]
            case Link(path, to):
                words += ["--symlink", to, path]
            case File(path, content, mode):
                words += ["--perms", f"{mode:04o}", "--file", descriptor_for(content), path]
            case _:
                assert_never(mount)
    # Last, because mount points have to be created in these first.
    for place in sealed:
        words += ["--remount-ro", place]
    return [str(word) for word in words]
