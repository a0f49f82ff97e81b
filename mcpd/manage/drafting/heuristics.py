"""Guesses whether a value is a secret, and which host it names. This module does no I/O."""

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
# A name that ends in one of these describes or locates something, whatever else it says.
_PLAIN_ENDINGS = frozenset(
    (
        *("PREFIX", "SUFFIX", "ID", "IDS", "REF", "NAME", "NAMES", "ALIAS", "ARN", "LABEL"),
        *("PATH", "FILE", "DIR", "DIRECTORY", "FOLDER", "LOCATION", "REGION", "BUCKET", "TABLE"),
        *("URL", "URI", "ENDPOINT", "HOST", "PORT", "HEADER", "FIELD", "COLUMN", "PARAM", "VAR"),
        *("TYPE", "MODE", "METHOD", "FORMAT", "ALGORITHM", "VERSION", "PATTERN", "SEPARATOR"),
        *("TTL", "EXPIRY", "TIMEOUT", "LIFETIME", "SECONDS", "LENGTH", "SIZE", "LIMIT", "COUNT"),
        *("BUDGET", "USER", "USERNAME", "EMAIL", "SCOPE", "SCOPES", "ISSUER", "AUDIENCE"),
    )
)
# These keys identify something, and give no access.
_PLAIN_KEYS = re.compile(
    r"(^|_)(PROJECTS?|SPACES?|ISSUE|TEAM|BOARD|REPO|COMPONENT|PARTITION|SORT|RANGE|ROW|FOREIGN"
    r"|OBJECT|CACHE|ROUTING|SHARD|GROUP|IDEMPOTENCY|PUBLIC|PUBLISHABLE)_KEYS?$"
)
# These names give access, although they end like the plain ones.
_SECRET_NAMES = re.compile(r"(^|_)((SECRET|SESSION)_ID|(WEBHOOK|DSN)_UR[LI]|AUTHORIZATION_HEADER)$")
_TOKEN_STARTS = r"gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k[-_]|ntn_"
HTTP_TOKEN = re.compile(rf"({_TOKEN_STARTS})[\w-]{{12}}")
TOKEN = re.compile(rf"\b({_TOKEN_STARTS}|AKIA|AIza|eyJ)[\w-]{{12}}")
_SECRET_SIGNS = re.compile(
    TOKEN.pattern
    + r"""
    | ^https?://.*[/=](?=[\w-]*\d)[\w-]{24}           # a key as a part of a URL
    | (?i:\bbearer\ \S)
    | ://[^/\s@]+@                                    # a login in a URL
    | (?i:(token|secret|password|pwd|api[-_]?key|authorization|cookie|[?&]key)"?\s*[=:]\s*\S)
    """,
    re.VERBOSE,
)
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9_+-]{32,}=*")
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
DATABASE_PORTS = frozenset(_DATABASE_PORTS.values())
_WEB_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


def is_secret(name: str, value: str) -> bool:
    if value.lower() in ("", "true", "false", "0", "1"):
        return False
    if is_connection(value) or _SECRET_SIGNS.search(value):
        return True
    name = variable_name(name)
    is_named = not _SECRET_WORDS.isdisjoint(name.split("_")) or f"_{name}".endswith(_SECRET_ENDINGS)
    if is_plain_name(name):
        return is_named and _looks_random(value)
    return is_named or bool(_SECRET_NAMES.search(name) or _RANDOM_TEXT.fullmatch(value))


def is_plain_name(name: str) -> bool:
    """Return whether the name says that its value is an id, a prefix, a place or the like."""
    name = variable_name(name)
    is_plain = name.rpartition("_")[2] in _PLAIN_ENDINGS or _PLAIN_KEYS.search(name)
    return bool(is_plain) and not _SECRET_NAMES.search(name)


def _looks_random(value: str) -> bool:
    runs = re.findall(r"[A-Za-z0-9]{16,}", value)
    return any(not run.isalpha() and not run.isdigit() for run in runs)


def is_connection(value: str) -> bool:
    return "://" in value and _scheme(value) in _DATABASE_PORTS


def variable_name(option: str) -> str:
    """Return API_KEY for --api-key or --apiKey."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", option)).upper()


def host_in(value: str) -> str | None:
    """Return the exact entry of [network] that a URL needs."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(value)
        port = parts.port or (_DATABASE_PORTS | _WEB_PORTS).get(_scheme(value))
        if parts.hostname and port and re.fullmatch(r"[\w.:-]+", parts.hostname):
            return _entry(parts.hostname, port)
    return None


def paired_hosts(env: Mapping[str, str]) -> Iterator[str]:
    """Yield the entries that variables such as MYSQL_HOST and MYSQL_PORT name."""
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
