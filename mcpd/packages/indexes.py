"""Reads the Python indexes that the user's uv and pip are set to."""

import configparser
import contextlib
import itertools
import netrc
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec

from mcpd.config import toml
from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError, Registries, SettingsReader, is_web_address

# These decide which versions are installed.
_RESOLUTION_KEYS = ("exclude-newer", "index-strategy", "prerelease", "resolution", "fork-strategy")
_TRUE = ("1", "true", "yes", "on", "y", "t")


class _UvIndex(msgspec.Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class _UvSources(msgspec.Struct, rename="kebab"):
    """The keys of uv.toml that say where packages come from."""

    index: list[_UvIndex] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool = False


def registries(
    package: Package, user: Path, environment: Mapping[str, str], read: SettingsReader
) -> Registries:
    """Return uv's indexes, and pip's too unless uv has a default index. Raises InstallError."""
    config = Path(environment.get("XDG_CONFIG_HOME") or user / ".config")
    uv, sources = _uv_settings(config, environment, read)
    pip = _pip_settings(user, config, environment, read)
    _check_usable(package, sources, environment)

    def named(flag: str, *variables: str) -> list[str]:
        texts = [value for each, value in package.options if each == flag]
        texts += (word for name in variables for word in environment.get(name, "").split())
        return [_with_login(_from_text(text), environment) for text in texts]

    listed = [each for each in sources.index if not each.explicit]
    defaults = named("--default-index", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
    defaults += (_with_login(each, environment) for each in listed if each.default)
    defaults += filter(None, [sources.index_url])
    extras = named("--index", "UV_INDEX", "UV_EXTRA_INDEX_URL")
    extras += (_with_login(each, environment) for each in listed if not each.default)
    extras += sources.extra_index_url
    links = [*environment.get("UV_FIND_LINKS", "").replace(",", " ").split(), *sources.find_links]
    settings = {}
    if not defaults:
        if pip.get("no-index", "").lower() in _TRUE:
            raise _unusable("pip's no-index")
        defaults = pip.get("index-url", "").split()
        added = pip.get("extra-index-url", "").split()
        if added and not extras and not any(map(is_web_address, added)):
            # pip takes such folders as a supplement, so they may lack the version that is needed.
            settings["UV_INDEX_STRATEGY"] = "unsafe-first-match"
        extras += added
        links += pip.get("find-links", "").split()

    found = Registries(ca_file=pip.get("cert"), proxy=pip.get("proxy"))
    for variable, separator, paths in (
        ("UV_DEFAULT_INDEX", " ", defaults[:1]),
        ("UV_INDEX", " ", extras),
        ("UV_FIND_LINKS", ",", links),
    ):
        settings[variable] = separator.join(_add_index(place, found, user) for place in paths)
    for key in _RESOLUTION_KEYS:
        name = "UV_" + key.upper().replace("-", "_")
        value = dict(package.options).get(f"--{key}") or environment.get(name) or uv.get(key)
        if value:
            settings[name] = str(value)
    found.settings = {name: value for name, value in settings.items() if value}
    return found


def _check_usable(package: Package, sources: _UvSources, environment: Mapping[str, str]) -> None:
    if sources.no_index:
        raise _unusable("uv's no-index")
    if any(each.format != "simple" and not each.explicit for each in sources.index):
        raise _unusable("a flat index in uv.toml")
    for name in "UV_CONSTRAINT", "UV_OVERRIDE":
        if environment.get(name):
            raise InstallError(f"mcpd cannot apply {name}", "unset it, and use uvx's --with")
    for flag, value in package.options:
        # A command may come from a stranger's file, so it may not choose a folder to mount.
        if flag in ("--index", "--default-index") and not is_web_address(_from_text(value).url):
            raise InstallError(f"{flag} is not an http or https URL", "name a folder in uv.toml")


def _unusable(setting: str) -> InstallError:
    return InstallError(f"mcpd cannot apply {setting}", "name an index in its place")


def _add_index(place: str, found: Registries, user: Path) -> str:
    """Add an index to `found`, and return the URL to give to uv."""
    if is_web_address(place):
        found.urls.append(_from_netrc(place, user))
        return found.urls[-1].replace(" ", "%20").replace(",", "%2C")
    path = unquote(urlsplit(place).path) if place.startswith("file:") else place
    folder = user / path[2:] if path.startswith("~/") else Path(path)
    if not (folder.is_absolute() and os.path.isdir(folder)):
        shown = place.rpartition("@")[2]  # This leaves out any password.
        cause = f"the index {shown} is neither an http or https URL nor a folder's full path"
        raise InstallError(cause, "correct the settings of uv or pip")
    # An index's pages usually link to a folder beside it.
    beside = [folder.parent / name for name in ("files", "packages") if folder.name == "simple"]
    found.folders += filter(os.path.isdir, [folder, *beside])
    return folder.as_uri()


def _system_folders(environment: Mapping[str, str]) -> list[Path]:
    named = environment.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return [*map(Path, filter(os.path.isabs, named.split(":")))]


def _uv_settings(
    config: Path, environment: Mapping[str, str], read: SettingsReader
) -> tuple[dict[str, Any], _UvSources]:
    system = (folder / "uv/uv.toml" for folder in (*_system_folders(environment), Path("/etc")))
    files = [*itertools.islice(filter(os.path.exists, system), 1), config / "uv/uv.toml"]
    named = environment.get("UV_CONFIG_FILE")
    if named:
        if not os.path.exists(named):
            raise InstallError(f"UV_CONFIG_FILE names {named}, which is missing", "correct that")
        files = [Path(named).absolute()]
    settings: dict[str, Any] = {}
    for file in files:
        try:
            own = toml.parse(read(file).removeprefix("\ufeff"))
            msgspec.convert(own, _UvSources)
        except (toml.TomlError, msgspec.DecodeError) as error:
            raise InstallError(f"{file} cannot be read: {error}", "correct it") from error
        for key, value in own.items():  # uv joins lists, and puts the user's entries first.
            settings[key] = value + settings.get(key, []) if isinstance(value, list) else value
    return settings, msgspec.convert(settings, _UvSources)


def _pip_settings(
    user: Path, config: Path, environment: Mapping[str, str], read: SettingsReader
) -> dict[str, str]:
    files = [folder / "pip/pip.conf" for folder in _system_folders(environment)]
    files += [Path("/etc/pip.conf"), user / ".pip/pip.conf", config / "pip/pip.conf"]
    named = environment.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        files = []
    elif named:
        files.append(Path(named).absolute())
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in files:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read(file).removeprefix("\ufeff"))
        except configparser.Error as error:  # Its text could quote a password.
            raise InstallError(f"{file} cannot be read as settings", "correct it") from error
        for name in filter(parser.has_section, sections):
            sections[name] |= {_pip_key(key): value for key, value in parser.items(name) if value}
    variables = {
        _pip_key(name.removeprefix("PIP_")): value
        for name, value in environment.items()
        if value and name.startswith("PIP_")
    }
    return sections["global"] | sections["install"] | variables


def _pip_key(name: str) -> str:
    key = name.lower().replace("_", "-").removeprefix("--")
    return "index-url" if key == "pypi-url" else key


def _from_text(text: str) -> _UvIndex:
    """Parse URL or NAME=URL, as a flag or a variable gives it."""
    name, equals, url = text.partition("=")
    return _UvIndex(url, name) if equals and re.fullmatch(r"[\w.-]+", name) else _UvIndex(text)


def _with_login(index: _UvIndex, environment: Mapping[str, str]) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.name).upper()
    name, password = (environment.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    return _insert_login(index.url, name, password)


def _from_netrc(url: str, user: Path) -> str:
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        login = netrc.netrc(user / ".netrc").authenticators(urlsplit(url).hostname or "")
        if login:
            return _insert_login(url, login[0], login[2])
    return url


def _insert_login(url: str, name: str, password: str) -> str:
    if not password or not is_web_address(url) or "@" in urlsplit(url).netloc:
        return url
    return url.replace("://", f"://{quote(name, safe='')}:{quote(password, safe='')}@", 1)
