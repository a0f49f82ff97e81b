"""Checks the units and their secrets."""

from collections.abc import Sequence
from typing import Literal

from mcpd.base.errors import Code
from mcpd.config.document import Problem
from mcpd.loader.snapshot import Snapshot
from mcpd.manage.check import CheckResult
from mcpd.manage.doctor.verdict import Verdict
from mcpd.protocol.control import UnitStatus
from mcpd.secrets import sources
from mcpd.secrets.store import SecretError


def check_units(result: CheckResult, statuses: Sequence[UnitStatus]) -> list[Verdict]:
    """`statuses` come from the daemon, which may not see the same things as this shell."""
    verdicts = []
    for file in result.settings, *result.units.values():
        verdicts += [_from_problem("failure", problem) for problem in file.errors]
        verdicts += [_from_problem("warning", problem) for problem in file.warnings]
    valid = {name for name, file in result.units.items() if not file.errors}
    for status in statuses:
        failure = _from_status(status)
        if failure and status.name in valid:
            verdicts.append(failure)
    return verdicts or [Verdict("ok", f"{len(valid)} valid" if valid else "none yet")]


def _from_problem(status: Literal["warning", "failure"], problem: Problem) -> Verdict:
    return Verdict(status, f"{problem.file}:{problem.line}: {problem.cause}", problem.fix)


def _from_status(unit: UnitStatus) -> Verdict | None:
    read_logs = f"read `mcpd logs {unit.name}`"
    if unit.state == "quarantined":
        fix = f"{read_logs}, then run `mcpd release {unit.name}`"
        return Verdict.failure(f"{unit.name} is quarantined: {unit.reason}", fix)
    if unit.state == "backoff":
        return Verdict.failure(f"{unit.name} keeps failing: {unit.reason}", read_logs)
    if unit.state not in ("invalid", "signed-out"):
        return None
    if not unit.causes:  # an older daemon sends only the reason
        return Verdict.failure(f"{unit.name} did not start: {unit.reason}", read_logs)
    error = unit.causes[0]
    if error.code == Code.PROGRAM_NOT_FOUND:
        cause = f"{unit.name} is valid in this shell, but not for the daemon: {error.cause}"
        fix = "run `mcpd shutdown && mcpd status`, so that the daemon gets this shell's PATH"
        return Verdict.failure(cause, fix)
    return Verdict.failure(f"{unit.name} did not start: {error.cause}", error.fix or read_logs)


async def check_secrets(snapshot: Snapshot) -> list[Verdict]:
    """Fetch each secret as a start does. This may run its command, or ask to unlock the keyring."""
    wanted = [
        (name, key, secret)
        for name, loaded in snapshot.units.items()
        if loaded.unit and loaded.unit.enabled
        for key, secret in loaded.unit.secrets.items()
    ]
    failures = []
    for name, key, secret in wanted:
        try:
            await sources.fetch(name, key, secret, snapshot.system, lambda _: None)
        except SecretError as error:
            fix = error.fix or f"correct [secrets.{key}] in {snapshot.units[name].file}"
            failures.append(Verdict.failure(f"{name}: {error.cause}", fix))
    return failures or [Verdict("ok", f"{len(wanted)} can be read" if wanted else "none needed")]
