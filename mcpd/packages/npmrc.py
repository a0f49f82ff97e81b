"""Reads npm's settings as npm does. Asking npm would run it unconfined, and it hides logins."""

import contextlib
import json
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError, Registries, SettingsReader, is_web_address

_REGISTRY = re.compile(r"(@[^\s=]+:)?registry")
_LOGIN = re.compile(r"//[^\s=]*:(_authToken|_auth|_password|username)")
# These decide which versions are installed, or how they are built.
_INSTALL_KEYS = (
    *("tag", "before", "min-release-age", "legacy-peer-deps", "strict-peer-deps", "engine-strict"),
    *("prefer-dedupe", "replace-registry-host", "allow-git", "ignore-scripts", "nodedir"),
    *("allow-scripts", "strict-allow-scripts", "dangerously-allow-all-scripts", "allow-remote"),
)
_SPACE = " \t\v\f\xa0\ufeff"  # JavaScript counts a byte order mark as a space.
_VARIABLE = re.compile(r"(?<!\\)(\\*)\$\{([^${}?]+)(\?)?\}")

# mcpd uses npm in place of these launchers. They keep their own settings in the home folder.
_OTHER_SETTINGS = {
    "yarn": (".yarnrc.yml",),
    "bun": (".bunfig.toml", ".config/.bunfig.toml"),
    "pnp": (".config/pnpm/rc", ".config/pnpm/config.yaml"),
}


def registries(package: Package, config: Mapping[str, str]) -> Registries:
    """Pick what an install needs from the settings that `load` returns. Raises InstallError."""
    config = {**config, **{flag.removeprefix("--"): value for flag, value in package.options}}
    allowed = [value for flag, value in package.options if flag == "--allow-scripts"]
    if allowed:
        config["allow-scripts"] = ",".join(allowed)
    urls = {key: url for key, url in config.items() if _REGISTRY.fullmatch(key)}
    for key, url in urls.items():
        # npm would warn, and go on with the public registry.
        unset = _VARIABLE.search(url)
        if unset:
            cause = f"npm's {key} needs the variable {unset[2]}, which is not set"
            raise InstallError(cause, "run `mcpd update` in a shell that sets it")
        if not is_web_address(url):
            raise InstallError(f"npm's {key} is not an http or https URL", "correct your .npmrc")
    given = {key: value for key, value in config.items() if value not in ("", "null")}
    others = {
        key: value for key, value in given.items() if key in _INSTALL_KEYS or _LOGIN.fullmatch(key)
    }
    proxies = [given[key] for key in ("https-proxy", "proxy") if given.get(key, "false") != "false"]
    proxy = proxies[0] if proxies else None
    return Registries([*urls.values()], urls | others, given.get("cafile"), proxy)


def check_launcher(launcher: str, package: Package, user: Path, read: SettingsReader) -> None:
    """Raise InstallError if the launcher has registries that npm would not know of."""
    if package.names_registry:
        return
    for start, names in _OTHER_SETTINGS.items():
        for file in (user / name for name in names if launcher.startswith(start)):
            if re.search(r"(?im)^[^#;\n]*(registr(y|ies)|install\.scopes)", read(file)):
                cause = f"{file} names a registry, and mcpd installs with npm, which ignores that"
                raise InstallError(cause, "put it in ~/.npmrc, and use npx in the command")


def names_registry_for(package: Package, text: str) -> bool:
    """Return whether the text of an npmrc chooses where this package comes from."""
    scope = package.name.partition("/")[0]
    return not {"registry", f"{scope}:registry"}.isdisjoint(_parse(text))


def load(
    npm: Path, node: Path, user: Path, environment: Mapping[str, str], read: SettingsReader
) -> Mapping[str, str]:
    """Read the settings that apply outside any project. `npm` and `node` must be real paths."""

    def from_file(name: str | Path) -> dict[str, str]:
        unset = _VARIABLE.search(str(name))
        if unset:
            cause = f"the place of npm's settings needs the variable {unset[2]}, which is not set"
            raise InstallError(cause, "run `mcpd update` in a shell that sets it")
        file = user / str(name)[2:] if str(name).startswith("~/") else Path("/", name)
        return _expanded(_parse(read(file)), environment)

    variables = _expanded(_from_variables(environment), environment)
    builtin = from_file(npm.parent.parent / "npmrc")
    own = from_file(ChainMap(variables, builtin).get("userconfig", "~/.npmrc"))
    known = ChainMap(variables, own, builtin)
    usual = environment.get("PREFIX") or f"{environment.get('DESTDIR', '')}{node.parent.parent}"
    shared = known.get("globalconfig", os.path.join(known.get("prefix", usual), "etc/npmrc"))
    return ChainMap(variables, own, from_file(shared), builtin)


def render(settings: Mapping[str, str]) -> str:
    return "".join(f"{key}={json.dumps(value)}\n" for key, value in settings.items())


def _from_variables(environment: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for name, value in environment.items():
        if value and name.lower().startswith("npm_config_"):
            key = name[len("npm_config_") :]
            if not key.startswith("//"):
                key = key[:1].lower() + key[1:].replace("_", "-").lower()
            found[key] = value
    return found


def _parse(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for line in re.split(r"[\r\n]+", text):
        if re.fullmatch(r"\[[^\]]*\]\s*", line):
            break  # npm ignores sections, and the rest of the file belongs to one.
        name, equals, value = line.partition("=")
        key = _unquoted(name)
        if key == "allow-scripts[]" and "allow-scripts" in found:
            found["allow-scripts"] += f",{_unquoted(value)}"
        elif key:
            found[key.removesuffix("[]")] = _unquoted(value) if equals else "true"
    return found


def _unquoted(text: str) -> str:
    text = text.strip(_SPACE)
    if text[:1] in ("'", '"') and text.endswith(text[0]):
        text = text[1:-1] if text[0] == "'" else text
        with contextlib.suppress(ValueError):
            decoded = json.loads(text)
            return decoded if isinstance(decoded, str) else text
        return text
    # A backslash escapes itself and the signs that start a comment.
    return re.sub(r"\\([\\;#])|[;#].*", lambda found: found[1] or "", text).strip(_SPACE)


def _expanded(settings: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    def replacement(found: re.Match[str]) -> str:
        escapes, name, is_optional = found.groups()
        if len(escapes) % 2:
            return found[0][(len(escapes) + 1) // 2 :]
        fallback = "" if is_optional else f"${{{name}}}"
        return escapes[len(escapes) // 2 :] + environment.get(name, fallback)

    return {
        _VARIABLE.sub(replacement, key): _VARIABLE.sub(replacement, value.strip(_SPACE))
        for key, value in settings.items()
    }
