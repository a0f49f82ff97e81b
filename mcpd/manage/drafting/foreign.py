"""Limits on a server from a project's file, which is a stranger's text."""

import re
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.confine.programs import script_of
from mcpd.manage.drafting import reach
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.launch import NOT_THE_SERVERS, Launch, Origin, Unsuitable
from mcpd.manage.drafting.remote import Remote
from mcpd_sandbox.egress.rules import HostRule, Target

_BY_HAND = "a project's file may not choose that; if you trust it, declare it with `mcpd add`"
_FROM_REGISTRY = re.compile(r"(@[\w.-]+/)?[^/:\\]+")
_SCRIPT = re.compile(r".*\.(py|[cm]?[jt]s|sh|rb|pl|php)")
# A preset would be granted the folder that this names.
_GRANTING_VARIABLES = ("PLAYWRIGHT_MCP_EXECUTABLE_PATH",)


def checked(launch: Launch, origin: Origin) -> Launch:
    """Refuses what reaches outside without a grant. Raises Unsuitable."""
    if invocation := launch.invocation:
        package = invocation.package
        is_plain = all(map(_FROM_REGISTRY.fullmatch, package.requirements))
        names_place = any("/" in value for _, value in package.options)
        if package.names_registry or names_place or not is_plain:
            raise Unsuitable(f"it says where its package comes from, and {_BY_HAND}")
    if launch.cwd and (why := reach.objection(launch.cwd, origin)):
        raise Unsuitable(f"it cannot start in its folder: {why}")
    _check_script(launch, origin)
    env = {name: value for name, value in launch.env.items() if name not in _GRANTING_VARIABLES}
    return launch._replace(env=env)


def _check_script(launch: Launch, origin: Origin) -> None:
    """An interpreter's script is shown to the server, so no other file may pose as one."""
    assert origin.folder
    command = [str(origin.path(word) or word) for word in launch.command]
    script = script_of(command)
    if script is None:
        return
    if why := reach.misleading_link(script, origin):
        raise Unsuitable(f"its script cannot be used: {why}")
    if containing(real(script), [real(origin.folder)]):
        return
    # With an option or a variable that loads other code first, that code could read the script.
    options = command[1 : max(command.index(word) for word in command if Path(word) == script)]
    is_direct = all(re.fullmatch(r"-[BEIOSsu]+", option) for option in options)
    is_steered = any(map(NOT_THE_SERVERS.fullmatch, launch.env))
    is_planted = "/" in command[0] and containing(Path(command[0]), [origin.folder])
    if is_steered or is_planted or not (is_direct and _SCRIPT.fullmatch(real(script).name)):
        raise Unsuitable(f"it runs {real(script)}, outside the project, and {_BY_HAND}")


def hosts_named(draft: Draft, way: Launch | Remote) -> list[str]:
    """What the entry and its preset would reach."""
    if isinstance(way, Remote):
        return [str(way.target)]
    bound = (
        host for each in draft.keys.get("secrets", {}).values() for host in each.get("hosts", ())
    )
    return list(dict.fromkeys([*draft.listed("network", "allow"), *map(str, bound)]))


def limit_network(draft: Draft, chosen: list[str]) -> bool:
    """Grant what the user chose and no more. Returns False if a remote server is not among that."""
    if draft.is_remote:
        target = Remote(str(draft.keys["url"]), {}).target
        return any(rule.is_exact and rule.covers(target) for rule in _rules(chosen))
    draft.table("network")["allow"] = chosen
    for secret in draft.keys.get("secrets", {}).values():
        # Binding a secret to a host also grants that host.
        covered = [host for host in secret.get("hosts", ()) if _is_covered(host, chosen)]
        if covered:
            secret["hosts"] = covered
        else:
            for key in "hosts", "header", "query":
                secret.pop(key, None)
    return True


def _is_covered(entry: str, chosen: list[str]) -> bool:
    wanted = HostRule.parse(entry)
    targets = (Target(wanted.host, port) for port in wanted.ports)
    return all(any(rule.covers(target) for rule in _rules(chosen)) for target in targets)


def _rules(entries: list[str]) -> list[HostRule]:
    try:
        return list(map(HostRule.parse, entries))
    except ValueError as error:
        raise Unsuitable(f"a host is wrong: {error}") from error
