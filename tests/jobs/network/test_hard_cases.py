"""These tests cover a browser, and a server's own sign-in."""

import json
import re
import signal
import subprocess
import urllib.request

import tomlkit

from tests.support import CACHE, ROOT, text_of

SIGN_IN = """
import http.server, subprocess
class Callback(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        open('code', 'w').write(self.path); self.send_response(204); self.end_headers()
if not os.path.exists('code'):
    callback = http.server.HTTPServer(('127.0.0.1', 7777), Callback)
    subprocess.run(['xdg-open', 'https://example.org/authorize?a=1&b=2'], capture_output=True)
    callback.handle_request()
"""


def test_login_shows_the_url_and_forwards_the_callback(home):
    home.puppet(options={"at_start": SIGN_IN})
    with home.spawn("login", "p", "--port", 7777, stderr=subprocess.PIPE, text=True) as login:
        shown = next(line for line in login.stderr if line.startswith("Open"))
        assert shown.endswith(": https://example.org/authorize?a=1&b=2\n")
        assert urllib.request.urlopen("http://localhost:7777/done?code=abc").status == 204
        login.send_signal(signal.SIGINT)
    assert login.returncode == 0
    stored = home.run("call", "p__evaluate", json.dumps({"code": "open('code').read()"}))
    assert json.loads(stored) == {"value": "/done?code=abc"}


def test_the_playwright_recipe_serves_two_clients_at_once(home, web):
    manual = (ROOT / "docs/network.md").read_text()
    recipe = tomlkit.parse(
        re.search(r"```toml\n(# playwright.*?)```", manual, re.DOTALL)[1]
    ).unwrap()
    flags = recipe["command"][recipe["command"].index("--headless") :]
    recipe["command"] = [CACHE / "node/node_modules/.bin/playwright-mcp", *flags]
    recipe["network"]["allow"] = ["localhost:8080"]
    home.unit("browser", **recipe)
    clients = {name: home.client("browser") for name in ("one", "two")}

    calls = [
        (client, client.begin("browser_navigate", url=f"http://localhost:8080/{name}"))
        for name, client in clients.items()
    ]
    for client, ident in calls:
        assert "Mock" in text_of(client.result(ident))
    for name, client in clients.items():
        assert f"/{name}" in text_of(
            client.call("browser_evaluate", function="() => location.href")
        )
    assert clients["one"].call("browser_navigate", url="http://localhost:8081/")["isError"]
