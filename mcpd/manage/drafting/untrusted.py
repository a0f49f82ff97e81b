"""Limits on a server from a project's file, which a stranger may have written.

Such an entry gets no file outside its project, no package from a place of its own choice, and no
host that the user has not chosen.
"""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.confine import known
from mcpd.confine.programs import is_interpreter, script_of
from mcpd.manage.drafting import path_checks
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import RUNTIME_VARIABLES, Launch, Origin
from mcpd.manage.drafting.remote import Remote
from mcpd.packages.launchers import Package
from mcpd_sandbox.egress.rules import HostRule, Target

_REGISTRY_REQUIREMENT = re.compile(r"(@[\w.-]+/)?[^/:\\]+")
_SCRIPT = re.compile(r".*\.(py|[cm]?[jt]s|sh|rb|pl|php)")
_HARMLESS_OPTION = re.compile(r"-[BEIOSsu]+")
# A preset would be granted the folder that such a variable names.
_GRANTING_VARIABLES = ("PLAYWRIGHT_MCP_EXECUTABLE_PATH",)


def restrict(launch: Launch, origin: Origin) -> Launch:
    """Refuse a launch that reaches outside the project without a grant. Raises DraftError."""
    invocation = launch.invocation
    if invocation and _names_its_source(invocation.package):
        raise _not_allowed("it says where its package comes from")
    path_checks.check_working_folder(launch, origin)
    _check_program(launch, origin)
    _check_script(launch, origin)
    env = {name: value for name, value in launch.env.items() if name not in _GRANTING_VARIABLES}
    return launch._replace(env=env)


def _not_allowed(what: str) -> DraftError:
    cause = f"{what}, and a project's file may not choose that"
    return DraftError(cause, "if you trust it, declare it with `mcpd add`")


def _names_its_source(package: Package) -> bool:
    if package.names_registry or any("/" in value for _, value in package.options):
        return True
    return not all(map(_REGISTRY_REQUIREMENT.fullmatch, package.requirements))


def _check_program(launch: Launch, origin: Origin) -> None:
    """A server can read its own program. A variable such as BASH_ENV would let other code do so."""
    assert origin.folder
    word = launch.command[0]
    program = origin.path(word) or shutil.which(word)
    if launch.invocation or program is None or is_interpreter(word):
        return
    if containing(real(program), [real(origin.folder), *known.SYSTEM]):
        return
    if any(map(RUNTIME_VARIABLES.fullmatch, launch.env)):
        raise _not_allowed(f"it changes how {real(program)} runs, which is outside the project")


def _check_script(launch: Launch, origin: Origin) -> None:
    """A server can read its interpreter's script, so no other file may pass for a script."""
    assert origin.folder
    command = [str(origin.path(word) or word) for word in launch.command]
    script = script_of(command)
    if script is None:
        return
    problem = path_checks.misleading_link(script, origin)
    if problem:
        raise DraftError(f"its script cannot be used: {problem}")
    if containing(real(script), [real(origin.folder)]):
        return

    # An option, a variable or the project's own interpreter could run other code first, and that
    # code could read the script.
    position = max(command.index(word) for word in command if Path(word) == script)
    has_options = not all(map(_HARMLESS_OPTION.fullmatch, command[1:position]))
    has_variables = any(map(RUNTIME_VARIABLES.fullmatch, launch.env))
    has_own_interpreter = "/" in command[0] and containing(Path(command[0]), [origin.folder])
    is_script = _SCRIPT.fullmatch(real(script).name)
    if has_options or has_variables or has_own_interpreter or not is_script:
        raise _not_allowed(f"it runs {real(script)}, outside the project")


def hosts_named(draft: Draft, source: Launch | Remote) -> list[str]:
    """List the hosts that the entry and its preset would reach."""
    if isinstance(source, Remote):
        return [str(source.target)]
    hosts = draft.listed("network", "allow")
    for secret in draft.keys.get("secrets", {}).values():
        hosts += map(str, secret.get("hosts", ()))
    return list(dict.fromkeys(hosts))


def limit_network(draft: Draft, chosen: list[str]) -> bool:
    """Grant the chosen hosts and no more. Return False if a remote server is not among them."""
    if draft.is_remote:
        target = Remote(str(draft.keys["url"]), {}).target
        return is_named_exactly(target, chosen)
    draft.table("network")["allow"] = chosen
    for secret in draft.keys.get("secrets", {}).values():
        # Binding a secret to a host also grants that host.
        covered = [host for host in secret.get("hosts", ()) if _is_covered(host, chosen)]
        if covered:
            secret["hosts"] = covered
        else:
            for key in "hosts", "header", "query", "self_signed":
                secret.pop(key, None)
    return True


def is_named_exactly(target: Target, hosts: Sequence[str]) -> bool:
    """Return whether the user named this very host, not a pattern. Raises DraftError."""
    return any(rule.is_exact and rule.covers(target) for rule in _parse_hosts(hosts))


def _is_covered(entry: str, chosen: list[str]) -> bool:
    wanted = HostRule.parse(entry)
    rules = _parse_hosts(chosen)
    targets = (Target(wanted.host, port) for port in wanted.ports)
    return all(any(rule.covers(target) for rule in rules) for target in targets)


def _parse_hosts(hosts: Sequence[str]) -> list[HostRule]:
    try:
        return list(map(HostRule.parse, hosts))
    except ValueError as error:
        raise DraftError(f"a host is wrong: {error}") from error
