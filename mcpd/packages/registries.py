"""Describes the registries that the user's npm, pip and uv use. mcpd has no default of its own."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from mcpd.base.errors import McpdError
from mcpd.packages.launchers import Package

# It returns the text of a settings file, or "" if the file is missing. It raises InstallError.
SettingsReader = Callable[[Path], str]


class InstallError(McpdError):
    """Nothing was installed."""


@dataclass
class Registries:
    """`settings` are npm's keys or uv's variables. They and `urls` may hold logins."""

    urls: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    proxy: str | None = None
    folders: list[Path] = field(default_factory=list)  # These are indexes on this machine.


def is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def hosts(registries: Registries, package: Package) -> Iterator[str]:
    """List the hosts by name, since a company's registry may have a private address."""
    urls = list(registries.urls)
    for requirement in package.requirements:
        found = re.search(r"https?://\S+", requirement)
        if found:
            urls.append(found[0])
    return map(host_of, urls)


def host_of(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    default_port = 80 if parts.scheme == "http" else 443
    return f"{host}:{parts.port or default_port}"
