"""The list of commands."""

import importlib
from typing import NoReturn

import click

from mcpd import __version__
from mcpd.base.errors import Code, McpdError
from mcpd.cli import completing, examples
from mcpd.cli.common import home_option, tell

# Each command's module in this package, which is imported only when the command is wanted.
# The function there has the command's name, with an underscore after a keyword.
SECTIONS = {
    "Declare servers": {
        "search": "searching",
        "add": "declaring",
        "remove": "declaring",
        "import": "importing",
        "eject": "importing",
        "update": "updating",
        "check": "checking",
    },
    "Grant access": {
        "allow": "granting",
        "secret": "secrets",
        "review": "reviewing",
        "approve": "reviewing",
        "login": "login",
        "logout": "login",
        "token": "tokens",
    },
    "See": {
        "status": "seeing",
        "top": "seeing",
        "logs": "logs",
        "audit": "auditing",
        "explain": "explaining",
        "doctor": "doctor",
    },
    "Try": {
        "tools": "trying",
        "call": "trying",
        "shell": "entering",
    },
    "Control units": {
        "start": "controlling",
        "stop": "controlling",
        "restart": "controlling",
        "quarantine": "controlling",
        "release": "controlling",
        "reload": "controlling",
    },
    "Run mcpd": {
        "connect": "running",
        "serve": "running",
        "shutdown": "running",
        "install": "installing",
        "uninstall": "installing",
        "completion": "completing",
    },
}
_MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}
# What other programs call these.
_LOOKALIKES = {"help": "--help", "list": "status", "ls": "status", "ps": "status", "rm": "remove"}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        """Run the command. This is the one place where an error becomes a message and a status."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except McpdError as error:
            _exit_with(error)
        except OSError as error:
            _exit_with(McpdError(str(error)))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            import difflib

            nearest = difflib.get_close_matches(cmd_name, [*_MODULES, *_LOOKALIKES], 1)
            if nearest and not ctx.resilient_parsing:
                meant = _LOOKALIKES.get(nearest[0], nearest[0])
                ctx.fail(f'there is no command "{cmd_name}"; did you mean "{meant}"?')
            return None
        module = vars(importlib.import_module(f"mcpd.cli.{_MODULES[cmd_name]}"))
        command: click.Command = module.get(f"{cmd_name}_") or module[cmd_name]
        _furnish(command, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            rows = [(n.ljust(width), c.get_short_help_str(200)) for n, c in commands.items() if c]
            with formatter.section(title):
                formatter.write_dl(rows)


def _exit_with(error: McpdError) -> NoReturn:
    tell(f"mcpd: {error.cause.removeprefix('mcpd: ')}", err=True)
    if error.fix:
        tell(f"  fix: {error.fix}", err=True)
    raise SystemExit(4 if error.code is Code.DAEMON_STUCK else 1)


def _furnish(command: click.Command, path: str) -> None:
    examples.attach(command, path)
    completing.attach(command)
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            _furnish(subcommand, f"{path} {name}")


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 success, 1 failure, 2 wrong usage, 3 `status --check` found trouble,"
    " 4 the daemon is stuck, 130 interrupted.",
)
@home_option
@click.version_option(__version__, message="mcpd %(version)s")
def main(home: str | None) -> None:
    """Run MCP servers in sandboxes, behind one socket.

    \b
    To begin:
      mcpd import             # move your hosts' servers in, or
      mcpd add time           # add a ready unit, and give a host `mcpd connect`
      mcpd status
      mcpd COMMAND --help     # options and examples
    """
