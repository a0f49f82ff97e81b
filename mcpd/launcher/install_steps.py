"""The commands that fill a release's folder. What may run a package's code comes last."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from mcpd.confine import known
from mcpd.launcher.install_sandbox import InstallSandbox
from mcpd.packages import contents, npmrc
from mcpd.packages.contents import NpmLock
from mcpd.packages.launchers import Package
from mcpd.packages.logins import disguise
from mcpd.packages.registries import InstallError, is_web_address
from mcpd.packages.store import MOUNT
from mcpd_sandbox.egress.credentials import Credential

_MAX_DETOURS = 4  # an index, the host of its files, and a redirect from each
_NPMRC = Path("/mcpd/npmrc")
_CONSTRAINTS = Path("/mcpd/constraints.txt")
_PRELOAD = Path("/mcpd/no-scripts.cjs")
# Before version 11, npm runs a git source's `prepare` despite --ignore-scripts, and not every
# version heeds --script-shell there. All of them start a script with this variable set.
_SKIP_SCRIPTS = """
const processes = require("child_process");
const spawn = processes.spawn;
processes.spawn = (program, words, options) =>
  options?.env?.npm_lifecycle_event ? spawn("/bin/true", [], {stdio: options.stdio})
                                    : spawn(program, words, options);
"""
# As variables, these outrank the .npmrc of a git source, in whose folder npm runs itself again.
_NO_CODE = {
    "NODE_OPTIONS": f"--require={_PRELOAD}",
    "npm_config_node_options": f"--require={_PRELOAD}",
    "npm_config_ignore_scripts": "true",
    "npm_config_git": "git",
}


async def with_npm(yard: InstallSandbox, npm: Path, wanted: Sequence[str] | NpmLock) -> NpmLock:
    """Install requirements, or exactly what an earlier lock lists. Raises InstallError."""
    flags = [f"--prefix={MOUNT}", f"--userconfig={_NPMRC}", "--no-audit", "--no-fund"]
    flags += ["--no-update-notifier", "--loglevel=http"]
    settings, logins = disguise(yard.registries.settings)
    yard.files |= {_NPMRC: npmrc.render(settings), _PRELOAD: _SKIP_SCRIPTS}
    if isinstance(wanted, NpmLock):
        (yard.folder / "package-lock.json").write_bytes(wanted.content)
        (yard.folder / "package.json").write_text(json.dumps({"dependencies": wanted.asked}))
        command = [str(npm), "ci", *flags]
    else:
        command = [str(npm), "install", *flags, "--", *wanted]
    await yard.run(command, _NO_CODE, logins, reaches_public=True)
    lock = NpmLock(contents.read(yard.folder / "package-lock.json"))

    # From here on there are no logins. What needed one is in npm's cache.
    flags.append("--foreground-scripts")
    if lock.has_git_sources:  # npm prepares those only as it fetches them
        await yard.run([str(npm), "ci", "--prefer-offline", *flags], reaches_public=True)
    elif lock.has_scripts:
        await yard.run([str(npm), "rebuild", *flags])
    return lock


async def allow_default_registry(yard: InstallSandbox, npm: Path) -> None:
    """Only npm knows its default registry, whose name may lead to a mirror's private address."""
    with contextlib.suppress(InstallError):
        await yard.run(
            [str(npm), "ping", "--fetch-retries=0", "--no-update-notifier"], is_quiet=True
        )
    yard.allow_refused()


async def with_uv(
    yard: InstallSandbox, python: Path, package: Package, pins: Mapping[str, str]
) -> None:
    """`pins` are versions to keep to. Raises InstallError."""
    uv = find_uv_bin()
    variables, logins = disguise(yard.registries.settings)
    variables |= {"UV_NO_PROGRESS": "1", "UV_NO_CONFIG": "1"}
    variables["UV_PYTHON_INSTALL_DIR"] = str(MOUNT / "python")
    variables["PATH"] = ":".join([str(python.parent), *known.SYSTEM_PATH])
    if not package.names_registry:  # the user's own index is trusted; a project's may not be
        await _allow_file_hosts(yard, uv, variables, logins)

    first, *others = package.requirements
    command = [uv, "tool", "install", *(f"--with={each}" for each in others)]
    command += (f"{flag}={value}" for flag, value in package.options if flag == "--python")
    if pins:
        yard.files[_CONSTRAINTS] = _constraints(pins)
        command.append(f"--constraints={_CONSTRAINTS}")

    # This runs no package's code, so it may fetch a Python or a URL from anywhere. It only fills
    # the cache: with --no-build, uv passes over each version that needs something built.
    with contextlib.suppress(InstallError):
        await yard.run(
            [*command, "--no-build", "--", first], variables, logins, reaches_public=True
        )
    yard.allow_reached()

    # uv may have to build in order to resolve, so a build cannot be kept apart from the logins.
    variables |= {"UV_TOOL_DIR": str(MOUNT / "tools"), "UV_TOOL_BIN_DIR": str(MOUNT / "bin")}
    command += ["--link-mode=copy", "--compile-bytecode"]
    await yard.run([*command, "--", first], variables, logins)


def _constraints(pins: Mapping[str, str]) -> str:
    """A commit cannot be asked for by version, so those are left out."""
    lines = (f"{name}=={version}" for name, version in pins.items())
    usable = re.compile(r"\w[\w-]*==[\w.+!-]+(?<!\+[0-9a-f]{12})")
    return "".join(f"{line}\n" for line in lines if usable.fullmatch(line))


async def _allow_file_hosts(
    yard: InstallSandbox, uv: str, variables: Mapping[str, str], logins: Sequence[Credential]
) -> None:
    """An index keeps its files on hosts that no setting names, perhaps at private addresses.

    So fetch one wheel that every index has. No package's code runs for that, which makes
    whichever host uv asks for the index's own.
    """
    probe = [uv, "pip", "install", "--no-deps", "--no-build", "--target=/tmp/probe", "wheel"]
    on_web = [each for each in variables.get("UV_INDEX", "").split() if is_web_address(each)]
    variables = {**variables, "UV_INDEX": " ".join(on_web), "UV_FIND_LINKS": ""}
    variables = {name: value for name, value in variables.items() if value}
    for _ in range(_MAX_DETOURS):
        with contextlib.suppress(InstallError):
            await yard.run(probe, {**variables, "UV_HTTP_RETRIES": "0"}, logins, is_quiet=True)
        if not yard.allow_refused():
            return
