"""Puts the file policy together: a unit goes in, the description of its sandbox comes out."""

import os
import pwd
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mcpd.base.symlinks import containing, follow, real
from mcpd.config.references import expand
from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine import code, grants, guards, known
from mcpd.confine.display import share_display
from mcpd.confine.grants import FileGrant
from mcpd.confine.layout import FileAccess, Layout, access_at, lay_out
from mcpd.confine.runtime import Runtime
from mcpd.confine.system import ConfinementError, SystemPaths
from mcpd_sandbox.egress import RESOLVER
from mcpd_sandbox.mounts import Bind, Blank, File, Link, Mount, Scratch
from mcpd_sandbox.spec import Spec

MAX_MOUNTS = 2000  # bubblewrap takes 9,000 arguments, and time that grows with the square
_SECRETS_SIZE = 16 << 20
_TMP = Path("/tmp")


@dataclass(frozen=True)
class SandboxPlan:
    spec: Spec
    layout: Layout
    folders: tuple[Path, ...]  # the granted folders, for a server that asks for roots
    writable: tuple[Path, ...]  # the paths of the write grants
    own_code: frozenset[Path]
    others_code: Mapping[Path, str]  # kept read-only, each with the unit that runs it

    def shows(self, path: Path) -> bool:
        return access_at(self.layout, path) is not FileAccess.HIDDEN


def plan(
    unit: Unit,
    system: SystemPaths,
    workspace: Path | None,
    home: Path,
    secrets: Mapping[str, str] | None = None,
    trust_bundle: str | None = None,
) -> SandboxPlan:
    """Reads the disk, perhaps for seconds, and changes nothing. Raises ConfinementError."""

    def expanded(template: str) -> str:
        return expand(template, system.paths.user, workspace, secrets)

    command = [expanded(word) for word in unit.command]
    granted = grants.resolve(unit, system, workspace)
    runtime = Runtime(command, system, workspace, [grant.path for grant in granted])
    writable = tuple(grant.path for grant in granted if grant.writable)
    others_code = code.of_others(unit, system, writable)
    system_files = [follow(path) for path in (*known.SYSTEM, *known.ETC) if path.exists()]
    links = dict(runtime.links)
    for each in [
        *(resolved.links for resolved in system_files),
        *(grant.links for grant in granted),
    ]:
        links |= each
    shown = {resolved.real for resolved in system_files}
    layout = _layout(granted, shown, runtime.code, {*others_code}, system, links)

    cwd = real(expanded(unit.cwd)) if unit.cwd else known.PRIVATE_HOME
    if unit.cwd and not (cwd.is_dir() and any(containing(cwd, [g.path]) for g in granted)):
        cause = f"the working directory {cwd} is not a folder that the unit is granted"
        raise ConfinementError(
            Fault(("cwd",), cause, f'add "{unit.cwd}" to read or write in [files]')
        )

    name = _user_name()
    mounts, variables = share_display() if unit.files.display else ([], {})
    mounts += [
        Bind(known.PRIVATE_HOME, home, writable=True),
        *_mounts(layout, links, name, unit.limits.memory),
    ]
    if any(secret.as_file for secret in unit.secrets.values()):
        mounts.append(Scratch(known.SECRET_FILES, _SECRETS_SIZE))
    mounts += runtime.mounts
    if trust_bundle:
        mounts.append(File(known.TRUST_BUNDLE, trust_bundle.encode()))
        variables |= dict.fromkeys(known.TRUST_VARIABLES, str(known.TRUST_BUNDLE))
    environment = {
        "HOME": str(known.PRIVATE_HOME),
        "USER": name,
        "LANG": "C.UTF-8",
        "PATH": ":".join(dict.fromkeys([*runtime.path, *known.SYSTEM_PATH])),
        **runtime.environment,
        **variables,
        **(secrets or {}),
        **{k: expanded(v) if isinstance(v, str) else str(v).lower() for k, v in unit.env.items()},
    }
    spec = Spec(
        command=[str(runtime.program), *runtime.arguments],
        environment=environment,
        cwd=cwd,
        mounts=mounts,
        # With no grant there is no outside socket to reach, and some runtimes need their own.
        unix_sockets=unit.files.sockets or unit.files.display or not granted,
    )
    folders = tuple(dict.fromkeys(grant.path for grant in granted if grant.path.is_dir()))
    return SandboxPlan(spec, layout, folders, writable, frozenset(runtime.code), others_code)


