"""A way to start a server, freed from wrappers and from the folder that it was written for."""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from mcpd.config.references import WORKSPACE, expand, literal, references
from mcpd.packages import launchers

# These start the server somewhere else, where no sandbox of mcpd's holds it.
_DELEGATES = ("docker", "podman", "nerdctl", "kubectl", "flatpak", "ssh", "sudo", "wsl", "wsl.exe")
# Every sandbox has its own.
_SESSION_VARIABLES = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|PWD|TMPDIR|DISPLAY|XDG_.*")
# Variables that speak to a loader, an interpreter, a shell or a package manager, not to the server.
NOT_THE_SERVERS = re.compile(
    r"(LD_|BASH_|NPM_CONFIG_|UV_|PIP_|PIPX_|YARN_|COREPACK_|MCPD_|XDG_|OPENSSL_|SSL_CERT_).*"
    r"|NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|TLS_.*)|PYTHON(?!UNBUFFERED$|IOENCODING$|UTF8$)[A-Z]+"
    r"|PATH|HOME|SHELL|ENV|IFS|PS4|GCONV_PATH|VIRTUAL_ENV|(HTTPS?|ALL|NO)_PROXY|.*_CA_BUNDLE",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OPTION = re.compile(r"(--?[\w-]+=)?(.*)", re.DOTALL)


class Unsuitable(Exception):
    """No unit can be made for this server. The argument says why."""


class Launch(NamedTuple):
    """Every value is a unit's template."""

    command: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str | None = None

    @property
    def invocation(self) -> launchers.Invocation | None:
        try:
            return launchers.parse(self.command)
        except launchers.UnsupportedCommandError as error:
            raise Unsuitable(str(error)) from error

    @property
    def first_argument(self) -> int:
        """Where the server's own arguments begin."""
        invocation = self.invocation
        return len(self.command) - len(invocation.arguments) if invocation else 1

    @property
    def fingerprint(self) -> str:
        """The same for the same server, however its launcher is spelled."""
        facts = self.invocation or self.command, self.env, self.cwd
        return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()


class Origin(NamedTuple):
    user: Path
    folder: Path | None  # where the server would start, if that is known
    is_workspace: bool = True  # whether that folder is the host's project
    is_foreign: bool = False  # whether that project's own file describes the server
    writable: tuple[Path, ...] = ()  # the folders that servers are granted for writing

    def path(self, template: str) -> Path | None:
        """What a value names on this machine, if it is an absolute path."""
        if not re.match(r"/|~(/|$)|\$\{workspace\}", template) or "\0" in template:
            return None
        if references(template) and (
            self.folder is None or set(references(template)) != {WORKSPACE}
        ):
            return None
        return Path(expand(template, self.user, self.folder))


def option_and_value(word: str) -> tuple[str, str]:
    """`--root=/srv` is `--root=` and `/srv`. Any other word is all value."""
    found = _OPTION.fullmatch(word)
    assert found
    return found[1] or "", found[2]


def plain(launch: Launch, origin: Origin) -> Launch:
    """Raises Unsuitable."""
    launch = unwrapped(launch)
    if os.path.basename(launch.command[0]) in _DELEGATES:
        raise Unsuitable(
            f"{os.path.basename(launch.command[0])} runs it where mcpd cannot confine it"
        )
    if launch.cwd:
        launch = launch._replace(cwd=_anchored(launch.cwd, origin))
        if launch.cwd != WORKSPACE:
            origin = Origin(origin.user, origin.path(str(launch.cwd)), is_workspace=False)
    launch = _with_registry_flags(_in_project_environment(launch, origin))
    if launch.invocation and launch.invocation.package.name == "mcp-remote":
        raise Unsuitable("mcpd needs no mcp-remote; add the server with --url")

    program, start = launch.command[0], launch.first_argument
    if "/" in program:
        program = _anchored(program, origin)
    elif "PATH" in launch.env and not launch.invocation:
        program = shutil.which(program, path=launch.env["PATH"]) or program
    arguments = (option_and_value(word) for word in launch.command[start:])
    anchored = (option + _anchored(value, origin, option) for option, value in arguments)
    env = {
        k: _anchored(v, origin)
        for k, v in launch.env.items()
        if not _SESSION_VARIABLES.fullmatch(k)
    }
    is_project = launch.cwd and origin.folder not in (origin.user, Path("/"))
    return Launch(
        (program, *launch.command[1:start], *anchored), env, launch.cwd if is_project else None
    )


def unwrapped(launch: Launch) -> Launch:
    """Without `env NAME=value`, or a shell that is given one simple command."""
    first, *rest = launch.command
    program = os.path.basename(first)
    if rest and (assigned := _ASSIGNMENT.fullmatch(first)):
        return unwrapped(Launch(tuple(rest), {**launch.env, assigned[1]: assigned[2]}, launch.cwd))
    if program in ("env", "exec") and rest and not rest[0].startswith("-"):
        return unwrapped(launch._replace(command=tuple(rest)))
    match program, rest:
        case "sh" | "bash" | "zsh", ["-c" | "-lc", line] if re.fullmatch(
            r"\w[\w@%+=:,./ -]*", line
        ):
            return unwrapped(launch._replace(command=tuple(shlex.split(line))))
    return launch


def _with_registry_flags(launch: Launch) -> Launch:
    """Where a package comes from is part of what it is, so that belongs in the command."""
    if (invocation := launch.invocation) is None:
        return launch
    flag_of = {name: launchers.registry_flag(invocation.package, name) for name in launch.env}
    flags = [f"{f}={url}" for name, f in flag_of.items() if f for url in launch.env[name].split()]
    env = {name: value for name, value in launch.env.items() if not flag_of[name]}
    return Launch(launchers.with_flags(launch.command, flags), env, launch.cwd)


def _anchored(value: str, origin: Origin, option: str = "") -> str:
    """A relative path made absolute, since a server starts in its own home."""
    if option and value.startswith("~/"):  # a unit expands ~ only at the start of a word
        return literal(str(origin.user)) + value[1:]
    if re.match(r"$|[/~$-]", value) or not re.search(r"[./]", value):
        return value
    if value.rstrip("/") == "." and origin.is_workspace:
        return WORKSPACE
    if origin.folder is None:
        return WORKSPACE + value[1:] if value.startswith("./") else value
    path = os.path.normpath(origin.folder / value)
    return literal(path) if value.startswith(("./", "../")) or os.path.exists(path) else value


def _in_project_environment(launch: Launch, origin: Origin) -> Launch:
    """`uv run` and `npx` prefer what the project has installed, so name that directly."""
    program, folder = os.path.basename(launch.command[0]), origin.folder
    if invocation := launch.invocation:
        package = invocation.package
        local = folder and folder / "node_modules/.bin" / (package.program or package.name)
        if package.manager == "npm" and local and local.is_file():
            return launch._replace(command=(literal(str(local)), *invocation.arguments))
    elif program == "uv":
        return _uv_run(launch, origin)
    elif program in ("npm", "pnpm", "yarn") and folder and folder != origin.user:
        return launch._replace(cwd=launch.cwd or literal(str(folder)))
    return launch


def _uv_run(launch: Launch, origin: Origin) -> Launch:
    folder, words = origin.folder, list(launch.command[1:])
    while words and (words[0] == "run" or (words[0].startswith("-") and words[0] != "-m")):
        flag, equals, value = words.pop(0).partition("=")
        if flag in ("--directory", "--project") and (equals or words):
            folder = origin.path(_anchored(value if equals else words.pop(0), origin))
        elif flag not in ("run", "--", "-q", "--quiet", "--frozen", "--locked", "--no-sync"):
            raise Unsuitable(f"`uv run {flag}` installs at every start; use uvx, or a project")
    above = (folder, *folder.parents) if folder else ()
    venv = next((each / ".venv" for each in above if (each / ".venv/pyvenv.cfg").exists()), None)
    if not (folder and venv and words):
        raise Unsuitable("`uv run` needs a project with a .venv; run `uv sync` in the project")
    if words[0] == "-m" or words[0].endswith(".py"):
        words.insert(0, "python")
    inside = Origin(origin.user, folder, is_workspace=False)
    command = literal(str(venv / "bin" / words[0])), *(_anchored(w, inside) for w in words[1:])
    return Launch(command, launch.env, literal(str(folder)))
