"""Checks the units and settings. It runs the daemon's own checks, and also slower ones."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from mcpd.base.paths import Paths
from mcpd.config.document import Document, Problem
from mcpd.config.schema import Fault
from mcpd.config.unit import Unit
from mcpd.confine import preflight
from mcpd.confine.system import ConfinementError
from mcpd.loader.snapshot import load_snapshot
from mcpd.packages.archived import archived_server


@dataclass
class FileProblems:
    errors: list[Problem]
    warnings: list[Problem] = field(default_factory=list)


@dataclass
class CheckResult:
    settings: FileProblems
    units: dict[str, FileProblems]


def check_files(paths: Paths) -> CheckResult:
    snapshot = load_snapshot(paths)
    units = {name: FileProblems(list(each.problems)) for name, each in snapshot.units.items()}
    valid = {}
    for name, declared in snapshot.units.items():
        if declared.unit and declared.unit.enabled:
            try:
                preflight.check_fully(declared.unit, snapshot.system)
                valid[name] = declared.unit
            except ConfinementError as refusal:
                units[name].errors += declared.refused(refusal.fault).problems

    warnings = list(preflight.warnings(valid, snapshot.system))
    for name, unit in valid.items():
        warnings += [
            (name, each) for each in _unit_warnings(name, unit, snapshot.units[name].secrets)
        ]
    for name, fault in warnings:
        document = snapshot.units[name].document
        if document:
            units[name].warnings.append(document.problem(fault))

    settings = FileProblems(list(snapshot.settings_problems))
    for name, profile in snapshot.settings.profiles.items():
        for missing in sorted(set(profile.units) - units.keys()):
            cause = f'there is no unit "{missing}"'
            fault = Fault(("profiles", name, "units"), cause, "correct the name, or remove it")
            settings.warnings.append(Document(paths.settings).problem(fault))
    return CheckResult(settings, units)


def _unit_warnings(name: str, unit: Unit, stored_secrets: Container[str]) -> Iterator[Fault]:
    server = archived_server(unit.command)
    if server:
        yield Fault(("command",), server.warning, f"run `{server.move(name)}`")
    for key, secret in unit.secrets.items():
        if secret.is_stored and key not in stored_secrets:
            yield Fault(
                ("secrets", key), f"{key} is not set", f"run `mcpd secret set {name} {key}`"
            )
        for index, word in enumerate(unit.command):
            if f"${{secret:{key}}}" in word and not (secret.hosts or secret.as_file):
                cause = f"every user of this machine can see {key} in the process list"
                yield Fault(
                    ("command", index), cause, "let the server read it from its environment"
                )
