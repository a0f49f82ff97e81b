"""Presets as files, and what happens to the servers that they replace. Nothing is installed."""

import json
import tomllib

import pytest

from mcpd.config.load import load_unit
from mcpd.manage.drafting import adding
from mcpd.manage.drafting.presets import all_presets
from mcpd.manage.interaction import Questions
from mcpd.packages.archived import ARCHIVED, archived_server
from tests.manage.drafting.mocks import origin_at
from tests.support import PYTHON

POSTGRES = "@modelcontextprotocol/server-postgres"
URL = "postgresql://me:pw@db.example.org/shop"
NO_OPTIONS = adding.AddOptions((), (), (), {}, dev=False)


def drafted(folder, *command, **env):
    origin = origin_at(folder, folder)
    draft = adding.from_command(command, NO_OPTIONS._replace(env=env), origin, Questions())
    return tomllib.loads(draft.text)


@pytest.mark.parametrize("name", all_presets())
def test_no_preset_is_archived_or_has_a_secret_in_its_command(name):
    command = tomllib.loads(all_presets()[name].text).get("command", ())
    assert archived_server(command) is None
    assert "${secret:" not in " ".join(command)


@pytest.mark.parametrize("server", ARCHIVED, ids=lambda server: server.preset)
def test_an_archived_server_keeps_its_command_and_gets_its_grants(server, tmp_path):
    arguments = [URL] if server.preset == "postgres" else []
    unit = drafted(tmp_path, "npx", "-y", server.package, *arguments)

    assert unit["command"][:3] == ["npx", "-y", server.package] and "url" not in unit
    assert unit["network"]["allow"]
    assert "read-only" not in unit["description"].lower()
    assert server.preset in all_presets()


def test_a_dbhub_of_the_users_own_is_not_called_read_only(tmp_path):
    assert "description" not in drafted(tmp_path, "npx", "@bytebase/dbhub", "--dsn", URL)


@pytest.mark.parametrize(
    "command, is_archived",
    [
        (["pnpm", "dlx", f"{POSTGRES}@0.6.2"], True),
        (["/usr/local/bin/mcp-server-postgres"], True),
        (["node", f"/opt/node_modules/{POSTGRES}/dist/index.js"], True),
        (["npx", f"{POSTGRES}-fork"], False),
        (["uvx", "mcp-server-postgres"], False),
        (["npx", "--unknown-option", "server"], False),
    ],
)
def test_an_archived_server_is_known_however_it_is_started(command, is_archived):
    assert bool(archived_server(command)) == is_archived


def test_status_and_check_give_the_commands_that_move_a_unit(home):
    program = home.file("servers/mcp-server-postgres", "#!/bin/sh\n")
    program.chmod(0o755)
    home.unit("shop", command=[program])
    move = "mcpd remove shop && mcpd add shop --from postgres"

    for words in ["status", "--check"], ["status", "shop"], ["check"]:
        said = " ".join(home.run(*words).split())
        assert move in said and "can change the database" in said
    assert [each["unit"] for each in json.loads(home.run("check", "--json"))["warnings"]] == [
        "shop"
    ]


def test_githubs_own_program_takes_the_hosted_servers_place(tmp_path, monkeypatch):
    (tmp_path / "github-mcp-server").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    options = NO_OPTIONS._replace(env={"GITHUB_PERSONAL_ACCESS_TOKEN": "token"})
    draft = adding.from_preset("github", options, origin_at(tmp_path, tmp_path), Questions())
    (tmp_path / "github.toml").write_text(draft.text)

    unit, _ = load_unit(tmp_path / "github.toml")
    assert unit.command == (f"{tmp_path}/github-mcp-server", "stdio") and unit.url is None
    assert "raw.githubusercontent.com:443" in unit.secrets["GITHUB_PERSONAL_ACCESS_TOKEN"].hosts


def test_an_import_keeps_an_archived_server_and_says_how_to_move(home):
    script = (home.root / "servers/puppet.py").read_text()
    program = home.file("servers/mcp-server-github", f"#!{PYTHON}\n{script}")
    program.chmod(0o755)
    entry = {"command": str(program), "args": ["{}"], "env": {"GITHUB_PERSONAL_ACCESS_TOKEN": "t"}}
    home.file("user/.claude.json", json.dumps({"mcpServers": {"hub": entry}}))

    assert "mcpd remove hub && mcpd add hub --from github" in home.run("import", "--yes")
    unit, _ = load_unit(home.mcpd / "units/hub.toml")
    assert unit.command[0] == str(program)
    assert unit.secrets["GITHUB_PERSONAL_ACCESS_TOKEN"].hosts == ("api.github.com:443",)
