"""`import` and `add` from end to end, with the official SDK's server on loopback."""

import json
import socket
import threading

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

from tests.manage.drafting.mocks import remote, server
from tests.support import SERVERS, text_of
from tests.support.client_files import client_file, servers_in
from tests.transports.remote.mock import Mock, serving

TOKEN = "t0ken-of-the-users"


@pytest.fixture(scope="module")
def url():
    sdk = MCPServer("hosted")
    sdk.add_tool(lambda: "hello", name="greet")
    app = sdk.streamable_http_app()

    async def guarded(scope, receive, send):
        header = b"authorization", f"Bearer {TOKEN}".encode()
        may_pass = scope["type"] != "http" or header in scope["headers"]
        refusal = Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
        await (app if may_pass else refusal)(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(guarded, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=web.run, args=[[listener]], daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        web.should_exit = True
        thread.join()


def test_a_remote_server_moves_in_unless_it_needs_a_sign_in(home, url, started):
    direct = {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
    bridged = {"command": "npx", "args": ["mcp-remote", url, "--header", "Authorization:${A}"]}
    closed = {"type": "http", "url": url}
    claude = client_file(home, "user/.claude.json", hosted=direct, closed=closed)
    gemini = client_file(
        home, "user/.gemini/settings.json", other=bridged | {"env": {"A": f"Bearer {TOKEN}"}}
    )
    before = claude.read_bytes(), gemini.read_bytes()

    said = home.run("import", "--yes")

    assert sorted(file.stem for file in home.mcpd.glob("units/*")) == ["closed", "hosted"]
    assert said.count(url) == 2
    assert "sign in, and import again" in said and "`mcpd login closed`" in said
    assert servers_in(claude)["closed"] == closed
    for file in claude, gemini:
        assert text_of(started(servers_in(file)["mcpd"]).call("hosted__greet")) == "hello"
    for file in claude, gemini, home.mcpd / "units/hosted.toml":
        assert TOKEN not in said + file.read_text()

    home.run("import", "--undo")
    assert (claude.read_bytes(), gemini.read_bytes()) == before


def test_an_entry_moves_once_the_user_has_signed_in(home, started):
    home.environment["BROWSER"] = str(SERVERS / "browser.py")
    with serving(Mock()) as mock:
        mock.tokens = {}
        file = client_file(home, "user/.gemini/settings.json", r={"httpUrl": mock.url})
        home.run("import", "--yes")
        assert list(servers_in(file)) == ["r"]

        home.run("login", "r")
        home.run("import", "--yes")

        assert list(servers_in(file)) == ["mcpd"]
        assert "authorization" in started(servers_in(file)["mcpd"]).value("r__echo")["headers"]


def test_a_remote_server_is_added_by_its_url_or_its_entry(home, url):
    token = {"token": {"isSecret": True, "isRequired": True}}
    header = {"name": "Authorization", "value": "Bearer {token}", "variables": token}
    home.file("user/server.json", json.dumps(server(remotes=[remote(url, headers=[header])])))
    host = url.split("/")[2]

    said = home.run("add", url, "--header", "Authorization:", stdin=f"Bearer {TOKEN}\n")
    said += home.run("add", "server.json", "--host", host, stdin=f"{TOKEN}\ny\n")

    assert TOKEN not in said + "".join(file.read_text() for file in home.mcpd.glob("units/*"))
    for unit in "local", "weather":
        assert text_of(home.client(unit).call("greet")) == "hello"
    assert "run `mcpd login closed`" in home.run("add", "closed", "--url", url)
