"""One declared unit, and what all its workspaces share."""

from dataclasses import dataclass, field
from pathlib import Path

from mcpd.base.errors import Code
from mcpd.catalog.pins import Pins
from mcpd.config.references import needs_workspace
from mcpd.confine.workspace import HOW_TO_GIVE
from mcpd.loader.snapshot import LoadedUnit
from mcpd.policy.rate import RateLimiter
from mcpd.router.questions.needs import UnitRequests
from mcpd.router.units.backend import Backend
from mcpd.router.units.obstacle import Obstacle
from mcpd.supervisor.quarantine import Quarantines
from mcpd.supervisor.unit_log import UnitLog


@dataclass
class UnitEntry:
    """An entry outlasts edits of its unit. Only the registry adds and removes its backends."""

    name: str
    declared: LoadedUnit
    unit_log: UnitLog
    quarantines: Quarantines
    pins: Pins
    requests: UnitRequests
    rate_limiter: RateLimiter = field(default_factory=RateLimiter)
    stopped: bool = False
    backends: dict[Path | None, Backend] = field(default_factory=dict)  # The key is a workspace.
    retiring: set[Backend] = field(default_factory=set)  # These run earlier versions.

    def all_backends(self) -> list[Backend]:
        return [*self.backends.values(), *self.retiring]

    def obstacle(self, workspace: Path | None) -> Obstacle | None:
        """Return the reason why the unit can have no backend for this workspace."""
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
