"""These tests import three real clients' files, with real npx and uvx servers."""

import json
import subprocess

from tests.support import CACHE, text_of

TOKEN = "ghp_0123456789abcdefghijklmnopqrstuvwxyz"
SCOPE = "@modelcontextprotocol/server-"
TIME = ["uvx", "mcp-server-time"]


def entry(command, **keys):
    return {"command": command[0], "args": command[1:], **keys}


def ask(home, program, *words):
    """Return what a client's own command says, with no network."""
    offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    done = subprocess.run(
        [*offline, CACHE / "hosts/node_modules/.bin" / program, *words],
        env={"HOME": str(home.user), "PATH": home.environment["PATH"]},
        cwd=home.folder("user/project"),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout + done.stderr


def test_an_import_moves_real_servers_and_the_real_clients_accept_it(home):
    notes = home.file("user/notes/a.txt", "a note").parent
    files = ["npx", "-y", f"{SCOPE}filesystem", str(notes)]
    memory, github = (["npx", "-y", f"{SCOPE}{name}"] for name in ("memory", "github"))
    graph = {"type": "entity", "name": "Ada", "entityType": "person", "observations": []}
    home.file(f"user/.npm/_npx/1/node_modules/{SCOPE}memory/dist/memory.jsonl", json.dumps(graph))
    claude = {
        "files": entry(files),
        "github": entry(github, env={"GITHUB_PERSONAL_ACCESS_TOKEN": TOKEN}),
    }
    gemini = {"memory": entry(memory), "time": entry(TIME)}
    configs = [
        home.file("user/.claude.json", json.dumps({"mcpServers": claude})),
        home.file("user/.gemini/settings.json", json.dumps({"mcpServers": gemini})),
        home.file("user/.codex/config.toml", f'[mcp_servers.time]\ncommand = "{" ".join(TIME)}"\n'),
    ]
    trusted = {str(home.folder("user/project")): "TRUST_FOLDER"}
    home.file("user/.gemini/trustedFolders.json", json.dumps(trusted))

    home.run("import", "--yes", timeout=240)

    assert not any(TOKEN in file.read_text() for file in [*configs, *home.mcpd.glob("units/*")])
    assert home.status()["outside"] == []
    client = home.client("--profile", "claude-code")
    assert text_of(client.call("files__read_text_file", path=f"{notes}/a.txt")) == "a note"
    assert "github__create_issue" in client.names()
    assert "Ada" in text_of(home.client("--profile", "gemini").call("memory__read_graph"))
    time = home.client("--profile", "codex").call("time__get_current_time", timezone="Asia/Tokyo")
    assert "+09:00" in text_of(time)

    for program in "claude", "gemini":
        [line] = [
            each for each in ask(home, program, "mcp", "list").splitlines() if "mcpd:" in each
        ]
        assert line.endswith(" Connected"), line
    [listed] = json.loads(ask(home, "codex", "mcp", "list", "--json").partition("\n]")[0] + "]")
    assert listed["name"] == "mcpd" and listed["enabled"]
    assert listed["transport"]["command"] == home.program
