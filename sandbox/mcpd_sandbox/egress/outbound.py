"""This module makes the real connection: it resolves a name, checks the addresses, and connects.

It connects to an address that it has checked, so a second DNS answer cannot lead elsewhere.
"""

import base64
import contextlib
import socket
from collections.abc import Callable, Collection
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11
import trio

from mcpd_sandbox.egress.rules import (
    LOCALHOST,
    Address,
    HostRule,
    Target,
    address_of,
    is_public,
    may_be_link_local,
)

_CONNECT_TIMEOUT = 30
_HEAD_START = 0.25  # The next address is tried after this long, as RFC 8305 advises.


class BlockedError(Exception):
    """A connection is not made, or not continued. The argument says why."""


@dataclass(frozen=True)
class OutboundSettings:
    """These are the user's own network settings."""

    proxy: str | None = None
    no_proxy: str = ""
    authorities: str = ""  # These PEM certificates are trusted beside the system's.
    # These ports of this machine stay closed, whatever the rules say.
    closed_ports: Callable[[], Collection[int]] = tuple


async def connect(target: Target, rule: HostRule, outside: OutboundSettings) -> trio.SocketStream:
    """Raises BlockedError."""
    try:
        with trio.fail_after(_CONNECT_TIMEOUT):
            return await _connect(target, rule, outside)
    except trio.TooSlowError:
        raise BlockedError("it did not answer") from None
    except ValueError:  # Its text could quote the proxy's password.
        raise BlockedError("the address of the proxy is malformed") from None
    except (OSError, trio.BrokenResourceError, h11.ProtocolError) as error:
        raise BlockedError(f"it cannot be reached ({error})") from None


def bypasses_proxy(target: Target, no_proxy: str) -> bool:
    if target.host == LOCALHOST:
        return True
    return bool(proxy_bypass_environment(f"{target.host}:{target.port}", {"no": no_proxy}))


async def _connect(target: Target, rule: HostRule, outside: OutboundSettings) -> trio.SocketStream:
    assert target.port
    is_proxied = outside.proxy and not bypasses_proxy(target, outside.no_proxy)
    # Behind a proxy a name may not resolve here at all, and an exact entry needs no check.
    if is_proxied and rule.is_exact and target.port not in outside.closed_ports():
        return await _tunnel(target, outside)
    found = await trio.socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(filter(None, (address_of(str(each[4][0])) for each in found))))
    if not rule.is_exact:
        addresses = [each for each in addresses if is_public(each) and not _is_own(each)]
        if not addresses:
            raise BlockedError("it has no public address, so only an entry of its own can allow it")
    elif not may_be_link_local(target.host):
        addresses = [each for each in addresses if not each.is_link_local]
        if not addresses:
            raise BlockedError("it is link-local, so only an entry with its address can allow it")
    if target.port in outside.closed_ports() and any(map(_is_own, addresses)):
        raise BlockedError("no grant reaches that port of this machine")
    if is_proxied:  # The proxy gets the address, since its own lookup could lead elsewhere.
        return await _tunnel(Target(str(addresses[0]), target.port), outside)
    return await _first_to_answer(addresses, target.port)


def _is_own(address: Address) -> bool:
    """The kernel reaches one of this machine's addresses from that same address."""
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))  # For a datagram socket, this sends nothing.
        source = address_of(probe.getsockname()[0])
        return source == address or bool(source and source.is_loopback)
    return False


async def _first_to_answer(addresses: list[Address], port: int) -> trio.SocketStream:
    streams: list[trio.SocketStream] = []
    errors: list[OSError] = []

    async def attempt(address: Address, failed: trio.Event) -> None:
        try:
            streams.append(await trio.open_tcp_stream(str(address), port))
            nursery.cancel_scope.cancel()
        except OSError as error:
            errors.append(error.__cause__ if isinstance(error.__cause__, OSError) else error)
            failed.set()

    async with trio.open_nursery() as nursery:
        for address in addresses:
            failed = trio.Event()
            nursery.start_soon(attempt, address, failed)
            with trio.move_on_after(_HEAD_START):
                await failed.wait()
    for surplus in streams[1:]:
        surplus.socket.close()
    if not streams:
        raise errors[0]
    return streams[0]


async def _tunnel(target: Target, outside: OutboundSettings) -> trio.SocketStream:
    proxy = urlsplit(outside.proxy if "//" in str(outside.proxy) else f"http://{outside.proxy}")
    if proxy.scheme != "http" or not proxy.hostname:
        raise BlockedError("the proxy that is set is not an http:// one")
    host = f"[{target.host}]" if ":" in target.host else target.host
    place = f"{host}:{target.port}"
    headers = [("Host", place)]
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
        headers.append(("Proxy-Authorization", f"Basic {base64.b64encode(login).decode()}"))
    http = h11.Connection(h11.CLIENT)
    with contextlib.ExitStack() as on_failure:
        stream = await trio.open_tcp_stream(proxy.hostname, proxy.port or 80)
        on_failure.callback(stream.socket.close)
        await stream.send_all(
            http.send(h11.Request(method="CONNECT", target=place, headers=headers))
        )
        reply = http.next_event()
        while reply is h11.NEED_DATA:
            # Read one byte at a time, because what follows the proxy's reply is from the target.
            http.receive_data(await stream.receive_some(1))
            reply = http.next_event()
        if not isinstance(reply, h11.Response) or reply.status_code != 200:
            raise BlockedError(
                f"the proxy refused it ({getattr(reply, 'status_code', 'no answer')})"
            )
        on_failure.pop_all()
    return stream
