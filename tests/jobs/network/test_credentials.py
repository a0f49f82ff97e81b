"""These tests cover secrets that are bound to hosts."""

import base64
import json
import re
from pathlib import Path

import pytest

from tests.jobs.network.clients import curl, evaluate, with_libraries
from tests.support import CACHE, eventually, text_of

TOKEN = "ghp_R3alT0kenR3alT0kenR3alT0ken0123456789"
API = "https://api.example.org"
BEARER = "--header", "Authorization: Bearer $TOKEN"


@pytest.fixture
def client(home, web):
    secret = {"hosts": ["api.example.org", "localhost:8080"], "header": "X-Own", "query": "key"}
    with_libraries(home, network={"allow": ["other.example.org"]}, secrets={"TOKEN": secret})
    home.run("secret", "set", "p", "TOKEN", stdin=TOKEN + "\n")
    return home.client()


def test_the_stand_in_is_swapped_in_key_headers_and_the_declared_places_only(client, web):
    placeholder = evaluate(client, "os.environ['TOKEN']")
    assert placeholder != TOKEN and re.fullmatch(r"ghp_\w{37}", placeholder)
    headers = [
        f"--header={name}: $TOKEN".split("=", 1) for name in ("X-Api-Key", "X-Own", "Referer")
    ]
    words = [word for header in headers for word in header]
    curl(
        client,
        *words,
        "--user",
        "me:$TOKEN",
        "--data",
        "$TOKEN",
        f"{API}/$TOKEN?key=$TOKEN&q=$TOKEN",
    )

    [request] = web.requests
    sent = request["headers"]
    assert base64.b64decode(sent["authorization"].split()[1]).decode() == f"me:{TOKEN}"
    assert (sent["x-api-key"], sent["x-own"], sent["referer"]) == (TOKEN, TOKEN, placeholder)
    assert request["path"] == f"/{placeholder}?key={TOKEN}&q={placeholder}"
    assert request["body"] == placeholder.encode()


@pytest.mark.parametrize(
    ("url", "is_swapped"),
    [
        (API, True),
        ("http://localhost:8080", True),
        ("http://api.example.org", False),
        ("https://other.example.org", False),
    ],
)
def test_the_value_goes_only_to_its_hosts_and_never_in_the_clear(client, web, url, is_swapped):
    curl(client, *BEARER, url)
    assert (web.requests[0]["headers"]["authorization"] == f"Bearer {TOKEN}") == is_swapped


def test_tls_is_ended_for_the_bound_hosts_alone(client):
    issuer = "--output", "/dev/null", "--write-out", "%{certs}"
    assert "mcpd" in curl(client, *issuer, API)
    assert "mcpd" not in curl(client, *issuer, "https://other.example.org")
    assert "PRIVATE KEY" not in evaluate(client, "open(os.environ['SSL_CERT_FILE']).read()")


def test_a_request_for_another_host_inside_the_tunnel_is_refused(client, web):
    assert isinstance(curl(client, *BEARER, "--header", "Host: other.example.org", API), int)
    assert web.requests == []


@pytest.mark.parametrize(("host", "is_sent"), [("localhost", True), ("api.example.org", False)])
def test_a_self_signed_certificate_is_accepted_only_from_localhost(home, web, host, is_sent):
    home.settings()
    secret = {"command": ["echo", TOKEN], "hosts": [f"{host}:443"], "self_signed": True}
    home.puppet(secrets={"TOKEN": secret})
    curl(home.client(), *BEARER, f"https://{host}")
    assert (TOKEN in str(web.requests)) == is_sent


def test_the_real_certificate_is_verified(home, web):
    home.settings()
    home.puppet(secrets={"TOKEN": {"command": ["echo", TOKEN], "hosts": ["api.example.org"]}})
    assert isinstance(curl(home.client(), "--insecure", *BEARER, API), int)
    assert web.requests == [] and "certificate is not trusted" in home.log("p")


@pytest.mark.parametrize("page", ["echo", "gzip", "drip"])
@pytest.mark.parametrize("login", [BEARER, ("--user", "me:$TOKEN")], ids=["bearer", "basic"])
def test_an_echo_of_the_value_is_scrubbed(client, web, page, login):
    web.may_end.set()
    reply = curl(client, "--include", "--compressed", *login, f"{API}/{page}?key=$TOKEN")
    assert json.loads(reply.partition("\n\n")[2])["path"].startswith(f"/{page}?key=REDACTED")
    assert TOKEN not in reply and web.requests[0]["headers"]["authorization"] not in reply


