"""Parses the command lines of package launchers, such as npx and uvx. It does no I/O."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from mcpd.base.errors import McpdError


class UnsupportedCommandError(McpdError):
    """mcpd cannot do what this launcher's command line asks for."""


class Package(NamedTuple):
    """What a command installs. Commands that differ only in spelling have equal packages."""

    manager: Literal["npm", "uv"]
    requirements: tuple[str, ...]  # The first one provides the program.
    program: str | None  # None means the package's default program.
    options: tuple[tuple[str, str], ...] = ()  # These are the manager's flags and values.

    @property
    def names_registry(self) -> bool:
        return any(flag in ("--registry", "--default-index", "--index") for flag, _ in self.options)

    @property
    def name(self) -> str:
        """Return the first requirement without its version. A URL is returned whole."""
        first = self.requirements[0]
        pattern = _NPM_NAME if self.manager == "npm" else _PYTHON_NAME
        found = pattern.match(first)
        if found is None:
            return first
        return found[0] if self.manager == "npm" else normal_name(found[0])


class Invocation(NamedTuple):
    package: Package
    arguments: tuple[str, ...]


_NPM_NAME = re.compile(r"(@[\w.-]+/)?\w[\w.-]*(?=@|$)")
_PYTHON_NAME = re.compile(r"[A-Za-z0-9][\w.-]*(?=$|[\s\[<>=!~@;])")

_NPM_LAUNCHERS = [["npx"], ["pnpx"], ["bunx"], ["npm", "exec"], ["npm", "x"], ["bun", "x"]]
_NPM_LAUNCHERS += [["pnpm", "dlx"], ["yarn", "dlx"]]
_UV_LAUNCHERS = [["uvx"], ["uv", "tool", "run"], ["pipx", "run"]]

# Each flag maps to the role of its value. A switch has no value, and mcpd ignores it.
_NPM_FLAGS = {
    **dict.fromkeys(("-p", "--package"), "from"),
    "--registry": "--registry",
    "--allow-scripts": "--allow-scripts",
    **dict.fromkeys(("--loglevel", "--cache"), "ignore"),
}
# These switches change the install, so they are kept as options whose value is "true".
_KEPT_SWITCHES = ("--ignore-scripts", "--strict-allow-scripts", "--dangerously-allow-all-scripts")
_NPM_SWITCHES = (
    *_KEPT_SWITCHES,
    *("-y", "--yes", "-q", "--quiet", "-s", "--silent", "--bun", "--no", "--no-install"),
    *("--prefer-online", "--prefer-offline", "--offline", "--ignore-existing"),
    *("--no-audit", "--no-fund", "--no-update-notifier"),
)
_UV_FLAGS = {
    **dict.fromkeys(("--from", "--spec"), "from"),
    **dict.fromkeys(("-w", "--with"), "with"),
    **dict.fromkeys(("-p", "--python"), "--python"),
    **dict.fromkeys(("-i", "--index-url", "--default-index"), "--default-index"),
    **dict.fromkeys(("--index", "--extra-index-url"), "--index"),
    **{flag: flag for flag in ("--prerelease", "--index-strategy", "--exclude-newer")},
    **dict.fromkeys(("--refresh-package", "--upgrade-package", "--cache-dir", "--color"), "ignore"),
    **dict.fromkeys(("--link-mode", "--python-preference"), "ignore"),
}
_UV_SWITCHES = (
    *("-q", "-qq", "--quiet", "-v", "--verbose", "-n", "--no-cache", "--no-progress", "--isolated"),
    *("-U", "--upgrade", "--refresh", "--reinstall", "--offline", "--native-tls", "--system-certs"),
    *("--no-config", "--no-env-file", "--compile-bytecode", "--managed-python"),
)

# These variables are meant for the install. Each maps to the flag that does the same.
_NPM_VARIABLES = {
    "NPM_CONFIG_REGISTRY": "--registry",
    "NPM_CONFIG_ALLOW_SCRIPTS": "--allow-scripts",
}
_UV_VARIABLES = {
    **dict.fromkeys(("UV_DEFAULT_INDEX", "UV_INDEX_URL"), "--default-index"),
    **dict.fromkeys(("UV_INDEX", "UV_EXTRA_INDEX_URL"), "--index"),
}


def parse(command: Sequence[str]) -> Invocation | None:
    """Return None if the command is not a launcher's. Raises UnsupportedCommandError."""
    words = [os.path.basename(command[0]), *command[1:]]
    for launchers, read in (_NPM_LAUNCHERS, _npm), (_UV_LAUNCHERS, _uv):
        for launcher in launchers:
            if words[: len(launcher)] == launcher:
                invocation = read(" ".join(launcher), words[len(launcher) :])
                _check(invocation.package)
                return invocation
    return None


