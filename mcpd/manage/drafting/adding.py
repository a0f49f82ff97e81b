"""Drafts a unit from what the user typed after `mcpd add`. Its functions raise DraftError."""

import difflib
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mcpd.base.symlinks import containing, real
from mcpd.config.references import WORKSPACE, literal
from mcpd.config.urls import is_loopback
from mcpd.manage.drafting import binding, heuristics, path_checks, preset_hooks
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.inferring import drop_misleading_grants, infer, initial_draft
from mcpd.manage.drafting.launch import Launch, Origin, normalise
from mcpd.manage.drafting.presets import Preset, all_presets
from mcpd.manage.drafting.remote import Remote, from_remote, parse_header
from mcpd.manage.interaction import Questions

_PROJECT_FILES = ("pyproject.toml", "package.json", "requirements.txt")


class AddOptions(NamedTuple):
    read: Sequence[str]
    write: Sequence[str]
    hosts: Sequence[str]
    env: Mapping[str, str]
    dev: bool
    profiles: Sequence[str] = ()


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z]+://", source))


def is_file(source: str) -> bool:
    return source.startswith((".", "/")) or source.lower().endswith(".json")


def name_for_url(url: str) -> str:
    """Return "example" for https://mcp.example.org/sse."""
    host = Remote(url, {}).target.host
    if is_loopback(host):
        return "local"
    for label in host.split("."):
        if label not in ("mcp", "api", "www"):
            return label
    return host


def from_command(
    command: Sequence[str], options: AddOptions, origin: Origin, questions: Questions
) -> Draft:
    env = {name: as_template(value) for name, value in options.env.items()}
    launch = normalise(Launch(tuple(map(as_template, command)), env), origin)
    draft = initial_draft(launch)
    grant_options(draft, options, origin)
    infer(draft, launch, origin, questions, os.environ)
    if options.hosts and not draft.preset:
        binding.bind_tokens(draft)
    if options.dev:
        source = _checked_grant(str(_source_folder(launch, origin)), origin)
        draft.keys["watch"] = [source]
        if draft.keys.get("cwd", ".") == ".":
            draft.keys["cwd"] = source
        draft.grant("read", source)
    return draft


def from_url(url: str, headers: Sequence[str], questions: Questions) -> Draft:
    """Ask for each header that has no value, which keeps it out of the shell's history."""
    if url.lower().endswith("/server.json"):
        raise DraftError("that URL is a server.json, not a server", "download it, and add the file")
    values = dict(map(parse_header, headers))
    typed = []
    for name in values:
        if values[name]:
            continue
        answer = questions.secret(f"The header {name}")
        if not answer:
            raise DraftError(f"the header {name} has no value", "type it at the prompt")
        values[name] = answer
        typed.append(answer)
    return from_remote(Remote(url, values, secrets=tuple(typed)))


def from_preset(name: str, options: AddOptions, origin: Origin, questions: Questions) -> Draft:
    preset = _preset_named(name)
    draft = Draft(preset.document(), preset)
    if preset.hints.prefer:
        program, *arguments = preset.hints.prefer
        installed = shutil.which(program)
        if installed:
            draft.keys["command"] = [literal(os.path.abspath(installed)), *arguments]
    grant_options(draft, options, origin)
    if preset.hints.folders:
        _ask_for_folders(draft, preset, origin, questions)
    _ask_for_values(draft, preset, options.env, questions)
    preset_hooks.complete(draft, origin, questions)
    drop_misleading_grants(draft, origin)
    return draft


def _preset_named(name: str) -> Preset:
    if name in all_presets():
        return all_presets()[name]
    cause = f'there is no preset "{name}" (`mcpd add` lists them)'
    similar = difflib.get_close_matches(name, all_presets(), n=1)
    if similar:
        raise DraftError(f'{cause}; did you mean "{similar[0]}"?')
    raise DraftError(cause, "try `mcpd search`, or give a command")


def _ask_for_folders(draft: Draft, preset: Preset, origin: Origin, questions: Questions) -> None:
    if not draft.paths:
        answer = questions.text(f"Which folder? {WORKSPACE} is each client's project", WORKSPACE)
        draft.grant(preset.hints.paths, _checked_grant(answer, origin))
    if preset.hints.folders == "arguments":
        draft.keys["command"].extend(draft.paths)
    elif len(draft.paths) == 1:
        draft.keys["command"].extend([preset.hints.folders, *draft.paths])


def _ask_for_values(
    draft: Draft, preset: Preset, given: Mapping[str, str], questions: Questions
) -> None:
    """Fill in the preset's secrets, and the variables that it leaves empty."""
    variables = [name for name, value in draft.keys.get("env", {}).items() if not value]
    secrets = list(draft.keys.get("secrets", ()))
    values = dict(given)
    for name in variables + secrets:
        if name in given:
            continue
        is_optional = name in preset.hints.optional
        value = os.environ.get(name)
        if value:
            draft.notes.append(f"{name} is taken from your environment")
        else:
            ask = questions.secret if name in secrets else questions.text
            value = ask(f"{name} (optional)" if is_optional else name)
        if value:
            values[name] = value
        elif not is_optional:
            raise DraftError(f"it needs {name}", "type it at the prompt, or export it first")

    for name, value in values.items():
        if name in secrets or (name not in variables and heuristics.is_secret(name, value)):
            draft.keep_secret(name, value)
        else:
            draft.table("env")[name] = as_template(value)
        host = heuristics.host_in(value)
        if host:
            draft.extend("network", "allow", host)
    draft.drop_unset_secrets()


def grant_options(draft: Draft, options: AddOptions, origin: Origin) -> None:
    """Add the grants of --read, --write and --host."""
    for path in options.read:
        draft.grant("read", _checked_grant(path, origin))
    for path in options.write:
        draft.grant("write", _checked_grant(path, origin))
    if options.hosts:
        draft.extend("network", "allow", *options.hosts)


def _source_folder(launch: Launch, origin: Origin) -> Path:
    """Find the project that the command runs, from its working folder or its script."""
    start = origin.path(launch.cwd or "") or _script_folder(launch, origin) or origin.folder
    candidates = [start, *start.parents] if start else []
    folders = [folder for folder in candidates if not containing(origin.user, [folder])]
    if not folders:
        raise DraftError("--dev would grant your whole home", "give the server a folder of its own")
    for folder in folders:
        if any((folder / name).exists() for name in _PROJECT_FILES):
            return folder
    return folders[0]


def _script_folder(launch: Launch, origin: Origin) -> Path | None:
    for word in launch.command[1:]:
        path = origin.path(word)
        if path and path.is_file():
            return path.parent
    return None


def as_template(word: str) -> str:
    """Escape every reference except ${workspace}."""
    return WORKSPACE.join(map(literal, word.split(WORKSPACE)))


def _checked_grant(path: str, origin: Origin) -> str:
    """Return the real path for one that the user typed."""
    if path.startswith(WORKSPACE):
        return as_template(path)
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    problem = path_checks.misleading_link(absolute, origin)
    if problem and path_checks.is_protected(real(absolute), origin):
        raise DraftError(problem)
    if problem:
        raise DraftError(problem, "name that path if you mean it")
    return as_template(str(real(absolute)))
