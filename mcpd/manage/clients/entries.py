"""Reads any client's entry into one description of a server, and writes mcpd's own entries."""

import io
import json
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dotenv

from mcpd.config.editing.config_file import ConfigFile, Table
from mcpd.config.references import literal
from mcpd.confine.workspace import guessed
from mcpd.connect.shim import parse_arguments, workspace_hints
from mcpd.manage.clients.expansion import Expander, UserContext
from mcpd.manage.clients.scopes import Discovered, Scope, discover
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import Launch

# These keys say how a server is started or reached. A unit takes all of them over.
_LOCAL_KEYS = ("command", "args", "env", "environment", "env_vars", "envFile", "cwd")
URL_KEYS = ("httpUrl", "serverUrl", "url")  # The order matters: Gemini CLI prefers httpUrl.
_REMOTE_KEYS = (
    *URL_KEYS,
    *("type", "transport", "headers", "http_headers", "env_http_headers"),
    *("bearer_token", "bearer_token_env_var", "oauth", "auth", "scopes", "authProviderType"),
)
_ALLOW_KEYS = ("enabled_tools", "includeTools")
_DENY_KEYS = ("disabled_tools", "excludeTools", "disabledTools")
_HARMLESS_KEYS = ("type", "transport", "source", "enabled", "disabled", "description")
_SHELL_OPERATORS = frozenset(("|", "&&", "||", ";", ">", "<"))


class ToolFilter(NamedTuple):
    allow: tuple[str, ...] | None
    deny: tuple[str, ...]


def unmanaged(found: Discovered) -> Iterator[tuple[Scope, str, object]]:
    """Yield the scope, name and value of each entry that does not lead to mcpd."""
    for scope, table in found.scopes.items():
        for name, entry in table.items():
            if isinstance(entry, dict):
                if not runs_mcpd(entry):
                    yield scope, name, entry
            elif not name.startswith(("//", "_", "$")):  # Users write comments under such keys.
                yield scope, name, entry


def unconfined_servers(user: Path) -> list[dict[str, str]]:
    """List the servers that clients start by themselves, for `mcpd status`."""
    folder = workspace_hints(None)["cwd"]
    found = discover(user, guessed(folder, user.resolve()))
    return [
        {"name": name, "host": scope.client.name, "file": str(scope.file)}
        for scope, name, entry in unmanaged(found)
        if isinstance(entry, dict) and "command" in entry and not is_disabled(entry)
    ]


def is_disabled(entry: Table) -> bool:
    return entry.get("enabled") in (False, "false") or entry.get("disabled") in (True, "true")


def is_remote(entry: Table) -> bool:
    return "command" not in entry and any(key in entry for key in URL_KEYS)


def runs_mcpd(entry: Table) -> bool:
    return _connect_arguments(entry) is not None


def offers_every_unit(entry: Table) -> bool:
    arguments = _connect_arguments(entry)
    return arguments is not None and not (arguments["unit"] or arguments["profile"])


def _connect_arguments(entry: Table) -> dict[str, str | None] | None:
    """Return None unless the entry runs `mcpd connect`."""
    try:
        program, *words = command_of(entry)
    except DraftError:
        return None
    if os.path.basename(program) != "mcpd":
        return None
    return parse_arguments([part for word in words for part in word.split("=", 1)])


def own_settings(entry: Table) -> list[str]:
    """Return the keys that make the client treat this server specially, such as a timeout."""
    handled = (*_replaced_keys(entry), *_ALLOW_KEYS, *_DENY_KEYS, *_HARMLESS_KEYS)
    return [key for key, value in entry.items() if key not in handled and value not in ([], {})]


def tool_filter(entry: Table) -> ToolFilter:
    """Raises DraftError."""
    allow = [_texts(entry, key) for key in _ALLOW_KEYS if entry.get(key) is not None]
    deny = [name for key in _DENY_KEYS for name in _texts(entry, key)]
    return ToolFilter(tuple(allow[0]) if allow else None, tuple(deny))