def is_outdated(running: SandboxPlan, unit: Unit, system: SystemPaths) -> bool:
    """Whether a running sandbox reaches something that has since come under protection."""
    protected = [*system.configuration, *code.of_others(unit, system, running.writable)]
    protected += [path for path in running.writable if containing(path, protected)]
    return any(map(running.shows, system.secret_files)) or any(
        access_at(running.layout, path) is FileAccess.WRITE and os.path.lexists(path)
        for path in protected
    )


def _layout(
    granted: list[FileGrant],
    system_files: set[Path],
    own_code: set[Path],
    others_code: set[Path],
    system: SystemPaths,
    links: dict[Path, str],
) -> Layout:
    """Adds to `links` those that stand in a granted home folder."""
    named = {grant.path for grant in granted if grant.named}
    secret = {*system.sealed, real(system.paths.config), *system.key_stores.keys() - named}
    shown = {grant.path: grant for grant in sorted(granted, key=lambda grant: grant.writable)}
    if over_home := containing(system.user, sorted(shown, reverse=True)):
        for entry in system.user.glob("[!.]*"):
            if entry.is_symlink():
                links[entry] = os.readlink(entry)
            elif entry not in shown:
                shown[entry] = shown[over_home]._replace(path=entry)
    hide = frozenset(path for path in {*secret, system.user} if os.path.lexists(path))

    write = [grant for grant in shown.values() if grant.writable]
    guard = {*own_code, *system.executed}
    for grant in write:
        guard.update(_executed(grant, hide, system))
    guard -= {grant.path for grant in write if grant.path in named}
    # Naming these lifts nothing, nor does a grant of something inside them.
    always = {*system.installation, *system.configuration, *others_code}
    guard |= always | {grant.path for grant in write if containing(grant.path, always)}

    layout = lay_out(
        read=[
            *system_files,
            *own_code,
            *(path for path, grant in shown.items() if not grant.writable),
        ],
        write=[grant.path for grant in write],
        hide=hide,
        guard=filter(os.path.lexists, guard),
    )
    for file in system.secret_files:  # a mount over it would go when the file is next replaced
        if access_at(layout, file.parent) is not FileAccess.HIDDEN:
            cause = f"the server would see the folder of {file}, which holds a secret"
            raise ConfinementError(
                Fault(("files",) if granted else (), cause, "move that file elsewhere")
            )
    if len(layout) > MAX_MOUNTS:
        cause = f"protecting what lies under the grants would take over {MAX_MOUNTS} mounts"
        raise ConfinementError(Fault(("files",), cause, "grant narrower folders, or ${workspace}"))
    return layout


def _executed(grant: FileGrant, hidden: frozenset[Path], system: SystemPaths) -> list[Path]:
    if grant.path in hidden:
        return []
    if not grant.named and guards.is_within_executed(grant.path, system):
        return [grant.path]
    try:
        return list(guards.executed_under(grant.path, hidden))
    except guards.TooLarge:
        cause = f"{grant.path} holds over {guards.MAX_FOLDERS:,} folders, too many to protect"
        raise ConfinementError(
            Fault(grant.key, cause, "grant narrower folders, or ${workspace}")
        ) from None


def _mounts(
    layout: Layout, links: dict[Path, str], user_name: str, scratch: int
) -> Iterator[Mount]:
    for path, access in layout.items():
        if access is not FileAccess.HIDDEN:
            yield Bind(path, path, writable=access is FileAccess.WRITE)
        elif path.is_dir():
            yield Blank(path)
        else:
            yield Bind(path, Path(os.devnull))  # binds forbid devices, so it cannot be opened

    made: list[Mount] = [Link(link, to) for link, to in links.items()]
    made += [File(Path("/etc", name), text.encode()) for name, text in _etc(user_name).items()]
    made += [Scratch(_TMP, int(scratch)), Scratch(Path("/dev/shm"), int(scratch))]
    yield from (mount for mount in made if access_at(layout, mount.path) is FileAccess.HIDDEN)

    # A write beside a grant under /tmp must fail, not vanish into the private /tmp.
    tops = {Path(*p.parts[:3]) for p in (*layout, *links) if containing(p.parent.parent, [_TMP])}
    for top in tops - layout.keys():
        if access_at(layout, top) is FileAccess.HIDDEN:
            yield Blank(top)


def _etc(user_name: str) -> dict[str, str]:
    uid, gid = os.getuid(), os.getgid()
    return {
        "passwd": f"{user_name}:x:{uid}:{gid}::{known.PRIVATE_HOME}:/bin/sh\n",
        "group": f"{user_name}:x:{gid}:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "resolv.conf": f"nameserver {RESOLVER}\n",
    }


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run under a uid with no entry
        return "user"
