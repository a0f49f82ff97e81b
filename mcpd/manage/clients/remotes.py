"""Reads an entry that leads to a remote server, by a URL or through mcp-remote."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mcpd.config.references import expand, references
from mcpd.manage.clients import entries
from mcpd.manage.clients.entries import Expander, Surroundings
from mcpd.manage.clients.file import Table
from mcpd.manage.clients.scopes import Scope
from mcpd.manage.drafting import heuristics
from mcpd.manage.drafting.launch import Launch, Unsuitable, unwrapped
from mcpd.manage.drafting.remote import Remote, header_of

# Ways to get a token that only the host knows.
_OWN_LOGINS = ("headersHelper", "http_headers_helper", "authProviderType", "oauth_resource")
# Hosts' names for the keys of [oauth], without their case and underscores.
_OAUTH_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "scope": "scopes",
    "scopes": "scopes",
    "callbackport": "port",
}
# The options of mcp-remote that concern only itself.
_INERT_SWITCHES = (
    "--allow-http",
    "--debug",
    "--silent",
    "--enable-proxy",
    "--keep-alive",
    "--no-oauth",
)
_INERT_OPTIONS = (
    *("--transport", "--host", "--callback-path", "--ping-interval"),
    *("--auth-timeout", "--connect-timeout", "--headers-timeout", "--body-timeout"),
)
_JSON_OPTIONS = ("--static-oauth-client-info", "--static-oauth-client-metadata")

_Resolve = Callable[[Any, str], str]  # the text of a value, given its key


class _Values:
    """Makes plain text of an entry's values, and remembers what it has filled in."""

    def __init__(self, scope: Scope, around: Surroundings) -> None:
        self.expander = Expander(scope, around)
        self._around = around

    def text(self, value: Any, key: str) -> str:
        return self.plain(self.expander(entries.text_of(value, key)))

    def plain(self, template: str) -> str:
        if references(template):
            raise Unsuitable("what it sends differs from project to project")
        return template if template.startswith("~") else expand(template, self._around.user, None)

    def variable(self, name: object, own: Mapping[str, str] = {}) -> str:
        """`own` are the variables that the entry sets."""
        value = own.get(str(name)) or self.expander.variable(str(name))
        if not value:
            raise self.expander.lacking(str(name))
        self.expander.filled[f"${{{name}}}"] = value
        return value


def remote_of(entry: Table, scope: Scope, around: Surroundings) -> Remote | None:
    """None for a local server. Raises Unsuitable."""
    values = _Values(scope, around)
    if entries.is_remote(entry):
        remote = _by_url(entry, values)
    elif bridge := _bridge(entry):
        given = entries.environment_of(entry, scope, around)
        own = {name: values.plain(value) for name, value in given.items()} | dict(bridge.env)
        remote = _by_arguments([_word(each, values, own) for each in bridge.command], values)
    else:
        return None
    filled = values.expander.filled
    secrets = tuple(value for name, value in filled.items() if heuristics.is_secret(name, value))
    return remote._replace(secrets=secrets, filled=tuple(filled))


def _word(text: str, values: _Values, own: Mapping[str, str]) -> str:
    """mcp-remote fills in ${NAME} by itself, where the host has left it."""
    pieces = enumerate(re.split(r"\$\{(?!userHome\})(\w+)\}", text))
    return "".join(values.variable(p, own) if n % 2 else values.text(p, "args") for n, p in pieces)


def _by_url(entry: Table, values: _Values) -> Remote:
    for key in _OWN_LOGINS:
        if entry.get(key) not in (None, "dynamic_discovery"):
            raise Unsuitable(f'it signs in by "{key}", which only its host can do')
    key = next(key for key in entries.URL_KEYS if key in entry)
    headers = {
        **{k: values.text(v, k) for k, v in _pairs(entry, "headers", "http_headers")},
        **{k: values.variable(name) for k, name in _pairs(entry, "env_http_headers")},
    }
    if name := entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer {values.variable(name)}"
    elif token := entry.get("bearer_token"):
        headers["Authorization"] = f"Bearer {values.text(token, 'bearer_token')}"
    signing = {"scopes": entry.get("scopes")}
    for table in entry.get("oauth"), entry.get("auth"):
        signing |= table if isinstance(table, dict) else {}
    trimmed = {name: value.strip() for name, value in headers.items()}
    return Remote(values.text(entry[key], key).strip(), trimmed, _oauth(signing, values.text))


def _pairs(entry: Table, *keys: str) -> Iterator[tuple[str, Any]]:
    for key in keys:
        if not isinstance(table := entry.get(key) or {}, dict):
            raise Unsuitable(f'its "{key}" is not an object of names and values')
        yield from ((name, value) for name, value in table.items() if value is not None)


def _oauth(settings: Mapping[str, Any], resolve: _Resolve) -> dict[str, Any]:
    """Whatever else a host is told about the sign-in, mcpd discovers."""
    oauth: dict[str, Any] = {}
    for name, value in settings.items():
        if value and (key := _OAUTH_KEYS.get(name.lower().replace("_", ""))):
            text = " ".join(resolve(v, name) for v in (value if type(value) is list else [value]))
            is_number = key == "port" and re.fullmatch(r"[0-9]{1,5}", text)
            oauth[key] = text.split() if key == "scopes" else int(text) if is_number else text
    return oauth


def _bridge(entry: Table) -> Launch | None:
    """The arguments of mcp-remote, if that is what the entry runs."""
    words = entries.words_of(entry)
    if not any("mcp-remote" in word for word in words):
        return None
    launch = unwrapped(Launch(tuple(words), {}))
    invocation = launch.invocation
    program = invocation.package.name if invocation else os.path.basename(launch.command[0])
    arguments = launch.command[launch.first_argument :]
    return launch._replace(command=arguments) if program == "mcp-remote" else None


def _by_arguments(arguments: Sequence[str], values: _Values) -> Remote:
    rest, positional = list(arguments), []
    headers: dict[str, str] = {}
    signing: dict[str, Any] = {}
    deny = []
    while rest:
        match rest.pop(0):
            case "--header" if rest:
                headers.update([header_of(rest.pop(0))])
            case "--ignore-tool" if rest:
                deny.append("".join(map(_in_either_case, rest.pop(0))))
            case flag if flag in _JSON_OPTIONS and rest:
                signing |= _json_object(flag, rest.pop(0), values.expander)
            case flag if flag in _INERT_OPTIONS and rest:
                rest.pop(0)
            case flag if flag.startswith("-") and flag not in _INERT_SWITCHES:
                raise Unsuitable(f"mcpd has nothing like mcp-remote's {flag.partition('=')[0]}")
            case word if word not in _INERT_SWITCHES:
                positional.append(word)
    if not 1 <= len(positional) <= 2:
        raise Unsuitable("mcp-remote is not given one URL")
    signing["callbackPort"] = positional[1:]
    return Remote(positional[0], headers, _oauth(signing, entries.text_of), tuple(deny))


def _in_either_case(letter: str) -> str:
    """mcp-remote's patterns ignore case, and have no wildcard but *."""
    if letter.isalpha():
        return f"[{letter.lower()}{letter.upper()}]"
    return letter if letter == "*" else glob.escape(letter)


def _json_object(flag: str, text: str, expander: Expander) -> dict[str, Any]:
    try:
        return {**json.loads(expander.read(text[1:]) if text.startswith("@") else text)}
    except (ValueError, TypeError, RecursionError) as error:
        raise Unsuitable(f"its {flag} is not a JSON object") from error
