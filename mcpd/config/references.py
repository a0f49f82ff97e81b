"""This module finds and expands `~` and `${...}` in a unit's values."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from mcpd.config.unit import Unit

WORKSPACE = "${workspace}"
TILDE = "${~}"  # This stands for a ~ that is not expanded.
_REFERENCE = re.compile(r"\$\$\{|\$\{[^}]*\}?")
_ESCAPE = "$${"


def references(template: str) -> list[str]:
    return [found for found in _REFERENCE.findall(template) if found not in (_ESCAPE, TILDE)]


def literal(text: str) -> str:
    """Return the template that expands to `text`."""
    return text.replace("${", _ESCAPE)


def secret_name(reference: str) -> str | None:
    found = re.fullmatch(r"\$\{secret:(.*)\}", reference)
    return found and found[1]


def expand(
    template: str, user: Path, workspace: Path | None, secrets: Mapping[str, str] | None = None
) -> str:
    """Expand in one pass, so that no value is ever taken for a reference.

    Without `secrets`, references to them stay as they are.
    """

    def value(found: re.Match[str]) -> str:
        if found[0] == _ESCAPE:
            return "${"
        if found[0] == TILDE:
            return "~"
        name = secret_name(found[0])
        if name:
            return secrets[name] if secrets else found[0]
        assert found[0] == WORKSPACE and workspace, "loading and routing rule this out"
        return str(workspace)

    if template == "~" or template.startswith("~/"):
        return str(user) + _REFERENCE.sub(value, template[1:])
    return _REFERENCE.sub(value, template)


def project_of(unit: Unit, user: Path) -> Path | None:
    """Return the real path of the only folder whose clients the unit serves, if it names one."""
    if unit.project is None:
        return None
    return Path(os.path.realpath(expand(unit.project, user, None)))


def needs_workspace(unit: Unit) -> bool:
    """Say whether the unit runs a separate server for each workspace."""
    return "workspace" in (unit.share, unit.home) or any(
        WORKSPACE in references(template) for _, template in unit.templates()
    )


def depends_on_project(unit: Unit) -> bool:
    """Say whether it matters to the unit which project its client is in."""
    return bool(unit.project) or unit.starts_in_project or needs_workspace(unit)
