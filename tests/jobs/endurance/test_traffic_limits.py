"""Traffic just below each limit works, and traffic far above it is refused."""

import contextlib
import json
import threading

import pytest

from mcpd.base import address
from tests.support import MODERN, WAIT_TIMEOUT, envelope, eventually, failure_of, value_of
from tests.support.http import HELLO, HttpClient, events, value
from tests.transports.remote.mock import Mock, serving

MIB = 1 << 20
BLOCK = b"x" * MIB


def line(ident, tool, **arguments):
    params = {"name": f"p__{tool}", "arguments": arguments, "_meta": envelope()}
    message = {"jsonrpc": "2.0", "id": ident, "method": "tools/call", "params": params}
    return json.dumps(message).encode() + b"\n"


def padded(size, ident=0):
    """Return the pieces of a call of exactly that size, whose answer is small."""
    before, after = line(ident, "unread", pad="~").split(b"~")
    blocks, rest = divmod(size - len(before) - len(after.rstrip()), MIB)
    return [before, *[BLOCK] * blocks, BLOCK[:rest], after.rstrip()]


@contextlib.contextmanager
def plain(home):
    with address.connect(str(home.mcpd)) as connection, connection.makefile("rb") as lines:
        connection.settimeout(2 * WAIT_TIMEOUT)
        yield connection, map(json.loads, lines)


@pytest.fixture
def client(home):
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user"})
    options, files = {"tools": [{"name": "unread"}]}, {"read": [home.folder("signals")]}
    home.puppet(options=options, share="all", restart={"burst": 0}, files=files)
    made = home.client()
    made.call("p__echo")
    return made


def evaluate(client, code):
    return client.value("p__evaluate", code=code)["value"]


def test_a_line_of_64_mib_passes(home, client, capped):
    capped(500)
    for piece in [*padded(64 * MIB), b"\n"]:
        client.write(piece)
    assert value_of(client.result(0))


def test_a_line_of_512_mib_is_refused_by_the_shim_and_the_daemon(home, client, capped):
    capped(256)
    capped(256, client.process)
    with plain(home) as (connection, replies):
        for piece in [*padded(512 * MIB), b"\n"]:
            client.write(piece)
            connection.sendall(piece)
        for refusal in client.response(0), next(replies):
            assert refusal["id"] == 0 and "64 MiB" in refusal["error"]["message"]
    assert client.value("p__echo") == {}


def test_nesting_and_batches(home, client, capped):
    capped(100)
    for depth, outcome in (900, "result"), (5_000_000, "error"):
        nested = b"[" * depth + b"]" * depth
        client.write(b'{"jsonrpc":"2.0","id":0,"method":"ping","params":{"a":%b}}\n' % nested)
        assert outcome in client.response(0)
    batcher = home.client(revision="2025-03-26")
    for size in 1000, 100_000:
        pings = [{"jsonrpc": "2.0", "id": n, "method": "ping"} for n in range(size)]
        batcher.write(json.dumps(pings).encode() + b"\n")
    assert len(batcher.take(lambda each: isinstance(each, list))) == 1000
    assert "1 to 1000" in batcher.response(None)["error"]["message"]


def test_a_clients_open_requests(home, client, capped):
    capped(256)
    with plain(home) as (connection, replies):
        connection.sendall(line(0, "echo"))
        next(replies)
        connection.sendall(b"".join(line(n, "hold", n=n) for n in range(80_000)))
        for n in range(16_384, 80_000):
            refusal = next(replies)
            assert refusal["id"] == n and "16,384 requests" in refusal["error"]["message"]
        client.call("p__release")
        answers = [next(replies) for _ in range(16_384)]
    assert {a["id"] for a in answers if value_of(a["result"]) == {"n": a["id"]}} == {*range(16_384)}


ANSWER_WITH_A_MEBIBYTE_EACH = """
form = '{"jsonrpc":"2.0","id":%d,"result":{"content":[],"pad":"' + 'x' * 2**20 + '"}}'
for each in held: print(form % each['id'], flush=True)
held.clear()"""


