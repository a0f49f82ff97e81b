"""Binds and connects sockets for a sandbox that has grants.

A read-only mount does not keep a process from a unix socket in it. The filter cannot tell one
kind of socket from another, so the broker makes every connection, on the caller's own socket.
"""

import errno
import fcntl
import os
import stat
import struct
from socket import AF_INET, AF_INET6, AF_UNIX, inet_ntop

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.checks import Refusal
from mcpd_sandbox.broker.guard import Guard
from mcpd_sandbox.broker.kernel import AT_FDCWD, libc
from mcpd_sandbox.broker.notices import PASS_ON, Answer, Notice
from mcpd_sandbox.broker.rules import Reason

_UNIX, _IPV4, _IPV6 = (struct.pack("H", family) for family in (AF_UNIX, AF_INET, AF_INET6))
_MAX_ADDRESS = 128
_MAX_OWN = 256


def connect(guard: Guard, notice: Notice, descriptor: int, pointer: int, size: int) -> Answer:
    address = _read_address(notice, pointer, size)
    socket = notice.take(descriptor)
    path = _path_in(address)
    if path:
        found = guard.resolve(notice, guard.absolute(notice, AT_FDCWD, path), follows=True)
        guard.note_missing(found, "connect")
        handle = found.existing()
        is_own = kernel.facts_of(handle).identity in guard.own_sockets
        is_outside = found.grant or (guard.is_runtime(found.path) and found.path[:5] != "/dev/")
        is_others = is_outside and stat.S_ISSOCK(found.mode) and not is_own
        if is_others and not guard.policy.rules.outside_sockets:
            raise Refusal(found.path, Reason.SOCKET)
        address = _UNIX + kernel.path_to(handle).encode() + b"\0"
    elif guard.policy.rules.asks:
        _report_destination(guard, address)

    def finish() -> Answer:
        kernel.checked(libc.connect(socket, address, len(address)))
        return 0

    return finish() if fcntl.fcntl(socket, fcntl.F_GETFL) & os.O_NONBLOCK else finish


def bind(guard: Guard, notice: Notice, descriptor: int, pointer: int, size: int) -> Answer:
    path = _path_in(_read_address(notice, pointer, size))
    if not path:
        return PASS_ON
    found = guard.entry_at(notice, guard.absolute(notice, AT_FDCWD, path))
    if found.handle is not None:
        raise kernel.error(errno.EADDRINUSE)
    guard.check_change(notice, found)
    if not found.grant:
        return PASS_ON  # if the path changes meanwhile, it meets a read-only mount
    guard.check_regular(found)
    folder, name = guard.view.folder_for_change(notice, found)
    notice.adopt_umask()
    address = _UNIX + os.fsencode(name) + b"\0"
    os.fchdir(folder)  # of this thread alone
    try:
        kernel.checked(libc.bind(notice.take(descriptor), address, len(address)))
    finally:
        os.chdir("/")
    handle = kernel.find(folder, name)
    guard.own_sockets[kernel.facts_of(handle).identity] = handle
    if len(guard.own_sockets) > _MAX_OWN:
        os.close(guard.own_sockets.pop(next(iter(guard.own_sockets))))
    return 0


def make_datagram_socket(guard: Guard, notice: Notice) -> Answer:
    """It could send to a path without a connection, which the broker would not see."""
    if guard.policy.grants and not guard.policy.rules.outside_sockets:
        raise kernel.error(errno.EACCES)
    return PASS_ON


def _report_destination(guard: Guard, address: bytes) -> None:
    """The owner keeps the network rules, and may want to ask before the connection is made."""
    port = int.from_bytes(address[2:4], "big")
    if address.startswith(_IPV4) and len(address) >= 8:
        guard.report("dial", f"{inet_ntop(AF_INET, address[4:8])}:{port}", Reason.NOT_GRANTED)
    elif address.startswith(_IPV6) and len(address) >= 24:
        guard.report("dial", f"[{inet_ntop(AF_INET6, address[8:24])}]:{port}", Reason.NOT_GRANTED)


def _read_address(notice: Notice, pointer: int, size: int) -> bytes:
    if not 0 < size <= _MAX_ADDRESS:
        raise kernel.error(errno.EINVAL)
    return notice.read(pointer, size)


def _path_in(address: bytes) -> str:
    """Empty for another family, and for an abstract name, which the network namespace covers."""
    return os.fsdecode(address[2:].partition(b"\0")[0]) if address.startswith(_UNIX) else ""
