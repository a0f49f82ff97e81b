"""Every host's way of writing one server comes to the same launch."""

import pytest

from mcpd.manage.clients import entries, scopes
from mcpd.manage.clients.expansion import UserContext
from mcpd.manage.clients.mentions import Mentions
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import Launch
from tests.support.client_files import write

LAUNCH = Launch(("npx", "-y", "server"), {"TOKEN": "t0k", "PORT": "80"})


def standard(token, **more):
    return {"command": "npx", "args": ["-y", "server"], "env": {"TOKEN": token, "PORT": 80}} | more


def launch_in(found, user):
    [(scope, _, entry)] = entries.unmanaged(found)
    context = UserContext(user, {"T": "t0k", "TOKEN": "t0k"}, {"id": "t0k"}.get)
    return entries.launch_of(entry, scope, context)


@pytest.mark.parametrize(
    "name, content",
    [
        (".claude.json", {"mcpServers": {"s": standard("${T}")}}),
        (".claude.json", {"projects": {"/p": {"mcpServers": {"s": standard("${U:-t0k}")}}}}),
        (".config/Claude/claude_desktop_config.json", {"mcpServers": {"s": standard("t0k")}}),
        (".cursor/mcp.json", {"mcpServers": {"s": standard("${env:T}")}}),
        (".cursor/mcp.json", {"s": standard("t0k", command="npx -y 'server'", args=None)}),
        (".config/Code/User/mcp.json", {"servers": {"s": standard("${input:id}")}}),
        (
            ".config/Code/User/profiles/1/mcp.json",
            {"servers": {"s": standard(None, envFile="${userHome}/.env")}},
        ),
        (".copilot/mcp-config.json", {"mcpServers": {"s": standard("${T}")}}),
        (".gemini/settings.json", {"mcpServers": {"s": standard("$T")}}),
        (".codeium/windsurf/mcp_config.json", {"mcpServers": {"s": standard("${file:~/token}")}}),
        (".config/zed/settings.json", {"context_servers": {"s": standard("t0k")}}),
        (
            ".config/zed/settings.json",
            {"context_servers": {"s": {"command": standard("t0k", path="npx")}}},
        ),
        (
            ".config/opencode/opencode.jsonc",
            {
                "mcp": {
                    "s": {
                        "command": LAUNCH.command,
                        "environment": {"TOKEN": "{env:T}", "PORT": 80},
                    }
                }
            },
        ),
        (
            ".codex/config.toml",
            '[mcp_servers.s]\ncommand = "npx"\nargs = ["-y", "server"]\n'
            'env_vars = ["TOKEN"]\nenv = { PORT = 80 }',
        ),
    ],
)
def test_each_clients_file_is_found_and_read_in_its_own_format(tmp_path, name, content):
    write(tmp_path, "token", "t0k\n")
    write(tmp_path, ".env", "export TOKEN='t0k'\n")
    file = write(tmp_path, name, content)

    assert launch_in(scopes.discover(tmp_path, None), tmp_path) == LAUNCH
    assert launch_in(scopes.named([file], tmp_path), tmp_path) == LAUNCH


@pytest.mark.parametrize(
    "entry, cause",
    [
        (standard("${env:UNSET}"), r"\$\{env:UNSET\} has no value"),
        ({"args": ["serve"]}, "no command"),
        ({"command": "cd x && serve"}, "shell script"),
        (standard(["t"]), '"TOKEN" holds something other than text'),
    ],
)
def test_an_entry_that_cannot_move_says_why(tmp_path, entry, cause):
    write(tmp_path, ".cursor/mcp.json", {"mcpServers": {"s": entry}})
    with pytest.raises(DraftError, match=cause):
        launch_in(scopes.discover(tmp_path, None), tmp_path)


@pytest.mark.parametrize(
    "name, content, is_named",
    [
        (".claude/settings.json", {"permissions": {"deny": ["mcp__my_git__git_reset"]}}, True),
        ("p/.claude/settings.local.json", {"hooks": [{"matcher": "mcp__(a|my.git)__.*"}]}, True),
        ("p/.mcp.json", {"mcpServers": {"my.git": {"command": "other"}}}, True),
        (".claude/settings.json", "{ broken", True),
        (".claude/settings.json", {"env": {}, "permissions": {"deny": ["mcp__my_git"]}}, True),
        (".claude/settings.json", {"permissions": {"deny": ["mcp__my*"]}}, True),
        (".claude/agents/a.md", "---\ndisallowedTools: Bash, mcp__my_git__git_reset\n---", True),
        (".claude/settings.json", {"skillUsage": {"my.git": 1}, "env": {"A": "my.git"}}, False),
        (".claude/settings.json", {"permissions": {"allow": ["Bash(my.git:*)", "mcp__my"]}}, False),
    ],
)
def test_a_server_that_a_rule_or_another_scope_names_is_noticed(tmp_path, name, content, is_named):
    own = {"mcpServers": {"my.git": standard("t")}, "projects": {str(tmp_path / "p"): {}}}
    write(tmp_path, ".claude.json", own)
    rules = write(tmp_path, name, content)
    [scope] = scopes.discover(tmp_path, None).scopes

    assert Mentions(scope, tmp_path, None).file_naming("my.git") == (rules if is_named else None)


def test_a_rule_counts_for_a_server_whose_name_is_like_a_record_of_use(tmp_path):
    settings = {"mcp": {"history": standard("t")}, "tools": {"history_delete": False}}
    file = write(tmp_path, ".config/opencode/opencode.json", settings)
    [scope] = scopes.discover(tmp_path, None).scopes

    assert Mentions(scope, tmp_path, None).file_naming("history") == file


def test_the_rules_of_every_client_that_links_to_a_file_count(tmp_path):
    file = write(tmp_path, ".claude.json", {"mcpServers": {"git": standard("t")}})
    rules = write(tmp_path, ".cursor/cli-config.json", {"deny": ["Mcp(git:git_reset)"]})
    (tmp_path / ".cursor/mcp.json").symlink_to(file)
    [scope] = scopes.discover(tmp_path, None).scopes

    assert Mentions(scope, tmp_path, None).file_naming("git") == rules
