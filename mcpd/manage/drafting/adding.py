"""Drafts the unit that `mcpd add` is asked for."""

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
from mcpd.manage.drafting import binding, heuristics, preset_hooks, reach
from mcpd.manage.drafting.draft import Draft, Questions
from mcpd.manage.drafting.inferring import blank_for, drop_misleading_grants, infer
from mcpd.manage.drafting.launch import Launch, Origin, Unsuitable, plain
from mcpd.manage.drafting.presets import Ready, ready_units
from mcpd.manage.drafting.remote import Remote, from_remote, header_of

_PROJECT_SIGNS = ("pyproject.toml", "package.json", "requirements.txt")


class AddOptions(NamedTuple):
    """What the user said on the command line."""

    read: Sequence[str]
    write: Sequence[str]
    hosts: Sequence[str]
    env: Mapping[str, str]
    dev: bool


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z]+://", source))


def is_file(source: str) -> bool:
    return source.startswith((".", "/")) or source.lower().endswith(".json")


def name_in(url: str) -> str:
    """example for https://mcp.example.org/sse. Raises Unsuitable."""
    host = Remote(url, {}).target.host
    if is_loopback(host):
        return "local"
    return next((each for each in host.split(".") if each not in ("mcp", "api", "www")), host)


def from_command(
    command: Sequence[str], wishes: AddOptions, origin: Origin, questions: Questions
) -> Draft:
    """Raises Unsuitable."""
    env = {name: template(value) for name, value in wishes.env.items()}
    launch = plain(Launch(tuple(map(template, command)), env), origin)
    draft = blank_for(launch)
    grant(draft, wishes, origin)
    infer(draft, launch, origin, questions, os.environ)
    if wishes.hosts and not draft.ready:
        binding.bind_tokens(draft)
    if wishes.dev:
        source = _granted(str(_source_folder(launch, origin)), origin)
        draft.keys["watch"] = [source]
        draft.keys.setdefault("cwd", source)
        draft.grant("read", source)
    return draft


def from_url(url: str, headers: Sequence[str], questions: Questions) -> Draft:
    """A header without a value is asked for, which keeps it out of the shell's history."""
    if url.lower().endswith("/server.json"):
        raise Unsuitable("that URL is a server.json, not a server; download it, and add the file")
    values, typed = dict(map(header_of, headers)), []
    for name in [name for name, value in values.items() if not value]:
        if not (answer := questions.secret(f"The header {name}")):
            raise Unsuitable(f"the header {name} has no value; type it at the prompt")
        values[name] = answer
        typed.append(answer)
    return from_remote(Remote(url, values, secrets=tuple(typed)))


def from_ready(name: str, wishes: AddOptions, origin: Origin, questions: Questions) -> Draft:
    """Raises Unsuitable."""
    if name not in ready_units():
        near = difflib.get_close_matches(name, ready_units(), n=1)
        hint = f'did you mean "{near[0]}"?' if near else "try `mcpd search`, or give a command"
        raise Unsuitable(f'there is no ready unit "{name}" (`mcpd add` lists them); {hint}')
    ready = ready_units()[name]
    draft = Draft(ready.document(), ready)
    if ready.hints.prefer and (program := shutil.which(ready.hints.prefer[0])):
        draft.keys["command"] = [literal(os.path.abspath(program)), *ready.hints.prefer[1:]]
    grant(draft, wishes, origin)
    if ready.hints.folders:
        _ask_for_folders(draft, ready, origin, questions)
    _ask_for_values(draft, ready, wishes.env, questions)
    preset_hooks.fit(draft, origin, questions)
    drop_misleading_grants(draft, origin)
    return draft


def _ask_for_folders(draft: Draft, ready: Ready, origin: Origin, questions: Questions) -> None:
    if not draft.paths:
        answer = questions.text(f"Which folder? {WORKSPACE} is each host's project", WORKSPACE)
        draft.grant(ready.hints.paths, _granted(answer, origin))
    if ready.hints.folders == "arguments":
        draft.keys["command"].extend(draft.paths)
    elif len(draft.paths) == 1:
        draft.keys["command"].extend([ready.hints.folders, *draft.paths])


def _ask_for_values(
    draft: Draft, ready: Ready, given: Mapping[str, str], questions: Questions
) -> None:
    blanks = [name for name, value in draft.keys.get("env", {}).items() if not value]
    secrets = list(draft.keys.get("secrets", ()))
    values = dict(given)
    for name in [name for name in (*blanks, *secrets) if name not in given]:
        is_optional = name in ready.hints.optional
        ask = questions.secret if name in secrets else questions.text
        if os.environ.get(name):
            draft.notes.append(f"{name} is taken from your environment")
        if value := os.environ.get(name) or ask(f"{name} (optional)" if is_optional else name):
            values[name] = value
        elif not is_optional:
            raise Unsuitable(f"it needs {name}; type it at the prompt, or export it first")
    for name, value in values.items():
        if name in secrets or (name not in blanks and heuristics.is_secret(name, value)):
            draft.keep_secret(name, value)
        else:
            draft.table("env")[name] = template(value)
        if host := heuristics.host_in(value):
            draft.extend("network", "allow", host)
    draft.drop_unset_secrets()


def grant(draft: Draft, wishes: AddOptions, origin: Origin) -> None:
    """Raises Unsuitable."""
    for path in wishes.read:
        draft.grant("read", _granted(path, origin))
    for path in wishes.write:
        draft.grant("write", _granted(path, origin))
    if wishes.hosts:
        draft.extend("network", "allow", *wishes.hosts)


def _source_folder(launch: Launch, origin: Origin) -> Path:
    """The project that the command runs: its script's, or else the one that it starts in."""
    named = filter(None, map(origin.path, launch.command[1:]))
    script = next((path for path in named if path.is_file()), None)
    start = origin.path(launch.cwd or "") or (script.parent if script else origin.folder)
    folders = (
        [f for f in (start, *start.parents) if not containing(origin.user, [f])] if start else []
    )
    if not folders:
        raise Unsuitable("--dev would grant your whole home; give the server a folder of its own")
    return next((f for f in folders if any((f / n).exists() for n in _PROJECT_SIGNS)), folders[0])


def template(word: str) -> str:
    return WORKSPACE.join(map(literal, word.split(WORKSPACE)))


def _granted(path: str, origin: Origin) -> str:
    """The real path for one that the user typed. Raises Unsuitable."""
    if path.startswith(WORKSPACE):
        return template(path)
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    if why := reach.misleading_link(absolute, origin):
        is_protected = reach.is_protected(real(absolute), origin)
        raise Unsuitable(why if is_protected else f"{why}; name that path if you mean it")
    return template(str(real(absolute)))
