"""Puts the file policy together: a unit goes in, and the description of its sandbox comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcpd.base.symlinks import containing, follow, real
from mcpd.config.references import expand
from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine import code, grants, known, protection, user_tools
from mcpd.confine.browsers import BROWSER_VARIABLES, installed_browsers
from mcpd.confine.display import share_display
from mcpd.confine.grants import AskedGrant, FileGrant
from mcpd.confine.home import HomeEntry, can_hold_private_home, place_mounts
from mcpd.confine.layout import FileAccess, Layout, access_at
from mcpd.confine.mounts import mounts_for, user_name
from mcpd.confine.rights import FileRights, rights_of
from mcpd.confine.runtime import Runtime
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd_sandbox.broker.rules import Rules, is_within
from mcpd_sandbox.mounts import Bind, File, Mount, Scratch
from mcpd_sandbox.spec import Spec

_SECRETS_SIZE = 16 << 20


@dataclass(frozen=True)
class SandboxPlan:
    spec: Spec
    layout: Layout
    rights: FileRights
    home_entries: Sequence[HomeEntry]  # to be made in the private home before the launch
    folders: tuple[Path, ...]  # the granted folders, for a server that asks for roots
    writable: tuple[Path, ...]  # the paths of the write grants, as the unit has them
    own_code: frozenset[Path]
    others_code: Mapping[Path, str]  # kept read-only, each with the unit that runs it
    project: Path | None  # the client's project, if that is known
    home: Path  # the private home, as it is called outside
    asked: tuple[Path, ...]  # the grants that the user has given for this run

    def shows(self, path: Path) -> bool:
        if path in self.folders or path in self.asked:
            return True
        return access_at(self.layout, path) is not FileAccess.HIDDEN


@dataclass
class _Files:
    """The part of a plan that depends on how the rights are enforced."""

    layout: Layout
    mounts: list[Mount]
    home: Path = known.PRIVATE_HOME
    home_entries: Sequence[HomeEntry] = ()
    rules: Rules | None = None


def plan(
    unit: Unit,
    system: SystemPaths,
    workspace: Path | None,
    home: Path,
    secrets: Mapping[str, str] | None = None,
    trust_bundle: str | None = None,
    *,
    project: Path | None = None,
    asked: Sequence[AskedGrant] = (),
    is_install: bool = False,
) -> SandboxPlan:
    """`home` is the unit's private home. This reads the disk and changes nothing.

    `project` is the client's, and differs from `workspace` in that the unit need not name it.
    An install has nothing of the user's, so it needs no broker. Raises ConfinementError.
    """

    def expanded(template: str) -> str:
        return expand(template, system.paths.user, workspace, secrets)

    project = workspace or project
    start = project if unit.starts_in_project and project and project.is_dir() else None
    granted = grants.resolve(unit, system, workspace)
    granted += [grants.resolve_asked(each, system, project) for each in asked]
    command = list(map(expanded, unit.command))
    runtime = Runtime(command, system, workspace, [grant.path for grant in granted])
    writable = tuple(grant.path for grant in granted if grant.writable)
    others_code = code.of_others(unit, system, writable)
    rights = rights_of(granted, system, runtime.code, others_code)

    shown, links = set(runtime.code), runtime.links | rights.home_links
    for path in filter(Path.exists, (*known.SYSTEM, *known.ETC)):
        resolved = follow(path)
        shown.add(resolved.real)
        links |= resolved.links
    for browser in () if is_install else installed_browsers(system):
        shown.add(browser.real)
        links |= browser.links
    for grant in granted:
        links |= grant.links
    for way in system.workspace_links:
        if containing(way.real, rights.granted) or way.real in (workspace, start):
            links |= way.links
    if not is_install and protection.can_use_broker(rights, system):
        files = _with_broker(unit, rights, shown, links, home, start, system)
    else:
        layout = protection.layout_of_mounts(rights, shown, system.user)
        scratch_size = int(unit.limits.memory)
        files = _Files(layout, [*mounts_for(layout, links, known.PRIVATE_HOME, scratch_size)])
        if start and access_at(layout, start) is FileAccess.HIDDEN:
            start = None  # only the broker can keep an empty folder from passing for the project
    _refuse_secret_files(files.layout, rights, system)

    mounts, variables = _extras(unit, trust_bundle)
    tools = [] if is_install else map(str, user_tools.path_folders(system))
    environment = {
        "HOME": str(files.home),
        "USER": user_name(),
        "LANG": "C.UTF-8",
        # Python would order sets anew at each start, and so change descriptions made from them.
        "PYTHONHASHSEED": "0",
        "PATH": ":".join(dict.fromkeys([*runtime.path, *known.SYSTEM_PATH, *tools])),
        **BROWSER_VARIABLES,
        **runtime.environment,
        **variables,
        **(secrets or {}),
    }
    for name, value in unit.env.items():
        environment[name] = expanded(value) if isinstance(value, str) else str(value).lower()
    spec = Spec(
        command=[str(runtime.program), *runtime.arguments],
        environment=environment,
        cwd=start or _working_folder(unit, granted, expanded),
        mounts=[Bind(known.PRIVATE_HOME, home, True), *files.mounts, *runtime.mounts, *mounts],
        # With no grant there is no outside socket to reach.
        unix_sockets=unit.files.sockets or unit.files.display or not granted,
        file_rules=files.rules,
    )
    folders = tuple(dict.fromkeys(grant.path for grant in granted if grant.path.is_dir()))
    own_code = frozenset(runtime.code)
    return SandboxPlan(
        spec,
        files.layout,
        rights,
        files.home_entries,
        folders,
        writable,
        own_code,
        others_code,
        project,
        home,
        tuple(each.path for each in asked),
    )


def is_outdated(running: SandboxPlan, unit: Unit, system: SystemPaths) -> bool:
    """Whether a running sandbox reaches something that has since come under protection."""
    rights = running.rights
    protected = {*system.configuration, *code.of_others(unit, system, running.writable)}
    for path in protected - rights.protected:
        if containing(path, rights.write) or any(path in each.parents for each in rights.write):
            return True
    return any(map(running.shows, system.secret_files))


def widened_rules(running: Rules, wider: SandboxPlan) -> Rules:
    """The rules that give a running sandbox the grants of `wider`. It keeps the mounts it has."""
    rules = wider.spec.file_rules
    assert rules
    at_home = [path for path in (*rules.read, *rules.write) if is_within(path, rules.home)]
    mounts = {*running.home_mounts, *rules.home_mounts, *at_home}
    return rules._replace(home_mounts=tuple(sorted(mounts)), asks=True)


def _with_broker(
    unit: Unit,
    rights: FileRights,
    runtime: set[Path],
    links: dict[Path, str],
    private: Path,
    start: Path | None,
    system: SystemPaths,
) -> _Files:
    user, scratch_size = system.user, int(unit.limits.memory)
    layout = protection.layout_for_broker(rights, runtime, user)
    rules = protection.rules_for_broker(unit, rights, runtime, system)
    if start and access_at(layout, start) is FileAccess.HIDDEN:
        layout = {**layout, start: FileAccess.HIDDEN}  # which mounts an empty folder there
        rules = rules._replace(empty_folders=(str(start),))
    if not can_hold_private_home(user):
        mounts = [*mounts_for(layout, links, known.PRIVATE_HOME, scratch_size)]
        return _Files(layout, mounts, rules=rules)
    home = system.paths.user  # as the user spells it
    mounts = [*mounts_for(layout, links | follow(home).links, home, scratch_size)]
    mounts, entries = place_mounts(mounts, user, private)
    rules = rules._replace(
        home=str(user),
        home_alias=str(known.PRIVATE_HOME),
        home_mounts=tuple(str(user / entry.path) for entry in entries),
        shared_folders=tuple(str(user / name) for name in known.SHARED_AT_HOME),
        caches=tuple(str(user / name) for name in known.CACHES),
        is_home_granted=rights.is_home_granted,
    )
    return _Files(layout, mounts, home, entries, rules)


def _refuse_secret_files(layout: Layout, rights: FileRights, system: SystemPaths) -> None:
    """An editor's backup of a secret's file would lie beside it, under another name."""
    for file in system.secret_files:
        if access_at(layout, file.parent) is not FileAccess.HIDDEN:
            cause = f"the server would see the folder of {file}, which holds a secret"
            key = ("files",) if rights.granted else ()
            raise ConfinementError(Fault(key, cause, "move that file elsewhere"))


def _extras(unit: Unit, trust_bundle: str | None) -> tuple[list[Mount], dict[str, str]]:
    """The mounts and variables for the display, for secrets' files and for certificates."""
    mounts, variables = share_display() if unit.files.display else ([], {})
    if any(secret.as_file for secret in unit.secrets.values()):
        mounts.append(Scratch(known.SECRET_FILES, _SECRETS_SIZE))
    if trust_bundle:
        mounts.append(File(known.TRUST_BUNDLE, trust_bundle.encode()))
        variables |= dict.fromkeys(known.TRUST_VARIABLES, str(known.TRUST_BUNDLE))
    return mounts, variables


def _working_folder(unit: Unit, granted: list[FileGrant], expanded: Callable[[str], str]) -> Path:
    if unit.cwd is None or unit.starts_in_project:
        return known.PRIVATE_HOME
    folder = real(expanded(unit.cwd))
    if not folder.is_dir() or not containing(folder, [grant.path for grant in granted]):
        cause = f"the working directory {folder} is not a folder that the unit is granted"
        fix = f'add "{unit.cwd}" to read or write in [files]'
        raise ConfinementError(Fault(("cwd",), cause, fix))
    return folder
