"""The list of commands, and the one place where an error becomes a message and an exit status.

To add a command NAME:

1. Write commands/NAME.py with a click command called NAME. commands/stop.py is a short example.
   If NAME is a Python keyword, the file and the function are called NAME_.
2. Put NAME into SECTIONS below.

A command reports a failure by raising McpdError. `mcpd --help` imports every command, so a command
imports slow modules, such as trio, inside its function.
"""

import importlib
import keyword
from typing import NoReturn

import click

from mcpd import __version__
from mcpd.base.errors import Code, McpdError
from mcpd.cli import name_completion
from mcpd.cli.options import home_option
from mcpd.cli.output.printing import tell

SECTIONS = {
    "Add and remove servers": ["search", "add", "remove", "import", "eject", "update", "check"],
    "Grant access": ["allow", "secret", "review", "approve", "deny", "login", "logout", "token"],
    "See what happens": ["status", "top", "logs", "audit", "explain", "doctor"],
    "Try a server": ["tools", "call", "shell"],
    "Control units": ["start", "stop", "restart", "quarantine", "release", "reload"],
    "Run mcpd": ["connect", "serve", "shutdown", "install", "uninstall", "completion"],
}
_NAMES = [name for names in SECTIONS.values() for name in names]
# Other programs use these words, so users may type them.
_SYNONYMS = {"help": "--help", "list": "status", "ls": "status", "ps": "status", "rm": "remove"}


class _Commands(click.Group):
    """A group that imports a command only when it is needed."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits without a message
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except McpdError as error:
            _exit_with(error)
        except OSError as error:
            _exit_with(McpdError(str(error)))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _NAMES:
            return _load(cmd_name)
        import difflib

        nearest = difflib.get_close_matches(cmd_name, [*_NAMES, *_SYNONYMS], 1)
        if nearest and not ctx.resilient_parsing:
            meant = _SYNONYMS.get(nearest[0], nearest[0])
            ctx.fail(f'there is no command "{cmd_name}"; did you mean "{meant}"?')
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _NAMES))
        for title, names in SECTIONS.items():
            rows = [(name.ljust(width), _load(name).get_short_help_str(200)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)


def _load(name: str) -> click.Command:
    identifier = f"{name}_" if keyword.iskeyword(name) else name
    module = importlib.import_module(f"mcpd.cli.commands.{identifier}")
    command: click.Command = getattr(module, identifier)
    name_completion.attach(command)
    return command


def _exit_with(error: McpdError) -> NoReturn:
    tell(f"mcpd: {error.cause.removeprefix('mcpd: ')}", err=True)
    if error.fix:
        tell(f"  fix: {error.fix}", err=True)
    raise SystemExit(4 if error.code is Code.DAEMON_STUCK else 1)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 success, 1 failure, 2 wrong usage, 3 `status --check` found a problem,"
    " 4 the daemon is stuck, 130 interrupted.",
)
@home_option
@click.version_option(__version__, message="mcpd %(version)s")
def main(home: str | None) -> None:
    """Run MCP servers in sandboxes, and serve them to your AI clients.

    \b
    To begin:
      mcpd import             # move your clients' servers into mcpd
      mcpd add time           # or add a preset, and give a client `mcpd connect`
      mcpd status
      mcpd COMMAND --help     # options and examples
    """
