"""Reads an entry that leads to a remote server, by a URL or through the program mcp-remote."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mcpd.config.editing.config_file import Table
from mcpd.config.references import expand, references
from mcpd.manage.clients import entries
from mcpd.manage.clients.expansion import Expander, UserContext
from mcpd.manage.clients.scopes import Scope
from mcpd.manage.drafting import heuristics
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import Launch, unwrap
from mcpd.manage.drafting.remote import Remote, parse_header

# With these keys, the client gets a token in a way that mcpd cannot repeat.
_CLIENT_LOGINS = ("headersHelper", "http_headers_helper", "authProviderType", "oauth_resource")
# These are the clients' names for the keys of [oauth], in lower case and without underscores.
_OAUTH_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "scope": "scopes",
    "scopes": "scopes",
    "callbackport": "port",
}
# These switches and options concern only mcp-remote itself.
_IGNORED_SWITCHES = (
    *("--allow-http", "--debug", "--silent"),
    *("--enable-proxy", "--keep-alive", "--no-oauth"),
)
_IGNORED_OPTIONS = (
    *("--transport", "--host", "--callback-path", "--ping-interval"),
    *("--auth-timeout", "--connect-timeout", "--headers-timeout", "--body-timeout"),
)
_JSON_OPTIONS = ("--static-oauth-client-info", "--static-oauth-client-metadata")
_BRIDGE_VARIABLE = re.compile(r"\$\{(?!userHome\})(\w+)\}")


class _ValueResolver:
    """Turns an entry's values into plain text. Its expander remembers what was filled in."""

    def __init__(self, scope: Scope, context: UserContext) -> None:
        self.expander = Expander(scope, context)
        self._user = context.user

    def text(self, value: Any, key: str) -> str:
        return self.from_template(self.expander.expand(entries.text_of(value, key)))

    def from_template(self, template: str) -> str:
        if references(template):
            raise DraftError("what it sends differs from project to project")
        if template.startswith("~"):
            return template
        return expand(template, self._user, None)

    def variable(self, name: object, entry_env: Mapping[str, str] = {}) -> str:
        value = entry_env.get(str(name)) or self.expander.variable(str(name))
        if not value:
            raise self.expander.missing_variable(str(name))
        self.expander.filled[f"${{{name}}}"] = value
        return value

    def bridge_argument(self, text: str, entry_env: Mapping[str, str]) -> str:
        """mcp-remote itself fills in each ${NAME} that the client has left."""
        resolved = ""
        position = 0
        for found in _BRIDGE_VARIABLE.finditer(text):
            resolved += self.text(text[position : found.start()], "args")
            resolved += self.variable(found[1], entry_env)
            position = found.end()
        return resolved + self.text(text[position:], "args")


def remote_of(entry: Table, scope: Scope, context: UserContext) -> Remote | None:
    """Return None for a local server. Raises DraftError."""
    resolver = _ValueResolver(scope, context)
    if entries.is_remote(entry):
        remote = _from_keys(entry, resolver)
    else:
        bridge = _bridge_launch(entry)
        if bridge is None:
            return None
        templates = entries.environment_of(entry, scope, context)
        env = {name: resolver.from_template(value) for name, value in templates.items()}
        env.update(bridge.env)
        arguments = [resolver.bridge_argument(word, env) for word in bridge.command]
        remote = _from_bridge_arguments(arguments, resolver.expander)
    filled = resolver.expander.filled
    secrets = tuple(value for name, value in filled.items() if heuristics.is_secret(name, value))
    return remote._replace(secrets=secrets, filled=tuple(filled))


