"""Every host's way of writing one remote server comes to the same unit, and goes back."""

import json
import tomllib

import pytest

from mcpd.base.paths import Paths
from mcpd.config.editing.config_file import ConfigFile
from mcpd.manage.clients import record, replacing, restoring, scopes
from mcpd.manage.clients.expansion import UserContext
from mcpd.manage.clients.planning import Planner
from mcpd.manage.interaction import Questions
from mcpd.secrets.store import SecretStore
from tests.support.client_files import write

URL = "https://example.org/mcp"
TOKEN = "t0ken-of-the-users"
CURSOR = ".cursor/mcp.json"
DESKTOP = ".config/Claude/claude_desktop_config.json"


def bearer(token, key="url", **more):
    return {key: URL, "headers": {"Authorization": f"Bearer {token}"}} | more


def bridge(*arguments, **env):
    return {"command": "npx", "args": ["-y", "mcp-remote@latest", URL, *arguments], "env": env}


def servers(entry, key="mcpServers"):
    return json.dumps({key: {"s": entry}, "other": 1}, indent=2)


def codex(lines):
    return f'# Mine\n[mcp_servers.s]\nurl = "{URL}"\n{lines}\n\n[other]\na = 1\n'


FORMATS = [
    (".claude.json", servers(bearer("${T}", type="http"))),
    (".claude.json", servers(bearer(TOKEN, type="sse"))),
    (DESKTOP, servers(bridge("--header", "Authorization:${A}", A=f"Bearer {TOKEN}"))),
    (DESKTOP, servers({"command": "mcp-remote", "args": ["--header", "Authorization: ${B}", URL]})),
    (CURSOR, servers(bearer("${env:T}"))),
    (CURSOR, servers(bridge("--header", "Authorization: Bearer ${env:T}", "--transport", "x"))),
    (".config/Code/User/mcp.json", servers(bearer("${input:id}", type="http"), "servers")),
    (".copilot/mcp-config.json", servers(bearer("${T}", type="http"))),
    (".gemini/settings.json", servers(bearer("$T", "httpUrl", oauth={"clientId": "i"}))),
    (".codeium/windsurf/mcp_config.json", servers(bearer("${env:T}", "serverUrl"))),
    (".config/zed/settings.json", servers(bearer(TOKEN), "context_servers")),
    (".config/opencode/opencode.json", servers(bearer("{env:T}", type="remote"), "mcp")),
    (".codex/config.toml", codex('bearer_token_env_var = "T"')),
    (".codex/config.toml", codex('env_http_headers = { Authorization = "B" }')),
    (".codex/config.toml", codex(f'[mcp_servers.s.http_headers]\nAuthorization="Bearer {TOKEN}"')),
]


@pytest.fixture
def paths(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home.user))
    return Paths.find(str(home.mcpd))


def plan_for(paths, keep_names=False):
    environment = {"T": TOKEN, "B": f"Bearer {TOKEN}", "MY_PAT": "1234", "REGION": "eu"}
    context = UserContext(paths.user, environment, {"id": TOKEN}.get)
    planner = Planner(paths, record.ImportRecord(), context, Questions(), None)
    return planner.plan(scopes.discover(paths.user, None), keep_names=keep_names)


def draft_for(paths, entry):
    write(paths.user, CURSOR, servers(entry))
    [server] = plan_for(paths).servers.values()
    return server.draft


@pytest.mark.parametrize("keep_names", [False, True])
@pytest.mark.parametrize("name, text", FORMATS, ids=[name for name, _ in FORMATS])
def test_a_remote_entry_moves_in_and_comes_back_byte_for_byte(paths, name, text, keep_names):
    file, done = write(paths.user, name, text), record.ImportRecord()

    [server] = plan_for(paths, keep_names).servers.values()
    assert tomllib.loads(server.draft.text) == {
        "url": URL,
        "headers": {"Authorization": "Bearer ${secret:AUTHORIZATION}"},
        "secrets": {"AUTHORIZATION": {}},
    }
    assert server.draft.secrets == {"AUTHORIZATION": TOKEN} and not server.undecided

    write(paths.units, "s.toml", server.draft.text)
    SecretStore(paths).set("s", "AUTHORIZATION", TOKEN)
    replacing.replace_entries(paths, done, file, [("s", *server.entries)])
    [entry] = ConfigFile(file).table(server.entries[0].scope.path).values()
    assert entry.keys() <= {"type", "command", "args"} and "'connect'" in str(entry)
    is_opencode = "opencode" in name
    assert entry.get("type", "stdio") == ("local" if is_opencode else "stdio")
    assert isinstance(entry["command"], list) == is_opencode

    restoring.restore_entries(paths, done, file, list(done.moves))
    assert file.read_text() == text