def launch_of(entry: Table, scope: Scope, context: UserContext) -> Launch:
    """Raises DraftError."""
    expander = Expander(scope, context)
    command = tuple(map(expander.expand, command_of(entry)))
    env = environment_of(entry, scope, context)
    if not entry.get("cwd"):
        return Launch(command, env)
    return Launch(command, env, expander.expand(text_of(entry["cwd"], "cwd")))


def environment_of(entry: Table, scope: Scope, context: UserContext) -> dict[str, str]:
    """Raises DraftError."""
    expander = Expander(scope, context)
    env: dict[str, str] = {}

    passed_on = entry.get("env_vars") or []
    if not isinstance(passed_on, list):
        raise DraftError('its "env_vars" is not a list')
    for each in passed_on:
        name = str(each.get("name") if isinstance(each, dict) else each)
        value = expander.variable(name)
        if value is not None:
            env[name] = literal(value)

    if entry.get("envFile"):
        text = expander.read(expander.expand(text_of(entry["envFile"], "envFile")))
        # Interpolation would give a project's file the variables of this shell.
        read = dotenv.dotenv_values(stream=io.StringIO(text), interpolate=not scope.is_untrusted)
        env |= {name: literal(value) for name, value in read.items() if value is not None}

    given = _nested_command(entry).get("env") or entry.get("env") or entry.get("environment") or {}
    if not isinstance(given, dict):
        raise DraftError('its "env" is not an object of names and values')
    for name, value in given.items():
        if value is not None:
            env[name] = expander.expand(text_of(value, name))
    return env


def launch_keys(command: Sequence[str], like: Table) -> Table:
    """Return the keys that run `command`, in the form that the entry `like` has."""
    program, *arguments = command
    if is_remote(like):
        if like.get("type") == "remote":  # This is the form of opencode.
            return {"type": "local", "command": list(command)}
        kind = {"type": "stdio"} if "type" in like else {}
        return kind | {"command": program, "args": arguments}
    if isinstance(like["command"], list):
        return {"command": list(command)}
    if _nested_command(like):
        return {"command": {"path": program, "args": arguments}}
    return {"command": program, "args": arguments}


def set_launch(file: ConfigFile, place: tuple[str, ...], original: Table, keys: Table) -> None:
    """Make the entry at `place` start its server as `keys` says. Its other settings stay."""
    for key in _replaced_keys(original):
        file.assign((*place, key), keys.get(key))


def _replaced_keys(entry: Table) -> tuple[str, ...]:
    return _LOCAL_KEYS + _REMOTE_KEYS if is_remote(entry) else _LOCAL_KEYS


def _nested_command(entry: Table) -> Table:
    """Zed's older form keeps everything inside `command`."""
    return entry["command"] if isinstance(entry.get("command"), dict) else {}


def command_of(entry: Table) -> list[str]:
    """Return the program and its arguments, with references unresolved. Raises DraftError."""
    nested = _nested_command(entry)
    if nested:
        entry = {"command": nested.get("path"), "args": nested.get("args")}
    command = entry.get("command")
    if not command:
        raise DraftError("it has no command")
    if isinstance(command, str) and os.path.exists(command):  # A path may contain spaces.
        words = [command]
    else:
        words = _words(entry, "command")
    words += _words(entry, "args")
    if not words:
        raise DraftError("it has no command")
    if len(words) > 2 and words[:2] == ["cmd", "/c"]:  # Users paste instructions for Windows.
        return words[2:]
    return words


def _words(entry: Table, key: str) -> list[str]:
    if not isinstance(entry.get(key), str):
        return _texts(entry, key)
    try:
        words = shlex.split(entry[key])
    except ValueError as error:
        raise DraftError(f"its command cannot be split into words: {error}") from error
    if _SHELL_OPERATORS.intersection(words):
        raise DraftError("its command cannot be split into words: it is a shell script")
    return words


def _texts(entry: Table, key: str) -> list[str]:
    values = entry.get(key) or []
    if not isinstance(values, list):
        raise DraftError(f'its "{key}" is not a list')
    return [text_of(value, key) for value in values]


def text_of(value: Any, key: str) -> str:
    """Accept a number or a boolean as text. Raises DraftError for any other value."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return json.dumps(value)
    raise DraftError(f'its "{key}" holds something other than text')
