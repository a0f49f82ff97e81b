"""A way to start a server, and how to make it independent of wrappers and of a working folder."""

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
from mcpd.confine.writers import Writers
from mcpd.manage.drafting.errors import DraftError
from mcpd.packages import launchers, npmrc

# These programs start the server somewhere else, outside mcpd's sandbox.
_DELEGATES = ("docker", "podman", "nerdctl", "kubectl", "flatpak", "ssh", "sudo", "wsl", "wsl.exe")
# Every sandbox sets these variables itself.
_SESSION_VARIABLES = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|PWD|TMPDIR|DISPLAY|XDG_.*")
# A loader, an interpreter, a shell or a package manager reads these variables, not the server.
RUNTIME_VARIABLES = re.compile(
    r"(LD_|BASH_|NPM_CONFIG_|UV_|PIP_|PIPX_|YARN_|COREPACK_|MCPD_|XDG_|OPENSSL_|SSL_CERT_).*"
    r"|NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|TLS_.*)|PYTHON(?!UNBUFFERED$|IOENCODING$|UTF8$)[A-Z]+"
    r"|PATH|HOME|SHELL|ENV|IFS|PS4|GCONV_PATH|VIRTUAL_ENV|(HTTPS?|ALL|NO)_PROXY|.*_CA_BUNDLE",
    re.IGNORECASE,
)
_MAX_NPMRC = 256 << 10
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OPTION = re.compile(r"(--?[\w-]+=)?(.*)", re.DOTALL)
_SIMPLE_COMMAND = re.compile(r"\w[\w@%+=:,./ -]*")
_HARMLESS_UV_WORDS = ("run", "--", "-q", "--quiet", "--frozen", "--locked", "--no-sync")


class Launch(NamedTuple):
    """Every value here is a template."""

    command: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str | None = None
    starts_at_home: bool = False  # The user chose the home folder or /, so `cwd` was dropped.

    @property
    def invocation(self) -> launchers.Invocation | None:
        try:
            return launchers.parse(self.command)
        except launchers.UnsupportedCommandError as error:
            raise DraftError(error.cause, error.fix) from error

    @property
    def first_argument(self) -> int:
        """The index at which the server's own arguments begin."""
        invocation = self.invocation
        return len(self.command) - len(invocation.arguments) if invocation else 1

    @property
    def fingerprint(self) -> str:
        """This is the same for the same server, however its launcher is written. It is stored."""
        facts = self.invocation or self.command, self.env, self.cwd
        return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()


class Origin(NamedTuple):
    """Where a launch was written, which decides what its paths mean and how far it is trusted."""

    user: Path
    folder: Path | None  # The server would start here. None if that is not known.
    writers: Writers
    is_workspace: bool = True  # The folder is the client's project.
    is_untrusted: bool = False  # That project's own file describes the server.

    def path(self, template: str) -> Path | None:
        """Return the absolute path that a value names on this machine, if it names one."""
        if not re.match(r"/|~(/|$)|\$\{workspace\}", template) or "\0" in template:
            return None
        used = set(references(template))
        if used and (self.folder is None or used != {WORKSPACE}):
            return None
        return Path(expand(template, self.user, self.folder))

    def moved_to(self, folder: Path | None) -> "Origin":
        return self._replace(folder=folder, is_workspace=False)


def option_and_value(word: str) -> tuple[str, str]:
    """Split `--root=/srv` into `--root=` and `/srv`. Any other word has an empty option."""
    found = _OPTION.fullmatch(word)
    assert found
    return found[1] or "", found[2]


def normalise(launch: Launch, origin: Origin) -> Launch:
    """Remove wrappers, and make relative paths absolute. Raises DraftError."""
    launch = unwrap(launch)
    name = os.path.basename(launch.command[0])
    if name in _DELEGATES:
        raise DraftError(f"{name} runs it where mcpd cannot confine it")
    if launch.cwd:
        folder = _absolute(launch.cwd, origin)
        launch = launch._replace(cwd=folder)
        if folder != WORKSPACE:
            origin = origin.moved_to(origin.path(folder))
    launch = _in_project_environment(launch, origin)
    launch = _with_registry_flags(launch)
    _check_project_registry(launch, origin)
    if launch.invocation and launch.invocation.package.name == "mcp-remote":
        raise DraftError("mcpd needs no mcp-remote", "add the server with --url")

    start = launch.first_argument
    command = [_program(launch, origin), *launch.command[1:start]]
    for word in launch.command[start:]:
        option, value = option_and_value(word)
        command.append(option + _absolute(value, origin, option))
    env = {}
    for variable, value in launch.env.items():
        if not _SESSION_VARIABLES.fullmatch(variable):
            env[variable] = _absolute(value, origin)
    if not launch.cwd or origin.folder in (origin.user, Path("/")):
        return Launch(tuple(command), env, starts_at_home=bool(launch.cwd))
    return Launch(tuple(command), env, launch.cwd)


