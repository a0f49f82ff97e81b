"""Turns any host's entry into one description of a server, and writes mcpd's own entries."""

import io
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dotenv

from mcpd.config.references import WORKSPACE, literal
from mcpd.connect.shim import parse_arguments
from mcpd.manage.clients.file import Table, Unusable, read_plain
from mcpd.manage.clients.scopes import MAX_PROJECT_FILE, Found, Scope, check_within
from mcpd.manage.drafting.launch import Launch, Unsuitable

# How a server is started. A unit takes all of these over.
LAUNCH_KEYS = ("command", "args", "env", "environment", "env_vars", "envFile", "cwd")
# Likewise, how a remote one is reached. Gemini CLI prefers httpUrl to url.
URL_KEYS = ("httpUrl", "serverUrl", "url")
REMOTE_KEYS = (
    *URL_KEYS,
    *("type", "transport", "headers", "http_headers", "env_http_headers"),
    *("bearer_token", "bearer_token_env_var", "oauth", "auth", "scopes", "authProviderType"),
)
_ALLOW_KEYS = ("enabled_tools", "includeTools")
_DENY_KEYS = ("disabled_tools", "excludeTools", "disabledTools")
_INERT_KEYS = ("type", "transport", "source", "enabled", "disabled", "description")


class Filter(NamedTuple):
    allow: tuple[str, ...] | None
    deny: tuple[str, ...]


class Surroundings(NamedTuple):
    user: Path
    environment: Mapping[str, str]
    ask: Callable[[str], str | None]  # for a value that the host would prompt for


def outside(found: Found) -> Iterator[tuple[Scope, str, object]]:
    """The entries that do not lead to mcpd."""
    for scope, table in found.scopes.items():
        for name, entry in table.items():
            is_remark = name.startswith(("//", "_", "$")) and not isinstance(entry, dict)
            if not (is_remark or (isinstance(entry, dict) and runs_mcpd(entry))):
                yield scope, name, entry


def is_off(entry: Table) -> bool:
    return entry.get("enabled") in (False, "false") or entry.get("disabled") in (True, "true")


def is_remote(entry: Table) -> bool:
    return "command" not in entry and any(key in entry for key in URL_KEYS)


def start_keys(entry: Table) -> tuple[str, ...]:
    """The keys that give way to `mcpd connect`."""
    return LAUNCH_KEYS + REMOTE_KEYS if is_remote(entry) else LAUNCH_KEYS


def runs_mcpd(entry: Table) -> bool:
    return _view(entry) is not None


def offers_every_unit(entry: Table) -> bool:
    view = _view(entry)
    return view is not None and not (view["unit"] or view["profile"])


def _view(entry: Table) -> dict[str, str | None] | None:
    try:
        program, *words = words_of(entry)
    except Unsuitable:
        return None
    if os.path.basename(program) != "mcpd":
        return None
    return parse_arguments([part for word in words for part in word.split("=", 1)])


def own_settings(entry: Table) -> list[str]:
    """Keys by which the host treats this one server specially, such as `trust` or a timeout."""
    handled = (*start_keys(entry), *_ALLOW_KEYS, *_DENY_KEYS, *_INERT_KEYS)
    return [key for key, value in entry.items() if key not in handled and value not in ([], {})]


def tool_filter(entry: Table) -> Filter:
    """Raises Unsuitable."""
    allow = [_texts(entry, key) for key in _ALLOW_KEYS if entry.get(key) is not None]
    deny = [name for key in _DENY_KEYS for name in _texts(entry, key)]
    return Filter(tuple(allow[0]) if allow else None, tuple(deny))


def launch_of(entry: Table, scope: Scope, around: Surroundings) -> Launch:
    """Raises Unsuitable."""
    expand = Expander(scope, around)
    command, env = tuple(map(expand, words_of(entry))), environment_of(entry, scope, around)
    return Launch(command, env, expand(text_of(entry["cwd"], "cwd")) if entry.get("cwd") else None)


def environment_of(entry: Table, scope: Scope, around: Surroundings) -> dict[str, str]:
    """Raises Unsuitable."""
    expand = Expander(scope, around)
    env: dict[str, str] = {}
    if not isinstance(entry.get("env_vars") or [], list):
        raise Unsuitable('its "env_vars" is not a list')
    for each in entry.get("env_vars") or ():
        name = str(each.get("name") if isinstance(each, dict) else each)
        if (value := expand.variable(name)) is not None:
            env[name] = literal(value)
    if entry.get("envFile"):
        text = io.StringIO(expand.read(expand(text_of(entry["envFile"], "envFile"))))
        # To interpolate is to read the variables of this shell.
        read = dotenv.dotenv_values(stream=text, interpolate=not scope.is_foreign)
        env |= {name: literal(value) for name, value in read.items() if value is not None}
    given = _nested(entry).get("env") or entry.get("env") or entry.get("environment") or {}
    if not isinstance(given, dict):
        raise Unsuitable('its "env" is not an object of names and values')
    return env | {k: expand(text_of(v, k)) for k, v in given.items() if v is not None}


