"""A sandbox's network namespace, seen from outside."""

import array
import contextlib
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

import trio

from mcpd_sandbox.errors import SandboxError

_HELPER = (sys.executable, "-I", "-m", "mcpd_sandbox.egress.helper")


class Namespace:
    def __init__(self, pid: int) -> None:
        """Make it while `pid` waits at the gate: a program can close its /proc entry."""
        self._pid = pid
        self._handle = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._handle)

    def dead_ends(self) -> int:
        """How many lookups and connections have failed there, by the kernel's own counters."""
        counters: dict[str, str] = {}
        with contextlib.suppress(OSError):
            rows = [
                row.split() for row in Path(f"/proc/{self._pid}/net/snmp").read_text().split("\n")
            ]
            for names, values in zip(rows[::2], rows[1::2], strict=False):
                counters |= dict(zip(names, values, strict=True))
        return sum(
            int(counters.get(name, 0)) for name in ("OutNoRoutes", "NoPorts", "AttemptFails")
        )

    async def sockets(self, orders: Sequence[str]) -> list[socket.socket | None]:
        """One for each order that the helper can fill. Raises SandboxError."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        descriptors = self._handle, theirs.fileno()
        made: list[socket.socket | None] = []

        async def collect() -> None:
            while len(made) < len(orders):
                _, extra, _, _ = await channel.recvmsg(1, 64, socket.MSG_CMSG_CLOEXEC)
                made.append(
                    socket.socket(fileno=array.array("i", extra[0][2])[0]) if extra else None
                )

        with trio.socket.from_stdlib_socket(ours) as channel, theirs:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(collect)
                helper = await trio.run_process(
                    [*_HELPER, *map(str, descriptors), *orders],
                    pass_fds=descriptors,
                    env={},
                    capture_stderr=True,
                    check=False,
                )
                if helper.returncode:
                    nursery.cancel_scope.cancel()
        if helper.returncode:
            said = helper.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise SandboxError(f"its network cannot be set up: {said}", "run `mcpd doctor`")
        return made
