"""`mcpd add`."""

import sys
from typing import TYPE_CHECKING

import click

from mcpd.base.paths import Paths
from mcpd.cli.interaction import TerminalQuestions, TerminalReporter
from mcpd.cli.options import registry_option, with_paths
from mcpd.cli.output.printing import say_table, tell
from mcpd.manage.interaction import Questions

if TYPE_CHECKING:
    from mcpd.manage.add import AddSource
    from mcpd.manage.drafting.adding import AddOptions


@click.command()
@click.argument("name", required=False)
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--from",
    "location",
    metavar="SOURCE",
    help="Add this preset, name in the registry or server.json under another name.",
)
@click.option("--url", metavar="URL", help="Add the remote server at this URL.")
@click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="Send it this.")
@click.option("--remote", is_flag=True, help="Take an entry's remote server, not its package.")
@click.option("--read", metavar="PATH", multiple=True, help="Let it read this path.")
@click.option("--write", metavar="PATH", multiple=True, help="Let it write to this path.")
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="Let it reach this host.")
@click.option("-e", "--env", metavar="NAME=VALUE", multiple=True, help="Set a variable or secret.")
@click.option("--profile", "profiles", metavar="NAME", multiple=True, help="Add it to a profile.")
@click.option("--dev", is_flag=True, help="Restart it whenever its source changes.")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and take the narrower choice.")
@registry_option
@with_paths
def add(
    paths: Paths,
    name: str | None,
    command: tuple[str, ...],
    location: str | None,
    url: str | None,
    headers: tuple[str, ...],
    remote: bool,
    read: tuple[str, ...],
    write: tuple[str, ...],
    hosts: tuple[str, ...],
    env: tuple[str, ...],
    profiles: tuple[str, ...],
    dev: bool,
    yes: bool,
    registry: str | None,
) -> None:
    """Add a server. Without arguments, list the presets.

    NAME is a preset, a name in the MCP Registry, a server.json, or a remote server's URL.
    With COMMAND, --from or --url, it is the name of the new unit.

    \b
    Examples:
      mcpd add filesystem --write ~/notes
      mcpd add io.github.example/weather
      mcpd add weather --host api.weather.gov -- uvx weather-server
      mcpd add tracker --url https://example.org/mcp
    """
    if name is None:
        _list_presets()
        return
    from mcpd.manage.add import add_unit, join_profiles
    from mcpd.manage.drafting.adding import AddOptions

    given = [each for each in (command or None, location, url) if each is not None]
    if len(given) > 1:
        raise click.UsageError("give only one of a command, --from and --url")
    if not all("=" in each for each in env):
        raise click.UsageError("write --env NAME=VALUE")
    if not given:
        location = name
        name = None
    source = _parse_source(command, location or "", url, headers, registry, only_remote=remote)
    variables = dict(each.split("=", 1) for each in env)
    options = AddOptions(read, write, hosts, variables, dev, profiles)
    _check_options(source, options, headers, only_remote=remote)

    questions = Questions() if yes else TerminalQuestions()
    unit = add_unit(paths, name, source, options, questions, TerminalReporter())

    if profiles or not sys.stdin.isatty():
        questions = Questions()
    without = join_profiles(paths, unit, profiles, questions.about(unit))
    if without:
        fix = f"To change that, add it to their `units` in {paths.settings}."
        tell(f"Clients on these profiles do not see it: {', '.join(without)}. {fix}")


def _list_presets() -> None:
    from mcpd.manage.drafting.presets import all_presets

    rows = [(preset.name, preset.description) for preset in all_presets().values()]
    say_table(("PRESET", "DESCRIPTION"), rows)


def _parse_source(
    command: tuple[str, ...],
    location: str,
    url: str | None,
    headers: tuple[str, ...],
    registry: str | None,
    *,
    only_remote: bool,
) -> "AddSource":
    from mcpd.manage.add import FromCommand, FromPreset, FromPublished, FromUrl
    from mcpd.manage.drafting.adding import is_file, is_url

    if url is not None:
        return FromUrl(url, headers)
    if len(command) == 1 and is_url(command[0]):
        return FromUrl(command[0], headers)
    if command:
        return FromCommand(command)
    if is_url(location):
        return FromUrl(location, headers)
    if "/" in location or is_file(location):
        return FromPublished(location, registry, only_remote)
    return FromPreset(location)


def _check_options(
    source: "AddSource", options: "AddOptions", headers: tuple[str, ...], *, only_remote: bool
) -> None:
    from mcpd.manage.add import FromCommand, FromPublished, FromUrl

    has_grants = options.read or options.write or options.hosts or options.env
    if options.dev and not isinstance(source, FromCommand):
        raise click.UsageError("--dev goes with a command")
    if headers and not isinstance(source, FromUrl):
        raise click.UsageError("--header goes with a URL")
    if only_remote and not isinstance(source, FromPublished):
        raise click.UsageError("--remote goes with a name in the registry or a server.json")
    if has_grants and isinstance(source, FromUrl):
        raise click.UsageError("a unit with a URL takes no grant or variable")
