"""These targets parse what clients and servers send."""

import contextlib
import json
import socket
import types

import msgspec
import trio

from mcpd.catalog import listing
from mcpd.daemon.http.access import AccessControl
from mcpd.daemon.http.connection import HttpConnection, HttpError
from mcpd.ledger import Ledger
from mcpd.policy.redaction import Redactor
from mcpd.protocol import headers, parsing
from mcpd.protocol.framing import LineSplitter, Oversized, guess_id
from mcpd.protocol.items import mend
from mcpd.protocol.messages import Fields, RpcError, encode_lines, get
from mcpd.router.search.ranking import Ranking
from tests.jobs.fuzz.support import pieces, target, text_of

CALL = (
    '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":1.5e3,'
    '"c":"\\ud83d \\ud83d\\ude00 é"},'
    '"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",'
    '"io.modelcontextprotocol/clientCapabilities":{}}}}'
)
REPLY = '{"jsonrpc":"2.0","id":1,"result":{"content":[]}}'
TOOL = '{"name":"a","inputSchema":{"properties":{"b":{"type":"number","x-mcp-header":"B"}}}}'


def _loads(line):
    return json.loads(line.decode(), parse_int=str, parse_float=str)


@target(f"{CALL}\n\n{REPLY}\r\n", '{"id":"a"}\n')
def framing(data):
    splitter, limit = LineSplitter(50), 50
    got = [line for piece in pieces(data) for line in splitter.feed(piece)]
    for line, sent in zip(got, data.split(b"\n")[:-1], strict=True):
        assert isinstance(line, Oversized) if len(sent) > limit else line == sent
        guess_id(line)


@target(CALL, REPLY, f"[{CALL},{REPLY}]", '{"jsonrpc":"2.0","id":null,"error":{"code":1}}')
def messages(data):
    """Whatever is accepted goes on as one line, in which another parser sees the same."""
    try:
        members = parsing.split_batch(data) or [data]
    except RpcError as error:
        encode_lines([error.response()])
        return
    for member in members:
        for parse, text in (
            (parsing.from_client, member),
            (parsing.from_server, member.split(b"\n")[0]),
        ):
            try:
                message = parse(text)
            except RpcError as error:
                _loads(encode_lines([error.response()]))
                continue
            line = encode_lines([message])
            assert line.splitlines() == [line[:-1]]
            with contextlib.suppress(RecursionError):
                assert _loads(line).get("method") == message.method
                if b"\\ud" not in text.lower():
                    meant = _loads(text.replace(b"\r", b" "))
                    assert _loads(line).get("params") == meant.get("params")


@target(
    f">{CALL}\n<{REPLY}\n>[{CALL}]",
    f'>{{"jsonrpc":"2.0","id":1,"method":"resources/subscribe","params":{{"uri":"a"}}}}\n<{REPLY}',
    f'>{CALL}\n>{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":1}}}}',
    '>{"jsonrpc":"2.0","id":"a","method":"subscriptions/listen"}',
)
def ledger(data):
    book = Ledger()
    for line in data.split(b"\n"):
        (book.note_from_host if line[:1] == b">" else book.note_from_daemon)(line[1:] + b"\n")
    json.dumps(book.setup())
    ids = [parsing.from_server(line).id for line in book.fail_open("gone").splitlines()]
    assert len(set(ids)) == len(ids) and not book.fail_open("gone")


@target(f"{CALL}\n{TOOL}\n2026-07-28\ntools/call\n=?base64?YQ==?=\n1500")
def mirrored_headers(data):
    line, tool, *values = [*data.split(b"\n"), b""]
    names = "mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-b"
    sent = {name: value.decode("latin-1") for name, value in zip(names, values, strict=False)}
    with contextlib.suppress(RpcError):
        message = parsing.from_client(line)
        headers.check_envelope(message, get(message.params, "_meta", Fields) or {}, sent)
        result = parsing.from_server(b'{"jsonrpc":"2.0","id":1,"result":%b}' % tool).result
        if result and "inputSchema" in result:
            headers.check_arguments(headers.mirrors_of(result), message.params or {}, sent)


@target(TOOL, '{"name":"a","title":null,"arguments":[{"name":"b"}],"uri":"c","uriTemplate":"{d}"}')
def list_items(data):
    with contextlib.suppress(RpcError):
        line = b'{"jsonrpc":"2.0","id":1,"result":{"item":%b}}' % data
        for kind in listing.KINDS:
            with contextlib.suppress(msgspec.ValidationError, RecursionError):
                item = mend(kind.item, parsing.from_server(line).result["item"]).fields
                assert get(item, kind.key, str) is not None


HEAD = "POST /mcp/units/a?host=b&workspace=%2F HTTP/1.1\r\nHost: localhost:1\r\n"


@target(
    f"{HEAD}Origin: http://localhost:1\r\nContent-Length: 2\r\n\r\n{{}}" * 2,
    f"{HEAD}Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nA: b\r\n\r\n",
    f"{HEAD}Connection: close, upgrade\r\nUpgrade: a\r\n\r\n",
)
def http_connection(data):
    access, peer = AccessControl("127.0.0.1", 1, None), types.SimpleNamespace(is_own_user=True)

    def admit(exchange):
        access.identify(exchange, peer)
        if exchange.method != "POST":
            raise HttpError(405, "no")
        exchange.handle = lambda: exchange.respond(200, b"{}")

    async def serve():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(False)
            connection = HttpConnection(ours, admit)
            for piece in pieces(data):
                connection._on_chunk(piece)
            connection.tick()

    trio.run(serve)


@target(
    "Kq7w-Xa/é\0a Kq7w-Xa/é b", "db://me:pass@h\0password=pass", '{"k":"9f86d081884c7d659a2f"}\0'
)
def redaction(data):
    value, _, text = text_of(data).partition("\0")
    if value:
        redact = Redactor()
        redact.learn("SECRET", value)
        json.loads(redact(json.dumps({"text": text + value}).encode()))


@target(
    TOOL + '\0"a" OR b* NEAR(c)', '{"title":"getURL","inputSchema":{"items":[{"enum":["é"]}]}}\0é'
)
def search(data):
    tool, _, query = data.partition(b"\0")
    with contextlib.suppress(RpcError):
        result = parsing.from_server(b'{"jsonrpc":"2.0","id":1,"result":%b}' % tool).result
        assert Ranking({"u__a": result or {}}, {"u": ""}).best(text_of(query), 5) in ([], ["u__a"])
