"""Finds a command and the files that it needs in order to run, and nothing around them."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcpd.config.schema import Fault
from mcpd.confine import known
from mcpd.confine.paths import follow, holder
from mcpd.confine.site import Refused, Site
from mcpd.packages import launchers
from mcpd.packages.launchers import Invocation, Package
from mcpd.packages.store import MOUNT, BadLock, Lock, Shelf
from mcpd_sandbox.mounts import Bind

_INTERPRETER = re.compile(r"(python|pypy|node|nodejs|bun|deno|tsx|ruby|perl|php|bash|sh)[\d.]*")
_INLINE_CODE = {"-c", "-m", "-e", "-p", "--eval"}
_MANAGERS = ("pyenv", "rbenv", "nodenv", "asdf", "mise")
# What shows that the parent of a bin folder is one runtime's own, and which parts of it to show.
_PREFIX_SIGNS = ("pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "bin/node", "lib/ruby")
_PREFIX_PARTS = ("pyvenv.cfg", "bin", "lib", "lib64", "libexec", "share", "ssl")
_FIRST_WORD = ("command", 0)


def locate(word: str, site: Site) -> Path:
    """The program that a command's first word names. Raises Refused."""
    if "/" in word and not word.startswith("/"):
        fix = "start it with /, ~/ or ${workspace}"
        raise Refused(Fault(_FIRST_WORD, f'"{word}" is not an absolute path', fix))
    if found := shutil.which(word, path=":".join(site.search_path)):
        return Path(found)
    if os.path.isfile(word) and "/" in word:
        raise Refused(Fault(_FIRST_WORD, f"{word} is not executable", f"run chmod +x {word}"))
    fix = "give its full path, or add its folder to `path` in mcpd.toml"
    if " " in word:
        fix = 'give each argument on its own: command = ["program", "argument"]'
    raise Refused(Fault(_FIRST_WORD, f'the program "{word}" was not found', fix))


def invocation_of(command: Sequence[str]) -> Invocation | None:
    """What npx or uvx would install and run, if the command is theirs. Raises Refused."""
    try:
        return launchers.parse(command) if command else None
    except launchers.Unsupported as error:
        fix = "write it as npx PACKAGE or uvx PACKAGE, or install it and name its program"
        raise Refused(Fault(_FIRST_WORD, str(error), fix)) from error


def lock_of(package: Package, site: Site) -> Lock | None:
    """None if the package is not installed. Raises Refused."""
    try:
        return Shelf(site.places, package).read()
    except BadLock as error:
        raise Refused(Fault(_FIRST_WORD, error.cause, error.fix)) from error


def interpreter_for(command: Sequence[str], package: Package, site: Site) -> Path:
    """The node or python to install a package with. Raises Refused."""
    if package.manager == "uv":
        return Path(os.path.realpath(sys.executable))
    return beside(Path(re.sub("^~", lambda _: str(site.places.user), command[0])), "node", site)


def beside(program: Path, name: str, site: Site) -> Path:
    """A version manager keeps commands next to the version that runs them. Raises Refused."""
    is_there = program.is_absolute() and program.with_name(name).is_file()
    return _behind_shim(program.with_name(name) if is_there else locate(name, site), site)


def script_of(command: Sequence[str]) -> Path | None:
    """The file that an interpreter is told to run: it is the command as much as they are."""
    if _INTERPRETER.fullmatch(os.path.basename(command[0])):
        for word in command[1:]:
            if word in _INLINE_CODE:
                break
            if not word.startswith("-") and word != "run":
                return Path(word) if os.path.isabs(word) and os.path.isfile(word) else None
    return None