def normal_name(name: str) -> str:
    """Return a Python package's name in the form that indexes compare."""
    return re.sub(r"[-_.]+", "-", name).lower()


def registry_flag(package: Package, variable: str) -> str | None:
    flags = _NPM_VARIABLES if package.manager == "npm" else _UV_VARIABLES
    return flags.get(variable.upper())


def chooses_registry(package: Package, variable: str) -> bool:
    """Return whether this variable changes where the launcher gets its packages."""
    if package.manager == "npm":
        pattern = r"NPM_CONFIG_((@.+:)?REGISTRY|USERCONFIG|GLOBALCONFIG)"
    else:
        pattern = r"(UV|PIP)_((DEFAULT_|NO_)?INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|CONFIG_FILE)"
    return re.fullmatch(pattern, variable.upper()) is not None


def as_written(package: Package, command: Sequence[str]) -> list[str]:
    """Return npm's requirements with their @latest. Without it, npm may choose an older version."""
    words = {word.removeprefix("--package=").removeprefix("-p=") for word in command}
    return [
        f"{each}@latest" if f"{each}@latest" in words else each for each in package.requirements
    ]


def at_versions(package: Package, versions: Mapping[str, str]) -> list[str]:
    """Return npm's requirements, with those from a registry pinned to `versions`."""
    held = []
    for requirement in package.requirements:
        name = _NPM_NAME.match(requirement)
        if name and name[0] in versions and not re.search("[:/]", requirement[name.end() :]):
            held.append(f"{name[0]}@{versions[name[0]]}")
        else:
            held.append(requirement)
    return held


def with_flags(command: Sequence[str], flags: Sequence[str]) -> tuple[str, ...]:
    """Insert flags into a launcher's command, before the package."""
    program = os.path.basename(command[0])
    size = next(len(each) for each in (*_NPM_LAUNCHERS, *_UV_LAUNCHERS) if each[0] == program)
    return *command[:size], *flags, *command[size:]


def _npm(launcher: str, words: list[str]) -> Invocation:
    flags, (first, *arguments) = _split(launcher, words, _NPM_FLAGS, _NPM_SWITCHES)
    if arguments[:1] == ["--"] and launcher.startswith("npm"):
        del arguments[0]
    named = [value for role, value in flags if role == "from"]
    requirements = tuple(each.removesuffix("@latest") for each in named or [first])
    package = Package("npm", requirements, first if named else None, _options(flags))
    return Invocation(package, tuple(arguments))


def _uv(launcher: str, words: list[str]) -> Invocation:
    flags, (first, *arguments) = _split(launcher, words, _UV_FLAGS, _UV_SWITCHES)
    source = next((value for role, value in flags if role == "from"), None)
    name = _PYTHON_NAME.match(first)
    # A comma separates requirements, unless it is inside one: a[x,y] or a>1,<2.
    lists = (value for role, value in flags if role == "with")
    extra = (each.strip() for text in lists for each in re.split(r",(?=\s*\w)(?![^[]*\])", text))
    requirements = tuple(map(_pinned, (source or first, *extra)))
    program = None
    if source:
        program = first
    elif name:
        program = name[0]
    return Invocation(Package("uv", requirements, program, _options(flags)), tuple(arguments))


def _pinned(requirement: str) -> str:
    """Turn uvx's NAME@VERSION into NAME==VERSION."""
    return re.sub(r"^([\w.\[\],-]+)@(?=v?\d)", r"\1==", requirement.removesuffix("@latest"))


def _split(
    launcher: str, words: list[str], roles: Mapping[str, str], switches: Sequence[str]
) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the launcher's flags as roles and values, and the words that follow them."""
    flags = []
    rest = list(words)
    while rest and rest[0].startswith("-"):
        flag, equals, value = rest.pop(0).partition("=")
        if flag == "--":
            break
        if flag in roles and (equals or rest):
            flags.append((roles[flag], value if equals else rest.pop(0)))
        elif flag not in switches:
            raise UnsupportedCommandError(f"mcpd does not know the option {flag} of {launcher}")
        elif flag in _KEPT_SWITCHES:
            flags.append((flag, value or "true"))
    if not rest:
        raise UnsupportedCommandError(f"{launcher} is given no package to run")
    return flags, rest


def _options(flags: list[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    return tuple((role, value) for role, value in flags if role.startswith("--"))


def _check(package: Package) -> None:
    for requirement in package.requirements:
        if re.match(r"$|[-./~]|file:|.*(\$\{|@ ?file:)", requirement):
            raise UnsupportedCommandError(
                f'"{requirement}" is not a package from a registry or a repository'
            )
    if package.program and "/" in package.program:
        raise UnsupportedCommandError(f'"{package.program}" is not a program of the package')
