"""This is the schema of a unit file. docs/units.md describes each key.

To add a key, add a field here, with an example for its error message. Checks that involve several
keys go in load.py. edits.py says whether a change of the key restarts the server.
"""

import re
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import msgspec

from mcpd.config.urls import target_of
from mcpd.config.values import Bytes, Key, Rate, Seconds, Section, Text, like
from mcpd_sandbox.egress.rules import HostRule

# A name is short and has no "__", so that UNIT__NAME fits clients' limits and names one unit only.
NAME = re.compile(r"(?!.*[-_][-_])[A-Za-z0-9]([A-Za-z0-9_-]{0,30}[A-Za-z0-9])?")
NAME_RULE = "at most 32 letters and digits, with single - or _ between them"
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Files(Section, frozen=True):
    read: Annotated[tuple[Text, ...], like('["~/notes"]')] = ()
    write: Annotated[tuple[Text, ...], like('["${workspace}"]')] = ()
    sockets: Annotated[bool, like("true")] = False
    display: Annotated[bool, like("true")] = False


class NetworkAccess(Section, frozen=True):
    allow: Annotated[tuple[Text, ...], like('["api.github.com", "localhost:5432"]')] = ()


class Secret(Section, frozen=True):
    MISPLACED: ClassVar = {"value": "remove it, and run `mcpd secret set UNIT NAME`"}

    hosts: Annotated[tuple[Text, ...], like('["api.github.com"]')] = ()
    header: Annotated[Text | None, like('"X-Service-Token"')] = None
    query: Annotated[Text | None, like('"key"')] = None
    self_signed: Annotated[bool, like("true")] = False
    command: Annotated[tuple[Text, ...], like('["gh", "auth", "token"]')] = ()
    file: Annotated[Text | None, like('"~/.config/service/token"')] = None
    lifetime: Annotated[Seconds | None, like('"1h"')] = None
    as_file: Annotated[bool, like("true")] = False

    @property
    def is_stored(self) -> bool:
        return not (self.command or self.file)


class Limits(Section, frozen=True):
    memory: Annotated[Bytes, like('"1G"')] = Bytes(1 << 30)
    cpu: Annotated[float, like("2.0", ge=0.01, le=4096)] = 2.0
    tasks: Annotated[int, like("512", ge=8, le=1 << 22)] = 512
    disk: Annotated[Bytes, like('"10G"')] = Bytes(10 << 30)
    message: Annotated[Bytes, like('"64M"')] = Bytes(64 << 20)
    start_timeout: Annotated[Seconds, like('"30s"')] = Seconds(30)
    install_timeout: Annotated[Seconds, like('"10m"')] = Seconds(600)
    call_timeout: Annotated[Seconds, like('"10m"')] = Seconds(600)
    spin_timeout: Annotated[Seconds, like('"10m"')] = Seconds(600)


class Restart(Section, frozen=True):
    burst: Annotated[int, like("5", ge=0, le=1000)] = 5
    window: Annotated[Seconds, like('"5m"')] = Seconds(300)
    delay: Annotated[Seconds, like('"100ms"')] = Seconds(0.1)
    max_delay: Annotated[Seconds, like('"30s"')] = Seconds(30)


class Tools(Section, frozen=True):
    allow: Annotated[tuple[Text, ...], like('["read_*"]')] = ("*",)
    deny: Annotated[tuple[Text, ...], like('["delete_*"]')] = ()
    ask: Annotated[tuple[Text, ...], like('["merge_*"]')] = ()
    pin: Annotated[bool, like("false")] = True
    rate: Annotated[Rate | None, like('"60/m"')] = None


class Trifecta(Section, frozen=True):
    """If a part is None, the unit's grants decide."""

    private: Annotated[bool | None, like("true")] = None
    untrusted: Annotated[bool | None, like("true")] = None
    outbound: Annotated[bool | None, like("true")] = None
    guard: Annotated[bool, like("false")] = True


class Audit(Section, frozen=True):
    arguments: Annotated[bool, like("true")] = False


