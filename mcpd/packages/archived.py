"""Servers that their makers no longer maintain, and the preset that replaces each. No I/O."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mcpd.packages import launchers


class Archived(NamedTuple):
    package: str  # on npm
    program: str  # what it is called once installed
    preset: str
    danger: str = "gets no security fixes"

    @property
    def warning(self) -> str:
        return f"{self.package} is no longer maintained, and {self.danger}"

    def move(self, unit: str) -> str:
        """The commands that put the preset in the unit's place."""
        source = "" if unit == self.preset else f" --from {self.preset}"
        return f"mcpd remove {unit} && mcpd add {unit}{source}"


_REFERENCE = "@modelcontextprotocol/server-"
ARCHIVED = (
    Archived(f"{_REFERENCE}brave-search", "mcp-server-brave-search", "brave-search"),
    Archived(f"{_REFERENCE}github", "mcp-server-github", "github"),
    Archived(f"{_REFERENCE}google-maps", "mcp-server-google-maps", "google-maps"),
    Archived(
        f"{_REFERENCE}postgres",
        "mcp-server-postgres",
        "postgres",
        "can change the database; its password shows in the process list",
    ),
    Archived(f"{_REFERENCE}slack", "mcp-server-slack", "slack"),
    Archived("@notionhq/notion-mcp-server", "notion-mcp-server", "notion"),
)


def archived_server(command: Sequence[str]) -> Archived | None:
    """The one that a unit's command runs. A remote unit's command is empty."""
    if not command:
        return None
    try:
        invocation = launchers.parse(command)
    except launchers.Unsupported:
        return None
    for server in ARCHIVED:
        if invocation:
            if (invocation.package.manager, invocation.package.name) == ("npm", server.package):
                return server
        elif runs_installed(command, [server.package], [server.program]):
            return server
    return None


def runs_installed(
    command: Sequence[str], packages: Collection[str], programs: Collection[str]
) -> bool:
    """Whether a command with no launcher runs one of the programs, or a package's script."""
    program, *arguments = command
    names = {os.path.basename(program)}
    if arguments[:1] == ["-m"]:
        names.update(module.replace("_", "-") for module in arguments[1:2])
    if names.intersection(programs):
        return True
    return any(f"/node_modules/{name}/" in word for name in packages for word in command[:2])