def test_one_server_in_every_client_is_one_unit(paths):
    for name, text in FORMATS:
        write(paths.user, name, text)

    [server] = plan_for(paths).servers.values()
    assert len(server.entries) == len(dict(FORMATS))


def test_tokens_leave_the_url_and_the_headers_and_the_rest_stays(paths):
    key = "0f8fad5b-d9cb-469f-a165-70867728950e"
    headers = {"X-Id": "${env:MY_PAT}", "X-Region": "${env:REGION}", "Accept": "text/plain"}
    url = f"https://example.org/{key}/mcp?apiKey=k%3D&tools=all"

    draft = draft_for(paths, {"url": url, "headers": headers | {"X-Api-Key": "short"}})

    unit = tomllib.loads(draft.text)
    assert (
        unit["url"] == "https://example.org/${secret:TOKEN}/mcp?apiKey=${secret:API_KEY}&tools=all"
    )
    assert unit["headers"] == {
        "X-Id": "${secret:X_ID}",
        "X-Region": "eu",
        "X-Api-Key": "${secret:X_API_KEY}",
    }
    assert draft.secrets == {"TOKEN": key, "API_KEY": "k=", "X_ID": "1234", "X_API_KEY": "short"}
    assert draft.notes == ["example.org gets the values of ${env:MY_PAT}, ${env:REGION}"]


@pytest.mark.parametrize(
    "entry",
    [
        {"url": URL, "auth": {"CLIENT_ID": "i", "CLIENT_SECRET": "s", "scopes": ["a", "b"]}},
        {"url": URL, "oauth": {"clientId": "i", "clientSecret": "s", "scope": "a b"}},
        bridge(
            *("--static-oauth-client-info", '{"client_id": "i", "client_secret": "s"}'),
            *("--static-oauth-client-metadata", '{"scope": "a b"}'),
        ),
    ],
)
def test_a_registered_client_carries_over(paths, entry):
    draft = draft_for(paths, entry)

    assert tomllib.loads(draft.text)["oauth"] == {
        "client_id": "i",
        "client_secret": "${secret:CLIENT_SECRET}",
        "scopes": ["a", "b"],
    }
    assert draft.secrets == {"CLIENT_SECRET": "s"}


def test_mcp_remotes_port_and_ignored_tools_carry_over(paths):
    draft = draft_for(paths, bridge("9696", "--ignore-tool", "delete*", "--debug"))

    assert tomllib.loads(draft.text) == {
        "url": URL,
        "oauth": {"port": 9696},
        "tools": {"deny": ["[dD][eE][lL][eE][tT][eE]*"]},
    }


@pytest.mark.parametrize(
    "entry, cause",
    [
        ({"url": URL, "disabled": True}, "disabled"),
        ({"url": "http://example.org/mcp"}, "plain http"),
        ({"url": "wss://example.org/mcp"}, "not an https URL"),
        ({"url": None}, "other than text"),
        ({"url": URL, "headersHelper": "get-token"}, "only its client can"),
        ({"url": URL, "headers": ["A: b"]}, '"headers" is not an object'),
        ({"url": URL, "headers": {"A": "b\nC: d"}}, "control character"),
        ({"url": URL, "headers": {"A": "${workspaceFolder}"}}, "project to project"),
        (bearer("${env:UNSET}"), "${env:UNSET} has no value"),
        (bridge("--header", "A: ${UNSET}"), "UNSET has no value"),
        (bridge("--resource", URL), "nothing like mcp-remote's --resource"),
        (bridge("--static-oauth-client-info", "[1"), "not a JSON object"),
        ({"url": "http://localhost:8931/mcp"}, "leads to mcpd already"),
    ],
)
def test_a_remote_entry_that_cannot_move_says_why(home, paths, entry, cause):
    home.settings(http={"listen": "127.0.0.1:8931"})
    write(paths.user, CURSOR, servers(entry))

    plan = plan_for(paths)
    assert not plan.servers and cause in plan.skipped[0].reason
