"""This is the schema of mcpd.toml. docs/settings.md describes each key."""

import ipaddress
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec

from mcpd.config.values import Seconds, Section, Text, like


class Address(NamedTuple):
    host: str
    port: int


def loopback_address(listen: str) -> Address:
    """Raises ValueError unless `listen` is a loopback address with a port."""
    parts = urlsplit(f"//{listen}")
    host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname or ""
    if parts.port is None or not ipaddress.ip_address(host).is_loopback:
        raise ValueError(listen)
    return Address(host, parts.port)


class Http(Section, frozen=True):
    listen: Annotated[Text, like('"127.0.0.1:8931"')] = "127.0.0.1:8931"
    auth: Literal["token", "same-user"] = "token"
    session_timeout: Annotated[Seconds, like('"1h"')] = Seconds(3600)


class NetworkSettings(Section, frozen=True):
    """If a value is None, the user's shell variables decide."""

    proxy: Annotated[Text | None, like('"http://proxy.example.org:3128"')] = None
    no_proxy: Annotated[tuple[Text, ...] | None, like('["example.org"]')] = None
    ca_file: Annotated[Text | None, like('"~/company-ca.pem"')] = None


class Profile(Section, frozen=True):
    units: Annotated[tuple[Text, ...], like('["github", "files"]')]
    allow: Annotated[tuple[Text, ...], like('["files__read_*"]')] = ("*",)
    deny: Annotated[tuple[Text, ...], like('["files__write_*"]')] = ()
    ask: Annotated[tuple[Text, ...], like('["github__merge_*"]')] = ()
    mode: Literal["list", "search"] = "list"
    trifecta: Literal["allow", "guard", "ask"] = "guard"


class Settings(Section, frozen=True):
    path: Annotated[tuple[Text, ...], like('["~/.local/bin"]')] = ()
    weaker_file_protection: Annotated[bool, like("true")] = False
    http: Http | None = None
    network: NetworkSettings = NetworkSettings()
    profiles: dict[str, Profile] = msgspec.field(default_factory=dict)
