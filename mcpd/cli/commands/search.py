"""`mcpd search`."""

from typing import TYPE_CHECKING

import click

from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import json_option, with_paths
from mcpd.cli.output.printing import say, say_json, say_table
from mcpd.protocol.messages import Json

if TYPE_CHECKING:
    from mcpd.manage.drafting.registry import Registry
    from mcpd.manage.drafting.serverjson import Entry

NOT_VETTED = "The registry does not vet code: anybody can publish a server there."

registry_option = click.option(
    "--registry",
    metavar="URL",
    envvar="MCPD_REGISTRY",
    help="Use this MCP Registry in place of the official one (or set MCPD_REGISTRY).",
)


def registry_at(paths: Paths, url: str | None) -> "Registry":
    from mcpd.confine.proxies import user_network
    from mcpd.loader.snapshot import load_snapshot
    from mcpd.manage.drafting.registry import OFFICIAL, Registry

    return Registry(url or OFFICIAL, user_network(load_snapshot(paths).settings.network))


@click.command()
@click.argument("word")
@registry_option
@json_option
@with_paths
def search(paths: Paths, word: str, registry: str | None, as_json: bool) -> None:
    """Look for a server among the ready units and in the MCP Registry.

    \b
    Example:
      mcpd search postgres
    """
    from mcpd.manage.drafting.launch import Unsuitable
    from mcpd.manage.drafting.presets import ready_units

    if not (word := word.strip()):
        raise click.UsageError("give a word; `mcpd add` lists every ready unit")
    ready = [
        {"name": each.name, "description": each.description}
        for each in ready_units().values()
        if word.casefold() in f"{each.name} {each.description}".casefold()
    ]
    published: dict[str, Json] = {}
    problem = None
    try:
        for entry in registry_at(paths, registry).search(word):
            published[entry.server.name] = _summary(entry)
    except Unsuitable as error:
        problem = one_line(str(error))
    if as_json:
        say_json({"ready": ready, "registry": list(published.values()), "problem": problem})
    elif ready or published:
        rows = [(each["name"], "", "ready unit", each["description"]) for each in ready]
        say_table(
            ("NAME", "VERSION", "KIND", "DESCRIPTION"), [*rows, *map(_row, published.values())]
        )
        say(f"`mcpd add NAME` adds one. {NOT_VETTED if published else ''}".strip())
    else:
        say(one_line(f'No {"ready unit" if problem else "server"} matches "{word}".'))
    if problem:
        say(f"Warning: {problem}.", err=True)


def _summary(entry: "Entry") -> Json:
    server = entry.server
    return {
        "name": server.name,
        "version": server.version,
        "description": server.description,
        "kinds": server.kinds,
        "usable": bool(server.package or server.remote),
        "status": entry.standing.status,
    }


def _row(found: Json) -> tuple[str, ...]:
    kinds = one_line(", ".join(found["kinds"]), 24) + ("" if found["usable"] else " (unsupported)")
    status = "" if found["status"] == "active" else f"({found['status']}) "
    name, version = one_line(found["name"], 200), one_line(found["version"], 20)
    return name, version, kinds, status + found["description"]
