import itertools
import json
import socket

import trio
from hypothesis import given
from hypothesis import strategies as st

from mcpd.daemon.http.connection import HttpConnection
from mcpd.protocol.framing import LineSplitter, Oversized, guess_id

LIMIT = 8


@given(st.lists(st.text("ab", max_size=20)), st.sets(st.integers(0, 200)))
def test_lines_are_the_same_under_any_chunking(lines, cuts):
    stream = "".join(f"{line}\n" for line in lines).encode()
    splitter, edges = LineSplitter(LIMIT), sorted({0, len(stream), *cuts})
    got = [line for a, b in itertools.pairwise(edges) for line in splitter.feed(stream[a:b])]
    assert [None if isinstance(line, Oversized) else line.decode() for line in got] == [
        line if len(line) <= LIMIT else None for line in lines
    ]


def test_an_endless_line_keeps_only_its_ends():
    splitter = LineSplitter(10_000)
    splitter.feed(b'{"method":"x","params":"')
    for _ in range(1000):
        splitter.feed(b"x" * 5000)
    [line] = splitter.feed(b'","id":7}\n')
    assert len(line) < 5000 and guess_id(line) == 7


def test_an_id_inside_the_arguments_is_not_taken_for_the_requests():
    assert guess_id(json.dumps({"method": "x", "params": {"id": 1}}).encode()) is None


@given(st.integers(0, 10**18) | st.text("ab-", max_size=9), st.booleans(), st.integers(1, 5000))
def test_an_oversized_line_gives_up_its_id_under_any_chunking(ident, is_last, size):
    members = [("id", ident), ("jsonrpc", "2.0"), ("params", {"id": 0, "text": "x" * 4000})]
    stream = json.dumps(dict(members[::-1] if is_last else members)).encode() + b"\n{}\n"
    splitter = LineSplitter(3000)
    long, short = (line for chunk in chunks(stream, size) for line in splitter.feed(chunk))
    assert isinstance(long, Oversized) and guess_id(long) == ident and short == b"{}"


@given(st.lists(st.tuples(st.binary(min_size=1), st.booleans()), max_size=4), st.integers(1, 200))
def test_http_bodies_are_the_same_under_any_chunking(requests, size):
    sized = b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b"
    chunked = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
    stream = b"".join((sized if says else chunked) % (len(body), body) for body, says in requests)
    bodies = []

    def admit(exchange):
        exchange.handle = lambda: (bodies.append(b"".join(exchange.body)), exchange.respond(200))

    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)  # It keeps the chunks apart.

    async def send():
        for chunk in chunks(stream, size):
            await trio.lowlevel.wait_writable(theirs)
            theirs.send(chunk)
        theirs.shutdown(socket.SHUT_WR)

    async def serve():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            await HttpConnection(ours, admit).run()

    with ours, theirs:
        ours.setblocking(False)
        trio.run(serve)
    assert bodies == [body for body, _ in requests]


def chunks(stream, size):
    return [stream[at : at + size] for at in range(0, len(stream), size)]
