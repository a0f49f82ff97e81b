"""`mcpd search`."""

from typing import TYPE_CHECKING

import click

from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.options import json_option, registry_option, with_paths
from mcpd.cli.output.printing import say, say_json, say_table
from mcpd.protocol.messages import Json

if TYPE_CHECKING:
    from mcpd.manage.drafting.serverjson import RegistryEntry


@click.command()
@click.argument("word")
@registry_option
@json_option
@with_paths
def search(paths: Paths, word: str, registry: str | None, as_json: bool) -> None:
    """Look for a server among the presets and in the MCP Registry.

    \b
    Example:
      mcpd search postgres
    """
    from mcpd.manage.drafting.errors import DraftError
    from mcpd.manage.drafting.presets import all_presets
    from mcpd.manage.drafting.registry import NOT_VETTED, open_registry

    word = word.strip()
    if not word:
        raise click.UsageError("give a word; `mcpd add` lists every preset")
    presets = [
        {"name": each.name, "description": each.description}
        for each in all_presets().values()
        if word.casefold() in f"{each.name} {each.description}".casefold()
    ]
    published: dict[str, Json] = {}
    problem = None
    try:
        for entry in open_registry(paths, registry).search(word):
            published[entry.server.name] = _summary(entry)
    except DraftError as error:
        problem = one_line(str(error))
    if as_json:
        say_json({"ready": presets, "registry": list(published.values()), "problem": problem})
    elif presets or published:
        rows = [(each["name"], "", "preset", each["description"]) for each in presets]
        say_table(
            ("NAME", "VERSION", "KIND", "DESCRIPTION"), [*rows, *map(_row, published.values())]
        )
        say(f"`mcpd add NAME` adds one. {NOT_VETTED if published else ''}".strip())
    else:
        say(one_line(f'No {"preset" if problem else "server"} matches "{word}".'))
    if problem:
        say(f"Warning: {problem}.", err=True)


def _summary(entry: "RegistryEntry") -> Json:
    server = entry.server
    return {
        "name": server.name,
        "version": server.version,
        "description": server.description,
        "kinds": server.kinds,
        "usable": bool(server.package or server.remote),
        "status": entry.registry_status.status,
    }


def _row(found: Json) -> tuple[str, ...]:
    kinds = one_line(", ".join(found["kinds"]), 24) + ("" if found["usable"] else " (unsupported)")
    status = "" if found["status"] == "active" else f"({found['status']}) "
    name, version = one_line(found["name"], 200), one_line(found["version"], 20)
    return name, version, kinds, status + found["description"]
