"""`mcpd add`: drafts a unit from one of four sources, writes it, and tests that it starts."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.config.load import unit_files
from mcpd.config.unit import NAME, NAME_RULE
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage.clients import profiles
from mcpd.manage.drafting import adding, published, registry, serverjson
from mcpd.manage.drafting.adding import AddOptions
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import Origin
from mcpd.manage.drafting.naming import free_name
from mcpd.manage.drafting.serverjson import RegistryEntry
from mcpd.manage.interaction import Questions, Reporter
from mcpd.manage.new_unit import NeedsSignIn, create_unit
from mcpd.manage.preview import show_draft
from mcpd.manage.unit_state import would_inherit
from mcpd.router.names import fold


class FromPreset(NamedTuple):
    preset: str


class FromCommand(NamedTuple):
    command: Sequence[str]


class FromUrl(NamedTuple):
    url: str
    headers: Sequence[str]


class FromPublished(NamedTuple):
    location: str  # A name in the registry, or the path of a server.json.
    registry_url: str | None
    only_remote: bool


AddSource = FromPreset | FromCommand | FromUrl | FromPublished


class _FromEntry(NamedTuple):
    """A published server whose server.json has been read."""

    entry: RegistryEntry
    published: FromPublished


_LoadedSource = FromPreset | FromCommand | FromUrl | _FromEntry


def add_unit(
    paths: Paths,
    name: str | None,
    source: AddSource,
    options: AddOptions,
    questions: Questions,
    reporter: Reporter,
) -> str:
    """Add a unit and return its name, which comes from the source if `name` is None.

    If `questions` cannot ask, the user has agreed beforehand. Raises McpdError.
    """
    try:
        loaded = _load(paths, source)
        if name is None:
            name = _default_name(paths, loaded)
    except DraftError as error:
        raise _not_added("nothing was added", error) from error
    _check_name(paths, name)
    _check_profiles(paths, options.profiles)

    questions = questions.about(name)
    try:
        draft = _draft(paths, name, loaded, options, questions, reporter)
        tools = create_unit(paths, name, draft, None, questions, reporter)
    except McpdError as error:
        raise _not_added(f"{name} was not added", error) from error

    reporter.say(f"Added {paths.unit_file(name)}")
    if not isinstance(loaded, _FromEntry):  # That draft was shown before the user agreed to it.
        show_draft(paths, name, draft, reporter)
    if isinstance(tools, NeedsSignIn):
        reporter.say(one_line(tools.advice))
    else:
        reporter.fact("Tools", ", ".join(tools) or "none")
    return name


def _not_added(outcome: str, error: McpdError) -> McpdError:
    return McpdError(f"{outcome}: {error.cause}", error.fix, error.code)


def _load(paths: Paths, source: AddSource) -> _LoadedSource:
    if not isinstance(source, FromPublished):
        return source
    if adding.is_file(source.location):
        entry = serverjson.read(Path(source.location))
    else:
        entry = registry.open_registry(paths, source.registry_url).entry(source.location)
    return _FromEntry(entry, source)


def _default_name(paths: Paths, source: _LoadedSource) -> str:
    """A name that the user did not choose must not lead to another server's data."""
    match source:
        case FromPreset(preset):
            return preset
        case FromUrl(url, _):
            wanted = adding.name_for_url(url)
            arguments = "URL"
        case _FromEntry(entry, FromPublished(location, _, _)):
            wanted = published.short_name(entry)
            arguments = f"--from {shlex.quote(location)}"
        case _:
            raise McpdError("a command needs a name", "run mcpd add NAME -- COMMAND")
    name = free_name(wanted)
    if name in unit_files(paths) or would_inherit(paths, name):
        fix = f"name it yourself: mcpd add NAME {arguments}"
        raise McpdError(f'there is a unit "{name}", or the data of one', fix)
    return name


def _check_name(paths: Paths, name: str) -> None:
    if not NAME.fullmatch(name):
        raise McpdError(f'"{name}" cannot name a unit', f"use {NAME_RULE}")
    for other, file in unit_files(paths).items():
        if fold(other) == fold(name):
            raise McpdError(f"{file} exists", "edit it, or choose another name")


def _check_profiles(paths: Paths, names: Sequence[str]) -> None:
    for name in names:
        if name not in load_snapshot(paths).settings.profiles:
            raise McpdError(f'there is no valid profile "{name}" in {paths.settings}')


def _draft(
    paths: Paths,
    name: str,
    source: _LoadedSource,
    options: AddOptions,
    questions: Questions,
    reporter: Reporter,
) -> Draft:
    writers = load_snapshot(paths).system.writers
    origin = Origin(paths.user, Path.cwd(), writers, is_workspace=False)
    if isinstance(source, FromPreset):
        return adding.from_preset(source.preset, options, origin, questions)
    if isinstance(source, FromCommand):
        return adding.from_command(source.command, options, origin, questions)
    if isinstance(source, FromUrl):
        return adding.from_url(source.url, source.headers, questions)

    # A stranger wrote this entry, so the user sees the whole draft before anything runs.
    server = source.entry.server
    reporter.say(one_line(f"{name} ({server.name} {server.version})"))
    reporter.say(registry.NOT_VETTED)
    only_remote = source.published.only_remote
    draft = published.from_entry(source.entry, options, origin, questions, only_remote=only_remote)
    if would_inherit(paths, name):
        draft.notes.append(f"it gets the data that an earlier unit called {name} has left")
    show_draft(paths, name, draft, reporter)
    if questions.can_ask and not questions.confirm("add it?"):
        raise DraftError("you did not agree", "answer y, or pass --yes")
    return draft


def join_profiles(paths: Paths, unit: str, named: Sequence[str], questions: Questions) -> list[str]:
    """Add the unit to the named profiles, and ask about the others. Return those without it.

    An imported client sees only the units of its profile. Raises McpdError.
    """
    settings = profiles.open_settings(paths)
    chosen = list(named)
    without = []
    for profile in settings.table(("profiles",)):
        if profile in named or unit in settings.table(("profiles", profile)).get("units", ()):
            continue
        if questions.confirm(f"add it to the profile {profile}?"):
            chosen.append(profile)
        else:
            without.append(profile)
    for profile in chosen:
        profiles.join(settings, profile, unit)
    if chosen:
        settings.save()
    return without
