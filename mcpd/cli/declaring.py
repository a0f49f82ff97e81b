"""add and remove."""

from pathlib import Path

import click

from mcpd.cli.common import Failure, say, say_table, with_places
from mcpd.places import Places


@click.command()
@click.argument("name", required=False)
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--from", "source", metavar="READY", help="Take this ready unit under another name.")
@click.option("--read", metavar="PATH", multiple=True, help="Let it read this.")
@click.option("--write", metavar="PATH", multiple=True, help="Let it write here.")
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="Let it reach this host.")
@click.option("-e", "--env", metavar="NAME=VALUE", multiple=True, help="A variable or a secret.")
@click.option("--profile", "profiles", metavar="NAME", multiple=True, help="Add it to a profile.")
@click.option("--dev", is_flag=True, help="Restart it whenever its source changes.")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and take the narrower choice.")
@with_places
def add(
    places: Places,
    name: str | None,
    command: tuple[str, ...],
    source: str | None,
    read: tuple[str, ...],
    write: tuple[str, ...],
    hosts: tuple[str, ...],
    env: tuple[str, ...],
    profiles: tuple[str, ...],
    dev: bool,
    yes: bool,
) -> None:
    """Add the ready unit NAME, or a new unit that runs COMMAND. Alone, list the ready units.

    \b
    Examples:
      mcpd add filesystem --write ~/notes
      mcpd add weather --host api.weather.gov -- uvx weather-server
    """
    from mcpd.drafting import ready

    if name is None:
        rows = [(each.name, each.description) for each in ready.ready_units().values()]
        say_table(("READY UNIT", "DESCRIPTION"), rows)
        return
    from mcpd.cli import enrolment
    from mcpd.drafting import adding
    from mcpd.drafting.draft import Questions
    from mcpd.drafting.launch import Origin, Unsuitable

    _check_new(places, name, profiles)
    if not all("=" in each for each in env):
        raise click.UsageError("write --env NAME=VALUE")
    if (command and source) or (dev and not command):
        raise click.UsageError("--dev goes with a command, and --from without one")
    wishes = adding.Wishes(read, write, hosts, dict(each.split("=", 1) for each in env), dev)
    origin = Origin(places.user, Path.cwd(), is_workspace=False)
    questions = Questions() if yes else enrolment.Prompts(name)
    try:
        if command:
            draft = adding.from_command(command, wishes, origin, questions)
        else:
            draft = adding.from_ready(source or name, wishes, origin, questions)
    except Unsuitable as error:
        raise Failure(f"{name} was not added: {error}") from error
    try:
        tools = enrolment.enrol(places, name, draft, None)
    except Failure as failure:
        raise Failure(f"{name} was not added: {failure.message}") from failure
    say(f"Added {places.units / name}.toml")
    enrolment.show_reach(draft)
    enrolment.say_fact("Tools", ", ".join(tools) or "none")
    _offer_to_hosts(places, name, profiles)


def _check_new(places: Places, name: str, profiles: tuple[str, ...]) -> None:
    from mcpd.config.load import unit_files
    from mcpd.config.unit import NAME, NAME_RULE
    from mcpd.confine.survey import survey
    from mcpd.router.names import fold

    if not NAME.fullmatch(name):
        raise Failure(f'"{name}" cannot name a unit; use {NAME_RULE}')
    for other, file in unit_files(places).items():
        if fold(other) == fold(name):
            raise Failure(f"{file} exists; edit it, or choose another name")
    if profiles and (unknown := profiles - survey(places).settings.profiles.keys()):
        raise Failure(f'there is no valid profile "{min(unknown)}" in {places.settings}')


def _offer_to_hosts(places: Places, name: str, chosen: tuple[str, ...]) -> None:
    from mcpd.hosts import profiles
    from mcpd.hosts.file import HostFile, Unusable

    try:
        settings = HostFile(places.settings, may_be_absent=True)
        others = [each for each in settings.table(("profiles",)) if each not in chosen]
        for profile in chosen:
            profiles.join(settings, profile, name)
        if chosen:
            settings.save()
    except Unusable as error:
        raise Failure(str(error)) from error
    if others:
        where = f"their `units` in {places.settings}"
        say(f"Hosts on these profiles see it once it is among {where}: {', '.join(others)}.")


@click.command()
@click.argument("unit")
@click.option("--purge", is_flag=True, help="Also delete its home, secrets, log and package.")
@with_places
def remove(places: Places, unit: str, purge: bool) -> None:
    """Remove a unit. Its data and secrets stay, for a unit that gets the same name."""
    from mcpd.cli import enrolment
    from mcpd.config.load import unit_files
    from mcpd.config.unit import NAME
    from mcpd.hosts import record
    from mcpd.hosts.file import Unusable

    has_remains = purge and NAME.fullmatch(unit) and enrolment.has_data(places, unit)
    if unit not in unit_files(places) and not has_remains:
        raise Failure(f'there is no unit "{unit}" in {places.units}')
    enrolment.dismiss(places, unit, purge=purge)
    kept = f"`mcpd remove --purge {unit}` deletes its data and secrets too."
    say(f"Removed {unit}, with its data." if purge else f"Removed {unit}. {kept}")
    try:
        imported = [move.file for move in record.read(places).moves if move.unit == unit]
    except Unusable as error:
        raise Failure(str(error)) from error
    if imported:
        say(f"It came from {', '.join(imported)}; `mcpd eject {unit}` puts it back there.")
