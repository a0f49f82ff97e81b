"""What a unit can do, in plain words. Each risky grant says what could come of it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcpd.base.symlinks import containing, real
from mcpd.config.references import WORKSPACE, expand, references
from mcpd.config.unit import Secret, Unit
from mcpd.confine import known
from mcpd.confine.rights import is_executed
from mcpd.confine.system import SystemPaths
from mcpd_sandbox.egress.rules import LOCALHOST, PUBLIC, HostRule, address_of, is_public

_START_FILE = re.compile(r"\..*(rc|profile|aliases|env|login|logout|session|\.conf)")


class Fact(NamedTuple):
    topic: str
    text: str
    risk: str | None = None


def exposure(unit: Unit, system: SystemPaths) -> Iterator[Fact]:
    return _remote(unit, unit.url) if unit.url else _local(unit, system)


def _remote(unit: Unit, url: str) -> Iterator[Fact]:
    yield Fact("Runs", f"at {url}, outside any sandbox of mcpd's")
    yield Fact("Reads", "what clients send it, and no file of this machine")
    if any(WORKSPACE in references(template) for _, template in unit.templates()):
        yield Fact("Reads", "the path of the client's project")
    for entry in unit.network.allow:
        yield Fact("Reaches", f"{entry}, if its sign-in leads there")
    for name in unit.secrets:
        yield Fact("Holds", f"the value of {name}, which mcpd sends where the unit names it")
    if unit.signs_in:
        yield Fact("Holds", "the token of your sign-in, if you have signed in")


def _local(unit: Unit, system: SystemPaths) -> Iterator[Fact]:
    yield Fact("Reads", "the system's programs and libraries, and its own code")
    yield from (_path("Reads", each, system) for each in unit.files.read)
    yield Fact("Writes", "its private home and /tmp")
    yield from (_path("Writes", each, system) for each in unit.files.write)
    if unit.files.sockets:
        risk = "whatever listens there acts for it, outside the sandbox"
        yield Fact("Reaches", "unix sockets in the folders above", risk)
    if unit.files.display:
        yield Fact(
            "Reaches", "your display", "on X11 it can read every key, and type in any window"
        )
    hosts = list(dict.fromkeys(host for _, host in unit.hosts()))
    yield from map(_host, hosts)
    if not hosts:
        yield Fact("Reaches", "no network")
    for name, secret in unit.secrets.items():
        yield _secret(name, secret, unit)
    if not unit.secrets:
        yield Fact("Holds", "no secret")


def _path(topic: str, template: str, system: SystemPaths) -> Fact:
    is_write = topic == "Writes"
    if references(template):
        text = template.replace(WORKSPACE, "the client's project")
        is_run = not known.EXECUTED.isdisjoint(Path(template).parts)
    else:
        path, text = real(expand(template, system.paths.user, None)), template
        if containing(path, system.key_stores):
            return Fact(topic, text, "this holds keys or logins")
        if containing(system.user, [path]):
            return Fact(topic, f"{text}, without hidden entries at home", "this is all your files")
        is_run = is_executed(path, system)
    if is_write and Path(template).name == ".git":
        return Fact(topic, f"{text}: it can commit, but cannot change hooks or git's config")
    if is_write and is_run:
        return Fact(topic, text, "programs outside the sandbox run what is in there")
    return Fact(topic, text + (", but not .git, .vscode and the like in it" if is_write else ""))


def risk_of(path: Path, system: SystemPaths, *, is_write: bool) -> str | None:
    """Why mcpd never advises a grant of this real path, if it does not."""
    if (
        containing(path, system.key_stores)
        or known.is_key_file(path)
        or path.suffix in (".pem", ".key")
    ):
        return "it holds keys or logins"
    if containing(path, [*system.sealed, real(system.paths.config)]):
        return "it belongs to mcpd or to a secret"
    if containing(system.user, [path]):
        return "it is your whole home folder"
    if path.parent == system.user and path.name in (".config", ".local", ".cache"):
        return "it holds the settings and logins of many programs"
    is_run = is_executed(path, system) or containing(
        path, system.installation | system.configuration
    )
    is_start_file = path.parent == system.user and _START_FILE.fullmatch(path.name)
    if is_write and (is_run or is_start_file or containing(path, known.SYSTEM)):
        return "programs outside the sandbox run what is in there"
    return None


def _host(entry: str) -> Fact:
    host = HostRule.parse(entry).host
    address = address_of(host)
    if host == PUBLIC:
        text = entry.replace(PUBLIC, "any public address").replace(":", ", port ")
        return Fact("Reaches", text, "it can send what it reads to anyone")
    if host == LOCALHOST or (address and not is_public(address)):
        return Fact("Reaches", entry, "local services often trust whoever can connect")
    is_wide = host.startswith("*")
    return Fact("Reaches", entry, "others may own names under it" if is_wide else None)


def _secret(name: str, secret: Secret, unit: Unit) -> Fact:
    if secret.hosts:
        return Fact(
            "Holds", f"a placeholder for {name}, which works only at {', '.join(secret.hosts)}"
        )
    risk = "it can send the value to any host that it reaches" if any(unit.hosts()) else None
    if any(f"${{secret:{name}}}" in word for word in unit.command) and not secret.as_file:
        risk = "every user of this machine can see it in the process list"
    return Fact("Holds", f"the value of {name}", risk)
