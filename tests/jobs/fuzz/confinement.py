"""These targets parse what a sandboxed server sends, and what the kernel says of its sandbox."""

import contextlib
import gzip
import os
import re
import ssl
from pathlib import Path
from unittest import mock

import h11
import trio
import trio.testing

from mcpd_sandbox import mountinfo
from mcpd_sandbox.egress import sniffing
from mcpd_sandbox.egress.addresses import Query
from mcpd_sandbox.egress.credentials import Credential, Swapper
from mcpd_sandbox.egress.http import HttpRelay
from mcpd_sandbox.egress.outbound import BlockedError
from mcpd_sandbox.egress.rules import HostRule, Target
from tests.jobs.fuzz.support import pieces, target, text_of

SECRET = b"Xk29dLq81zPw"


@target("*.a.org:1-2", "[::ffff:1.2.3.4]:5", "bücher.example.", "public", "fe80::1%a")
def egress_rules(data):
    try:
        rule = HostRule.parse(text_of(data))
    except ValueError:
        return
    if rule.is_exact:  # What a hint offers must allow what was refused.
        refused = Target(rule.host, min(rule.ports))
        assert HostRule.parse(str(refused)).covers(refused)


@target(b"\0\1\1\0\0\1\0\0\0\0\0\1\1a\3org\0\0\1\0\1" + b"\0\0\x29\4\0\0\0\0\0\0\0")
def dns(data):
    try:
        query = Query(data[:512])
    except ValueError:
        return
    for address in "11.1.0.1", None:
        assert query.answer(address)[:2] == data[:2]


def _hello():
    sent = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
        ssl.MemoryBIO(), sent, server_hostname="a.org"
    )
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


@target(_hello(), "\r\nGET / HTTP/1.1\r\n", "SSH-2.0")
def first_bytes(data):
    with contextlib.suppress(ValueError):
        sniffing.may_be_whole(data)
        # A request must not pass unchecked in parts.
        if sniffing.classify(data) is sniffing.Protocol.HTTP:
            assert (
                sniffing.classify(data[: len(data) // 2].split(b"\0")[0]) != sniffing.Protocol.OTHER
            )


REQUEST = (
    b"POST /?k=placeholder HTTP/1.1\r\nHost: a.org\r\nAuthorization: Basic cGxhY2Vob2xkZXI=\r\n"
)
OK = b"\xffHTTP/1.1 200 OK\r\n"


@target(
    REQUEST + b"Content-Length: 1\r\n\r\na" + OK + b"A: %b\r\n\r\n%b" % (SECRET, SECRET),
    REQUEST + b"\r\n" + OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(SECRET, mtime=0),
    REQUEST + b"\r\n" + OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nB: c\r\n\r\n",
    REQUEST + b"Upgrade: a\r\n\r\nb\xffHTTP/1.1 101 \r\n\r\n" + SECRET,
    b"GET http://a.org/ HTTP/1.0\r\n\r\nCONNECT a.org:1 HTTP/1.1\r\nHost: a.org\r\n\r\n" + OK,
)
def egress_http(data):
    """The input is what the server sends, the byte FF, and what the host answers."""
    asked, _, answered = data.partition(b"\xff")
    heard = bytearray()

    async def speak(stream, text, after):
        await trio.sleep(after)
        for piece in pieces(text):
            await stream.send_all(piece)
        await trio.sleep(2)
        await stream.send_eof()

    async def relay():
        (server, inner), (outer, host) = (trio.testing.memory_stream_pair() for _ in range(2))
        swapper = Swapper([Credential(SECRET.decode(), "placeholder", [], query="k")], "a.org")
        swapper.target(b"/")
        relay = HttpRelay(inner, outer, "a.org", swapper)
        try:
            with trio.move_on_after(9):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(speak, server, asked, 0)
                    nursery.start_soon(speak, host, answered, 1)
                    nursery.start_soon(relay.requests)
                    await relay.responses()
        except* (BlockedError, h11.ProtocolError):
            pass
        await inner.send_eof()
        async for piece in server:
            heard.extend(piece)

    trio.run(relay, clock=trio.testing.MockClock(autojump_threshold=0))
    assert SECRET not in heard


@target(b"a b\0c\\040\n\0-")
def mount_table(data):
    """The kernel is trusted, but whoever names a folder is not."""
    root, path, source = (b"/" + each for each in [*data.split(b"\0"), b"", b""][:3])
    fields = [re.sub(rb"[ \t\n\\]", lambda m: b"\\%03o" % m[0][0], f) for f in (root, path, source)]
    line = b"7 1 0:1 %b %b rw shared:1 - ext4 %b rw\n" % tuple(fields)
    with mock.patch.object(Path, "read_bytes", lambda _: line):
        table = mountinfo.mount_table()
    assert table == {7: ("0:1", Path(os.fsdecode(root)), Path(os.fsdecode(path)), True, "ext4")}
