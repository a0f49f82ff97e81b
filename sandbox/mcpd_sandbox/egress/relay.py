"""This module relays one allowed connection, from its first bytes to its end.

`inner` is the stream to the sandboxed program, and `outer` is the stream to the host.
"""

from __future__ import annotations

import math
import ssl
from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio

from mcpd_sandbox.egress import sniffing
from mcpd_sandbox.egress.credentials import Credential, Swapper
from mcpd_sandbox.egress.http import HttpRelay
from mcpd_sandbox.egress.outbound import BlockedError
from mcpd_sandbox.egress.rules import LOCALHOST, Target, address_of, canonical
from mcpd_sandbox.egress.sniffing import Protocol
from mcpd_sandbox.egress.streams import CHUNK, Rewound, pump
from mcpd_sandbox.egress.trust import unverified_context

if TYPE_CHECKING:
    from mcpd_sandbox.egress.tls import CertificateAuthority

_SILENCE = 0.25  # After this long, a bare word such as ZooKeeper's "ruok" counts as complete.


async def relay_connection(
    inner: trio.SocketStream,
    outer: trio.SocketStream,
    target: Target,
    credentials: Sequence[Credential],
    authority: CertificateAuthority | None,
) -> None:
    """`credentials` are those bound to this host and port. Raises BlockedError."""
    host = target.host
    is_named = host != LOCALHOST and not address_of(host)  # Others may share its address.
    protocol, first = await _read_opening(inner, outer)
    if protocol is Protocol.OTHER and first and is_named and target.port == 80:
        raise BlockedError("what it sent to port 80 is not HTTP")
    client = Rewound(inner, first)
    if protocol is Protocol.TLS:
        if canonical(sniffing.server_name(first) or host) != host:
            raise BlockedError("its TLS ClientHello named another host")
        if credentials and authority:
            trust = authority.verifying
            if host == LOCALHOST and all(each.self_signed for each in credentials):
                trust = unverified_context()
            plain_inner, plain_outer = await _terminate(client, outer, host, authority, trust)
            await _relay_http(plain_inner, plain_outer, host, credentials)
            return
    elif protocol is Protocol.HTTP and (is_named or not first.startswith(b"PRI * HTTP/2")):
        # A secret is sent without TLS only to this machine.
        await _relay_http(client, outer, host, credentials if host == LOCALHOST else ())
        return
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump, client, outer)
        await pump(outer, client)


async def _read_opening(
    inner: trio.SocketStream, outer: trio.SocketStream
) -> tuple[Protocol, bytes]:
    """Wait for the client to show its protocol, unless the host speaks first, as in SSH."""
    first = b""
    protocol = None

    async def notice_host() -> None:
        await trio.lowlevel.wait_readable(outer.socket)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(notice_host)
        while protocol is None:
            data = await inner.receive_some(CHUNK)
            if not data:
                break
            first += data
            try:
                protocol = sniffing.classify(first)
            except ValueError as error:
                raise BlockedError(str(error)) from None
            if protocol is None and len(first) > sniffing.MAX_OPENING:
                raise BlockedError("its first line or TLS ClientHello is too long")
            timeout = _SILENCE if sniffing.may_be_whole(first) else math.inf
            nursery.cancel_scope.deadline = trio.current_time() + timeout
        nursery.cancel_scope.cancel()
    return protocol or Protocol.OTHER, first


async def _terminate(
    inner: trio.abc.Stream,
    outer: trio.SocketStream,
    host: str,
    authority: CertificateAuthority,
    trust: ssl.SSLContext,
) -> tuple[trio.abc.Stream, trio.abc.Stream]:
    real = trio.SSLStream(outer, trust, server_hostname=host, https_compatible=True)
    try:
        await real.do_handshake()
    except trio.BrokenResourceError as error:
        cause = error.__cause__
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise BlockedError(f"its certificate is not trusted ({cause.verify_message})") from None
        raise
    context = authority.server_context(host)
    return trio.SSLStream(inner, context, server_side=True, https_compatible=True), real


async def _relay_http(
    inner: trio.abc.Stream, outer: trio.abc.Stream, host: str, credentials: Sequence[Credential]
) -> None:
    relay = HttpRelay(inner, outer, host, Swapper(credentials, host) if credentials else None)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay.requests)
        await relay.responses()
        nursery.cancel_scope.cancel()
