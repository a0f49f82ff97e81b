"""The gate: the first program in every sandbox, and all that runs there until the go.

It is /bin/sh, reading commands from a socket. If the owner dies, it reads end of file and exits;
bubblewrap's --block-fd would start the program instead. The go is one brace group, so that half
a go is a syntax error. It carries the command and environment, which keeps both off every
command line but the program's own.
"""

import os
import re
import shlex
import socket
import struct
from collections.abc import Mapping, Sequence
from typing import Self

import trio

from mcpd_sandbox.errors import SandboxError

PROGRAM = "/bin/sh"
_READY = b"gate-is-ready\n"
_CREDENTIALS = struct.Struct("iII")


class NeverReady(Exception):
    """The sandbox ended before its gate ran. The argument is what bubblewrap printed."""


def go_script(command: Sequence[str], environment: Mapping[str, str]) -> bytes:
    """What the gate reads to become `command`, with descriptors 3 to 5 as its standard streams."""
    for name in environment:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise SandboxError(f"{name!r} cannot name a variable", "use letters, digits and _")
    exports = "".join(f"export {k}={shlex.quote(v)}; " for k, v in environment.items())
    streams = "exec 0<&3 1>&4 2>&5 3<&- 4>&- 5>&-"
    return os.fsencode(f"{{ {streams}; {exports}exec {shlex.join(command)}; }}\n")


class Gate:
    """The owner's end of the socket. `inner` is to be bubblewrap's three standard streams."""

    def __init__(self) -> None:
        outer, self.inner = socket.socketpair()
        outer.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        outer.sendall(b"echo " + _READY)
        self._outer = trio.socket.from_stdlib_socket(outer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._outer.close()
        self.inner.close()

    async def ready(self) -> int:
        """Wait until the gate runs. Returns its pid as seen from here, which the program keeps."""
        self.inner.close()
        said = b""
        while True:
            try:
                data, extra, _, _ = await self._outer.recvmsg(4096, socket.CMSG_SPACE(64))
            except ConnectionResetError:  # it ended without reading the echo command
                data = b""
            if not data:
                raise NeverReady(said.decode(errors="replace").strip())
            said += data
            if said.endswith(_READY):
                pid: int = _CREDENTIALS.unpack(extra[0][2])[0]
                return pid

    async def go(self, script: bytes) -> None:
        while script:
            script = script[await self._outer.send(script) :]