def _from_keys(entry: Table, resolver: _ValueResolver) -> Remote:
    for key in _CLIENT_LOGINS:
        if entry.get(key) not in (None, "dynamic_discovery"):
            raise DraftError(f'it signs in by "{key}", which only its client can do')

    headers = {}
    for name, value in _pairs(entry, "headers", "http_headers"):
        headers[name] = resolver.text(value, name)
    for name, variable in _pairs(entry, "env_http_headers"):
        headers[name] = resolver.variable(variable)
    if entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer {resolver.variable(entry['bearer_token_env_var'])}"
    elif entry.get("bearer_token"):
        headers["Authorization"] = f"Bearer {resolver.text(entry['bearer_token'], 'bearer_token')}"
    headers = {name: value.strip() for name, value in headers.items()}

    sign_in = {"scopes": entry.get("scopes")}
    for table in entry.get("oauth"), entry.get("auth"):
        if isinstance(table, dict):
            sign_in |= table
    url_key = next(key for key in entries.URL_KEYS if key in entry)
    url = resolver.text(entry[url_key], url_key).strip()
    return Remote(url, headers, _oauth(sign_in, resolver.text))


def _pairs(entry: Table, *keys: str) -> Iterator[tuple[str, Any]]:
    for key in keys:
        table = entry.get(key) or {}
        if not isinstance(table, dict):
            raise DraftError(f'its "{key}" is not an object of names and values')
        yield from ((name, value) for name, value in table.items() if value is not None)


def _oauth(settings: Mapping[str, Any], text_of: Callable[[Any, str], str]) -> dict[str, Any]:
    """Return a unit's [oauth] table. mcpd discovers the other settings of a sign-in by itself."""
    oauth: dict[str, Any] = {}
    for name, value in settings.items():
        key = _OAUTH_KEYS.get(name.lower().replace("_", ""))
        if not (key and value):
            continue
        values = value if isinstance(value, list) else [value]
        text = " ".join(text_of(each, name) for each in values)
        if key == "scopes":
            oauth[key] = text.split()
        elif key == "port" and re.fullmatch(r"[0-9]{1,5}", text):
            oauth[key] = int(text)
        else:
            oauth[key] = text
    return oauth


def _bridge_launch(entry: Table) -> Launch | None:
    """If the entry runs mcp-remote, return a launch whose command holds only the arguments."""
    words = entries.command_of(entry)
    if not any("mcp-remote" in word for word in words):
        return None
    launch = unwrap(Launch(tuple(words), {}))
    invocation = launch.invocation
    program = invocation.package.name if invocation else os.path.basename(launch.command[0])
    if program != "mcp-remote":
        return None
    return launch._replace(command=launch.command[launch.first_argument :])


def _from_bridge_arguments(arguments: Sequence[str], expander: Expander) -> Remote:
    rest = list(arguments)
    positional = []
    headers: dict[str, str] = {}
    sign_in: dict[str, Any] = {}
    deny = []
    while rest:
        word = rest.pop(0)
        if word in _IGNORED_SWITCHES:
            continue
        if word == "--header" and rest:
            name, value = parse_header(rest.pop(0))
            headers[name] = value
        elif word == "--ignore-tool" and rest:
            deny.append("".join(map(_glob_for, rest.pop(0))))
        elif word in _JSON_OPTIONS and rest:
            sign_in |= _json_object(word, rest.pop(0), expander)
        elif word in _IGNORED_OPTIONS and rest:
            rest.pop(0)
        elif word.startswith("-"):
            raise DraftError(f"mcpd has nothing like mcp-remote's {word.partition('=')[0]}")
        else:
            positional.append(word)
    if not 1 <= len(positional) <= 2:
        raise DraftError("mcp-remote is not given one URL")
    url, *port = positional
    sign_in["callbackPort"] = port
    return Remote(url, headers, _oauth(sign_in, entries.text_of), tuple(deny))


def _glob_for(character: str) -> str:
    """mcp-remote's patterns ignore case, and have no wildcard but *."""
    if character.isalpha():
        return f"[{character.lower()}{character.upper()}]"
    return character if character == "*" else glob.escape(character)


def _json_object(option: str, text: str, expander: Expander) -> dict[str, Any]:
    if text.startswith("@"):
        text = expander.read(text[1:])
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError) as error:
        raise DraftError(f"its {option} is not a JSON object") from error
