"""add and remove."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.commands.search import NOT_VETTED, registry_at, registry_option
from mcpd.cli.options import with_paths
from mcpd.cli.output.printing import say_table, tell
from mcpd.manage.unit_lookup import unknown_unit

if TYPE_CHECKING:
    from mcpd.manage.drafting.draft import Questions
    from mcpd.manage.drafting.serverjson import Entry


@click.command()
@click.argument("name", required=False)
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--from",
    "source",
    metavar="SOURCE",
    help="Take this ready unit, name in the registry or server.json under another name.",
)
@click.option("--url", metavar="URL", help="Reach a remote server there.")
@click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="Send it this.")
@click.option("--remote", is_flag=True, help="Take an entry's remote server, not its package.")
@click.option("--read", metavar="PATH", multiple=True, help="Let it read this.")
@click.option("--write", metavar="PATH", multiple=True, help="Let it write here.")
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="Let it reach this host.")
@click.option("-e", "--env", metavar="NAME=VALUE", multiple=True, help="A variable or a secret.")
@click.option("--profile", "profiles", metavar="NAME", multiple=True, help="Add it to a profile.")
@click.option("--dev", is_flag=True, help="Restart it whenever its source changes.")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and take the narrower choice.")
@registry_option
@with_paths
def add(
    paths: Paths,
    name: str | None,
    command: tuple[str, ...],
    source: str | None,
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
    """Add a server. Alone, list the ready units.

    NAME is a ready unit, a name in the MCP Registry, a server.json, or a remote server's URL.
    With COMMAND, --from or --url, it is what to call the new unit.

    \b
    Examples:
      mcpd add filesystem --write ~/notes
      mcpd add io.github.example/weather
      mcpd add weather --host api.weather.gov -- uvx weather-server
      mcpd add tracker --url https://example.org/mcp
    """
    from mcpd.manage.drafting import presets

    if name is None:
        rows = [(each.name, each.description) for each in presets.ready_units().values()]
        say_table(("READY UNIT", "DESCRIPTION"), rows)
        return
    from mcpd.cli import enrolment
    from mcpd.loader.snapshot import load_snapshot
    from mcpd.manage.drafting import adding, published
    from mcpd.manage.drafting.draft import Questions
    from mcpd.manage.drafting.launch import Origin, Unsuitable

    ways = [each for each in (command, source, url) if each not in (None, ())]
    source = source or ("" if ways else name)
    if adding.is_url(source) or (len(command) == 1 and adding.is_url(command[0])):
        url, source, command = source or command[0], "", ()
    is_published = "/" in source or adding.is_file(source)
    for is_wrong, fix in (
        (len(ways) > 1, "give only one of a command, --from and --url"),
        (not all("=" in each for each in env), "write --env NAME=VALUE"),
        (dev and not command, "--dev goes with a command"),
        (headers and not url, "--header goes with a URL"),
        (remote and not is_published, "--remote goes with a name in the registry or a server.json"),
        (url and (read or write or hosts or env), "a unit with a URL takes no grant or variable"),
    ):
        if is_wrong:
            raise click.UsageError(fix)
    wishes = adding.AddOptions(read, write, hosts, dict(each.split("=", 1) for each in env), dev)
    writable = tuple(load_snapshot(paths).system.writers.granted)
    origin = Origin(paths.user, Path.cwd(), is_workspace=False, writable=writable)
    try:
        entry = _entry(paths, source, registry) if is_published else None
        if entry and not ways:
            name = _name_for(paths, published.short_name(entry), f"--from {shlex.quote(source)}")
        elif url and not ways:
            name = _name_for(paths, adding.name_in(url), "URL")
    except Unsuitable as error:
        raise McpdError(one_line(f"nothing was added: {error}")) from error
    _check_new(paths, name, profiles)
    questions = Questions() if yes else enrolment.Prompts(name)
    try:
        if entry:
            tell(one_line(f"{name} ({entry.server.name} {entry.server.version})"))
            tell(NOT_VETTED)
            draft = published.from_entry(entry, wishes, origin, questions, only_remote=remote)
            if enrolment.has_data(paths, name):
                draft.notes.append(f"it gets the data that an earlier unit called {name} has left")
            enrolment.show_reach(paths, name, draft)
            if not (yes or questions.confirm("add it?")):
                raise Unsuitable("you did not agree; answer y, or pass --yes")
        elif url is not None:
            draft = adding.from_url(url, headers, questions)
        elif command:
            draft = adding.from_command(command, wishes, origin, questions)
        else:
            draft = adding.from_ready(source, wishes, origin, questions)
        tools = enrolment.enrol(paths, name, draft, None)
    except Unsuitable as error:
        raise McpdError(one_line(f"{name} was not added: {error}")) from error
    except McpdError as failure:
        raise McpdError(f"{name} was not added: {failure}") from failure
    tell(f"Added {paths.units / name}.toml")
    if not entry:
        enrolment.show_reach(paths, name, draft)
    if isinstance(tools, enrolment.SignIn):
        tell(one_line(tools.advice))
    else:
        enrolment.say_fact("Tools", ", ".join(tools) or "none")
    may_ask = sys.stdin.isatty() and not profiles
    _offer_to_hosts(paths, name, profiles, questions if may_ask else Questions())


def _entry(paths: Paths, source: str, registry: str | None) -> "Entry":
    from mcpd.manage.drafting import adding, serverjson

    if adding.is_file(source):
        return serverjson.read(Path(source))
    return registry_at(paths, registry).entry(source)


def _name_for(paths: Paths, wanted: str, way: str) -> str:
    """A name that the user did not choose must not lead to another server's data."""
    from mcpd.cli import enrolment
    from mcpd.config.load import unit_files
    from mcpd.manage.clients.planning import free_name

    name = free_name(wanted, "", ())
    if name in unit_files(paths) or enrolment.has_data(paths, name):
        fix = f"name it yourself: mcpd add NAME {way}"
        raise McpdError(f'there is a unit "{name}", or the data of one; {fix}')
    return name


