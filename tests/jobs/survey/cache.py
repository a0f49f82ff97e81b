"""Installs what a server needs, once. Only this module reaches the registries: it runs no server.

The cache holds npm's and uv's caches, a home for each server, and the packages that mcpd installed
for it. A run gets hard links to the last two. Any number of surveys can use one cache at once.
"""

import contextlib
import fcntl
import hashlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomlkit
import uv

from tests.jobs.survey import isolation
from tests.jobs.survey.isolation import CACHE, HOME, MCPD, PLACES, PROGRAMS, PROJECT, home_in
from tests.jobs.survey.servers import filled

# mcpd never gets these, so that it installs as it would for a user.
LAUNCHER_CACHES = {"npm_config_cache": str(CACHE / "npm"), "UV_CACHE_DIR": str(CACHE / "uv")}
_BUILD_SETTINGS = {
    "UV_COMPILE_BYTECODE": "1",
    "UV_LINK_MODE": "copy",
    # Native builds would download Node's headers, and only the registries may be in reach.
    "npm_config_nodedir": str(PROGRAMS / "node"),
}
_MCPD_PACKAGES = ".local/state/mcpd/packages"


class InstallError(Exception):
    """The message is the end of the installer's output."""


@contextlib.contextmanager
def scratch_folder(name, *, keep=False):
    """Yield a new folder. It is in the cache, since hard links cannot cross file systems."""
    runs = CACHE / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=runs))
    try:
        yield isolation.user_folder(scratch)
    finally:
        if not keep:
            _remove(scratch)


def provide_home(name, server, scratch):
    """Give the run a home in which the server can start directly. Raises InstallError."""
    script = _npm_settings(server) + _install_script(server)
    with _entry(name, "home", script) as cached:
        if not cached.exists():
            for folder in LAUNCHER_CACHES.values():
                isolation.user_folder(Path(folder))
            with _new_home(name) as work:
                _install(f"{name}, as its documentation says", work, script)
                home_in(work).rename(cached)
        _link(cached, home_in(scratch))


def provide_packages(name, server, scratch, *, fresh):
    """Give the run the package that mcpd installs for the server. Raises InstallError.

    `mcpd import` would install it and start the server in one go. `mcpd update` only installs.
    """
    entry = server.entry(PLACES)
    if entry["command"] not in ("npx", "uvx"):
        return
    unit = {"command": [entry["command"], *entry["args"]]}
    if server.network != "none":
        unit["network"] = {"allow": server.network.split(",")}
    text = tomlkit.dumps(unit)
    script = f"""
        mkdir -p ~/.config/mcpd/units
        echo {shlex.quote(text)} > ~/.config/mcpd/units/{name}.toml
        {shlex.quote(MCPD)} update {name}
    """
    with _entry(name, "packages", text + server.npmrc) as cached:
        if fresh or not cached.exists():
            with _new_home(name) as work:
                _install(f"{name} through mcpd", work, _npm_settings(server) + script)
                _remove(cached)
                (home_in(work) / _MCPD_PACKAGES).rename(cached)
        folder = home_in(scratch)
        for part in Path(_MCPD_PACKAGES).parent.parts:
            folder = isolation.user_folder(folder / part)
        folder.chmod(0o700)
        _link(cached, home_in(scratch) / _MCPD_PACKAGES)


def _user_tools():
    """Return a script that puts uv and a second Python where uv's own installers put them."""
    return f"""
        mkdir -p ~/.local/bin
        cp {shlex.quote(str(Path(uv.find_uv_bin()).parent))}/{{uv,uvx}} ~/.local/bin/
        ln -s {shlex.quote(str(PROGRAMS))}/python/bin/python3.12 ~/.local/bin/
    """


def _npm_settings(server):
    return f"echo {shlex.quote(server.npmrc)} > ~/.npmrc\n" if server.npmrc else ""


def _install_script(server):
    settings = (f"{name}={value}" for name, value in (LAUNCHER_CACHES | _BUILD_SETTINGS).items())
    lines = [shlex.join(["export", *settings]), filled(server.install, PLACES)]
    lines.append(shlex.join(_fetch_command(*shlex.split(server.command))))
    return "\n".join(lines)


def _fetch_command(launcher, *arguments):
    """Return a command that makes the launcher install the package, and run nothing of it."""
    if launcher == "npx":
        package = next(each for each in arguments if not each.startswith("-"))
        return ["npx", "--yes", f"--package={package}", "--call=true"]
    if launcher == "uvx":
        options = []
        while arguments[0].startswith("--"):
            options += arguments[:2]
            arguments = arguments[2:]
        if "--from" not in options:
            options += ["--from", arguments[0]]
        return ["uvx", *options, "python", "-c", ""]
    return []


@contextlib.contextmanager
def _entry(name, kind, recipe):
    """Lock one entry of the cache, and yield its path. Another recipe has another path."""
    folder = CACHE / "servers" / name
    folder.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:12]
    with (folder / f"{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder / f"{kind}-{digest}"


@contextlib.contextmanager
def _new_home(name):
    with scratch_folder(f"install-{name}") as work:
        isolation.user_folder(home_in(work))
        isolation.user_folder(home_in(work) / PROJECT.relative_to(HOME))
        yield work


def _install(what, work, script):
    print(f"Installing {what}", file=sys.stderr, flush=True)
    command = ["bash", "-ec", _user_tools() + script]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    done = isolation.run(work, command, online=True, **output)
    if done.returncode:
        raise InstallError(done.stdout.strip()[-3000:])


def _link(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "--archive", "--link", source, target], check=True)


def _remove(folder):
    if folder.exists():
        shutil.rmtree(folder)
