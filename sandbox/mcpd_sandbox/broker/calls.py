"""Every system call that the broker handles, with where each has its arguments."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mcpd_sandbox.broker import attributes, entries, lookups, opening, sockets
from mcpd_sandbox.broker.guard import Guard
from mcpd_sandbox.broker.kernel import AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW
from mcpd_sandbox.broker.notices import Answer, Notice

_HERE = AT_FDCWD
_NO_FOLLOW = AT_SYMLINK_NOFOLLOW
_CREATE = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
_MICRO, _NANO = 10**6, 10**9


class Handler(NamedTuple):
    operation: str  # as a refusal names it
    function: Callable[..., Answer]
    arguments: Callable[..., Sequence[object]]  # from the call's six to the function's own

    def __call__(self, guard: Guard, notice: Notice) -> Answer:
        return self.function(guard, notice, *self.arguments(*notice.arguments))


def _int(word: int) -> int:
    """The kernel ignores the upper half of an int argument."""
    return (word + (1 << 31)) % (1 << 32) - (1 << 31)


def _long(word: int) -> int:
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)


def handlers(numbers: Mapping[str, int]) -> dict[int, Handler]:
    """By number. `numbers` has those of this architecture, which lacks some of the older calls."""
    table = _opens() | _lookups(numbers["fstat"]) | _entries() | _attributes()
    table["connect"] = Handler(
        "connect", sockets.connect, lambda s, a, n, *_: (_int(s), a, _int(n))
    )
    table["bind"] = Handler("create", sockets.bind, lambda s, a, n, *_: (_int(s), a, _int(n)))
    for name in "socket", "socketpair":  # the filter passes on only those for unix datagrams
        table[name] = Handler("connect", sockets.make_datagram_socket, lambda *_: ())
    return {numbers[name]: handler for name, handler in table.items() if name in numbers}


# In the tables, d is a folder's descriptor, p the address of a path, f flags and m a mode.


def _opens() -> dict[str, Handler]:
    function = opening.open_file
    return {
        "open": Handler("open", function, lambda p, f, m, *_: (_HERE, p, _int(f), m)),
        "openat": Handler("open", function, lambda d, p, f, m, *_: (_int(d), p, _int(f), m)),
        "creat": Handler("open", function, lambda p, m, *_: (_HERE, p, _CREATE, m)),
    }


def _lookups(fstat: int) -> dict[str, Handler]:
    table: dict[str, tuple[Callable[..., Answer], Callable[..., Sequence[object]]]] = {
        "stat": (lookups.status, lambda p, to, *_: (_HERE, p, to, 0, fstat)),
        "lstat": (lookups.status, lambda p, to, *_: (_HERE, p, to, _NO_FOLLOW, fstat)),
        "newfstatat": (lookups.status, lambda d, p, to, f, *_: (_int(d), p, to, _int(f), fstat)),
        "statx": (
            lookups.extended_status,
            lambda d, p, f, wanted, to, _: (_int(d), p, _int(f), _int(wanted), to),
        ),
        "access": (lookups.access, lambda p, m, *_: (_HERE, p, _int(m), 0)),
        "faccessat": (lookups.access, lambda d, p, m, *_: (_int(d), p, _int(m), 0)),
        "faccessat2": (lookups.access, lambda d, p, m, f, *_: (_int(d), p, _int(m), _int(f))),
        "readlink": (lookups.read_link, lambda p, to, n, *_: (_HERE, p, to, _int(n))),
        "readlinkat": (lookups.read_link, lambda d, p, to, n, *_: (_int(d), p, to, _int(n))),
        "chdir": (lookups.look, lambda p, *_: (_HERE, p, 0)),
        "execve": (lookups.look, lambda p, *_: (_HERE, p, 0)),
        "inotify_add_watch": (lookups.look, lambda _, p, *__: (_HERE, p, _NO_FOLLOW)),
    }
    return {name: Handler("find", *row) for name, row in table.items()}


def _entries() -> dict[str, Handler]:
    def at(folder: int, path: int) -> entries.Name:
        return _int(folder), path

    return {
        "mkdir": Handler("create", entries.make_folder, lambda p, m, *_: ((_HERE, p), m)),
        "mkdirat": Handler("create", entries.make_folder, lambda d, p, m, *_: (at(d, p), m)),
        "mknod": Handler("create", entries.make_node, lambda p, m, *_: ((_HERE, p), m & 0xFFFF)),
        "mknodat": Handler("create", entries.make_node, lambda d, p, m, *_: (at(d, p), m & 0xFFFF)),
        "symlink": Handler("create", entries.make_symlink, lambda to, p, *_: (to, (_HERE, p))),
        "symlinkat": Handler("create", entries.make_symlink, lambda to, d, p, *_: (to, at(d, p))),
        "unlink": Handler("remove", entries.remove, lambda p, *_: ((_HERE, p), 0)),
        "rmdir": Handler("remove", entries.remove, lambda p, *_: ((_HERE, p), AT_REMOVEDIR)),
        "unlinkat": Handler("remove", entries.remove, lambda d, p, f, *_: (at(d, p), _int(f))),
        "link": Handler("link", entries.link, lambda p, q, *_: ((_HERE, p), (_HERE, q), 0)),
        "linkat": Handler(
            "link", entries.link, lambda d, p, e, q, f, _: (at(d, p), at(e, q), _int(f))
        ),
        "rename": Handler("rename", entries.rename, lambda p, q, *_: ((_HERE, p), (_HERE, q), 0)),
        "renameat": Handler(
            "rename", entries.rename, lambda d, p, e, q, *_: (at(d, p), at(e, q), 0)
        ),
        "renameat2": Handler(
            "rename", entries.rename, lambda d, p, e, q, f, _: (at(d, p), at(e, q), _int(f))
        ),
    }


def _attributes() -> dict[str, Handler]:
    mode, owner, times = attributes.change_mode, attributes.change_owner, attributes.set_times
    table: dict[str, tuple[Callable[..., Answer], Callable[..., Sequence[object]]]] = {
        "chmod": (mode, lambda p, m, *_: ((_HERE, p, 0), m)),
        "fchmod": (mode, lambda d, m, *_: ((_int(d), 0, 0), m)),
        "fchmodat": (mode, lambda d, p, m, *_: ((_int(d), p, 0), m)),
        "chown": (owner, lambda p, u, g, *_: ((_HERE, p, 0), _int(u), _int(g))),
        "lchown": (owner, lambda p, u, g, *_: ((_HERE, p, _NO_FOLLOW), _int(u), _int(g))),
        "fchown": (owner, lambda d, u, g, *_: ((_int(d), 0, 0), _int(u), _int(g))),
        "fchownat": (owner, lambda d, p, u, g, f, _: ((_int(d), p, f), _int(u), _int(g))),
        "truncate": (attributes.truncate, lambda p, size, *_: ((_HERE, p, 0), _long(size))),
        "utime": (times, lambda p, t, *_: ((_HERE, p, 0), t, 1)),
        "utimes": (times, lambda p, t, *_: ((_HERE, p, 0), t, _MICRO)),
        "futimesat": (times, lambda d, p, t, *_: ((_int(d), p, 0), t, _MICRO)),
        "utimensat": (times, lambda d, p, t, f, *_: ((_int(d), p, f), t, _NANO)),
    }
    targets: dict[str, Callable[[int], attributes.Target]] = {
        "": lambda p: (_HERE, p, 0),
        "l": lambda p: (_HERE, p, _NO_FOLLOW),
        "f": lambda d: (_int(d), 0, 0),
    }
    for prefix, target in targets.items():
        table[f"{prefix}setxattr"] = (
            attributes.set_attribute,
            lambda x, name, value, size, f, _, at=target: (at(x), name, value, size, _int(f)),
        )
        table[f"{prefix}removexattr"] = (
            attributes.remove_attribute,
            lambda x, name, *_, at=target: (at(x), name),
        )
    return {name: Handler("change", *row) for name, row in table.items()}
