"""The registries that the user's own npm, pip and uv are set to. mcpd knows of none itself."""

import configparser
import contextlib
import json
import netrc
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from mcpd.packages.launchers import Package

_NPM_POLICY = ("ignore-scripts", "before", "min-release-age", "legacy-peer-deps", "nodedir")
_UV_POLICY = ("exclude-newer", "index-strategy", "prerelease")


class InstallError(Exception):
    """Nothing was installed. The argument gives the cause and the fix."""


@dataclass
class Registries:
    """`settings` are npm's keys or uv's variables. They and `urls` may hold logins."""

    urls: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    proxy: str | None = None


def of_npm(package: Package, npm: Path, node: Path, environment: Mapping[str, str]) -> Registries:
    """Blocks while npm says what is in force. Raises InstallError."""
    try:
        answer = subprocess.check_output(
            [npm, "config", "list", "--json", *(word for each in package.options for word in each)],
            cwd="/",  # no project's .npmrc has a say
            env={**environment, "PATH": f"{node.parent}:{os.defpath}"},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=60,
        )
        config = json.loads(answer)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise InstallError("`npm config list` fails; fix: mend your .npmrc") from error
    urls = {key: url for key, url in config.items() if re.fullmatch(r"(@.+:)?registry", key)}
    policy = {k: json.dumps(config[k]).strip('"') for k in _NPM_POLICY if config.get(k)}
    # npm shows no logins, so those come from the files that it names.
    files = [Path(config[key]) for key in ("globalconfig", "userconfig")]
    logins = {
        key: re.sub(
            r"\$\{(\w+)\??\}", lambda found: environment.get(found[1], ""), value.strip('"')
        )
        for key, value in _ini(files, top="npm").get("npm", {}).items()
        if re.fullmatch(r"//.*:(_authToken|_auth|_password|username)", key)
    }
    proxy = config.get("https-proxy") or config.get("proxy")
    return Registries([*urls.values()], urls | policy | logins, config.get("cafile"), proxy)


def of_uv(package: Package, user: Path, environment: Mapping[str, str]) -> Registries:
    """uv's indexes if it has any, or else pip's. Raises InstallError."""
    config = Path(environment.get("XDG_CONFIG_HOME") or user / ".config")
    uv, pip = _uv_settings(config, environment), _pip_settings(user, config, environment)
    listed = [each for each in uv.get("index", ()) if not each.get("explicit")]
    defaults = [
        *(value for flag, value in package.options if flag == "--default-index"),
        *(environment.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")),
        *(_with_login(each, environment) for each in listed if each.get("default")),
        uv.get("index-url"),
    ]
    extras = [
        *(value for flag, value in package.options if flag == "--index"),
        *f"{environment.get('UV_INDEX', '')} {environment.get('UV_EXTRA_INDEX_URL', '')}".split(),
        *(_with_login(each, environment) for each in listed if not each.get("default")),
        *uv.get("extra-index-url", ()),
    ]
    if not any(defaults):
        defaults = [pip.get("index-url")]
        extras = extras or pip.get("extra-index-url", "").split()
    default = next((_from_netrc(url, user) for url in defaults if url), None)
    if default and not default.startswith(("http://", "https://")):
        raise InstallError(f"the index {default} is a folder, which no install sandbox sees")
    unnamed = (re.sub(r"^[\w-]+=", "", url) for url in extras)
    extras = [_from_netrc(url, user) for url in unnamed if url.startswith(("http://", "https://"))]
    settings = {"UV_DEFAULT_INDEX": default, "UV_INDEX": " ".join(extras)}
    for key in _UV_POLICY:
        name = "UV_" + key.upper().replace("-", "_")
        settings[name] = dict(package.options).get(f"--{key}") or environment.get(name, uv.get(key))
    chosen = {name: str(value) for name, value in settings.items() if value}
    return Registries(
        [*filter(None, [default]), *extras], chosen, pip.get("cert"), pip.get("proxy")
    )


def _uv_settings(config: Path, environment: Mapping[str, str]) -> dict[str, Any]:
    named = environment.get("UV_CONFIG_FILE")
    settings: dict[str, Any] = {}
    for file in [Path(named)] if named else [Path("/etc/uv/uv.toml"), config / "uv/uv.toml"]:
        try:
            settings |= msgspec.toml.decode(file.read_bytes()) if file.exists() else {}
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise InstallError(f"{file} cannot be read: {error}; fix: mend it") from error
    return settings


def _pip_settings(user: Path, config: Path, environment: Mapping[str, str]) -> dict[str, str]:
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), user / ".pip/pip.conf"]
    files += [config / "pip/pip.conf", Path(environment.get("PIP_CONFIG_FILE", os.devnull))]
    sections = _ini(files)
    found = sections.get("global", {}) | sections.get("install", {})
    found |= {name[4:]: value for name, value in environment.items() if name.startswith("PIP_")}
    return {key.lower().replace("_", "-"): value for key, value in found.items()}


def _ini(files: Sequence[Path], top: str | None = None) -> dict[str, dict[str, str]]:
    """`top` names the section of keys that stand before any."""
    parser = configparser.RawConfigParser(
        strict=False, delimiters=("=",) if top else ("=", ":"), allow_no_value=True
    )
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    for file in filter(Path.is_file, files):
        try:
            parser.read_string((f"[{top}]\n" if top else "") + file.read_text("utf-8-sig"))
        except (OSError, ValueError, configparser.Error) as error:
            raise InstallError(f"{file} cannot be read as settings; fix: mend it") from error
    return {name: {k: v for k, v in parser.items(name) if v} for name in parser.sections()}


def _with_login(index: Mapping[str, str], environment: Mapping[str, str]) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
    name, password = (environment.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    return _logged_in(index.get("url", ""), name, password)


def _from_netrc(url: str, user: Path) -> str:
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if login := netrc.netrc(user / ".netrc").authenticators(urlsplit(url).hostname or ""):
            return _logged_in(url, login[0], login[2])
    return url


def _logged_in(url: str, name: str, password: str) -> str:
    if not password or "@" in urlsplit(url).netloc:
        return url
    return url.replace("://", f"://{quote(name, safe='')}:{quote(password, safe='')}@", 1)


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
