"""Lists servers that are no longer maintained, and the preset that replaces each."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mcpd.packages import launchers


class ArchivedServer(NamedTuple):
    package: str  # This is its name on npm.
    program: str  # This is its command once it is installed.
    preset: str
    danger: str = "gets no security fixes"

    @property
    def warning(self) -> str:
        return f"{self.package} is no longer maintained, and {self.danger}"

    def move(self, unit: str) -> str:
        """Return the commands that replace the unit with the preset."""
        source = "" if unit == self.preset else f" --from {self.preset}"
        return f"mcpd remove {unit} && mcpd add {unit}{source}"


_REFERENCE = "@modelcontextprotocol/server-"
ARCHIVED = (
    ArchivedServer(f"{_REFERENCE}brave-search", "mcp-server-brave-search", "brave-search"),
    ArchivedServer(f"{_REFERENCE}github", "mcp-server-github", "github"),
    ArchivedServer(f"{_REFERENCE}google-maps", "mcp-server-google-maps", "google-maps"),
    ArchivedServer(
        f"{_REFERENCE}postgres",
        "mcp-server-postgres",
        "postgres",
        "can change the database; its password shows in the process list",
    ),
    ArchivedServer(f"{_REFERENCE}slack", "mcp-server-slack", "slack"),
    ArchivedServer("@notionhq/notion-mcp-server", "notion-mcp-server", "notion"),
)


def archived_server(command: Sequence[str]) -> ArchivedServer | None:
    """Return the archived server that a command runs, if any. A remote unit has no command."""
    if not command:
        return None
    try:
        invocation = launchers.parse(command)
    except launchers.UnsupportedCommandError:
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
    """Return whether a command runs one of the programs, or a package's script, directly."""
    program, *arguments = command
    names = {os.path.basename(program)}
    if arguments[:1] == ["-m"]:
        names.update(module.replace("_", "-") for module in arguments[1:2])
    if names.intersection(programs):
        return True
    return any(f"/node_modules/{name}/" in word for name in packages for word in command[:2])
