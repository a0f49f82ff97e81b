"""The npm and uv commands of an install. A command that may run a package's code comes last."""

import contextlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from mcpd.base.symlinks import containing, real
from mcpd.confine import known
from mcpd.launcher.install_sandbox import InstallSandbox
from mcpd.packages import contents, npmrc
from mcpd.packages.contents import NpmLock
from mcpd.packages.launchers import Package
from mcpd.packages.logins import with_placeholders
from mcpd.packages.registries import InstallError, is_web_address
from mcpd.packages.store import MOUNT
from mcpd_sandbox.egress.credentials import Credential

_MAX_PROBES = 4  # An index and the host of its files may each redirect once.
_NPMRC = Path("/mcpd/npmrc")
_NPM_FLAGS = (
    f"--prefix={MOUNT}",
    f"--userconfig={_NPMRC}",
    "--no-audit",
    "--no-fund",
    "--no-update-notifier",
    "--loglevel=http",
)
_CONSTRAINTS = Path("/mcpd/constraints.txt")
_PRELOAD = Path("/mcpd/no-scripts.cjs")
# Before version 11, npm runs a git source's `prepare` despite --ignore-scripts, and not every
# version obeys --script-shell there. All of them start a script with this variable set.
_SKIP_SCRIPTS = """
const processes = require("child_process");
const spawn = processes.spawn;
processes.spawn = (program, words, options) =>
  options?.env?.npm_lifecycle_event ? spawn("/bin/true", [], {stdio: options.stdio})
                                    : spawn(program, words, options);
"""
# As variables, these override the .npmrc of a git source, in whose folder npm runs itself again.
_NO_CODE = {
    "NODE_OPTIONS": f"--require={_PRELOAD}",
    "npm_config_node_options": f"--require={_PRELOAD}",
    "npm_config_ignore_scripts": "true",
    "npm_config_git": "git",
}


async def with_npm(
    sandbox: InstallSandbox, npm: Path, node: Path, wanted: Sequence[str] | NpmLock
) -> NpmLock:
    """Install the requirements, or exactly what an earlier lock lists. Raises InstallError."""
    settings, logins = with_placeholders(sandbox.registries.settings)
    sandbox.files |= {_NPMRC: npmrc.render(settings), _PRELOAD: _SKIP_SCRIPTS}
    if isinstance(wanted, NpmLock):
        (sandbox.folder / "package-lock.json").write_bytes(wanted.content)
        (sandbox.folder / "package.json").write_text(json.dumps({"dependencies": wanted.asked}))
        command = [str(npm), "ci", *_NPM_FLAGS]
    else:
        command = [str(npm), "install", *_NPM_FLAGS, "--", *wanted]
    await sandbox.run(command, _NO_CODE, logins, reaches_public=True)
    lock = NpmLock(contents.read(sandbox.folder / "package-lock.json"))
    await _run_npm_scripts(sandbox, npm, node, lock)
    return lock


async def _run_npm_scripts(sandbox: InstallSandbox, npm: Path, node: Path, lock: NpmLock) -> None:
    """Run the packages' scripts. They get no logins: every download is in npm's cache by now."""
    variables = _offer_node_headers(sandbox, node)
    flags = [*_NPM_FLAGS, "--foreground-scripts"]
    reinstall = [str(npm), "ci", "--prefer-offline", *flags]
    if lock.has_git_sources:  # npm prepares a git source only while it fetches it.
        await sandbox.run(reinstall, variables, reaches_public=True)
    elif lock.has_scripts:
        try:
            await sandbox.run([str(npm), "rebuild", *flags], variables)
        except InstallError:
            if not lock.has_optional_scripts:
                raise
            # `npm rebuild` stops at any script that fails. `npm ci` unpacks everything again, so
            # it is slower, but it drops an optional package whose script fails, as npx does.
            await sandbox.run(reinstall, variables)