class Runtime:
    """What one command needs, gathered on construction. Raises Refused."""

    def __init__(self, command: Sequence[str], site: Site) -> None:
        self.code: set[Path] = set()
        self.links: dict[Path, str] = {}
        self.path: list[str] = []  # folders for PATH, so that `#!/usr/bin/env node` finds the same
        self.environment: dict[str, str] = {}
        self.mounts: list[Bind] = []
        self.arguments = command[1:]
        self._site = site
        self._seen: set[Path] = set()
        try:
            if invocation := invocation_of(command):
                self._add_package(command, invocation)
                return
            self.program = _behind_shim(locate(command[0], site), site)
            self._add_program(self.program)
            if script := script_of(command):
                self._add_script(self._show(script))
        except OSError as error:
            cause = f"cannot read {error.filename}: {error.strerror}"
            raise Refused(Fault(_FIRST_WORD, cause, "reinstall the program")) from error

    def _add_package(self, command: Sequence[str], invocation: Invocation) -> None:
        """Nothing in the package is looked at: its links and #! lines could name any file."""
        package, self.arguments = invocation
        shelf = Shelf(self._site.places, package)
        if lock := lock_of(package, self._site):
            self.program = MOUNT / lock.current.program
            self.path.append(str(self.program.parent))
            self.mounts.append(Bind(MOUNT, shelf.path(lock.current)))
            self._add_program(Path(lock.current.interpreter))
        else:  # a start installs it first
            self.program = MOUNT / "not-installed"
            self._add_program(interpreter_for(command, package, self._site))

    def _show(self, path: Path) -> Path:
        trail = follow(path)
        if store := holder(trail.real, [*self._site.sealed, *self._site.key_stores]):
            cause = f"the command needs {trail.real}, but no server may run from {store}"
            raise Refused(Fault(_FIRST_WORD, cause, "move it to another folder"))
        self.links |= trail.links
        if trail.real.exists():
            self.code.add(trail.real)
        return trail.real

    def _add_program(self, program: Path) -> None:
        if program in self._seen or not (program.is_file() and os.access(program, os.X_OK)):
            return
        self._seen.add(program)
        self.path.append(str(program.parent))
        file = self._show(program)
        # Each link on the way counts: a venv's python is a link to the interpreter outside it.
        for step in [*follow(program).links, file]:
            if step.parent.name == "bin":
                self._add_prefix(step.parent.parent)
        if os.access(file, os.R_OK):
            with file.open("rb") as stream:
                first = stream.readline(4096)
            if first.startswith(b"#!"):
                self._add_script(file)
                self._add_interpreter(os.fsdecode(first[2:]).split(), program)

    def _add_interpreter(self, shebang: list[str], program: Path) -> None:
        if shebang and os.path.basename(shebang[0]) == "env":
            name = next((w for w in shebang[1:] if not w.startswith("-") and "=" not in w), "sh")
            interpreter = beside(program, name, self._site)
            self.path.insert(0, str(interpreter.parent))
            self._add_program(interpreter)
        elif shebang and os.path.isabs(shebang[0]):
            self._add_program(Path(shebang[0]))

    def _add_prefix(self, prefix: Path) -> None:
        user = self._site.user
        if prefix in self._seen or holder(prefix, known.SYSTEM) or holder(user, [prefix]):
            return
        self._seen.add(prefix)
        if prefix == user / ".local":  # shared by many programs, so only `pip install --user`
            if not self.program.is_relative_to(MOUNT) and self._is_python_script(self.program):
                for packages in prefix.glob("lib/python3*"):
                    self._show(packages)
                self.environment["PYTHONUSERBASE"] = str(prefix)
        elif any(any(prefix.glob(sign)) for sign in _PREFIX_SIGNS):
            for part in (prefix / name for name in _PREFIX_PARTS):
                if part.is_symlink():  # such as lib64; not followed, lest it lead out of the prefix
                    self.links[part] = os.readlink(part)
                elif part.exists():
                    self._show(part)
            for python in _interpreters_of_venv(prefix):
                self._add_program(python)

    @staticmethod
    def _is_python_script(program: Path) -> bool:
        if program.is_symlink():  # pipx and uv link to a venv, which has its own packages
            return False
        with program.open("rb") as stream:
            return bool(re.match(rb"#!.*python", stream.readline(4096)))

    def _add_script(self, script: Path) -> None:
        """A Node script needs the packages beside it, and the rest of its own."""
        folders = [f for f in script.parents if not holder(self._site.user, [f])]
        if modules := [folder for folder in folders if folder.name == "node_modules"]:
            self._show(modules[-1])
        elif script.suffix in (".js", ".mjs", ".cjs", ".ts", ".mts"):
            for package in folders:
                if (package / "package.json").is_file():
                    top = script.relative_to(package).parts[0]
                    for part in (package / name for name in ("package.json", "node_modules", top)):
                        if not part.is_symlink():
                            self._show(part)
                    break


def _behind_shim(program: Path, site: Site) -> Path:
    """A version manager's shim needs the whole manager, so ask it for the real program."""
    root = program.parent.parent
    manager = next((name for name in _MANAGERS if root.name.lstrip(".") == name), None)
    if program.parent.name != "shims" or manager is None:
        return program
    search = ":".join([str(root / "bin"), *site.search_path])
    environment = {"HOME": str(site.user), "PATH": search}
    environment |= {f"{manager.upper()}_{key}": str(root) for key in ("ROOT", "DATA_DIR")}
    try:
        # From /, so that no project's version file has a say outside the sandbox.
        answer = subprocess.check_output(
            [manager, "which", program.name],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=10,
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = f"{program} is a shim, and `{manager} which {program.name}` fails"
        raise Refused(Fault(_FIRST_WORD, cause, "name the real program")) from error
    return Path(os.fsdecode(answer.strip()))


def _interpreters_of_venv(prefix: Path) -> Iterator[Path]:
    """The venv's python, and the one that it was made from, should it be a copy."""
    config = prefix / "pyvenv.cfg"
    if config.is_file():
        yield prefix / "bin/python"
        if home := re.search(rb"^home *= *(/.*?)\s*$", config.read_bytes(), re.MULTILINE):
            yield Path(os.fsdecode(home[1]), "python3")
