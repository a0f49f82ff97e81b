"""The user's proxy and certificate settings: those in mcpd.toml, or else their shell's."""

import os
from typing import NamedTuple

from mcpd.base.paths import CA_VARIABLES, PROXY_VARIABLES
from mcpd.config.settings import NetworkSettings
from mcpd_sandbox.egress.trust import read_certificates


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
        read_certificates(*filter(None, named)),
    )
