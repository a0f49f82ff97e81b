"""Finds a command and the files that it needs in order to run, and nothing around them."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mcpd.base.json_store import StoreError
from mcpd.base.symlinks import containing, follow, real
from mcpd.config.schema import Fault
from mcpd.confine import known, pointers, programs
from mcpd.confine.programs import FIRST_WORD
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd.packages import launchers
from mcpd.packages.launchers import Invocation, Package
from mcpd.packages.store import MOUNT, PackageLock, PackageStore
from mcpd_sandbox.mounts import Bind

# What shows that the parent of a bin folder is one runtime's own.
_PREFIX_SIGNS = ("pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "bin/node", "lib/ruby")
_MAX_READ = 4096  # of a file that a server may have written


def invocation_of(command: Sequence[str]) -> Invocation | None:
    """What npx or uvx would install and run, if the command is theirs. Raises ConfinementError."""
    try:
        return launchers.parse(command) if command else None
    except launchers.UnsupportedCommandError as error:
        fix = "write it as npx PACKAGE or uvx PACKAGE, or install it and name its program"
        raise ConfinementError(Fault(FIRST_WORD, str(error), fix)) from error


def lock_of(package: Package, system: SystemPaths) -> PackageLock | None:
    """None if the package is not installed. Raises ConfinementError."""
    try:
        return PackageStore(system.paths, package).read()
    except StoreError as error:
        raise ConfinementError(Fault(FIRST_WORD, error.cause, error.fix)) from error


def interpreter_for(
    command: Sequence[str], package: Package, system: SystemPaths, *, resolves_shims: bool = True
) -> Path:
    """The node or python to install a package with. Raises ConfinementError."""
    if package.manager == "uv":
        return Path(os.path.realpath(sys.executable))
    launcher = Path(re.sub("^~", lambda _: str(system.paths.user), command[0]))
    node = programs.neighbour(launcher, "node", system)
    return programs.behind_shim(node, system) if resolves_shims else node


def beside(program: Path, name: str, system: SystemPaths) -> Path:
    """The program `name` of the same runtime as `program`. Raises ConfinementError."""
    return programs.behind_shim(programs.neighbour(program, name, system), system)


def is_prefix(folder: Path) -> bool:
    """Whether the folder holds one runtime, such as a venv or one version of Node."""
    return any(any(folder.glob(sign)) for sign in _PREFIX_SIGNS)


class Runtime:
    """What one command needs, gathered on construction. Raises ConfinementError.

    `granted` are the real paths of the unit's grants. Without `resolves_shims` no version
    manager is asked, and its whole folder counts as code.
    """

    def __init__(
        self,
        command: Sequence[str],
        system: SystemPaths,
        workspace: Path | None = None,
        granted: Sequence[Path] = (),
        *,
        resolves_shims: bool = True,
    ) -> None:
        self.code: set[Path] = set()
        self.consulted: set[Path] = set()  # a new file at one of these would change the code
        self.import_folders: list[Path] = []  # it loads code from these, if it is granted them
        self.venvs: list[Path] = []
        self.script: Path | None = None  # the real path of the script that is run
        self.links: dict[Path, str] = {}
        self.path: list[str] = []  # folders for PATH, so that `#!/usr/bin/env node` finds the same
        self.environment: dict[str, str] = {}
        self.mounts: list[Bind] = []
        self.arguments = command[1:]
        self._system = replace(system, writers=system.writers.in_workspace(workspace))
        self._granted = granted
        self._resolves_shims = resolves_shims
        self._seen: set[Path] = set()
        invocation = invocation_of(command)
        self.is_package = invocation is not None
        try:
            if invocation is None:
                self._add_command(command)
            else:
                self._add_package(command, invocation)
        except OSError as error:
            cause = f"cannot read {error.filename}: {error.strerror}"
            raise ConfinementError(Fault(FIRST_WORD, cause, "reinstall the program")) from error

    def _add_command(self, command: Sequence[str]) -> None:
        self.program = self._behind_shim(programs.locate(command[0], self._system))
        self._add_program(self.program)
        script = programs.script_of(command)
        if script:
            self.script = self._show(script)
            self._add_script(self.script)
        elif not programs.is_interpreter(self.program) and _shebang(real(self.program)):
            self.script = real(self.program)
        if self.script:
            self.import_folders.append(self.script.parent)

    def _behind_shim(self, program: Path) -> Path:
        if self._resolves_shims:
            return programs.behind_shim(program, self._system)
        if programs.manager_of(program):
            self.code.add(real(program.parent.parent))
        return program

    def _add_package(self, command: Sequence[str], invocation: Invocation) -> None:
        """Nothing in the package is looked at: its links and #! lines could name any file."""
        package, self.arguments = invocation
        shelf = PackageStore(self._system.paths, package)
        lock = lock_of(package, self._system)
        if lock:
            self.program = MOUNT / lock.current.program
            self.path.append(str(self.program.parent))
            self.mounts.append(Bind(MOUNT, shelf.path(lock.current)))
            self._add_program(Path(lock.current.interpreter))
            if package.manager == "uv":
                self._add_uv()
        else:  # a start installs it first
            self.program = MOUNT / "not-installed"
            if self._resolves_shims:
                self._add_program(interpreter_for(command, package, self._system))

    def _add_uv(self) -> None:
        """A server that is made to be started by uvx may count on uv being there."""
        from uv import find_uv_bin  # Many daemons have no uvx unit.

        uv = real(find_uv_bin())
        for program in filter(Path.exists, (uv, uv.with_name("uvx"))):
            self.mounts.append(Bind(known.OWN_PROGRAMS / program.name, program))
        self.path.append(str(known.OWN_PROGRAMS))

    def _show(self, path: Path) -> Path:
        pointers.check_links(path, self._system.writers, self._granted)
        resolved = follow(path)
        store = containing(resolved.real, [*self._system.sealed, *self._system.key_stores])
        if store:
            cause = f"the command needs {resolved.real}, but no server may run from {store}"
            raise ConfinementError(Fault(FIRST_WORD, cause, "move it to another folder"))
        self.links |= resolved.links
        if resolved.real.exists():
            self.code.add(resolved.real)
        return resolved.real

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
        shebang = _shebang(file)
        if shebang:
            self._add_script(file)
            self._add_interpreter(shebang, program, file)

    def _add_interpreter(self, shebang: list[str], program: Path, file: Path) -> None:
        if os.path.basename(shebang[0]) == "env":
            name = next((w for w in shebang[1:] if not w.startswith("-") and "=" not in w), "sh")
            interpreter = programs.neighbour(program, name, self._system)
            self.consulted.add(real(program.parent) / os.path.basename(name))
            # Which interpreter is on the PATH is the user's choice, not the script's.
            if "/" in name or not (programs.is_interpreter(name) or name == "uv"):
                self._check_pointer(file, interpreter)
            interpreter = self._behind_shim(interpreter)
            self.path.insert(0, str(interpreter.parent))
            self._add_program(interpreter)
        elif os.path.isabs(shebang[0]):
            self._check_pointer(file, Path(shebang[0]))
            self._add_program(Path(shebang[0]))

    def _check_pointer(self, pointer: Path, target: Path) -> None:
        pointers.check(pointer, target, self._system.writers, self._granted)

    def _add_prefix(self, prefix: Path) -> None:
        user = self._system.user
        if prefix in self._seen or containing(prefix, known.SYSTEM) or containing(user, [prefix]):
            return
        self._seen.add(prefix)
        if prefix == user / ".local":  # shared by many programs, so only `pip install --user`
            if not self.program.is_relative_to(MOUNT) and self._is_python_script(self.program):
                for packages in prefix.glob("lib/python3*"):
                    self._show(packages)
                self.environment["PYTHONUSERBASE"] = str(prefix)
        elif is_prefix(prefix):
            for part in (prefix / name for name in known.RUNTIME_PARTS):
                if part.is_symlink():  # such as lib64; not followed, lest it lead out of the prefix
                    self.links[part] = os.readlink(part)
                elif part.exists():
                    self._show(part)
            self._add_venv(prefix)

    def _add_venv(self, prefix: Path) -> None:
        """The venv's python, and the one that it was made from, should it be a copy."""
        config = prefix / "pyvenv.cfg"
        if config.is_symlink() or not config.is_file():
            return
        self.venvs.append(prefix)
        self._add_program(prefix / "bin/python")
        home = re.search(rb"^home *= *(/[^\0\n]*?)\s*$", beginning_of(config), re.MULTILINE)
        if home:
            original = Path(os.fsdecode(home[1]), "python3")
            self._check_pointer(config, original)
            self._add_program(original)

    @staticmethod
    def _is_python_script(program: Path) -> bool:
        # pipx and uv link to a venv, which has its own packages.
        return not program.is_symlink() and "python" in " ".join(_shebang(program))

    def _add_script(self, script: Path) -> None:
        """A Node script needs the packages beside it, and the rest of its own."""
        folders = [f for f in script.parents if not containing(self._system.user, [f])]
        modules = [folder for folder in folders if folder.name == "node_modules"]
        if modules:
            self._show(modules[-1])
        elif script.suffix in known.NODE_SCRIPTS:
            for package in folders:
                self.consulted |= {package / "package.json", package / "node_modules"}
                if (package / "package.json").is_file():
                    self.import_folders.append(package)
                    top = script.relative_to(package).parts[0]
                    for part in (package / name for name in ("package.json", "node_modules", top)):
                        if not part.is_symlink():
                            self._show(part)
                    break


def _shebang(file: Path) -> list[str]:
    """The words of a script's #! line."""
    if not os.access(file, os.R_OK):
        return []
    line = beginning_of(file).partition(b"\n")[0]
    return os.fsdecode(line[2:]).replace("\0", " ").split() if line.startswith(b"#!") else []


def beginning_of(file: Path) -> bytes:
    """A server can swap the file for a pipe at any time, and that must not block."""
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, _MAX_READ)
    finally:
        os.close(descriptor)