def spelled(command: Sequence[str], like: Table) -> Table:
    """The keys that run `command`, in the form that the entry `like` has."""
    program, *arguments = command
    if is_remote(like):
        if like.get("type") == "remote":  # opencode
            return {"type": "local", "command": list(command)}
        kind = {"type": "stdio"} if "type" in like else {}
        return kind | {"command": program, "args": arguments}
    if isinstance(like["command"], list):
        return {"command": list(command)}
    if _nested(like):
        return {"command": {"path": program, "args": arguments}}
    return {"command": program, "args": arguments}


def _nested(entry: Table) -> Table:
    """Zed's older form keeps everything inside `command`."""
    return entry["command"] if isinstance(entry.get("command"), dict) else {}


def words_of(entry: Table) -> list[str]:
    if nested := _nested(entry):
        entry = {"command": nested.get("path"), "args": nested.get("args")}
    command, arguments = entry.get("command"), entry.get("args")
    if not command:
        raise Unsuitable("it has no command")
    try:
        if isinstance(command, str):
            words = [command] if os.path.exists(command) else _split(command)
        else:
            words = _texts(entry, "command")
        words += _split(arguments) if isinstance(arguments, str) else _texts(entry, "args")
    except ValueError as error:
        raise Unsuitable(f"its command cannot be split into words: {error}") from error
    if not words:
        raise Unsuitable("it has no command")
    # Instructions for Windows get pasted as they are.
    return words[2:] if words[:2] == ["cmd", "/c"] and words[2:] else words


def _split(line: str) -> list[str]:
    words = shlex.split(line)
    if {"|", "&&", "||", ";", ">", "<"} & set(words):
        raise ValueError("it is a shell script")
    return words


def _texts(entry: Table, key: str) -> list[str]:
    values = entry.get(key) or []
    if not isinstance(values, list):
        raise Unsuitable(f'its "{key}" is not a list')
    return [text_of(value, key) for value in values]


def text_of(value: Any, key: str) -> str:
    if not isinstance(value, str | int | float):
        raise Unsuitable(f'its "{key}" holds something other than text')
    return value if isinstance(value, str) else json.dumps(value)


def _is_workspace(found: re.Match[str]) -> bool:
    name = found.groupdict().get("variable") or found.groupdict().get("special")
    return name in ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR")


class Expander:
    """Resolves references as the scope's host would."""

    def __init__(self, scope: Scope, around: Surroundings) -> None:
        self._scope = scope
        self._around = around
        self.filled: dict[str, str] = {}  # each reference to a variable, a file or an input

    def __call__(self, text: str) -> str:
        # Text is escaped once it is joined, or a $ and a value could together spell a reference.
        parts, done = [""], 0
        for found in self._scope.host.references.finditer(text):
            parts[-1] += text[done : found.start()]
            if _is_workspace(found):
                parts.append("")
            else:
                parts[-1] += self._value(found)
            done = found.end()
        parts[-1] += text[done:]
        return WORKSPACE.join(map(literal, parts))

    def _value(self, found: re.Match[str]) -> str:
        group, around = found.groupdict().get, self._around
        name, value = group("variable") or group("special"), None
        if group("special"):
            own = {"userHome": str(around.user), "pathSeparator": "/", "/": "/"}
            value = own.get(str(name))
        elif name:
            value = self.variable(name, group("default")) or group("default")
        elif file := group("file"):
            value = self.read(file).strip()
        else:
            value = self._ask(str(group("input")))
        if value is None and group("variable"):
            raise self.lacking(found[0])
        if value is None:
            raise Unsuitable(f"{found[0]} has no value here; import without --yes")
        if not group("special"):
            self.filled[found[0]] = value
        return value

    def variable(self, name: str, default: str | None = None) -> str | None:
        """A project's file gets only what the user types for it."""
        if not self._scope.is_foreign:
            return self._around.environment.get(name)
        return self._ask(name) if default is None else None

    def lacking(self, variable: str) -> Unsuitable:
        if self._scope.is_foreign:
            cause = f"it wants {variable}, and a project's file gets none of your variables"
            return Unsuitable(f"{cause}; import in a terminal without --yes, and type a value")
        return Unsuitable(f"{variable} has no value here; export it and import again")

    def _ask(self, name: str) -> str | None:
        # Answers are remembered by name, so a project's must differ from the user's own.
        asker = f", which {self._scope.file} asks for" if self._scope.is_foreign else ""
        return self._around.ask(name + asker)

    def read(self, name: str) -> str:
        folder = self._scope.project or self._scope.file.parent
        if WORKSPACE in name and self._scope.project is None:
            raise Unsuitable(f"it reads {name}, which differs from project to project")
        name = re.sub(r"^~(?=/)", lambda _: str(self._around.user), name)
        path = folder / name.replace(WORKSPACE, str(folder))
        try:
            if self._scope.is_foreign:
                check_within(path, folder)
            return read_plain(path, MAX_PROJECT_FILE).decode("utf-8-sig").replace("\r\n", "\n")
        except (Unusable, ValueError) as error:
            raise Unsuitable(f"its file cannot be used: {error}") from error
