"""The nine hosts: where each keeps its servers, and how it spells them."""

import re
from typing import NamedTuple

# Each pattern finds a host's references. `variable` and `default` name an environment variable,
# `file` is read, `input` is asked for, and `special` is a word of the host's own.
_SHELL = r"\$\{(?P<variable>\w+)(:-(?P<default>[^}]*))?\}"
_GEMINI = r"\$(?P<brace>\{)?(?P<variable>[A-Za-z_]\w*)(?(brace)(:-(?P<default>[^}]*))?\})"
_EDITOR = (
    r"\$\{(env:(?P<variable>\w+)|input:(?P<input>[^}]+)|file:(?P<file>[^}]+)|(?P<special>[^}]+))\}"
)
_OPENCODE = r"\{(env:(?P<variable>\w+)|file:(?P<file>[^}]+))\}"
_NONE = r"(?!)"
# For a file that could be any host's.
_MIXED = (
    r"\$\{(input:(?P<input>[^}]+)|file:(?P<file>[^}]+)|(?P<special>workspaceFolder|userHome)"
    r"|(env:)?(?P<variable>\w+)(:-(?P<default>[^}]*))?)\}"
)


class Host(NamedTuple):
    name: str
    key: str  # the table that holds its servers
    references: re.Pattern[str]
    user_files: tuple[str, ...] = ()  # patterns under the home folder
    project_files: tuple[str, ...] = ()
    # Other files that may name a server in a permission rule or a hook, under either folder.
    rule_files: tuple[str, ...] = ()
    hides_switches: bool = False  # what is turned off in its window is in none of those files


CLAUDE_CODE = Host(
    "claude-code",
    "mcpServers",
    re.compile(_SHELL),
    (".claude.json",),
    (".mcp.json",),
    (
        *(".claude/settings.json", ".claude/settings.local.json"),
        *(".claude/agents/**/*.md", ".claude/commands/**/*.md", ".claude/skills/*/SKILL.md"),
    ),
)
CODEX = Host(
    "codex",
    "mcp_servers",
    re.compile(_NONE),
    (".codex/config.toml",),
    (".codex/config.toml",),
    (".codex/hooks.json",),
)
VSCODE = Host(
    "vscode",
    "servers",
    re.compile(_EDITOR),
    (".config/Code/User/mcp.json", ".config/Code/User/profiles/*/mcp.json"),
    (".vscode/mcp.json",),
    (".config/Code/User/settings.json", ".vscode/settings.json"),
    hides_switches=True,
)
ZED = Host(
    "zed",
    "context_servers",
    re.compile(_NONE),
    (".config/zed/settings.json",),
    (".zed/settings.json",),
)
OPENCODE = Host(
    "opencode",
    "mcp",
    re.compile(_OPENCODE),
    (".config/opencode/opencode.json", ".config/opencode/opencode.jsonc"),
    ("opencode.json", "opencode.jsonc"),
)
HOSTS = (
    CLAUDE_CODE,
    Host(
        "claude-desktop",
        "mcpServers",
        re.compile(_NONE),
        (".config/[Cc]laude/claude_desktop_config.json",),
        hides_switches=True,
    ),
    Host(
        "cursor",
        "mcpServers",
        re.compile(_EDITOR),
        (".cursor/mcp.json",),
        (".cursor/mcp.json",),
        (".cursor/cli*.json", ".cursor/hooks.json", ".cursor/permissions.json"),
        hides_switches=True,
    ),
    VSCODE,
    Host("copilot", "mcpServers", re.compile(_SHELL), (".copilot/mcp-config.json",)),
    CODEX,
    Host(
        "gemini",
        "mcpServers",
        re.compile(_GEMINI),
        (".gemini/settings.json",),
        (".gemini/settings.json",),
        (".gemini/policies/*.toml", ".gemini/mcp-server-enablement.json"),
    ),
    ZED,
    Host("windsurf", "mcpServers", re.compile(_EDITOR), (".codeium/windsurf/mcp_config.json",)),
    OPENCODE,
)
UNKNOWN = Host("host", "mcpServers", re.compile(_MIXED))

# Variables that move a folder of `user_files`.
RELOCATIONS = {
    ".config/": "XDG_CONFIG_HOME",
    ".codex/": "CODEX_HOME",
    ".claude/": "CLAUDE_CONFIG_DIR",
}
