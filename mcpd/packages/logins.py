"""Keeps registry passwords out of an install. It gets placeholders, and the gateway swaps them."""

import base64
import re
from collections.abc import Mapping
from urllib.parse import unquote

from mcpd.packages.registries import host_of
from mcpd_sandbox.egress.credentials import Credential, placeholder_for
from mcpd_sandbox.egress.rules import HostRule

# This finds a URL's password. If it has none, the user name is a token, and is the secret.
_IN_URL = re.compile(r"(?P<start>https?://([^/@:\s]*:)?)(?P<secret>[^/\s]+)@(?P<host>[^/,\s]+)")
_READ_METHODS = (b"GET", b"HEAD")


def with_placeholders(settings: Mapping[str, str]) -> tuple[dict[str, str], list[Credential]]:
    """Replace each password with a placeholder. Also return the credentials for the gateway."""
    credentials = []

    def placeholder(value: str, url: str) -> str:
        hosts = [HostRule.parse(host_of(url))]
        credentials.append(Credential(value, placeholder_for(value), hosts, methods=_READ_METHODS))
        return credentials[-1].placeholder

    def in_url(found: re.Match[str]) -> str:
        return f"{found['start']}{placeholder(unquote(found['secret']), found[0])}@{found['host']}"

    def replaced(key: str, value: str) -> str:
        place, _, kind = key.rpartition(":")
        if value and kind in ("_authToken", "_auth"):
            return placeholder(value, f"https:{place}")
        if value and kind == "_password":  # npm stores this one in base64.
            password = base64.b64decode(value).decode(errors="replace")
            return base64.b64encode(placeholder(password, f"https:{place}").encode()).decode()
        return _IN_URL.sub(in_url, value)

    return {key: replaced(key, value) for key, value in settings.items()}, credentials
