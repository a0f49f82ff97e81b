"""Finds the program that a command names, also behind a version manager's shim."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from mcpd.base.errors import Code
from mcpd.base.symlinks import real
from mcpd.config.schema import Fault
from mcpd.confine import unconfined
from mcpd.confine.system import ConfinementError, SystemPaths

FIRST_WORD = ("command", 0)

_INTERPRETER = re.compile(
    r"(python|pypy|node|nodejs|bun|deno|tsx|ts-node|ruby|perl|php|bash|sh)[\d.]*t?"
)
_INLINE_CODE = {"-c", "-m", "-e", "-p", "--eval"}
_MANAGERS = ("pyenv", "rbenv", "nodenv", "asdf", "mise")
_MANAGER_TIMEOUT = 10


def locate(word: str, system: SystemPaths) -> Path:
    """The program that a command's first word names. Raises ConfinementError."""
    if "/" in word and not word.startswith("/"):
        fix = "start it with /, ~/ or ${workspace}"
        raise ConfinementError(Fault(FIRST_WORD, f'"{word}" is not an absolute path', fix))
    found = shutil.which(word, path=":".join(system.search_path))
    if found:
        return Path(found)
    if os.path.isfile(word) and "/" in word:
        raise ConfinementError(
            Fault(FIRST_WORD, f"{word} is not executable", f"run chmod +x {word}")
        )
    fix = "give its full path, or add its folder to `path` in mcpd.toml"
    if " " in word:
        fix = 'give each argument on its own: command = ["program", "argument"]'
    raise ConfinementError(
        Fault(FIRST_WORD, f'the program "{word}" was not found', fix, Code.PROGRAM_NOT_FOUND)
    )


def neighbour(program: Path, name: str, system: SystemPaths) -> Path:
    """A version manager keeps commands next to the version that runs them.

    Raises ConfinementError.
    """
    is_in_runtime = program.is_absolute() and program.parent.name in ("bin", "shims")
    if is_in_runtime and "/" not in name and os.path.isfile(program.with_name(name)):
        return program.with_name(name)
    return locate(name, system)


def is_interpreter(program: str | Path) -> bool:
    return bool(_INTERPRETER.fullmatch(os.path.basename(program)))


def script_of(command: Sequence[str]) -> Path | None:
    """The file that an interpreter is told to run: it is the command as much as they are."""
    if is_interpreter(command[0]):
        for word in command[1:]:
            if word in _INLINE_CODE:
                break
            if not word.startswith("-") and word != "run":
                return Path(word) if os.path.isabs(word) and os.path.isfile(word) else None
    return None


def manager_of(program: Path) -> str | None:
    """The version manager of which `program` looks like a shim."""
    name = program.parent.parent.name.lstrip(".")
    return name if program.parent.name == "shims" and name in _MANAGERS else None


def behind_shim(program: Path, system: SystemPaths) -> Path:
    """A shim needs its whole version manager, so ask that for the real program.

    Raises ConfinementError.
    """
    manager = manager_of(program)
    if manager is None:
        return program
    root = program.parent.parent
    _check_manager(manager, program, system)
    environment = {"HOME": str(system.user), "PATH": f"{root}/bin:{unconfined.search_path(system)}"}
    environment |= {f"{manager.upper()}_{key}": str(root) for key in ("ROOT", "DATA_DIR")}
    try:
        # From /, so that no project's version file has a say outside the sandbox.
        answer = subprocess.check_output(
            [manager, "which", program.name],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_MANAGER_TIMEOUT,
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = f"{program} is a shim, and `{manager} which {program.name}` fails"
        raise ConfinementError(Fault(FIRST_WORD, cause, "name the real program")) from error
    return Path(os.fsdecode(answer.strip()))


def _check_manager(manager: str, shim: Path, system: SystemPaths) -> None:
    """The manager runs outside any sandbox, so it must be the one that the user installed."""
    root = shim.parent.parent
    usual = system.user / f".{manager}", system.user / ".local/share" / manager
    is_users = real(root) in map(real, usual) or str(shim.parent) in system.search_path
    if not is_users:
        cause = f"{shim} is a shim of a {manager} that is not on your PATH, so mcpd does not run it"
        raise ConfinementError(Fault(FIRST_WORD, cause, "name the real program"))
    program = shutil.which(manager, path=f"{root}/bin:{unconfined.search_path(system)}")
    for path in real(root), real(program or root):
        for folder in system.writers.grants_and_projects_over(path):
            cause = f"{path} is in {folder}, where others can write, so mcpd does not run {manager}"
            raise ConfinementError(Fault(FIRST_WORD, cause, "name the real program"))