def _program(launch: Launch, origin: Origin) -> str:
    program = launch.command[0]
    if "/" in program:
        return _absolute(program, origin)
    if "PATH" in launch.env and not launch.invocation:
        return shutil.which(program, path=launch.env["PATH"]) or program
    return program


def unwrap(launch: Launch) -> Launch:
    """Remove `env NAME=value`, and a shell that is given one simple command."""
    first, *rest = launch.command
    if not rest:
        return launch
    assignment = _ASSIGNMENT.fullmatch(first)
    if assignment:
        name, value = assignment.groups()
        return unwrap(Launch(tuple(rest), {**launch.env, name: value}, launch.cwd))
    program = os.path.basename(first)
    if program in ("env", "exec") and not rest[0].startswith("-"):
        return unwrap(launch._replace(command=tuple(rest)))
    is_shell = program in ("sh", "bash", "zsh") and len(rest) == 2 and rest[0] in ("-c", "-lc")
    if is_shell and _SIMPLE_COMMAND.fullmatch(rest[1]):
        return unwrap(launch._replace(command=tuple(shlex.split(rest[1]))))
    return launch


def _with_registry_flags(launch: Launch) -> Launch:
    """Turn variables that choose a registry into flags. The registry identifies the package."""
    invocation = launch.invocation
    if invocation is None:
        return launch
    flags: list[str] = []
    env = {}
    for name, value in launch.env.items():
        flag = launchers.registry_flag(invocation.package, name)
        if flag:
            flags += (f"{flag}={url}" for url in value.split())
        else:
            env[name] = value
    return Launch(launchers.with_flags(launch.command, flags), env, launch.cwd)


def _check_project_registry(launch: Launch, origin: Origin) -> None:
    """npx would use the project's .npmrc. Without it, a public package could take the name."""
    invocation = launch.invocation
    if invocation is None or origin.folder is None or origin.folder == origin.user:
        return
    package, file = invocation.package, origin.folder / ".npmrc"
    if package.manager != "npm" or package.names_registry or not file.is_file():
        return
    with file.open(errors="replace") as stream:
        is_redirected = npmrc.names_registry_for(package, stream.read(_MAX_NPMRC))
    if is_redirected:
        cause = (
            f"{file} names a registry for {package.name}, and mcpd does not use a project's file"
        )
        raise DraftError(cause, "declare it with `mcpd add NAME -- npx --registry=URL ...`")


def _absolute(value: str, origin: Origin, option: str = "") -> str:
    """Make a relative path absolute, because a server may start in another folder."""
    if option and value.startswith("~/"):  # A unit expands ~ only at the start of a word.
        return literal(str(origin.user)) + value[1:]
    if re.match(r"$|[/~$-]", value) or not re.search(r"[./]", value):
        return value
    if value.rstrip("/") == "." and origin.is_workspace:
        return WORKSPACE
    if origin.folder is None:
        return WORKSPACE + value[1:] if value.startswith("./") else value
    path = os.path.normpath(origin.folder / value)
    if value.startswith(("./", "../")) or os.path.exists(path):
        return literal(path)
    return value


def _in_project_environment(launch: Launch, origin: Origin) -> Launch:
    """`uv run` and `npx` prefer what the project has installed, so name that program directly."""
    program = os.path.basename(launch.command[0])
    folder = origin.folder
    invocation = launch.invocation
    if invocation:
        package = invocation.package
        if package.manager == "npm" and folder:
            installed = folder / "node_modules/.bin" / (package.program or package.name)
            if installed.is_file():
                return launch._replace(command=(literal(str(installed)), *invocation.arguments))
    elif program == "uv":
        return _without_uv_run(launch, origin)
    elif program in ("npm", "pnpm", "yarn") and folder and folder != origin.user:
        return launch._replace(cwd=launch.cwd or literal(str(folder)))
    return launch


def _without_uv_run(launch: Launch, origin: Origin) -> Launch:
    folder = origin.folder
    words = list(launch.command[1:])
    while words and _is_for_uv(words[0]):
        flag, equals, value = words.pop(0).partition("=")
        if flag in ("--directory", "--project") and (equals or words):
            if not equals:
                value = words.pop(0)
            folder = origin.path(_absolute(value, origin))
        elif flag not in _HARMLESS_UV_WORDS:
            raise DraftError(f"`uv run {flag}` installs at every start", "use uvx, or a project")

    venv = folder and _find_venv(folder)
    if not (venv and words):
        raise DraftError("`uv run` needs a project with a .venv", "run `uv sync` in the project")
    if words[0] == "-m" or words[0].endswith(".py"):
        words.insert(0, "python")
    program = literal(str(venv / "bin" / words[0]))
    arguments = [_absolute(word, origin.moved_to(folder)) for word in words[1:]]
    return Launch((program, *arguments), launch.env, literal(str(folder)))


def _is_for_uv(word: str) -> bool:
    return word == "run" or (word.startswith("-") and word != "-m")


def _find_venv(folder: Path) -> Path | None:
    for each in (folder, *folder.parents):
        if (each / ".venv/pyvenv.cfg").exists():
            return each / ".venv"
    return None