def test_replies_that_a_client_has_not_read(home, client, capped):
    def ask_for(mebibytes):
        """Return once the daemon has received them all from the server."""
        connection.sendall(b"".join(line(n, "hold") for n in range(mebibytes)))
        eventually(lambda: evaluate(client, "len(held)") == mebibytes)
        evaluate(client, ANSWER_WITH_A_MEBIBYTE_EACH)

    capped(768)  # The encoder leaves spare room in each reply, and the heap has gaps between them.
    with plain(home) as (connection, replies):
        ask_for(31)
        connection.sendall(line("read", "hold"))
        eventually(lambda: evaluate(client, "len(held)") == 1)
        evaluate(client, "held.clear()")
    with plain(home) as (connection, replies):
        ask_for(250)
        assert [next(replies)["id"] for _ in range(250)] == [*range(250)]
    with plain(home) as (connection, replies):
        ask_for(600)
        eventually(lambda: home.status()["daemon"]["hosts"] == 1)


def test_calls_that_a_server_has_not_read(home, client, capped):
    capped(420)
    signal = home.root / "signals/go"
    wait = f"import time\nwhile not os.path.exists('{signal}'): time.sleep(0.02)\n0"
    client.begin("p__evaluate", code=wait)
    client.unprompted()
    with plain(home) as (connection, replies):
        for n in range(500):
            connection.sendall(b"".join(padded(MIB, n)) + b"\n")
        refused = [next(replies)]
        while refused[-1]["id"] != 499:
            refused.append(next(replies))
        assert all("was not sent" in failure_of(each["result"]) for each in refused)
        assert 63 <= (taken := 500 - len(refused)) <= 66
        signal.touch()
        assert all(value_of(next(replies)["result"]) for _ in range(taken))


def test_a_server_just_within_every_allowance_lives(home, capped):
    home.puppet(limits={"message": "1M", "memory": "64M", "tasks": 16}, restart={"burst": 0})
    client = home.client()
    capped(100)
    process = client.value("p__pid")
    assert len(evaluate(client, f"'x' * {MIB - 200}")) == MIB - 200
    code = """
import threading, time
for n in range(20): send(id=10**9 + n, result={})
for n in range(19_900): send(method='notifications/unheard-of')
for n in range(31 << 6): os.write(2, b'x' * 16383 + b'\\n')
for n in range(12): threading.Thread(target=time.sleep, args=[99], daemon=True).start()
ballast = b'x' * (40 << 20)
time.sleep(1.2)"""
    evaluate(client, code)
    assert client.value("p__pid") == process
    sizes = [file.stat().st_size for file in home.mcpd.glob("state/logs/p.log*")]
    assert len(sizes) <= 2 and 2 * MIB < max(sizes) < 2.1 * MIB


LONG_LIST = """
def page(request, field, pages=%d, items=%d):
    at = int(request.get("params", {}).get("cursor") or 0)
    if field != "tools":
        return answer(request, **{field: []})
    tools = [{"name": f"t{at}-{n}", "inputSchema": {}} for n in range(items)]
    answer(request, tools=tools, nextCursor=str(at + 1) if at + 1 < pages else None)
globals()["page"] = page"""


@pytest.mark.parametrize(
    ("pages", "items", "is_taken"),
    [(2000, 25, True), (10**9, 1, False), (10**9, 5000, False), (1, 500_000, False)],
)
def test_a_servers_list(home, capped, pages, items, is_taken):
    start = {"at_start": LONG_LIST % (pages, items)}
    home.puppet(options=start, limits={"start_timeout": "100s"}, restart={"burst": 0})
    capped(300)
    said = home.run("start", "p", status=int(not is_taken), timeout=100)
    if is_taken:
        with plain(home) as (connection, replies):
            connection.sendall(line(1, "").replace(b"tools/call", b"tools/list"))
            assert len(next(replies)["result"]["tools"]) == 50_000
    else:
        assert "over 2,000 pages or 50,000 items" in said + home.status("p")["reason"]


def test_a_hundred_rounds_of_questions(home):
    home.puppet(revision=MODERN)
    client = home.client(capabilities={"elicitation": {}})
    form = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
    asked, result = client.converse(
        "p__ask", {"action": "decline"}, method="elicitation/create", params=form, rounds=100
    )
    assert len(asked) == 100 and value_of(result)


