"""These checks are for a unit that has a `url` in place of a command."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from mcpd.config.references import references
from mcpd.config.schema import Fault
from mcpd.config.unit import OAuth, Unit
from mcpd.config.urls import target_of

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

_NO_PROCESS = "remove it; the server does not run on this machine"
_LOCAL_ONLY: dict[tuple[str, ...], str] = {
    ("command",): "keep either url or command",
    ("env",): "send the values in [headers], or remove it",
    **{(key,): _NO_PROCESS for key in ("cwd", "home", "watch", "files")},
    **{
        ("limits", key): _NO_PROCESS
        for key in ("memory", "cpu", "tasks", "disk", "install_timeout", "spin_timeout")
    },
}
_OWN_HEADER = re.compile(
    r"host|connection|transfer-encoding|content-(length|type)|accept(-encoding)?|last-event-id"
    r"|mcp-(session-id|protocol-version|method|name|param-.*)",
    re.IGNORECASE,
)


def kind_faults(unit: Unit, keys: Mapping[str, Any]) -> Iterator[Fault]:
    """A unit is local or remote, and has no key of the other kind. `keys` is the parsed file."""
    if unit.url is None:
        if not unit.command:
            fix = 'add command = ["program", "argument"], or url = "https://..."'
            yield Fault((), 'the key "command" is missing', fix)
        for key in sorted({"headers", "oauth"} & keys.keys()):
            yield Fault((key,), f"[{key}] is only for a unit with a url", "remove it")
        return
    for at, fix in _LOCAL_ONLY.items():
        table = keys if len(at) == 1 else keys.get(at[0], {})
        if at[-1] in table:
            yield Fault(at, f'"{at[-1]}" means nothing for a unit with a url', fix)
    try:
        target_of(unit.url)
    except ValueError as error:
        fix = 'write url = "https://example.org/mcp", and put any login into [headers]'
        yield Fault(("url",), f"bad url: {error}", fix)
    yield from _header_faults(unit)
    yield from _oauth_faults(unit.oauth)
    if "oauth" in keys and not unit.signs_in:
        yield Fault(("oauth",), "the Authorization header takes its place", "keep one of the two")
    for name, secret in unit.secrets.items():
        for key in ("hosts", "header", "query", "self_signed", "as_file"):
            if not getattr(secret, key):
                continue
            fix = f"remove it; the value goes only to the url, where you write ${{secret:{name}}}"
            yield Fault(("secrets", name, key), f'"{key}" is only for a unit with a command', fix)


def _header_faults(unit: Unit) -> Iterator[Fault]:
    seen = set()
    for name, value in unit.headers.items():
        at = "headers", name
        if not HEADER_NAME.fullmatch(name):
            yield Fault(at, f'"{name}" cannot name a header', "use letters, digits and -")
        elif _OWN_HEADER.fullmatch(name):
            yield Fault(at, f"mcpd sets the header {name} itself", "remove it")
        elif name.lower() in seen:
            yield Fault(at, f"the header {name} is given twice", "keep one of the two")
        elif not value.isprintable():
            yield Fault(at, "a header cannot hold a control character", "write it on one line")
        seen.add(name.lower())


def _oauth_faults(oauth: OAuth) -> Iterator[Fault]:
    if oauth.client_secret is not None:
        at = "oauth", "client_secret"
        if references(oauth.client_secret) != [oauth.client_secret]:
            fix = 'write client_secret = "${secret:CLIENT_SECRET}", and add [secrets.CLIENT_SECRET]'
            yield Fault(at, "a client secret does not belong in a unit file", fix)
        if not oauth.client_id:
            yield Fault(at, "a client secret needs its client's id", 'add client_id = "..."')
    if oauth.metadata_url is not None and not _is_document(oauth.metadata_url):
        fix = 'write, for example, metadata_url = "https://example.org/client.json"'
        yield Fault(("oauth", "metadata_url"), "this is not an https URL with a path", fix)


def _is_document(url: str) -> bool:
    try:
        target_of(url)
    except ValueError:
        return False
    return url.startswith("https://") and len(urlsplit(url).path) > 1
