"""What a name and a value give away: that they are a secret, or which host they lead to. No I/O."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

_SECRET_WORDS = frozenset(
    (
        *("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "PWD", "PASSPHRASE", "KEY", "APIKEY"),
        *("PAT", "CREDENTIAL", "CREDENTIALS", "AUTHORIZATION", "COOKIE", "DSN", "WEBHOOK"),
        *("JWT", "BEARER", "KEYS"),
    )
)
_SECRET_ENDINGS = ("TOKEN", "SECRET", "PASSWORD", "_AUTH")
TOKEN = re.compile(
    r"\b(gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k[-_]|ntn_|AKIA|AIza|eyJ)[\w-]{12}"
)
_SECRET_SIGNS = re.compile(
    TOKEN.pattern
    + r"""
    | ^https?://.*[/=](?=[\w-]*\d)[\w-]{24}           # a key as a part of a URL
    | (?i:\bbearer\ \S)
    | ://[^/\s@]+@                                    # a login in a URL
    | (?i:(token|secret|password|pwd|api[-_]?key|authorization|cookie|[?&]key)"?\s*[=:]\s*\S)
    | ^(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9_+-]{32,}=*$   # too long and mixed to be a word
    """,
    re.VERBOSE,
)
_DATABASE_PORTS = {
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "mariadb": 3306,
    "mongodb": 27017,
    "redis": 6379,
    "rediss": 6379,
    "amqp": 5672,
    "amqps": 5671,
    "mssql": 1433,
    "sqlserver": 1433,
    "neo4j": 7687,
    "bolt": 7687,
}
_WEB_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


def is_secret(name: str, value: str) -> bool:
    if value.lower() in ("", "true", "false", "0", "1"):
        return False
    name = variable_name(name)
    is_named = not _SECRET_WORDS.isdisjoint(name.split("_")) or f"_{name}".endswith(_SECRET_ENDINGS)
    return is_named or is_connection(value) or bool(_SECRET_SIGNS.search(value))


def is_connection(value: str) -> bool:
    return "://" in value and _scheme(value) in _DATABASE_PORTS


def variable_name(option: str) -> str:
    """API_KEY for --api-key or --apiKey."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", option)).upper()


def host_in(value: str) -> str | None:
    """The exact entry of [network] that a URL needs."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(value)
        port = parts.port or (_DATABASE_PORTS | _WEB_PORTS).get(_scheme(value))
        if parts.hostname and port and re.fullmatch(r"[\w.:-]+", parts.hostname):
            return _entry(parts.hostname, port)
    return None


def paired_hosts(env: Mapping[str, str]) -> Iterator[str]:
    """The entries that variables such as MYSQL_HOST and MYSQL_PORT name."""
    for name, host in env.items():
        port = env.get(name.removesuffix("HOST") + "PORT", "")
        if name.endswith("HOST") and port.isdecimal() and re.fullmatch(r"[\w.-]+", host):
            yield _entry(host, int(port))


def _entry(host: str, port: int) -> str:
    if host in ("127.0.0.1", "::1"):
        return f"localhost:{port}"
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _scheme(value: str) -> str:
    return re.split(r"[+:]", value, maxsplit=1)[0].lower()
