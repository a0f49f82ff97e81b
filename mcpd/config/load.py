"""This module loads units and settings, and makes the checks that a schema cannot make."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mcpd.base.paths import Paths
from mcpd.config.document import ConfigError, Document, Problem
from mcpd.config.references import WORKSPACE, needs_workspace, references, secret_name
from mcpd.config.remote import kind_faults
from mcpd.config.schema import Fault
from mcpd.config.settings import Settings, loopback_address
from mcpd.config.unit import NAME, NAME_RULE, VARIABLE, Secret, Unit
from mcpd.config.values import Key
from mcpd_sandbox.egress.rules import MAX_LISTENERS, PUBLIC, HostRule

_PATH_KEYS = ("files", "cwd", "watch")


def unit_files(paths: Paths) -> dict[str, Path]:
    """Return the unit files by name. Hidden files are left out: editors use them as drafts."""
    return {f.stem: f for f in sorted(paths.units.glob("*.toml")) if not f.name.startswith(".")}


def load_unit(file: Path) -> tuple[Unit, Document]:
    """Raises ConfigError."""
    if not NAME.fullmatch(file.stem):
        cause = f'"{file.stem}" cannot name a unit'
        raise ConfigError(Problem(file, 1, cause, f"rename the file: {NAME_RULE}"))
    document = Document(file)
    unit = document.decode(Unit)
    document.refuse(list(kind_faults(unit, document.keys())))
    document.refuse(list(_unit_faults(unit)))
    return unit, document


def load_settings(paths: Paths) -> Settings:
    """Return the defaults if there is no file. Raises ConfigError."""
    if not os.path.lexists(paths.settings):
        return Settings()
    document = Document(paths.settings)
    settings = document.decode(Settings)
    document.refuse(list(_settings_faults(settings)))
    return settings


def _unit_faults(unit: Unit) -> Iterator[Fault]:
    for key, template in unit.templates():
        yield from _template_faults(unit, key, template)
    if unit.project is not None:
        yield from _project_faults(unit.project)
    yield from _variable_faults("env", unit.env)
    yield from _variable_faults("secrets", unit.secrets)
    for name, secret in unit.secrets.items():
        yield from _secret_faults(("secrets", name), secret, is_remote=bool(unit.url))
    yield from _host_faults(unit)
    if unit.start == "always" and needs_workspace(unit):
        cause = "a unit that needs a workspace cannot start before a client names one"
        yield Fault(("start",), cause, "remove this line")


def _template_faults(unit: Unit, key: Key, template: str) -> Iterator[Fault]:
    is_path = key[0] in _PATH_KEYS
    for reference in set(references(template)) - {WORKSPACE}:
        secret = secret_name(reference)
        if secret is None:
            fix = f"use {WORKSPACE}, ~/ or the value itself; $${{ stands for a literal ${{"
            yield Fault(key, f"unknown reference {reference}", fix)
        elif secret not in unit.secrets:
            yield Fault(key, f"the secret {secret} is not declared", f"add [secrets.{secret}]")
        elif is_path or key == ("command", 0):
            yield Fault(key, "a secret cannot name a path", "write the path itself")
    if is_path and not re.match(r"/|~(/|$)|\$\{(?!~)", template):
        fix = f"start it with /, ~/ or {WORKSPACE}"
        yield Fault(key, f'"{template}" is not an absolute path', fix)


def _variable_faults(table: str, names: Iterable[str]) -> Iterator[Fault]:
    for name in names:
        if not VARIABLE.fullmatch(name):
            yield Fault((table, name), f'"{name}" cannot name a variable', "use A-Z, 0-9 and _")


def _host_faults(unit: Unit) -> Iterator[Fault]:
    listeners: dict[str, int] = {}
    for key, host in unit.hosts():
        try:
            rule = HostRule.parse(host)
            listeners[host] = rule.listeners
            if rule.host == PUBLIC and key[0] == "secrets":
                raise ValueError("the server could send the secret anywhere")
        except ValueError as error:
            fix = 'write, for example, "api.example.org" or "localhost:5432"'
            yield Fault(key, f'bad host "{host}": {error}', fix)
    if sum(listeners.values()) > MAX_LISTENERS:
        first_key, _ = next(unit.hosts())
        cause = f"its hosts and ports would take over {MAX_LISTENERS:,} listeners"
        yield Fault(first_key[:2], cause, "allow fewer ports")


def _project_faults(project: str) -> Iterator[Fault]:
    if references(project):
        yield Fault(("project",), "a project takes no ${...}", "use ~/, or $${ for a literal ${")
    elif not project.startswith(("/", "~/")):
        yield Fault(("project",), f'"{project}" is not absolute', "start it with / or ~/")


def _secret_faults(at: Key, secret: Secret, *, is_remote: bool) -> Iterator[Fault]:
    if secret.command and secret.file:
        yield Fault(at, "a secret has one source", "keep either command or file")
    if any(map(references, (*secret.command, secret.file or ""))):
        yield Fault(at, "a secret's source takes no ${...}", "use ~/, or $${ for a literal ${")
    if secret.file and not secret.file.startswith(("/", "~/")):
        yield Fault((*at, "file"), f'"{secret.file}" is not absolute', "start it with / or ~/")
    if (secret.header or secret.query) and not secret.hosts:
        yield Fault(at, "header and query say where a placeholder is replaced", "add hosts = [...]")
    if secret.lifetime and secret.is_stored:
        yield Fault((*at, "lifetime"), "a stored value cannot be renewed", "add command = [...]")
    elif secret.lifetime and not (secret.as_file or secret.hosts or is_remote):
        cause = "a running server's variables cannot be renewed"
        yield Fault((*at, "lifetime"), cause, "add as_file = true, or hosts = [...]")


def _settings_faults(settings: Settings) -> Iterator[Fault]:
    if not re.match(r"$|http://(.*@)?([\w.-]+|\[.+\])(:\d{1,5})?/?$", settings.network.proxy or ""):
        yield Fault(("network", "proxy"), "this is not an HTTP proxy", 'write "http://HOST:PORT"')
    file = settings.network.ca_file
    if file and not os.path.isfile(os.path.expanduser(file)):
        yield Fault(("network", "ca_file"), f"there is no file {file}", "give its full path")
    if settings.http:
        try:
            loopback_address(settings.http.listen)
        except ValueError:
            cause = f'"{settings.http.listen}" is not a loopback address with a port'
            yield Fault(("http", "listen"), cause, 'write listen = "127.0.0.1:8931"')
    for index, folder in enumerate(settings.path):
        if not folder.startswith(("/", "~/")):
            yield Fault(("path", index), f'"{folder}" is not absolute', "start it with / or ~/")
    for name in settings.profiles:
        if not NAME.fullmatch(name):
            yield Fault(("profiles", name), f'"{name}" cannot name a profile', f"use {NAME_RULE}")
