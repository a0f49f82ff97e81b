"""One allowed connection, from its first bytes to its end."""

from __future__ import annotations

import math
import ssl
from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio

from mcpd_sandbox.egress import opening
from mcpd_sandbox.egress.credentials import Credential, Swapper
from mcpd_sandbox.egress.http import HttpRelay
from mcpd_sandbox.egress.opening import Protocol
from mcpd_sandbox.egress.outbound import BlockedError
from mcpd_sandbox.egress.rules import LOCALHOST, Target, address_of, canonical
from mcpd_sandbox.egress.streams import CHUNK, Rewound, pump

if TYPE_CHECKING:
    from mcpd_sandbox.egress.tls import CertificateAuthority

_SILENCE = 0.25  # after this, a bare word such as ZooKeeper's "ruok" is taken as it is


async def carry(
    inner: trio.SocketStream,
    outer: trio.SocketStream,
    target: Target,
    credentials: Sequence[Credential],
    authority: CertificateAuthority | None,
) -> None:
    """`credentials` are those bound to this host and port. Raises BlockedError."""
    host = target.host
    is_named = host != LOCALHOST and not address_of(host)  # so others may share its address
    protocol, first = await _read_opening(inner, outer)
    if protocol is Protocol.OTHER and first and is_named and target.port == 80:
        raise BlockedError("what it sent to port 80 is not HTTP")
    client = Rewound(inner, first)
    if protocol is Protocol.TLS:
        if canonical(opening.server_name(first) or host) != host:
            raise BlockedError("its TLS greeting named another host")
        if credentials and authority:
            await _relay_http(*await _terminate(client, outer, host, authority), host, credentials)
            return
    elif protocol is Protocol.HTTP and (is_named or not first.startswith(b"PRI * HTTP/2")):
        await _relay_http(client, outer, host, credentials if host == LOCALHOST else ())
        return
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump, client, outer)
        await pump(outer, client)


async def _read_opening(
    inner: trio.SocketStream, outer: trio.SocketStream
) -> tuple[Protocol, bytes]:
    """Wait for the client to show its protocol, unless the host speaks first, as in SSH."""
    first, protocol = b"", None

    async def notice_host() -> None:
        await trio.lowlevel.wait_readable(outer.socket)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(notice_host)
        while protocol is None and (data := await inner.receive_some(CHUNK)):
            try:
                protocol = opening.classify(first := first + data)
            except ValueError as error:
                raise BlockedError(str(error)) from None
            if protocol is None and len(first) > opening.MAX_OPENING:
                raise BlockedError("its first line or TLS greeting is too long")
            patience = _SILENCE if opening.may_be_whole(first) else math.inf
            nursery.cancel_scope.deadline = trio.current_time() + patience
        nursery.cancel_scope.cancel()
    return protocol or Protocol.OTHER, first


async def _terminate(
    inner: trio.abc.Stream, outer: trio.SocketStream, host: str, authority: CertificateAuthority
) -> tuple[trio.abc.Stream, trio.abc.Stream]:
    real = trio.SSLStream(outer, authority.verifying, server_hostname=host, https_compatible=True)
    try:
        await real.do_handshake()
    except trio.BrokenResourceError as error:
        if isinstance(cause := error.__cause__, ssl.SSLCertVerificationError):
            raise BlockedError(f"its certificate is not trusted ({cause.verify_message})") from None
        raise
    context = authority.impersonating(host)
    return trio.SSLStream(inner, context, server_side=True, https_compatible=True), real


async def _relay_http(
    inner: trio.abc.Stream, outer: trio.abc.Stream, host: str, credentials: Sequence[Credential]
) -> None:
    relay = HttpRelay(inner, outer, host, Swapper(credentials, host) if credentials else None)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay.requests)
        await relay.responses()
        nursery.cancel_scope.cancel()
