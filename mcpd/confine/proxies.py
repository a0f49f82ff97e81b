"""The user's proxy and certificate settings: those in mcpd.toml, or else their shell's."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from mcpd.base.paths import CA_VARIABLES, PROXY_VARIABLES
from mcpd.config.settings import NetworkSettings

# Where distributions keep their bundle, for a Python that was built to look elsewhere.
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
# Only these blocks: such a file may hold a private key as well.
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


class UserNetwork(NamedTuple):
    proxy: str | None
    no_proxy: str
    authorities: str  # as PEM


def user_network(settings: NetworkSettings) -> UserNetwork:
    proxy = next(filter(None, map(os.environ.get, PROXY_VARIABLES)), None)
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    named = [settings.ca_file] if settings.ca_file else map(os.environ.get, CA_VARIABLES)
    return UserNetwork(
        proxy if settings.proxy is None else settings.proxy or None,
        no_proxy if settings.no_proxy is None else ",".join(settings.no_proxy),
        _certificates(*filter(None, named)),
    )


def system_authorities() -> str:
    import ssl  # late, since most daemons never need it

    bundles = *_SYSTEM_BUNDLES, ssl.get_default_verify_paths().openssl_cafile
    return _certificates(*[file for file in bundles if os.path.exists(file)][:1])


def _certificates(*files: str) -> str:
    found: list[str] = []
    for file in dict.fromkeys(files):
        with contextlib.suppress(OSError):  # a stale variable adds no trust, and breaks nothing
            found += _CERTIFICATE.findall(Path(file).expanduser().read_text(errors="replace"))
    return "".join(f"{block}\n" for block in dict.fromkeys(found))
