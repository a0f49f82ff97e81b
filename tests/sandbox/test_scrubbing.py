"""What a server sees of a bound host's replies, through the real relay on streams in memory."""

import base64
import gzip
import random
import struct
import zlib
from urllib.parse import quote

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from mcpd_sandbox.egress.credentials import Credential, Swapper, placeholder_for
from mcpd_sandbox.egress.http import HttpRelay
from mcpd_sandbox.egress.outbound import BlockedError

TOKEN = b"ghp_R3alT0ken7Qx2Lm9Zr4Tb8Vn1Kc6Hs3Wd5Yf"
OTHER = b"ghp_Zz81kPq0Aa5mNb7Cc3xVd9Ee2wUf4Gg6tSh1"
HIDDEN = b"REDACTED" * 5
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n%b\r\n"
UPGRADE = b"Connection: upgrade\r\nUpgrade: websocket\r\n"
SWITCHED = b"HTTP/1.1 101 OK\r\n%b\r\n" % UPGRADE


def observe(head, packets, secret=TOKEN, pause=0.01):
    """What has reached the server after each packet from the host, and the pause that follows."""

    async def exchange():
        server, inner = trio.testing.memory_stream_pair()
        outer, client = trio.testing.memory_stream_pair()
        swapper = Swapper([Credential(secret.decode(), "placeholder", [])], "example.org")
        relay, seen = HttpRelay(inner, outer, "example.org", swapper), []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(relay.requests)
            nursery.start_soon(relay.responses)
            await server.send_all(b"GET / HTTP/1.1\r\nHost: example.org\r\n%b\r\n" % UPGRADE)
            await client.receive_some()
            for packet in head, *packets:
                await client.send_all(packet)
                seen.append(b"")
                with trio.move_on_after(pause):
                    async for data in server:
                        seen[-1] += data
            nursery.cancel_scope.cancel()
        return seen[1:]

    return trio.run(exchange, clock=trio.testing.MockClock(autojump_threshold=0))


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def body_of(seen):
    rest, body = b"".join(seen), b""
    while rest:
        size, _, rest = rest.partition(b"\r\n")
        body, rest = body + rest[: int(size, 16)], rest[int(size, 16) + 2 :]
    return body


def frame(kind, payload):
    if len(payload) < 126:
        return bytes([kind, len(payload)]) + payload
    return struct.pack("!BBQ", kind, 127, len(payload)) + payload


@pytest.mark.parametrize("known", [1, 5, 20, 39])
@pytest.mark.parametrize("spell", [bytes, base64.b64encode])
def test_a_guess_that_starts_like_the_secret_is_relayed_like_any_other(known, spell):
    guess = b"~ " + spell(TOKEN[:known])[:39]
    for head, packets in (
        (CHUNKED % b"", [chunk(guess), chunk(b"")]),
        (CHUNKED % b"Content-Type: application/octet-stream\r\n", [chunk(guess), chunk(b"")]),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", [guess]),
        (SWITCHED, [frame(0x81, guess), frame(0x01, guess), frame(0x80, b"")]),
        (SWITCHED.replace(b"websocket", b"other"), [guess]),
    ):
        assert observe(head, packets, TOKEN) == observe(head, packets, OTHER)


@given(st.integers(1, 9), st.sampled_from(["", "/+", "!é", ' "', "\n"]), st.booleans())
def test_a_secret_goes_however_slowly_and_finely_the_host_sends_it(size, odd, is_quoted):
    secret = TOKEN[:20] + odd.encode() + TOKEN[20:]
    echo = quote(secret).encode() if is_quoted else secret
    body = b"gh%bgh %b" % (echo, echo)
    packets = [chunk(body[at : at + size]) for at in range(0, len(body), size)]
    seen = observe(CHUNKED % b"", [*packets, chunk(b"")], secret, pause=60)
    assert body_of(seen) == body.replace(echo, (HIDDEN * 2)[: len(echo)])


@pytest.mark.parametrize("user", [b"a:", b"ab:", b"abc:"])
def test_no_bit_of_a_secret_shows_at_the_edges_of_its_base64(user):
    def echoed(secret):
        return observe(CHUNKED % b"", [chunk(base64.b64encode(user + secret) + b"\n")], secret)

    assert echoed(b"A" + TOKEN + b"A") == echoed(b"z" + TOKEN + b"z")


@pytest.mark.parametrize("message", [b"data: g\n\n", b'{"a": "g"}', b"[1]", b" "])
def test_a_message_of_a_stream_arrives_at_once(message):
    assert observe(CHUNKED % b"", [chunk(message)]) == [chunk(message)]


def test_a_binary_message_arrives_once_the_host_is_quiet_but_not_in_the_middle_of_a_chunk():
    head = CHUNKED % b"Content-Type: application/vnd.amazon.eventstream\r\n"
    assert body_of(observe(head, [chunk(b"\0\1abc")], pause=1)) == b"\0\1abc"
    whole = chunk(TOKEN)
    assert body_of(observe(head, [whole[:30], whole[30:]], pause=60)) == HIDDEN


def test_a_secret_goes_from_across_gzip_blocks_and_members():
    packer = zlib.compressobj(wbits=31)
    packets = [
        packer.compress(TOKEN[:10]) + packer.flush(zlib.Z_SYNC_FLUSH),
        packer.compress(TOKEN[10:20]) + packer.flush(),
        gzip.compress(TOKEN[20:] + b"\n"),
    ]
    seen = observe(CHUNKED % b"Content-Encoding: gzip\r\n", map(chunk, packets))
    assert body_of(seen) == HIDDEN + b"\n"


def test_the_cuts_in_a_compressed_reply_do_not_show_how_well_a_guess_compressed():
    noise = random.Random(0).randbytes(300_000).hex(" ").encode() + b"\n"

    def lengths(guess):
        packed = gzip.compress(b" ".join([TOKEN, guess, noise]))
        packets = [chunk(packed[at : at + 16384]) for at in range(0, len(packed), 16384)]
        seen = observe(CHUNKED % b"Content-Encoding: gzip\r\n", packets)
        assert body_of(seen) == b" ".join([HIDDEN, guess, noise])
        return [len(each) for each in seen if each]

    assert lengths(TOKEN[:30]) == lengths(OTHER[:30])


def test_a_secret_goes_from_across_the_frames_of_a_message_and_a_ping_passes_between():
    packets = [frame(0x01, b"a " + TOKEN[:20]), frame(0x89, TOKEN), frame(0x80, TOKEN[20:])]
    expected = [frame(0x01, b"a "), frame(0x89, HIDDEN), frame(0x80, HIDDEN)]
    assert observe(SWITCHED, packets, pause=60) == expected
    bytewise = [bytes([byte]) for byte in b"".join(packets)]
    assert b"".join(observe(SWITCHED, bytewise, pause=60)) == b"".join(expected)


def test_a_huge_frame_goes_on_as_two():
    start = b"\0" * ((1 << 20) - 20)
    [seen] = observe(SWITCHED, [frame(0x82, start + TOKEN)])
    assert seen == frame(0x02, start) + frame(0x80, HIDDEN)


def test_a_compressed_frame_is_refused():
    with pytest.RaisesGroup(BlockedError):
        observe(SWITCHED, [frame(0xC1, zlib.compress(TOKEN))])


def test_a_placeholder_keeps_only_a_prefix_that_every_such_token_has():
    assert placeholder_for(TOKEN.decode()).startswith("ghp_")
    assert placeholder_for("horse-staple-battery-correct-purple").isalnum()
