"""The registries that the user's own npm, pip and uv are set to. mcpd knows of none itself."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from mcpd.base.errors import McpdError
from mcpd.packages.launchers import Package

# Gives the text of a file of settings, which is empty if there is none. Raises InstallError.
Reader = Callable[[Path], str]


class InstallError(McpdError):
    """Nothing was installed. The argument gives the cause and the fix."""


@dataclass
class Registries:
    """`settings` are npm's keys or uv's variables. They and `urls` may hold logins."""

    urls: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    proxy: str | None = None
    folders: list[Path] = field(default_factory=list)  # indexes on this machine


def is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def hosts(registries: Registries, package: Package) -> Iterator[str]:
    """Exact grants, since a company's registry or git server may have a private address."""
    sources = (
        found[0] for each in package.requirements if (found := re.search(r"https?://\S+", each))
    )
    return map(host_of, [*registries.urls, *sources])


def host_of(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    return f"{host}:{parts.port or (80 if parts.scheme == 'http' else 443)}"