class OAuth(Section, frozen=True):
    client_id: Annotated[Text | None, like('"my-client"')] = None
    client_secret: Annotated[Text | None, like('"${secret:CLIENT_SECRET}"')] = None
    scopes: Annotated[tuple[Text, ...], like('["read", "write"]')] = ()
    port: Annotated[Annotated[int, msgspec.Meta(ge=1024, le=65535)] | None, like("8976")] = None
    metadata_url: Annotated[Text | None, like('"https://example.org/client.json"')] = None


class Unit(Section, frozen=True):
    MISPLACED: ClassVar = {
        "args": 'put the arguments into the command: command = ["program", "argument"]',
        "disabled": "write enabled = false",
        **dict.fromkeys(("type", "transport"), "remove it; mcpd finds the transport by itself"),
    }

    command: Annotated[tuple[Text, ...], like('["program", "argument"]', min_length=1)] = ()
    url: Annotated[Text | None, like('"https://example.org/mcp"')] = None
    description: Annotated[str, like('"What it is for"')] = ""
    cwd: Annotated[Text | None, like('"${workspace}"')] = None
    project: Annotated[Text | None, like('"~/src/shop"')] = None
    share: Literal["auto", "all", "workspace", "none"] = "auto"
    start: Literal["on-demand", "always"] = "on-demand"
    protocol: Literal["auto", "legacy", "modern"] = "auto"
    home: Literal["unit", "workspace", "instance"] | None = None
    enabled: Annotated[bool, like("false")] = True
    watch: Annotated[tuple[Text, ...], like('["~/src/server"]')] = ()
    env: dict[str, Annotated[Text | int | bool, like('"text"')]] = msgspec.field(
        default_factory=dict
    )
    headers: dict[str, Annotated[Text, like('"Bearer ${secret:TOKEN}"')]] = msgspec.field(
        default_factory=dict
    )
    oauth: OAuth = OAuth()
    files: Files = Files()
    network: NetworkAccess = NetworkAccess()
    secrets: dict[str, Secret] = msgspec.field(default_factory=dict)
    limits: Limits = Limits()
    restart: Restart = Restart()
    tools: Tools = Tools()
    trifecta: Trifecta = Trifecta()
    audit: Audit = Audit()

    @property
    def signs_in(self) -> bool:
        """mcpd holds a remote server's tokens, unless the unit has an Authorization header."""
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)

    @property
    def is_pinned(self) -> bool:
        """A watched server is not pinned, because the user is still writing it."""
        return self.tools.pin and not self.watch

    @property
    def starts_in_project(self) -> bool:
        """Whether a server starts in its client's project, which need not be granted."""
        return self.cwd == "."

    def hosts(self) -> Iterator[tuple[Key, str]]:
        """Yield every allowed host with its key. Binding a secret to a host allows that host."""
        if self.url:
            yield ("url",), str(target_of(self.url))
        for index, host in enumerate(self.network.allow):
            yield ("network", "allow", index), host
        for name, secret in self.secrets.items():
            for index, host in enumerate(secret.hosts):
                yield ("secrets", name, "hosts", index), host

    def reach(self) -> list[HostRule]:
        return list(dict.fromkeys(HostRule.parse(host) for _, host in self.hosts()))

    def templates(self) -> Iterator[tuple[Key, str]]:
        """Yield every value in which `~` and `${...}` are expanded, with its key."""
        lists: dict[Key, tuple[str, ...]] = {
            ("command",): self.command,
            ("watch",): self.watch,
            ("files", "read"): self.files.read,
            ("files", "write"): self.files.write,
        }
        for key, words in lists.items():
            for index, word in enumerate(words):
                yield (*key, index), word
        for name, value in self.env.items():
            if isinstance(value, str):
                yield ("env", name), value
        for name, value in self.headers.items():
            yield ("headers", name), value
        if self.cwd is not None and not self.starts_in_project:
            yield ("cwd",), self.cwd
        if self.url is not None:
            yield ("url",), self.url
        if self.oauth.client_secret is not None:
            yield ("oauth", "client_secret"), self.oauth.client_secret
