"""`mcpd import` from end to end, with servers that are installed already."""

import json
import os
import subprocess
import tomllib

from mcpd.config.editing.config_file import ConfigFile
from tests.support import PYTHON, text_of
from tests.support.client_files import (
    TIME,
    TOKEN,
    client_file,
    node,
    puppet,
    servers_in,
)


def tools_of(client):
    return set(client.names())


def load_snapshot(home):
    files = [*home.user.rglob("*"), *home.mcpd.glob("units/*"), *home.mcpd.glob("mcpd.toml")]
    files += home.mcpd.glob("state/imports.json")
    return {file: file.read_bytes() for file in files if file.is_file()}


def test_three_clients_move_in_keep_their_own_tools_and_move_out_again(home, started):
    graph = {"type": "entity", "name": "Ada", "entityType": "person", "observations": []}
    stored = home.file("user/graph.jsonl", json.dumps(graph))
    memory = node("memory", env={"MEMORY_FILE_PATH": str(stored), "SYNC_TOKEN": TOKEN})
    docker = {"command": "docker", "args": ["run", "-i", "mcp/postgres"]}
    off = node("everything", disabled=True)
    claude = client_file(home, "user/.claude.json", time=TIME, memory=memory, db=docker, off=off)
    gemini = client_file(
        home, "user/.gemini/settings.json", clock=TIME | {"includeTools": ["convert_time"]}
    )
    codex = home.file(
        "user/.codex/config.toml",
        f'# Mine\nmodel = "m"\n\n[mcp_servers.time]\ncommand = "{TIME["command"]}"\n'
        'disabled_tools = ["convert_time"]\n',
    )
    before = {file: file.read_bytes() for file in (claude, gemini, codex)}

    said = home.run("import", "--yes")

    assert sorted(file.stem for file in home.mcpd.glob("units/*")) == ["memory", "time"]
    assert "docker runs it where mcpd cannot confine it; `mcpd add postgres`" in said
    assert "it is disabled" in said
    assert servers_in(claude) | {"mcpd": None} == {"db": docker, "off": off, "mcpd": None}
    assert tools_of(started(servers_in(gemini)["mcpd"])) == {"time__convert_time"}
    assert tools_of(started(servers_in(codex)["mcpd"])) == {"time__get_current_time"}
    assert "Ada" in text_of(started(servers_in(claude)["mcpd"]).call("memory__read_graph"))
    holders = {
        file.parent.name for file, data in load_snapshot(home).items() if TOKEN.encode() in data
    }
    assert not holders
    assert [each["name"] for each in home.status()["outside"]] == ["db"]

    imported = load_snapshot(home)
    assert "Nothing to import" in home.run("import", "--yes")
    assert load_snapshot(home) == imported

    home.run("eject", "memory")
    assert servers_in(claude)["memory"] == memory
    assert not any("memory" in name for name in tools_of(started(servers_in(claude)["mcpd"])))

    codex.write_text(codex.read_text().replace('"m"', '"newer"'))
    home.run("import", "--undo")
    assert [claude.read_bytes(), gemini.read_bytes()] == [before[claude], before[gemini]]
    assert ConfigFile(codex).data == tomllib.loads(before[codex].decode()) | {"model": "newer"}
    assert not ConfigFile(home.mcpd / "mcpd.toml").table(["profiles"])


def test_an_unknown_servers_entry_waits_for_its_network_grant(home, started):
    broken = {"command": PYTHON, "args": ["-c", "exit('no config')"], "env": {"KEY": TOKEN}}
    cursor = client_file(
        home, "user/.cursor/mcp.json", p=puppet(home, env={"KEY": TOKEN}), b=broken
    )
    claude = client_file(home, "user/.claude.json", p=puppet(home, "another"))
    before = cursor.read_bytes()

    said = home.run("import", "--yes")
    assert "--network p-cursor=none" in said and "no config" in said
    assert cursor.read_bytes() == before
    assert sorted(file.stem for file in home.mcpd.glob("units/*")) == ["p", "p-cursor"]
    assert [each["unit"] for each in json.loads(home.run("secret", "list", "--json"))] == [
        "p-cursor"
    ]

    home.run("allow", "p", "--host", "localhost:9")
    home.run("import", "--yes", "--keep-names", "--network", "p-cursor=none")
    assert servers_in(cursor)["b"] == broken and "env" not in servers_in(cursor)["p"]
    assert servers_in(claude)["p"]["args"][-1] == "p"
    client = started(servers_in(cursor)["p"])
    assert client.value("evaluate", code="os.environ['KEY'][::-1]") == {"value": TOKEN[::-1]}


