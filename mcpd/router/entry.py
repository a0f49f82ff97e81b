"""One declared unit, and what it has that all its workspaces share."""

from dataclasses import dataclass, field
from pathlib import Path

from mcpd.base.errors import Code
from mcpd.catalog.pins import Pins
from mcpd.config.references import needs_workspace
from mcpd.confine.workspace import HOW_TO_GIVE
from mcpd.loader.snapshot import LoadedUnit
from mcpd.policy.rate import Meter
from mcpd.router.backend import Backend, Obstacle
from mcpd.supervisor.quarantine import Quarantines
from mcpd.supervisor.unit_log import UnitLog


@dataclass
class Entry:
    name: str
    declared: LoadedUnit
    unit_log: UnitLog
    quarantines: Quarantines
    pins: Pins
    meter: Meter = field(default_factory=Meter)
    stopped: bool = False
    backends: dict[Path | None, Backend] = field(default_factory=dict)
    retiring: set[Backend] = field(default_factory=set)  # of earlier versions

    def obstacle(self, workspace: Path | None) -> Obstacle | None:
        """Why the unit has no backend for this workspace, and what the user can do."""
        unit = self.declared.unit
        if unit is None:
            problem = self.declared.problems[0]
            text = f"{problem.file}:{problem.line}: {problem.cause}; fix: {problem.fix}."
            return Obstacle(Code.INVALID_UNIT, text)
        if not unit.enabled:
            return Obstacle(Code.DISABLED, f"it is disabled in {self.declared.file}.")
        if needs_workspace(unit) and workspace is None:
            return Obstacle(Code.NEEDS_WORKSPACE, f"it needs a workspace; {HOW_TO_GIVE}.")
        return None
