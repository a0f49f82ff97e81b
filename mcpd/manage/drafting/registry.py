"""Reads an MCP Registry, by version 0.1 of its API."""

import contextlib
import http.client
import re
import urllib.request
from collections.abc import Iterator
from urllib.parse import quote, urlencode

import msgspec

from mcpd import __version__
from mcpd.base.text import one_line
from mcpd.config.urls import is_loopback, target_of
from mcpd.confine.proxies import UserNetwork
from mcpd.manage.drafting import serverjson
from mcpd.manage.drafting.launch import Unsuitable
from mcpd.manage.drafting.serverjson import Entry
from mcpd_sandbox.egress.trust import verifying_context

OFFICIAL = "https://registry.modelcontextprotocol.io"
_NAME = re.compile(r"(?P<name>[A-Za-z0-9][A-Za-z0-9.-]*/[\w.-]+)(@(?P<version>[ -~]+))?", re.ASCII)
_PAGE_SIZE = 100  # the most that the official registry gives
_MAX_PAGES = 5
_MAX_REPLY = 8 << 20
_TIMEOUT = 15


class _Paging(msgspec.Struct, rename="camel"):
    next_cursor: str | None = None


class _Page(msgspec.Struct):
    servers: list[msgspec.Raw] | None
    metadata: _Paging | None = None


class _Complaint(msgspec.Struct):
    detail: str = ""  # as the official registry has it
    error: str = ""  # as the API's description has it


class Registry:
    """Methods raise Unsuitable."""

    def __init__(self, url: str, network: UserNetwork) -> None:
        try:
            self._host = target_of(url).host
        except ValueError as error:
            raise Unsuitable(f"the registry's URL cannot be used: {error}") from error
        self._url = url.rstrip("/")
        self._network = network
        self._name = f"the registry at {self._url}"

    def entry(self, wanted: str) -> Entry:
        """The entry for NAME or NAME@VERSION."""
        if not (parts := _NAME.fullmatch(wanted)):
            fix = "write a name such as io.github.owner/server, or the path of a .json file"
            raise Unsuitable(f'"{wanted}" is not a name in a registry; {fix}')
        name, version = parts["name"], parts["version"] or "latest"
        status, body = self._get(f"/{quote(name, safe='')}/versions/{quote(version, safe='')}")
        if status == http.HTTPStatus.NOT_FOUND:
            raise Unsuitable(f"{self._name} has no {wanted}; `mcpd search WORD` finds names")
        entry = serverjson.decode(self._accepted(status, body), f"the answer of {self._name}")
        if entry.server.name != name or version not in ("latest", entry.server.version):
            raise Unsuitable(f"{self._name} answered with another entry than {wanted}")
        return entry

    def search(self, word: str) -> Iterator[Entry]:
        """The latest version of each server whose name holds `word`. It may fail midway."""
        query = {"search": word, "version": "latest", "limit": _PAGE_SIZE}
        unreadable = 0
        for _ in range(_MAX_PAGES):
            page = self._page(query)
            for raw in page.servers or ():
                if (entry := _listed(raw)) is None:
                    unreadable += 1
                elif entry.standing.status != "deleted":
                    yield entry
            if not (page.metadata and page.metadata.next_cursor):
                break
            query["cursor"] = page.metadata.next_cursor
        else:
            raise Unsuitable(f"{self._name} has more of them; search for a longer word")
        if unreadable:
            raise Unsuitable(f"{self._name} has {unreadable} more that mcpd cannot read")

    def _page(self, query: dict[str, object]) -> _Page:
        body = self._accepted(*self._get(f"?{urlencode(query, errors='replace')}"))
        try:
            return msgspec.json.decode(body, type=_Page)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Unsuitable(f"{self._name} did not answer with a list: {error}") from error

    def _accepted(self, status: int, body: bytes) -> bytes:
        if status == http.HTTPStatus.OK:
            return body
        said = ""
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            complaint = msgspec.json.decode(body, type=_Complaint)
            said = one_line(complaint.detail or complaint.error, 200)
        raise Unsuitable(f"{self._name} answered HTTP {status}" + (f": {said}" if said else ""))

    def _get(self, rest: str) -> tuple[int, bytes]:
        headers = {"Accept": "application/json", "User-Agent": f"mcpd/{__version__}"}
        try:
            opener = self._opener()
            request = urllib.request.Request(f"{self._url}/v0.1/servers{rest}", headers=headers)
            with opener.open(request, timeout=_TIMEOUT) as reply:
                status, body = reply.status, reply.read(_MAX_REPLY + 1)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = one_line(str(getattr(error, "reason", error)), 200)
            raise Unsuitable(f"{self._name} cannot be reached: {cause}") from error
        if len(body) > _MAX_REPLY:
            raise Unsuitable(f"{self._name} answered with over {_MAX_REPLY >> 20} MiB")
        return status, body

    def _opener(self) -> urllib.request.OpenerDirector:
        """One that follows no redirect."""
        host, network = self._host, self._network
        trusted = verifying_context(network.authorities)
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=trusted))
        is_direct = is_loopback(host) or urllib.request.proxy_bypass_environment(  # type: ignore[attr-defined]
            host, {"no": network.no_proxy}
        )
        if network.proxy and not is_direct:
            opener.add_handler(urllib.request.ProxyHandler({"https": network.proxy}))
        return opener


def _listed(raw: msgspec.Raw) -> Entry | None:
    """Its name must be harmless, since the user will paste it into a shell."""
    with contextlib.suppress(Unsuitable):
        entry = serverjson.decode(bytes(raw), "an entry")
        if (parts := _NAME.fullmatch(entry.server.name)) and not parts["version"]:
            return entry
    return None