def _offer_node_headers(sandbox: InstallSandbox, node: Path) -> dict[str, str]:
    """Show the headers that were installed with this Node, and return variables that name them.

    Otherwise node-gyp would download them, from a host that no script may reach.
    """
    prefix = real(node).parent.parent
    header = prefix / "include/node/node.h"
    if "nodedir" in sandbox.registries.settings or not os.path.isfile(header):
        return {}
    if real(header) != header:  # A link could lead to any folder.
        return {}
    variables = {"npm_config_nodedir": str(prefix)}
    if not containing(prefix, known.SYSTEM):  # Every sandbox sees those folders already.
        sandbox.readable.append(prefix / "include")
        variables["CPATH"] = str(prefix / "include")  # conda keeps libuv's headers there.
    return variables


async def allow_default_registry(sandbox: InstallSandbox, npm: Path) -> None:
    """Allow the host that `npm ping` asks for. It may be a mirror at a private address."""
    with contextlib.suppress(InstallError):
        await sandbox.run(
            [str(npm), "ping", "--fetch-retries=0", "--no-update-notifier"], is_quiet=True
        )
    sandbox.allow_refused()


async def with_uv(
    sandbox: InstallSandbox, pythons: Sequence[Path], package: Package, pins: Mapping[str, str]
) -> None:
    """Install the package, at the versions in `pins` if there are any. Raises InstallError."""
    uv = find_uv_bin()
    variables, logins = with_placeholders(sandbox.registries.settings)
    variables |= {"UV_NO_PROGRESS": "1", "UV_NO_CONFIG": "1"}
    variables["UV_PYTHON_INSTALL_DIR"] = str(MOUNT / "python")
    folders = [str(python.parent) for python in pythons]
    variables["PATH"] = ":".join(dict.fromkeys([*folders, *known.SYSTEM_PATH]))
    if not package.names_registry:  # Only the user's own index is trusted this far.
        await _allow_file_hosts(sandbox, uv, variables, logins)

    first, *others = package.requirements
    command = [uv, "tool", "install", *(f"--with={each}" for each in others)]
    command += (f"{flag}={value}" for flag, value in package.options if flag == "--python")
    if pins:
        sandbox.files[_CONSTRAINTS] = _constraints(pins)
        command.append(f"--constraints={_CONSTRAINTS}")

    # This runs no package's code, so it may fetch a Python or a URL from anywhere. It only fills
    # the cache: with --no-build, uv skips each version that needs a build.
    with contextlib.suppress(InstallError):
        await sandbox.run(
            [*command, "--no-build", "--", first], variables, logins, reaches_public=True
        )
    sandbox.allow_reached()

    # uv may have to build in order to resolve, so a build cannot be kept apart from the logins.
    variables |= {"UV_TOOL_DIR": str(MOUNT / "tools"), "UV_TOOL_BIN_DIR": str(MOUNT / "bin")}
    command += ["--link-mode=copy", "--compile-bytecode"]
    await sandbox.run([*command, "--", first], variables, logins)


def _constraints(pins: Mapping[str, str]) -> str:
    """Write the pins for uv. A git commit cannot be asked for by version, so it is left out."""
    lines = (f"{name}=={version}" for name, version in pins.items())
    usable = re.compile(r"\w[\w-]*==[\w.+!-]+(?<!\+[0-9a-f]{12})")
    return "".join(f"{line}\n" for line in lines if usable.fullmatch(line))


async def _allow_file_hosts(
    sandbox: InstallSandbox, uv: str, variables: Mapping[str, str], logins: Sequence[Credential]
) -> None:
    """Allow the hosts that hold the index's files. No setting names them, and they may be private.

    This fetches one wheel that every index has. No package's code runs meanwhile, so any host
    that uv asks for was chosen by the index.
    """
    probe = [uv, "pip", "install", "--no-deps", "--no-build", "--target=/tmp/probe", "wheel"]
    on_web = [each for each in variables.get("UV_INDEX", "").split() if is_web_address(each)]
    variables = {**variables, "UV_INDEX": " ".join(on_web), "UV_FIND_LINKS": ""}
    variables = {name: value for name, value in variables.items() if value}
    for _ in range(_MAX_PROBES):
        with contextlib.suppress(InstallError):
            await sandbox.run(probe, {**variables, "UV_HTTP_RETRIES": "0"}, logins, is_quiet=True)
        if not sandbox.allow_refused():
            return
