"""Binds a drafted unit's HTTP tokens to its hosts, once all of those are known."""

import re
from collections.abc import Iterator

from mcpd.manage.drafting import heuristics
from mcpd.manage.drafting.draft import Draft
from mcpd_sandbox.egress.rules import LOCALHOST, HostRule

_TOKEN_NAME = re.compile(r"(^|_)(\w*TOKEN|API_?KEY|PAT|BEARER)(_\d+)?$")
# These sign or decrypt, speak another protocol, or travel in a body or a URL.
_OTHER_USE = re.compile(
    r"(^|_)(SIGN\w*|HMAC|PRIVATE|ENCRYPT\w*|AWS|REFRESH|SESSION|VERIF\w*|WEBHOOK|TELEGRAM|DISCORD"
    r"|DB|DATABASE|MOTHERDUCK|GRPC|MAPS)_"
)
_OPAQUE = re.compile(r"[\w.~+/=:|-]+", re.ASCII)
_TLS_PORTS = frozenset((443, 8443))


def bind_tokens(draft: Draft) -> None:
    """The server then holds only a placeholder for each."""
    hosts = _web_hosts(draft)
    for name in list(_tokens(draft)) if hosts else ():
        draft.keys["secrets"][name]["hosts"] = hosts
        draft.notes.append(
            f"{name} is bound to {', '.join(hosts)}, where mcpd puts it into HTTP headers. If the"
            f" server sends it another way, delete `hosts` under [secrets.{name}] in the unit"
        )


def _tokens(draft: Draft) -> Iterator[str]:
    for name, value in draft.secrets.items():
        is_named = _TOKEN_NAME.search(name.upper()) or heuristics.HTTP_TOKEN.match(value)
        is_opaque = _OPAQUE.fullmatch(value) and "://" not in value
        is_free = not draft.keys["secrets"][name]
        if is_named and is_opaque and is_free and not _OTHER_USE.search(name.upper()):
            yield name


def _web_hosts(draft: Draft) -> list[str]:
    """Empty if the token may be meant for a host at which mcpd cannot put it in."""
    values = [*draft.keys.get("command", ()), *draft.keys.get("env", {}).values()]
    urls = (url for value in values for url in re.findall(r"https?://\S+", str(value)))
    schemes = {heuristics.host_in(url): url.partition(":")[0] for url in urls}
    hosts = []
    for entry in draft.listed("network", "allow"):
        try:
            rule = HostRule.parse(entry)
        except ValueError:
            return []  # loading the unit reports that
        if rule.ports <= heuristics.DATABASE_PORTS:
            continue
        has_tls = schemes[entry] == "https" if entry in schemes else rule.ports & _TLS_PORTS
        if not (rule.is_exact and (has_tls or rule.host == LOCALHOST)):
            return []
        hosts.append(entry)
    return hosts
