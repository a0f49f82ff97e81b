"""This module makes sockets in a sandbox's network namespace, from outside it."""

import array
import contextlib
import hashlib
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

import trio

from mcpd_sandbox.egress import RESOLVER
from mcpd_sandbox.errors import SandboxError

_HELPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("helper.py")))
_ROUTES = Path(__file__).with_name("routes.py")

_compiling = trio.Lock()


async def _routes(cache: Path) -> list[str]:
    """Return what routes.py prints. A copy in `cache` is used unless it is damaged or outdated."""
    file = cache / "routes"
    async with _compiling:
        with contextlib.suppress(OSError, ValueError):
            checksum, *routes = file.read_text().split()
            if checksum == _checksum(routes):
                return routes
        routes = (await _run([sys.executable, "-I", str(_ROUTES)])).split()
        with contextlib.suppress(OSError):
            file.write_text("\n".join([_checksum(routes), *routes]))
        return routes


def _checksum(routes: list[str]) -> str:
    facts = routes, _ROUTES.read_bytes(), os.uname().machine, socket.has_dualstack_ipv6()
    return hashlib.sha256(repr(facts).encode()).hexdigest()


async def _run(command: Sequence[str], descriptors: Sequence[int] = ()) -> str:
    ended = await trio.run_process(
        command, pass_fds=descriptors, env={}, capture_stdout=True, capture_stderr=True, check=False
    )
    if ended.returncode:
        last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SandboxError(f"its network cannot be set up: {last_line}", "run `mcpd doctor`")
    return ended.stdout.decode()


class Namespace:
    def __init__(self, pid: int, cache: Path) -> None:
        """Create this while `pid` waits at the gate, since a program can close its /proc entry.

        `cache` is a folder that no sandbox can write to.
        """
        self.pid = pid
        self._cache = cache
        self._handle = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._handle)

    def failed_attempts(self, *, lookups_only: bool = False) -> int:
        """Count the lookups and connections that have failed there, by the kernel's counters."""
        counters: dict[str, str] = {}
        with contextlib.suppress(OSError):
            rows = [
                row.split() for row in Path(f"/proc/{self.pid}/net/snmp").read_text().split("\n")
            ]
            for names, values in zip(rows[::2], rows[1::2], strict=False):
                counters |= dict(zip(names, values, strict=True))
        kinds = ["NoPorts"] if lookups_only else ["NoPorts", "OutNoRoutes", "AttemptFails"]
        return sum(int(counters.get(kind, 0)) for kind in kinds)

    async def resolver_request(self) -> str:
        """Return the request for the DNS socket and the routes. Raises SandboxError."""
        return " ".join(["resolver", RESOLVER, *await _routes(self._cache)])

    async def sockets(self, requests: Sequence[str]) -> list[socket.socket | None]:
        """Return a socket for each request, or None if it is unavailable. Raises SandboxError."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        descriptors = self._handle, theirs.fileno()
        made: list[socket.socket | None] = []

        async def collect() -> None:
            while len(made) < len(requests):
                _, extra, _, _ = await channel.recvmsg(1, 64, socket.MSG_CMSG_CLOEXEC)
                made.append(
                    socket.socket(fileno=array.array("i", extra[0][2])[0]) if extra else None
                )

        with trio.socket.from_stdlib_socket(ours) as channel, theirs:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(collect)
                    await _run([*_HELPER, *map(str, descriptors), *requests], descriptors)
            except* SandboxError as failed:
                raise failed.exceptions[0] from None
        return made