def test_arguments_in_a_question_and_in_the_audit_trail(home, capped):
    home.puppet(tools={"ask": ["echo"]}, audit={"arguments": True})
    client = home.client(capabilities={"elicitation": {}})
    capped(250)

    def shown(**arguments):
        [question], _ = client.converse(
            "p__echo", {"action": "accept", "content": {"allow": "yes"}}, **arguments
        )
        return question["params"]["message"]

    fitting = {f"a{n}": "~" * 3990 for n in range(4)} | {f"b{n}": "~" for n in range(30)}
    assert shown(**fitting).count("~") == 4 * 3990 + 30
    assert shown(**{f"a{n}": "~" for n in range(100)}).count("~") == 100
    assert len(shown(a="~" * 10 * MIB)) < 5000
    assert "99,900 more arguments" in shown(**{f"a{n}": "~" for n in range(100_000)})

    def recorded():
        records = home.run("audit", "--topic", "call", "--json").splitlines()
        return len(records) == 4 and [json.loads(each)["arguments"] for each in records]

    whole, _, *cut = eventually(recorded)
    assert whole == fitting and all(len(each) == (16 << 10) + 1 for each in cut)


def test_an_http_head_and_body(home, client, capped):
    capped(500)
    web = HttpClient(home)
    assert value(web.modern("p__echo", {"x-padding": "x" * (63 << 10)})) == {}
    mirrored = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "p__unread"}
    assert value(web.open(body=padded(64 * MIB), headers=mirrored).getresponse())
    head = f"POST /mcp HTTP/1.1\r\nhost: {web.address}\r\ncontent-type: application/json\r\n"
    chunked = "transfer-encoding: chunked\r\n\r\nffffffff\r\n"
    for start, status in (f"{head}x-padding: ", b"431"), (head + chunked, b"413"):
        with web.socket() as connection:
            connection.sendall(start.encode())
            with contextlib.suppress(ConnectionError):
                for _ in range(1024):
                    connection.sendall(BLOCK)
            assert connection.recv(100).split()[1] == status


def test_http_connections(home, client, capped):
    capped(100)
    web, hello = HttpClient(home), json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    with contextlib.ExitStack() as stack:
        for _ in range(512):  # A connection that has had an answer may idle.
            connection = stack.enter_context(contextlib.closing(web.open(body=hello)))
            assert json.load(connection.getresponse())
        for _ in range(1500):
            with web.socket() as surplus:
                assert surplus.recv(100).startswith(b"HTTP/1.1 503")


def test_http_sessions(home, client, capped):
    capped(100)
    web = HttpClient(home)
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
    with contextlib.closing(web.open(body=hello)) as connection:
        for number in range(3000):
            with connection.getresponse() as response:
                assert response.read() and response.status == (200 if number < 1024 else 503)
            connection.request("POST", web.path, hello, web.headers)


@pytest.mark.parametrize("sent", [256, 10_000])
def test_messages_that_wait_for_a_sessions_stream(home, capped, sent):
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user"})
    home.puppet()
    capped(100)
    web = HttpClient(home).start_session()
    web.post(method="logging/setLevel", params={"level": "info"}).read()
    web.headers["accept"] = "application/json"
    log = "send(method='notifications/message', params={'level': 'error', 'data': n})"
    value(web.legacy("p__evaluate", arguments={"code": f"for n in range({sent}): {log}\n0"}))
    stream = events(web.open("GET", headers={"accept": "text/event-stream"}).getresponse())
    assert [next(stream)["params"]["data"] for _ in range(256)] == [*range(sent - 256, sent)]


def test_calls_in_flight_to_a_remote_server(home, capped):
    in_flight, counts, released = set(), [0], threading.Event()

    def hold(handler):
        in_flight.add(handler)
        counts.append(len(in_flight))
        released.wait(3 * WAIT_TIMEOUT)
        in_flight.remove(handler)
        handler.reply({"content": []})

    with serving(Mock()) as remote:
        remote.routes["tools/call"] = hold
        home.unit("r", url=remote.url)
        client = home.client("r")
        capped(150)
        calls = [client.begin("echo") for _ in range(500)]
        eventually(lambda: len(in_flight) >= 128)
        released.set()
        assert all(client.result(call) == {"content": []} for call in calls)
    assert max(counts) == 128