def test_a_reply_that_cannot_be_searched_or_is_cut_off_fails(client):
    for page in "brotli", "cut":
        assert isinstance(curl(client, *BEARER, f"{API}/{page}"), int)


def test_keep_alive_streaming_and_large_bodies(client, web):
    web.may_end.clear()
    code = f"""
import httpx
client = httpx.Client(base_url='{API}', headers={{'Authorization': os.environ['TOKEN']}})
size = len(client.post('/bytes/50000000', content=bytes(30_000_000)).content)
with client.stream('GET', '/drip') as reply: early = next(reply.iter_lines())
size, json.loads(early)['path']"""
    assert evaluate(client, code) == [50_000_000, "/drip"]
    web.may_end.set()
    upload, stream = web.requests
    assert len(upload["body"]) == 30_000_000 and upload["port"] == stream["port"]


def test_an_upgraded_connection_carries_on_and_is_scrubbed(client, web):
    code = """
import socket
link = socket.create_connection(('localhost', 8080)); stream = link.makefile()
head = 'GET /socket HTTP/1.1\\r\\nHost: localhost\\r\\nConnection: upgrade\\r\\nUpgrade: line\\r\\n'
link.sendall(f"{head}Authorization: {os.environ['TOKEN']}\\r\\n\\r\\n".encode())
[*iter(stream.readline, '\\n')]; link.sendall(b'ping\\n')
stream.readline(), stream.readline()[::-1]"""
    pong, echo = evaluate(client, code)
    assert web.requests[0]["headers"]["authorization"] == TOKEN
    assert pong == "ping\n" and "REDACTED" in echo[::-1] and TOKEN not in echo[::-1]


def test_a_value_with_a_lifetime_is_renewed_behind_its_stand_in(home, web):
    source = home.file("user/token", "first-0123456789")
    secret = {"command": ["cat", source], "hosts": ["api.example.org"], "lifetime": "200ms"}
    home.puppet(secrets={"TOKEN": secret})
    client = home.client()
    placeholder = evaluate(client, "os.environ['TOKEN']")
    source.write_text("second-0123456789")
    eventually(lambda: curl(client, *BEARER, API) and "second" in str(web.requests[-1]))
    assert evaluate(client, "os.environ['TOKEN']") == placeholder


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for region in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, modes = region.split()[:2]
            start, end = (int(each, 16) for each in span.split("-"))
            if modes.startswith("rw"):
                memory.seek(start)
                yield memory.read(end - start)


def test_the_real_github_server_is_authenticated_and_never_holds_the_token(home, web):
    name = "GITHUB_PERSONAL_ACCESS_TOKEN"
    command = [CACHE / "node/node_modules/.bin/mcp-server-github"]
    home.unit("github", command=command, secrets={name: {"hosts": ["api.github.com"]}})
    home.run("secret", "set", "github", name, stdin=TOKEN)
    result = home.client().call("github__get_issue", owner="o", repo="r", issue_number=1)
    assert "a mock issue" in text_of(result)
    assert web.requests[0]["headers"]["authorization"] == f"Bearer {TOKEN}"

    [pid] = home.pids("github")
    environment = Path(f"/proc/{pid}/environ").read_bytes()
    placeholder = re.search(rb"ghp_\w+", environment)[0]
    folders = [Path(f"/proc/{pid}/root", each) for each in ("mcpd", "tmp", "etc", "dev/shm")]
    files = [f.read_bytes() for folder in folders for f in folder.rglob("*") if f.is_file()]
    memory = list(memory_of(pid))
    # This proves that the search sees its memory.
    assert any(placeholder in region for region in memory)
    assert not any(TOKEN.encode() in dump for dump in (environment, *files, *memory))


def test_a_secret_in_a_lookup_is_not_reported_in_lower_case(home, web):
    home.puppet(network={"allow": ["api.example.org"]}, secrets={"TOKEN": {}})
    home.run("secret", "set", "p", "TOKEN", stdin=TOKEN)
    assert isinstance(curl(home.client(), "http://$TOKEN.example.org"), int)
    eventually(lambda: "[redacted].example.org" in home.run("audit", "p"))
    for shown in home.log("p"), home.run("status", "p"), home.run("audit", "p"):
        assert "[redacted].example.org" in shown and TOKEN.lower() not in shown.lower()
