"""This module decides which URLs mcpd will use for a remote server. It does no I/O."""

import re
from urllib.parse import urlsplit

from mcpd_sandbox.egress.rules import LOCALHOST, Target, address_of, canonical, is_name

_PORTS = {"https": 443, "http": 80}


def target_of(url: str) -> Target:
    """Return the host and port of an https or loopback URL.

    Raises ValueError. Its text never quotes the URL, which may hold a secret.
    """
    if not re.fullmatch(r"https?://[^\x00-\x20\x7f\\\ud800-\udfff]+", url, re.IGNORECASE):
        raise ValueError("it is not an https URL")
    try:
        parts = urlsplit(url)
        host = canonical(parts.hostname or "")
        port = parts.port or _PORTS[parts.scheme]
    except ValueError:
        raise ValueError("its host or port is malformed") from None
    if "@" in parts.netloc:
        raise ValueError("it holds a user name")
    if not (address_of(host) or is_name(host)):
        raise ValueError("its host is malformed")
    if parts.scheme == "http" and not is_loopback(host):
        raise ValueError("plain http is only for this machine")
    return Target(host, port)


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host == LOCALHOST
