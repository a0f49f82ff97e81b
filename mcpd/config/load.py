"""Loads units and settings, with the checks that a schema cannot make."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mcpd.config.document import Document, Invalid, Problem
from mcpd.config.references import WORKSPACE, needs_workspace, references
from mcpd.config.schema import Fault
from mcpd.config.settings import Settings, loopback_address
from mcpd.config.unit import NAME, NAME_RULE, Unit
from mcpd.places import Places


def unit_files(places: Places) -> dict[str, Path]:
    """Unit files by name. Hidden files are editors' drafts and locks."""
    return {f.stem: f for f in sorted(places.units.glob("*.toml")) if not f.name.startswith(".")}


def load_unit(file: Path) -> tuple[Unit, Document]:
    """Raises Invalid."""
    if not NAME.fullmatch(file.stem):
        cause = f'"{file.stem}" cannot name a unit'
        raise Invalid(Problem(file, 1, cause, f"rename the file: {NAME_RULE}"))
    document = Document(file)
    unit = document.decode(Unit)
    document.refuse(list(_unit_faults(unit)))
    return unit, document


def load_settings(places: Places) -> Settings:
    """The defaults if there is no file. Raises Invalid."""
    if not os.path.lexists(places.settings):
        return Settings()
    document = Document(places.settings)
    settings = document.decode(Settings)
    document.refuse(list(_settings_faults(settings)))
    return settings


def _unit_faults(unit: Unit) -> Iterator[Fault]:
    for key, template in unit.templates():
        for reference in set(references(template)) - {WORKSPACE}:
            if reference.startswith("${secret:"):
                yield Fault(key, "secrets are not supported by this version of mcpd", "remove it")
            else:
                fix = f"use {WORKSPACE}, ~/ or the value itself; $${{ stands for a literal ${{"
                yield Fault(key, f"unknown reference {reference}", fix)
        if key[0] in ("files", "cwd") and not re.match(r"/|~(/|$)|\$\{", template):
            fix = f"start it with /, ~/ or {WORKSPACE}"
            yield Fault(key, f'"{template}" is not an absolute path', fix)
    for name in unit.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            yield Fault(("env", name), f'"{name}" cannot name a variable', "use A-Z, 0-9 and _")
    if unit.start == "always" and needs_workspace(unit):
        cause = "a unit that needs a workspace cannot start before a host names one"
        yield Fault(("start",), cause, "remove this line")


def _settings_faults(settings: Settings) -> Iterator[Fault]:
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
