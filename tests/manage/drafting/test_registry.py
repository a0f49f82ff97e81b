"""The registry's API: paging, errors and empty replies."""

import json
import socket
import ssl

import pytest
import trustme

from mcpd.confine.proxies import UserNetwork
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.registry import ServerRegistry
from tests.manage.drafting.mocks import package, remote, server

NAME = server()["name"]
DIRECT = UserNetwork(None, "", "")


@pytest.fixture
def client(registry):
    return ServerRegistry(registry.url + "/", DIRECT)


def publish_many(registry, count):
    names = [f"com.example/weather-{number}" for number in range(count)]
    for name in names:
        registry.publish(server(name, "1.0.0+a&b"))
    return names


def found_before_failing(client, cause):
    found = []
    with pytest.raises(DraftError, match=cause):
        found.extend(entry.server.name for entry in client.search("weather"))
    return found


@pytest.mark.parametrize("count, requests", [(0, 1), (99, 1), (100, 2), (250, 3)])
def test_a_search_follows_the_cursor_to_the_end(registry, client, count, requests):
    registry.publish(server("com.example/other"))
    names = publish_many(registry, count)

    assert [entry.server.name for entry in client.search("WEATHER")] == names
    assert len(registry.requests) == requests


def test_a_search_stops_after_five_pages_and_says_so(registry, client):
    names = publish_many(registry, 600)
    assert found_before_failing(client, "search for a longer word") == names[:500]


def test_a_page_that_fails_leaves_the_earlier_ones(registry, client):
    names = publish_many(registry, 150)
    registry.faults[2] = 429, b"Too Many Requests"
    assert found_before_failing(client, "HTTP 429$") == names[:100]


@pytest.mark.parametrize(
    "page",
    [
        {"servers": []},
        {"servers": None, "metadata": {"count": 0}},
        {"servers": [], "metadata": {"nextCursor": None}},
        {"servers": [], "metadata": {"nextCursor": ""}},
    ],
)
def test_every_form_of_an_empty_reply_is_no_result(registry, client, page):
    registry.faults[1] = 200, page
    assert list(client.search("weather")) == [] and len(registry.requests) == 1


def test_a_search_gives_latest_versions_and_counts_what_it_cannot_read(registry, client):
    registry.publish(server())
    registry.publish(server(version="2.0.0"))
    registry.publish(server("com.example/weather-gone"), status="deleted")
    registry.publish(server("com.example/weather-odd", packages="none"))
    registry.publish(server("com.example/weather;reboot"))

    assert found_before_failing(client, "2 more that mcpd cannot read") == [NAME]


@pytest.mark.parametrize(
    "status, body, cause",
    [
        (500, {"status": 500, "detail": "No\nlist\x1b[2J"}, r"HTTP 500: No list\\u001b\[2J$"),
        (400, {"error": "Invalid cursor"}, "HTTP 400: Invalid cursor$"),
        (502, b"<html>Bad Gateway", "HTTP 502$"),
        (302, b"", "HTTP 302$"),
        (200, b"", "did not answer with a list|is not a server.json"),
        (200, {}, "missing required field"),
        pytest.param(200, b"[" * 100_000, "a list|a server.json", id="deep"),
        pytest.param(200, b" " * (8 << 20) + b"1", "over 8 MiB", id="large"),
    ],
)
def test_a_bad_reply_is_explained(registry, client, status, body, cause):
    registry.faults = dict.fromkeys((1, 2), (status, body))

    assert found_before_failing(client, cause) == []
    with pytest.raises(DraftError, match=cause):
        client.entry(NAME)
    assert len(registry.requests) == 2


def test_an_entry_is_fetched_by_its_name_and_version(registry, client):
    registry.publish(server(version="1.0.0+a/b"))
    registry.publish(server(version="2.0.0"))

    assert client.entry(NAME).server.version == "2.0.0"
    assert client.entry(f"{NAME}@1.0.0+a/b").server.version == "1.0.0+a/b"
    assert registry.requests[0] == "/v0.1/servers/io.github.ada%2Fweather-mcp/versions/latest"
    with pytest.raises(DraftError, match=f"has no {NAME}@3; fix: `mcpd search"):
        client.entry(f"{NAME}@3")
    with pytest.raises(DraftError, match="not a name in a registry"):
        client.entry("a/b/c")


@pytest.mark.parametrize("other", [server("com.example/other"), server(version="2.0.0")])
def test_an_answer_about_another_entry_is_refused(registry, client, other):
    registry.faults[1] = 200, {"server": other}
    with pytest.raises(DraftError, match="another entry"):
        client.entry(f"{NAME}@1.0.0")


@pytest.mark.parametrize("url", ["http://registry.example", "https://me:hunter2@r.example", "r"])
def test_a_registry_is_reached_only_by_https(url):
    with pytest.raises(DraftError, match="URL cannot be used") as refusal:
        ServerRegistry(url, DIRECT)
    assert "hunter2" not in str(refusal.value)


def test_a_registry_is_reached_through_the_users_proxy_and_its_certificate_is_checked(registry):
    authority, registry.tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("registry.test").configure_cert(registry.tls)
    registry.publish(server())
    network = UserNetwork(registry.url.replace("//", "//me:pw@"), "", "")
    trusting = network._replace(authorities=authority.cert_pem.bytes().decode())

    assert ServerRegistry("https://registry.test", trusting).entry(NAME).server.name == NAME
    assert registry.tunnels == [("registry.test:443", "Basic bWU6cHc=")]
    for url, settings in ("https://registry.test", network), ("https://other.test", trusting):
        with pytest.raises(DraftError, match="CERTIFICATE_VERIFY_FAILED"):
            ServerRegistry(url, settings).entry(NAME)


def test_search_lists_both_kinds_and_keeps_the_registrys_text_inert(home, registry):
    forged = "Fine\x1b]0;x\x07\nforged    preset"
    registry.publish(server("com.example/git", description=forged, packages=[package()]))
    registry.publish(server("com.example/git-box", packages=[package("oci")]))
    registry.publish(server("com.example/git-old", remotes=[remote()]), status="deprecated")

    said = home.run("search", "git")

    rows = {line.split()[0]: line for line in said.splitlines()}
    assert "preset" in rows["github"] and "does not vet code" in said
    assert "oci (unsupported)" in rows["com.example/git-box"]
    assert "(deprecated)" in rows["com.example/git-old"]
    assert "forged" not in rows and "\x1b" not in said and "\x07" not in said
    assert json.loads(home.run("search", "git", "--json"))["registry"][0]["description"] == forged
    assert home.run("search", "a&limit=0") == 'No server matches "a&limit=0".\n'


def test_search_shows_presets_when_the_registry_is_unreachable(home):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        said = home.run("search", "postgres", "--registry", url)

    assert "preset" in said and f"Warning: the registry at {url} cannot be reached" in said


@pytest.mark.parametrize("start", [f"{NAME}@", "http://127.0.0.1/"])
def test_a_name_or_url_that_is_not_utf8_is_refused(home, registry, start):
    said = home.run("add", start + "\udcff", status=1)
    assert "added: " in said and "Traceback" not in said
