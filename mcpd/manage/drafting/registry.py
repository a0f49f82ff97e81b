"""Reads an MCP Registry, by version 0.1 of its API."""

import contextlib
import re
from collections.abc import Iterator
from http import HTTPStatus
from urllib.parse import quote, urlencode

import httpx2
import msgspec

from mcpd import __version__
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.config.urls import is_loopback, target_of
from mcpd.confine.proxies import UserNetwork, user_network
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage.drafting import serverjson
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.serverjson import RegistryEntry
from mcpd_sandbox.egress.outbound import bypasses_proxy
from mcpd_sandbox.egress.trust import verifying_context

OFFICIAL = "https://registry.modelcontextprotocol.io"
NOT_VETTED = "The registry does not vet code: anybody can publish a server there."

_NAME = re.compile(r"(?P<name>[A-Za-z0-9][A-Za-z0-9.-]*/[\w.-]+)(@(?P<version>[ -~]+))?", re.ASCII)
_PAGE_SIZE = 100  # The official registry gives no more than this.
_MAX_PAGES = 5
_MAX_REPLY = 8 << 20
_READ_TIMEOUT = 15  # seconds
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "identity",  # A small compressed reply could expand without limit.
    "User-Agent": f"mcpd/{__version__}",
}
_DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Paging(msgspec.Struct, rename="camel"):
    next_cursor: str | None = None


class _SearchPage(msgspec.Struct):
    servers: list[msgspec.Raw] | None
    metadata: _Paging | None = None


class _ErrorReply(msgspec.Struct):
    detail: str = ""  # The official registry uses this key.
    error: str = ""  # The description of the API uses this one.


class ServerRegistry:
    """Its constructor and its methods raise DraftError."""

    def __init__(self, url: str, network: UserNetwork) -> None:
        try:
            self._target = target_of(url)
        except ValueError as error:
            raise DraftError(f"the registry's URL cannot be used: {error}") from error
        self._url = url.rstrip("/")
        self._network = network
        self._name = f"the registry at {self._url}"

    def entry(self, wanted: str) -> RegistryEntry:
        """Fetch the entry for NAME or NAME@VERSION."""
        parts = _NAME.fullmatch(wanted)
        if not parts:
            fix = "write a name such as io.github.owner/server, or the path of a .json file"
            raise DraftError(f'"{wanted}" is not a name in a registry', fix)
        name = parts["name"]
        version = parts["version"] or "latest"
        status, body = self._get(f"/{quote(name, safe='')}/versions/{quote(version, safe='')}")
        if status == HTTPStatus.NOT_FOUND:
            raise DraftError(f"{self._name} has no {wanted}", "`mcpd search WORD` finds names")
        self._check_status(status, body)
        entry = serverjson.decode(body, f"the answer of {self._name}")
        if entry.server.name != name or version not in ("latest", entry.server.version):
            raise DraftError(f"{self._name} answered with another entry than {wanted}")
        return entry

    def search(self, word: str) -> Iterator[RegistryEntry]:
        """Yield the latest version of each server whose name contains `word`.

        This can raise after it has yielded some entries.
        """
        unreadable = 0
        for page in self._pages(word):
            for raw in page.servers or ():
                entry = _decode_listed(raw)
                if entry is None:
                    unreadable += 1
                elif entry.registry_status.status != "deleted":
                    yield entry
        if unreadable:
            raise DraftError(f"{self._name} has {unreadable} more that mcpd cannot read")

    def _pages(self, word: str) -> Iterator[_SearchPage]:
        query = {"search": word, "version": "latest", "limit": _PAGE_SIZE}
        for _ in range(_MAX_PAGES):
            status, body = self._get(f"?{urlencode(query, errors='replace')}")
            self._check_status(status, body)
            try:
                page = msgspec.json.decode(body, type=_SearchPage)
            except _DECODING_ERRORS as error:
                raise DraftError(f"{self._name} did not answer with a list: {error}") from error
            yield page
            if not (page.metadata and page.metadata.next_cursor):
                return
            query["cursor"] = page.metadata.next_cursor
        raise DraftError(f"{self._name} has more of them", "search for a longer word")

    def _check_status(self, status: int, body: bytes) -> None:
        if status == HTTPStatus.OK:
            return
        cause = f"{self._name} answered HTTP {status}"
        with contextlib.suppress(*_DECODING_ERRORS):
            reply = msgspec.json.decode(body, type=_ErrorReply)
            message = one_line(reply.detail or reply.error, 200)
            if message:
                cause += f": {message}"
        raise DraftError(cause)

    def _get(self, rest: str) -> tuple[int, bytes]:
        """Return the status and the body. A redirect is not followed."""
        body = bytearray()
        try:
            with httpx2.stream(
                "GET",
                f"{self._url}/v0.1/servers{rest}",
                headers=_HEADERS,
                proxy=self._proxy(),
                verify=verifying_context(self._network.authorities),
                timeout=_READ_TIMEOUT,
                trust_env=False,
            ) as reply:
                for chunk in reply.iter_raw():
                    body += chunk
                    if len(body) > _MAX_REPLY:
                        raise DraftError(f"{self._name} answered with over {_MAX_REPLY >> 20} MiB")
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            cause = one_line(str(error), 200)
            raise DraftError(f"{self._name} cannot be reached: {cause}") from error
        return reply.status_code, bytes(body)

    def _proxy(self) -> httpx2.Proxy | None:
        proxy = self._network.proxy
        if not proxy or is_loopback(self._target.host):
            return None
        if bypasses_proxy(self._target, self._network.no_proxy):
            return None
        if "://" not in proxy:
            proxy = f"http://{proxy}"
        try:
            return httpx2.Proxy(proxy)
        except (ValueError, httpx2.InvalidURL):  # The error's text could quote the password.
            raise DraftError("the address of the proxy is malformed") from None


def open_registry(paths: Paths, url: str | None) -> ServerRegistry:
    """Use the user's proxy and certificates, and the official registry unless `url` is given."""
    return ServerRegistry(url or OFFICIAL, user_network(load_snapshot(paths).settings.network))


def _decode_listed(raw: msgspec.Raw) -> RegistryEntry | None:
    """Accept only a harmless name, because the user will paste it into a shell."""
    try:
        entry = serverjson.decode(bytes(raw), "an entry")
    except DraftError:
        return None
    parts = _NAME.fullmatch(entry.server.name)
    return entry if parts and not parts["version"] else None