def _check_new(paths: Paths, name: str, profiles: tuple[str, ...]) -> None:
    from mcpd.config.load import unit_files
    from mcpd.config.unit import NAME, NAME_RULE
    from mcpd.loader.snapshot import load_snapshot
    from mcpd.router.names import fold

    if not NAME.fullmatch(name):
        raise McpdError(f'"{name}" cannot name a unit; use {NAME_RULE}')
    for other, file in unit_files(paths).items():
        if fold(other) == fold(name):
            raise McpdError(f"{file} exists; edit it, or choose another name")
    if profiles and (unknown := profiles - load_snapshot(paths).settings.profiles.keys()):
        raise McpdError(f'there is no valid profile "{min(unknown)}" in {paths.settings}')


def _offer_to_hosts(
    paths: Paths, name: str, named: tuple[str, ...], questions: "Questions"
) -> None:
    """An imported host sees only its profile's units."""
    from mcpd.manage.clients import profiles
    from mcpd.manage.clients.file import HostFile, Unusable

    try:
        settings = HostFile(paths.settings, may_be_absent=True)
        lacking = [
            each
            for each in settings.table(("profiles",))
            if name not in settings.table(("profiles", each)).get("units", ())
        ]
        agreed = (each for each in lacking if questions.confirm(f"add it to the profile {each}?"))
        chosen = [*named, *agreed]
        for profile in chosen:
            profiles.join(settings, profile, name)
        if chosen:
            settings.save()
    except Unusable as error:
        raise McpdError(str(error)) from error
    if others := [each for each in lacking if each not in chosen]:
        fix = f"add it to their `units` in {paths.settings}"
        tell(f"Hosts on these profiles do not see it: {', '.join(others)}. To change that, {fix}.")


@click.command()
@click.argument("unit")
@click.option("--purge", is_flag=True, help="Also delete its home, secrets, pins, log and package.")
@with_paths
def remove(paths: Paths, unit: str, purge: bool) -> None:
    """Remove a unit. Its data and secrets stay, for a unit that gets the same name.

    \b
    Examples:
      mcpd remove github
      mcpd remove --purge github  # with its data and secrets
    """
    from mcpd.cli import enrolment
    from mcpd.config.load import unit_files
    from mcpd.config.unit import NAME
    from mcpd.manage.clients import record
    from mcpd.manage.clients.file import Unusable

    has_remains = purge and NAME.fullmatch(unit) and enrolment.has_data(paths, unit)
    if unit not in unit_files(paths) and not has_remains:
        raise unknown_unit(paths, unit)
    try:
        imported = [move.file for move in record.read(paths).moves if move.unit == unit]
        if purge:
            record.forget(paths, unit)
    except Unusable as error:
        raise McpdError(str(error)) from error
    enrolment.dismiss(paths, unit, purge=purge)
    kept = f"`mcpd remove --purge {unit}` deletes its data and secrets too."
    tell(f"Removed {unit}, with its data." if purge else f"Removed {unit}. {kept}")
    if imported:
        back = "puts it back there, without its secrets" if purge else "puts it back there"
        tell(f"It came from {', '.join(imported)}; `mcpd eject {unit}` {back}.")
