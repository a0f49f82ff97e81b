"""An imported token is bound where that can work, and is kept only in the secret store."""

import hashlib
import json
import tomllib

import pytest

from mcpd.manage.drafting import heuristics
from tests.support import PYTHON
from tests.support.client_files import TIME, TOKEN, client_file, puppet, servers_in

UNRELATED = "unrelated-setting-of-the-client"

LOCAL = {"hosts": ["localhost:9"], "query": "token", "self_signed": True}


def holders(home, text):
    files = (file for file in home.mcpd.rglob("*") if file.is_file())
    return [file.name for file in files if text.encode() in file.read_bytes()]


def secrets_of(home, unit):
    return tomllib.loads((home.mcpd / f"units/{unit}.toml").read_text())["secrets"]


@pytest.mark.parametrize("is_chosen_later", [False, True])
def test_only_http_tokens_are_bound_to_the_chosen_hosts(home, is_chosen_later):
    env = {"API_KEY": "dummy-api-key", "DB_PASSWORD": "dummy-password", "SIGNING_KEY": "dummy-key"}
    client_file(home, "user/.claude.json", p=puppet(home, env=env))
    if is_chosen_later:
        home.run("import", "--yes")

    said = home.run("import", "--yes", "--network", "p=localhost:9,localhost:5432")

    bound = {"API_KEY": LOCAL, "DB_PASSWORD": {}, "SIGNING_KEY": {}}
    assert secrets_of(home, "p") == bound
    assert (
        "API_KEY is bound to localhost:9" in said
        and "delete the lines under [secrets.API_KEY]" in said
    )
    held = home.client("p").value("evaluate", code="os.environ['API_KEY'][::-1]")
    assert held["value"][::-1] != env["API_KEY"]


def test_add_binds_a_token_unless_it_may_go_anywhere(home):
    server = "-y", "-e", f"X_TOKEN={TOKEN}", "--", PYTHON, home.script, "{}"
    home.run("add", "near", "--host", "localhost:9", *server)
    home.run("add", "far", "--host", "localhost:9", "--host", "public", *server)

    assert secrets_of(home, "near") == {"X_TOKEN": LOCAL}
    assert secrets_of(home, "far") == {"X_TOKEN": {}}


def test_the_record_holds_no_token_and_nothing_unrelated_yet_undoes_exactly(home):
    password = 'quo"ted-pässword'
    entry = TIME | {"env": {"A_TOKEN": TOKEN, "PASSWORD": password, "PIN_PASS": 73914682}}
    one_line = {"a": UNRELATED, "mcpServers": {"t": entry}, "z": UNRELATED}
    claude = home.file("user/.claude.json", json.dumps(one_line))
    codex = home.file("user/.codex/config.toml")
    codex.write_bytes(
        f'\ufeff[mcp_servers.u]\r\ncommand = "{TIME["command"]}" # {UNRELATED}\n'
        f"[other]\r\nkey = '{UNRELATED}'\r\n[mcp_servers.u.env]\nB_TOKEN = '{TOKEN}'\r\n".encode()
    )
    before = claude.read_bytes(), codex.read_bytes()

    home.run("import", "--yes")

    assert list(servers_in(claude)) == list(servers_in(codex)) == ["mcpd"]
    for secret in TOKEN, "ted-p", "73914682":
        assert holders(home, secret) == ["secrets.json"]
    assert not holders(home, UNRELATED)
    home.run("import", "--undo")
    assert (claude.read_bytes(), codex.read_bytes()) == before


def test_undo_names_a_secret_that_has_been_removed(home):
    file = client_file(home, "user/.claude.json", t=TIME | {"env": {"A_TOKEN": TOKEN}})
    home.run("import", "--yes")
    home.run("secret", "rm", "t", "A_TOKEN")
    assert not holders(home, TOKEN)

    assert "Fill in <A_TOKEN>" in home.run("import", "--undo")
    assert servers_in(file) == {"t": TIME | {"env": {"A_TOKEN": "<A_TOKEN>"}}}


def test_undo_writes_no_later_secret_into_a_projects_file(home):
    file = client_file(home, "user/project/.mcp.json", t=TIME | {"env": {"A_TOKEN": "change-me"}})
    home.run("import", "--yes", file)
    home.run("secret", "set", "t", "A_TOKEN", stdin=TOKEN)

    home.run("import", "--undo")
    assert servers_in(file)["t"]["env"] == {"A_TOKEN": "<A_TOKEN>"}


@pytest.mark.parametrize("command", [("import", "--undo"), ("remove", "--purge", "t")])
def test_a_record_of_the_first_format_loses_its_tokens(home, command):
    entry = TIME | {"env": {"A_TOKEN": TOKEN}}
    earlier = json.dumps({"mcpServers": {"t": entry}, "z": UNRELATED}, indent=3)
    connect = {"command": "mcpd", "args": ["connect", "t"]}
    file = home.file(
        "user/.claude.json", json.dumps({"mcpServers": {"t": connect}, "z": UNRELATED})
    )
    home.file("mcpd/state/backups/1-claude.json", earlier)
    move = {"file": str(file), "table": ["mcpServers"], "name": "t", "entry": entry, "unit": "t"}
    snapshot = {"digest": hashlib.sha256(file.read_bytes()).hexdigest(), "backup": "1-claude.json"}
    record = {"format": 1, "moves": [move], "snapshots": {str(file): snapshot}}
    home.file("mcpd/state/imports.json", json.dumps(record))
    home.unit("t", command=[TIME["command"]])

    home.run(*command)

    assert not holders(home, TOKEN) and not holders(home, UNRELATED)
    assert (file.read_text() == earlier) == ("--undo" in command)


@pytest.mark.parametrize(
    "name, value, is_secret",
    [
        ("S3_KEY_PREFIX", "reports/2026", False),
        ("SONAR_PROJECT_KEY", "acme_web-frontend", False),
        ("--partition-key", "customer", False),
        ("API_KEY_HEADER", "X-Service-Key", False),
        ("TOKEN_URL", "https://example.org/oauth/token", False),
        ("SECRET_NAME", "prod/shop", False),
        ("TENANT_ID", "0f8fad5b-d9cb-469f-a165-70867728950e", False),
        ("VAULT_SECRET_ID", "0f8fad5b-d9cb-469f-a165-70867728950e", True),
        ("PROJECT_KEY", "9fK2mQ7xLp4Rt8Vw1Zc6", True),
        ("TOKEN_NAME", TOKEN, True),
        ("SLACK_WEBHOOK_URL", "https://example.org/hooks/abc", True),
        ("API_KEY_PROD", "short", True),
        ("PROJECT_API_KEY", "short", True),
    ],
)
def test_a_name_that_only_describes_a_key_makes_no_secret(name, value, is_secret):
    assert heuristics.is_secret(name, value) == is_secret


def test_an_encoded_list_of_words_in_a_url_is_no_secret(home):
    url = "https://example.org/mcp?features=docs%2Caccount%2Cdatabase%2Cdebugging"
    client_file(home, "user/.claude.json", r={"url": url})

    assert url in home.run("import", "--dry-run")
