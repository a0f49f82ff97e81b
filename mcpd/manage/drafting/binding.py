"""Binds a draft's HTTP tokens to its hosts, so that the server holds only placeholders.

A wrong binding would break the server. So a secret is bound only if it looks like a token for an
HTTP header, and mcpd can insert it at every web host that the unit may reach.
"""

import re

from mcpd.manage.drafting import heuristics
from mcpd.manage.drafting.draft import Draft
from mcpd_sandbox.egress.rules import LOCALHOST, HostRule

_TOKEN_NAME = re.compile(r"(^|_)(\w*TOKEN|API_?KEY|PAT|BEARER)(_\d+)?$")
# Such secrets sign or decrypt, belong to another protocol, or are sent in a body or a URL.
_OTHER_USE = re.compile(
    r"(^|_)(SIGN\w*|HMAC|PRIVATE|ENCRYPT\w*|AWS|REFRESH|SESSION|VERIF\w*|WEBHOOK|TELEGRAM|DISCORD"
    r"|DB|DATABASE|MOTHERDUCK|GRPC|MAPS)_"
)
_OPAQUE = re.compile(r"[\w.~+/=:|-]+", re.ASCII)
_TLS_PORTS = frozenset((443, 8443))


def bind_tokens(draft: Draft) -> None:
    """Call this once all the draft's hosts are known."""
    hosts = _web_hosts(draft)
    if not hosts:
        return
    for name, value in draft.secrets.items():
        settings = draft.keys["secrets"][name]
        if settings or not _is_http_token(name, value):
            continue
        settings["hosts"] = hosts
        if all(HostRule.parse(host).host == LOCALHOST for host in hosts):
            # Programs on this machine often make their own certificate, and take ?token=.
            settings.update(query="token", self_signed=True)
        draft.notes.append(
            f"{name} is bound to {', '.join(hosts)}, where mcpd puts it into HTTP headers. If the"
            f" server sends it another way, delete the lines under [secrets.{name}] in the unit"
        )


def _is_http_token(name: str, value: str) -> bool:
    if _OTHER_USE.search(name.upper()):
        return False
    if not _OPAQUE.fullmatch(value) or "://" in value:
        return False
    return bool(_TOKEN_NAME.search(name.upper()) or heuristics.HTTP_TOKEN.match(value))


def _web_hosts(draft: Draft) -> list[str]:
    """Return no hosts if a token may be meant for a host at which mcpd cannot insert it."""
    schemes = _schemes_by_host(draft)
    hosts = []
    for entry in draft.listed("network", "allow"):
        try:
            rule = HostRule.parse(entry)
        except ValueError:
            return []  # Loading the unit reports the wrong entry.
        if rule.ports <= heuristics.DATABASE_PORTS:
            continue
        has_tls = bool(rule.ports & _TLS_PORTS)
        if entry in schemes:
            has_tls = schemes[entry] == "https"
        if not (rule.is_exact and (has_tls or rule.host == LOCALHOST)):
            return []
        hosts.append(entry)
    return hosts


def _schemes_by_host(draft: Draft) -> dict[str | None, str]:
    schemes = {}
    for value in [*draft.keys.get("command", ()), *draft.keys.get("env", {}).values()]:
        for url in re.findall(r"https?://\S+", str(value)):
            schemes[heuristics.host_in(url)] = url.partition(":")[0]
    return schemes
