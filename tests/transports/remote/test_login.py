"""These tests cover the sign-in and its tokens. The conformance job has the official scenarios."""

import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest

from tests.support import SERVERS, failure_of, value_of


@pytest.fixture(autouse=True)
def unit(home, mock):
    mock.tokens = {}
    home.unit("r", url=mock.url)
    home.environment["BROWSER"] = str(SERVERS / "browser.py")


def test_one_sign_in_serves_every_client_until_the_sign_out(home, mock):
    clients = [home.client(), home.client()]
    said = failure_of(clients[0].call("r__echo"))
    assert "run `mcpd login r --scope=read`" in said and "was not sent" in said
    assert "r: signed-out: it needs a sign-in; fix: run `mcpd login" in home.run("status")
    assert home.run("reload") == "Reloaded.\n"
    assert f"{mock.origin}/authorize?" in home.run("login", "r")
    clients[0].expect("tools/list_changed")
    for client in clients:
        assert client.value("r__echo")["headers"]["authorization"] == "Bearer [redacted]"
    assert "sign-in" not in home.run("status")
    assert re.search(r"r +sign-in +store\n", home.run("secret", "list"))

    challenge = 'Bearer error="insufficient_scope", scope="write $(id)"'
    mock.routes["tools/call"] = lambda it: it.answer(403, WWW_Authenticate=challenge)
    assert "`mcpd login r --scope=write '--scope=$(id)'`" in failure_of(clients[0].call("r__echo"))
    del mock.routes["tools/call"]

    home.run("logout", "r")
    revoked = {each.fields["token"] for each in mock.asked("/revoke")}
    assert revoked == {*mock.tokens, *mock.refresh_tokens}
    assert "mcpd login r" in failure_of(clients[1].call("r__echo"))
    for file in filter(lambda path: path.is_file(), home.mcpd.rglob("*")):
        assert not any(token.encode() in file.read_bytes() for token in revoked), file


def test_twenty_calls_on_an_expired_token_cause_one_refresh(home, mock):
    home.run("login", "r")
    clients = [home.client("r") for _ in range(4)]  # Each has an instance of its own.

    def twenty_calls():
        calls = [(client, client.begin("echo")) for client in clients for _ in range(5)]
        return [client.result(call) for client, call in calls]

    assert all(map(value_of, twenty_calls())) and not mock.asked("refresh_token")
    for refreshes in 1, 2:
        mock.tokens.clear()
        assert all(map(value_of, twenty_calls()))
        assert len(mock.asked("refresh_token")) == refreshes

    for client in clients[:2]:  # The second misses a renewal, and finds a stale token in the store.
        mock.tokens.clear()
        assert client.value("echo")

    mock.tokens.clear()
    mock.refresh_tokens.clear()
    assert all("mcpd login r" in failure_of(result) for result in twenty_calls())
    assert len(mock.asked("refresh_token")) == 5
    assert home.status("r")["state"] == "signed-out"


def test_a_token_is_renewed_when_due_and_goes_to_no_other_url(home, mock, stranger):
    mock.lifetime = 0.001
    home.run("login", "r")
    mock.lifetime = 3600
    client = home.client("r")
    assert client.value("echo")
    assert len(mock.asked("refresh_token")) == 1

    mock.tokens.clear()
    mock.routes["/token"] = lambda it: it.answer(307, Location=f"{stranger.origin}/token")
    assert "cannot be renewed" in failure_of(client.call("echo"))

    home.unit("r", url=f"{mock.origin}/another")
    mock.routes["/another"] = lambda it: it.answer(401)
    home.run("reload")
    assert "mcpd login r" in failure_of(client.call("echo"))
    assert not any("authorization" in each.headers for each in mock.asked("/another"))


def test_an_issuers_outage_costs_no_sign_in(home, mock):
    home.run("login", "r")
    client = home.client("r")
    mock.tokens.clear()
    mock.routes["/token"] = lambda it: it.answer(400, {"error": "temporarily_unavailable"})
    assert "temporarily_unavailable" in failure_of(client.call("echo"))

    mock.tokens["fresh"] = []
    mock.routes["/token"] = lambda it: it.answer(200, {"access_token": "fresh", "error": None})
    assert home.client("r").value("echo")


def test_only_the_browser_that_was_sent_can_end_the_wait(home, mock):
    del home.environment["BROWSER"]
    visit = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with home.spawn("login", "r", "--scope", "write", stderr=subprocess.PIPE, text=True) as login:
        try:
            url = next(line for line in login.stderr if "http" in line).strip()
            callback = dict(urllib.parse.parse_qsl(url))["redirect_uri"]
            with pytest.raises(urllib.error.HTTPError, match="404"):
                visit(f"{callback}?code=forged&state=guessed")
            visit(url).close()
            assert login.wait() == 0
        finally:
            login.kill()
    assert list(mock.tokens.values()) == [["read", "write"]]
    stored = home.mcpd / "state/secrets.json"
    assert stored.stat().st_mode & 0o077 == 0 and next(iter(mock.tokens)) in stored.read_text()
