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
    proxy = settings.proxy
    if proxy is None:
        proxy = next(iter(_values_of(PROXY_VARIABLES)), None)
    no_proxy = settings.no_proxy
    if no_proxy is None:
        no_proxy = _values_of(("no_proxy", "NO_PROXY"))[:1]
    files = (settings.ca_file,) if settings.ca_file else _values_of(CA_VARIABLES)
    return UserNetwork(proxy or None, ",".join(no_proxy), read_certificates(*files))


def _values_of(variables: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(os.environ[name] for name in variables if os.environ.get(name))
