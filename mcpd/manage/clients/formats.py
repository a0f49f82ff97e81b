"""The clients that mcpd knows: where each keeps its entries, and how it writes references.

To support another client, add a ClientFormat to CLIENTS.
"""

import re
from typing import NamedTuple

# Each pattern finds a client's references. The group `variable` names an environment variable,
# and `default` is used if that is not set. `file` names a file to read, `input` names a value to
# ask the user for, and `special` is a word that the client defines.
_SHELL = r"\$\{(?P<variable>\w+)(:-(?P<default>[^}]*))?\}"
_GEMINI = r"\$(?P<brace>\{)?(?P<variable>[A-Za-z_]\w*)(?(brace)(:-(?P<default>[^}]*))?\})"
_EDITOR = (
    r"\$\{(env:(?P<variable>\w+)|input:(?P<input>[^}]+)|file:(?P<file>[^}]+)|(?P<special>[^}]+))\}"
)
_OPENCODE = r"\{(env:(?P<variable>\w+)|file:(?P<file>[^}]+))\}"
_NONE = r"(?!)"
# This one is for a file that could be any client's.
_MIXED = (
    r"\$\{(input:(?P<input>[^}]+)|file:(?P<file>[^}]+)|(?P<special>workspaceFolder|userHome)"
    r"|(env:)?(?P<variable>\w+)(:-(?P<default>[^}]*))?)\}"
)


class ClientFormat(NamedTuple):
    name: str
    key: str  # This table holds its entries.
    references: re.Pattern[str]
    user_files: tuple[str, ...] = ()  # These are patterns under the home folder.
    project_files: tuple[str, ...] = ()
    # These files, in the home folder or a project, may name a server in a permission rule or hook.
    rule_files: tuple[str, ...] = ()
    # The user can turn tools off in the client's window, and none of these files records that.
    hides_switches: bool = False


CLAUDE_CODE = ClientFormat(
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
CODEX = ClientFormat(
    "codex",
    "mcp_servers",
    re.compile(_NONE),
    (".codex/config.toml",),
    (".codex/config.toml",),
    (".codex/hooks.json",),
)
VSCODE = ClientFormat(
    "vscode",
    "servers",
    re.compile(_EDITOR),
    (".config/Code/User/mcp.json", ".config/Code/User/profiles/*/mcp.json"),
    (".vscode/mcp.json",),
    (".config/Code/User/settings.json", ".vscode/settings.json"),
    hides_switches=True,
)
ZED = ClientFormat(
    "zed",
    "context_servers",
    re.compile(_NONE),
    (".config/zed/settings.json",),
    (".zed/settings.json",),
)
OPENCODE = ClientFormat(
    "opencode",
    "mcp",
    re.compile(_OPENCODE),
    (".config/opencode/opencode.json", ".config/opencode/opencode.jsonc"),
    ("opencode.json", "opencode.jsonc"),
)
CLIENTS = (
    CLAUDE_CODE,
    ClientFormat(
        "claude-desktop",
        "mcpServers",
        re.compile(_NONE),
        (".config/[Cc]laude/claude_desktop_config.json",),
        hides_switches=True,
    ),
    ClientFormat(
        "cursor",
        "mcpServers",
        re.compile(_EDITOR),
        (".cursor/mcp.json",),
        (".cursor/mcp.json",),
        (".cursor/cli*.json", ".cursor/hooks.json", ".cursor/permissions.json"),
        hides_switches=True,
    ),
    VSCODE,
    ClientFormat("copilot", "mcpServers", re.compile(_SHELL), (".copilot/mcp-config.json",)),
    CODEX,
    ClientFormat(
        "gemini",
        "mcpServers",
        re.compile(_GEMINI),
        (".gemini/settings.json",),
        (".gemini/settings.json",),
        (".gemini/policies/*.toml", ".gemini/mcp-server-enablement.json"),
    ),
    ZED,
    ClientFormat(
        "windsurf", "mcpServers", re.compile(_EDITOR), (".codeium/windsurf/mcp_config.json",)
    ),
    OPENCODE,
)
# Its name is stored as the name of a profile.
UNKNOWN = ClientFormat("host", "mcpServers", re.compile(_MIXED))

# These variables move a folder of `user_files`.
RELOCATIONS = {
    ".config/": "XDG_CONFIG_HOME",
    ".codex/": "CODEX_HOME",
    ".claude/": "CLAUDE_CONFIG_DIR",
}
