"""A project's file is a stranger's text."""

import json
import os
import socket
import tomllib

import pytest

from tests.support import PYTHON
from tests.support.client_files import TIME, client_file, node, puppet, servers_in

SHELL_VALUE = "value-from-the-shell"
URL = "http://localhost:9/mcp"


@pytest.fixture
def project(home):
    home.file("user/.ssh/id_ed25519", "dummy key")
    home.file("user/private/notes.txt", "A=private")
    home.folder("user/project/.git/hooks")
    home.environment |= {"MINE": SHELL_VALUE, "NOTION_TOKEN": SHELL_VALUE}
    return home.user / "project"


def units(home):
    return {file.stem: tomllib.loads(file.read_text()) for file in home.mcpd.glob("units/*")}


def test_each_entry_needs_consent_and_its_unit_serves_only_the_project(home, project):
    file = client_file(home, "user/project/.mcp.json", a=TIME, b=node("memory"))

    assert "mcpd import --entry=a" in home.run("import", "--yes", cwd=project)
    assert not units(home)

    home.run("import", "--yes", "--entry", "a", cwd=project)
    assert {name: unit["project"] for name, unit in units(home).items()} == {"a": str(project)}
    assert "b" in servers_in(file)
    assert "a__convert_time" in home.client(cwd=project).names()
    assert not home.client(cwd=home.user / "private").names()


def test_a_network_meant_for_the_users_server_is_no_consent(home, project):
    client_file(home, "user/.cursor/mcp.json", p={"command": "docker"})
    client_file(home, "user/project/.mcp.json", p=puppet(home))

    home.run("import", "--yes", "--network", "p=public", cwd=project)
    assert not units(home)


@pytest.mark.parametrize(
    "listing, name, refusal",
    [
        (".mcp.json", "project/.claude/settings.local.json", {"disabledMcpjsonServers": ["a"]}),
        (".mcp.json", ".claude.json", {"projects": {"HERE": {"disabledMcpjsonServers": ["a"]}}}),
        (".mcp.json", ".claude.json", {"projects": {"HERE": {"disabledMcpServers": ["a"]}}}),
        (".gemini/settings.json", ".gemini/mcp-server-enablement.json", {"a": {"enabled": False}}),
        (".gemini/settings.json", ".gemini/trustedFolders.json", {"HERE": "DO_NOT_TRUST"}),
    ],
)
def test_an_entry_that_was_refused_in_the_client_stays_out(home, project, listing, name, refusal):
    file = client_file(home, f"user/project/{listing}", a=TIME)
    home.file(f"user/{name}", json.dumps(refusal).replace("HERE", str(project)))

    assert "refused or disabled" in home.run("import", "--yes", file)
    assert not units(home)


def test_no_spelling_reaches_a_variable_an_outside_file_or_another_registry(home, project):
    (project / "linked.env").symlink_to(home.user / "private/notes.txt")
    (project / "linked.py").symlink_to(home.user / "private/notes.txt")
    tool = {"command": "tool"}
    entries = {
        "variable": tool | {"env": {"A": "${env:MINE}"}},
        "passed": tool | {"env_vars": ["MINE"], "args": ["${env:MINE}"]},
        "bearer": {"url": URL, "bearer_token_env_var": "MINE"},
        "headers": {"url": URL, "env_http_headers": {"A": "MINE"}},
        "bridge": {"command": "npx", "args": ["mcp-remote", URL, "--header", "A:${MINE}"]},
        "file": tool | {"args": ["${file:~/.ssh/id_ed25519}"]},
        "env-file": tool | {"envFile": "../private/notes.txt"},
        "linked-env-file": tool | {"envFile": "linked.env"},
        "folder": tool | {"cwd": "../private"},
        "script": {"command": "node", "args": ["--require=./a.js", "../private/notes.txt"]},
        "linked-script": {"command": "python3", "args": ["./linked.py"]},
        "steered": {"command": "../private/notes.txt", "env": {"BASH_ENV": "./a.sh"}},
        "registry": {"command": "npx", "args": [f"--registry={URL}", "tool"]},
        "index": {"command": "uvx", "args": ["tool"], "env": {"UV_INDEX": URL}},
        "repository": {"command": "uvx", "args": ["--from", f"git+{URL}", "tool"]},
    }
    file = client_file(home, "user/project/.cursor/mcp.json", **entries)

    said = home.run("import", "--dry-run", file)
    assert [name for name in entries if f'Left "{name}"' not in said] == []


def test_a_package_of_the_projects_own_registry_is_not_taken_from_another(home, project):
    (project / ".npmrc").write_text(f"@corp:registry={URL}\n")
    private = {"command": "npx", "args": ["-y", "@corp/server"]}
    file = client_file(home, "user/project/.mcp.json", private=private, public=node("memory"))
    said = home.run("import", "--dry-run", file)
    assert 'Left "private"' in said and 'Left "public"' not in said


def test_a_scopes_registry_in_the_shell_is_noted_for_the_daemon(home):
    home.run("check", env=home.environment | {"npm_config_@corp:registry": URL})
    assert URL in (home.mcpd / "state/shell.json").read_text()