def test_a_projects_file_keeps_ruled_names_and_warns_that_it_is_checked_in(home, started):
    project = home.folder("user/project")
    home.file("user/project/a.txt", "in the project")
    file = client_file(home, "user/project/.mcp.json", files=node("filesystem", "."), time=TIME)
    home.file("user/.claude/settings.json", '{"permissions": {"deny": ["mcp__files__write_file"]}}')
    for words in ["init", "--quiet"], ["add", ".mcp.json"]:
        subprocess.run(["git", *words], cwd=project, check=True)
    before = file.read_bytes()

    assert "is checked in" in home.run("import", cwd=project, stdin="n\nn\n")
    assert file.read_bytes() == before and not list(home.mcpd.glob("units/*"))

    home.run("import", cwd=project, stdin="y\ny\n")
    assert list(servers_in(file)) == ["files", "mcpd-project"]
    read = started(servers_in(file)["files"]).call("read_text_file", path=f"{project}/a.txt")
    assert text_of(read) == "in the project"


def test_the_plan_warns_of_switches_that_no_file_shows(home):
    client_file(home, "user/.cursor/mcp.json", time=TIME)

    assert "turned off inside cursor" in home.run("import", "--dry-run")
    assert "turned off" not in home.run("import", "--dry-run", "--keep-names")


def test_servers_of_the_home_folder_as_a_project_move_too(home, started):
    local = {"projects": {str(home.user): {"mcpServers": {"time": TIME}}}}
    file = home.file("user/.claude.json", json.dumps(local))

    home.run("import", "--yes")

    entry = ConfigFile(file).table(("projects", str(home.user), "mcpServers", "mcpd-local"))
    assert "time__convert_time" in tools_of(started(entry))


def test_a_token_that_stays_in_a_comment_is_pointed_out(home):
    text = f'{{"mcpServers": {{\n// "OLD": "{TOKEN}"\n"time": {json.dumps(TIME)}}}}}'
    home.file("user/.gemini/settings.json", text)

    said = home.run("import", "--yes")
    assert "still seems to hold a token, on line 2." in said and TOKEN not in said


def test_a_name_that_has_gone_to_another_server_is_not_taken_for_the_earlier_one(home, started):
    file = client_file(home, "user/.claude.json", time=TIME)
    home.run("import", "--yes")
    home.run("import", "--undo")
    other = home.unit("time", command=[PYTHON, home.script, "{}"])
    before = other.read_bytes()

    home.run("import", "--yes")

    assert other.read_bytes() == before
    assert tools_of(started(servers_in(file)["mcpd"])) == {
        "time-claude-code__convert_time",
        "time-claude-code__get_current_time",
    }


def test_undo_says_which_entries_it_did_not_put_back(home):
    deleted = client_file(home, "user/.claude.json", time=TIME)
    rewritten = client_file(home, "user/.gemini/settings.json", time=TIME)
    home.run("import", "--yes")
    deleted.unlink()
    client_file(
        home, "user/.gemini/settings.json", **servers_in(rewritten), time={"command": "new"}
    )

    said = home.run("import", "--undo")

    assert said.count("has since been changed or deleted") == 2 and "Put" not in said
    assert not deleted.exists() and servers_in(rewritten) == {"time": {"command": "new"}}
    assert "Nothing to undo" in home.run("import", "--undo")


def test_undoing_names_an_entry_that_stays_for_an_added_unit(home):
    file = client_file(home, "user/.cursor/mcp.json", time=TIME)
    home.run("import", "--yes")
    home.run("add", "p", "--profile", "cursor", "--yes", "--", PYTHON, home.script, "{}")

    assert f'"mcpd" stays in {file}' in home.run("import", "--undo")
    assert servers_in(file).keys() == {"time", "mcpd"}


def test_removing_a_unit_leaves_its_clients_their_other_servers(home, started):
    file = client_file(home, "user/.claude.json", time=TIME, memory=node("memory"))
    home.run("import", "--yes")

    assert "mcpd eject memory" in home.run("remove", "memory")
    assert "time__convert_time" in tools_of(started(servers_in(file)["mcpd"]))


def test_uninstall_offers_the_way_back(home):
    file = client_file(home, "user/.claude.json", time=TIME)
    home.run("import", "--yes")
    assert "mcpd import --undo" in home.run("uninstall")

    keyboard, terminal = os.openpty()
    os.write(keyboard, b"y\n")
    with home.spawn("uninstall", stdin=terminal) as command:
        command.communicate()
    assert servers_in(file) == {"time": TIME}
