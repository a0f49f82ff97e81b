"""Examples for the help of commands whose docstrings have none."""

import inspect

import click

EXAMPLES = {
    "remove": ["mcpd remove github", "mcpd remove --purge github  # with its data and secrets"],
    "import": [
        "mcpd import --dry-run  # only show the plan",
        "mcpd import ~/.cursor/mcp.json",
        "mcpd import --undo",
    ],
    "eject": ["mcpd eject github"],
    "update": ["mcpd update", "mcpd update --rollback github"],
    "check": ["mcpd check", "mcpd check github --json"],
    "secret list": ["mcpd secret list github"],
    "secret rm": ["mcpd secret rm github GITHUB_PERSONAL_ACCESS_TOKEN"],
    "login": ["mcpd login notes", "mcpd login calendar --port 3000 -- auth"],
    "logout": ["mcpd logout notes"],
    "token create": ["mcpd token create laptop", "mcpd token create reviewer --profile review"],
    "token list": ["mcpd token list --json"],
    "token revoke": ["mcpd token revoke laptop"],
    "status": [
        "mcpd status",
        "mcpd status github",
        "mcpd status --check  # exits with 3 if something is wrong",
    ],
    "top": ["mcpd top", "mcpd top --interval 5"],
    "logs": ["mcpd logs --follow", "mcpd logs github --lines 20"],
    "explain": ["mcpd explain github", "mcpd explain  # the views that could leak"],
    "review": ["mcpd review", "mcpd review github"],
    "approve": ["mcpd approve github", "mcpd approve github create_issue"],
    "doctor": ["mcpd doctor --json"],
    "tools": ["mcpd tools", "mcpd tools github --json  # with their schemas"],
    "start": ["mcpd start github"],
    "stop": ["mcpd stop github"],
    "restart": ["mcpd restart github"],
    "quarantine": ["mcpd quarantine github"],
    "release": ["mcpd release github"],
    "connect": [
        "mcpd connect  # every unit",
        "mcpd connect github",
        "mcpd connect --profile review --workspace ~/project",
    ],
    "serve": ["mcpd serve --home /tmp/trial  # apart from your own units"],
    "completion": [
        'eval "$(mcpd completion bash)"  # in ~/.bashrc',
        'eval "$(mcpd completion zsh)"   # in ~/.zshrc, after compinit',
        "mcpd completion fish | source   # in ~/.config/fish/config.fish",
    ],
}


def attach(command: click.Command, path: str) -> None:
    text = inspect.cleandoc(command.help or "")
    if "\nExample" not in text and (lines := EXAMPLES.get(path)):
        shown = [f"  {line}" for line in lines]
        title = "Examples:" if len(lines) > 1 else "Example:"
        command.help = "\n".join([text, "", "\b", title, *shown])  # click wraps nothing after \b