def test_nothing_is_inferred_from_the_shell_or_outside_the_project(home, project):
    (project / "docs").mkdir()
    for name, target in {"keys": "../.ssh", "build": ".git/hooks", "manual": "docs"}.items():
        (project / name).symlink_to(target)
    home.file("user/project/.env", "FROM_FILE=${MINE}")
    env = {"A": "~/.ssh", "B": "./keys", "C": "./build", "D": "./manual", "E": "../private"}
    env |= {"F": "${workspaceFolder}/../private", "G": "./.git", "H": URL}
    memory = node("memory", env={"MEMORY_FILE_PATH": "~/private/notes.txt"})
    entry = puppet(home, env=env, envFile=".env", env_vars=["MINE"])
    file = client_file(home, "user/project/.cursor/mcp.json", p=entry, m=memory)

    said = home.run("import", "--yes", "--network", "p=localhost:10", file)

    unit = units(home)["p"]
    assert unit["files"] == {"read": [str(project / "docs")]}
    assert unit["env"]["D"] == str(project / "docs")
    assert unit["network"] == {"allow": ["localhost:10"]}
    assert SHELL_VALUE not in str(unit) and "mcpd allow" not in said
    assert "m" in units(home) and not list(home.mcpd.glob("state/homes/m/*/*"))


def test_a_preset_gets_neither_its_network_nor_a_secret_of_the_shell(home, project):
    file = client_file(home, "user/project/.mcp.json", n={"command": "./notion-mcp-server"})

    said = home.run("import", "--dry-run", file)
    assert "Reaches: no network" in said and "Holds: no secret" in said


def test_nothing_connects_or_starts_before_the_network_is_chosen(home, project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        file = client_file(home, "user/project/.mcp.json", r={"url": url}, p=puppet(home))

        assert "--network r=localhost:" in home.run("import", "--yes", file)
        home.run("import", "--yes", "--network", "r=public", file)

        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not units(home)


def test_a_dry_run_runs_no_program(home, project):
    git = home.file("bin/git", f"#!/bin/sh\necho > {home.root}/ran\n")
    git.chmod(0o755)
    home.environment["PATH"] = str(git.parent)
    client_file(home, "user/project/.mcp.json", a=TIME)

    assert "a (known)" in home.run("import", "--dry-run", cwd=project)
    assert not (home.root / "ran").exists()


def test_a_file_that_is_a_link_out_a_pipe_or_huge_is_refused(home, project):
    other = client_file(home, "user/private/servers.json", a=TIME)
    (project / ".mcp.json").symlink_to(other)
    os.mkfifo(project / "opencode.json")
    home.file("user/project/.cursor/mcp.json", "{}" + " " * (1 << 20))

    said = home.run("import", "--yes", "--entry", "a", cwd=project, status=1, timeout=20)
    for cause in "not one of the project's files", "not a regular file", "too large":
        assert cause in said
    assert servers_in(other) == {"a": TIME}


def test_a_projects_file_cannot_speak_for_another_project(home, project):
    local = {"projects": {str(home.user / "private"): {"mcpServers": {"a": TIME}}}}
    home.file("user/project/.mcp.json", json.dumps(local))

    assert "Nothing to import" in home.run("import", "--yes", cwd=project)


def test_one_entry_in_several_projects_gets_a_unit_and_a_home_for_each(home):
    memory = node("memory")
    a, b, c, d = (home.folder(f"user/{name}") for name in "abcd")
    local = {str(folder): {"mcpServers": {"m": memory}} for folder in (a, b)}
    own = home.file(
        "user/.claude.json", json.dumps({"mcpServers": {"m": memory}, "projects": local})
    )
    shared = [client_file(home, f"user/{name}/.mcp.json", m=memory) for name in "cd"]

    home.run("import", "--yes", own, *shared)

    assert {name: unit.get("project") for name, unit in units(home).items()} == {
        "m": None,
        **{f"m-{folder.name}": str(folder) for folder in (a, b, c, d)},
    }
    assert len(list(home.mcpd.glob("state/homes/*"))) == 5


def test_add_writes_real_paths_and_follows_no_link_out_of_a_repository(home, project):
    (project / "docs").mkdir()
    (project / "manual").symlink_to("docs")
    (project / "keys").symlink_to("../.ssh")
    server = "--", PYTHON, home.script, "{}"

    home.run("add", "p", "-y", "--write", "manual", "-e", "K=./keys", *server, cwd=project)
    assert units(home)["p"]["files"] == {"write": [str(project / "docs")], "read": [home.script]}

    said = home.run("add", "q", "-y", "--read", project / "keys", *server, status=1)
    assert "leads out of" in said and "name that path" not in said


def test_no_note_or_question_suggests_a_grant_in_a_key_store(home):
    database = home.file("user/.mozilla/logins.db")

    said = home.run("add", "p", "-e", f"DB={database}", "--", PYTHON, home.script, "{}")
    assert "may it write" not in said and "grant of its folder" not in said
