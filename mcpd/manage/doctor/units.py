"""Checks on the units, and on their secrets."""

from collections.abc import Iterator
from typing import Literal

from mcpd.base.errors import Code
from mcpd.config.document import Problem
from mcpd.loader.snapshot import Snapshot
from mcpd.manage.check import Findings
from mcpd.manage.doctor.verdict import Verdict
from mcpd.protocol.control import UnitStatus
from mcpd.secrets import sources
from mcpd.secrets.store import SecretError


def check_units(findings: Findings, reports: list[UnitStatus]) -> list[Verdict]:
    """`reports` are the daemon's, which may see things differently from this shell."""
    verdicts = []
    for found in findings.settings, *findings.units.values():
        verdicts += [_of_problem("failure", problem) for problem in found.errors]
        verdicts += [_of_problem("warning", problem) for problem in found.warnings]
    sound = {name for name, found in findings.units.items() if not found.errors}
    verdicts += _troubles([report for report in reports if report.name in sound])
    return verdicts or [Verdict("ok", f"{len(sound)} valid" if sound else "none yet")]


def _of_problem(status: Literal["warning", "failure"], problem: Problem) -> Verdict:
    return Verdict(status, f"{problem.file}:{problem.line}: {problem.cause}", problem.fix)


def _troubles(reports: list[UnitStatus]) -> Iterator[Verdict]:
    for report in reports:
        name, reason = report.name, report.reason
        if report.state == "quarantined":
            fix = f"read `mcpd logs {name}`, then run `mcpd release {name}`"
            yield Verdict("failure", f"{name} is quarantined: {reason}", fix)
        elif report.state == "backoff":
            yield Verdict("failure", f"{name} keeps failing: {reason}", f"read `mcpd logs {name}`")
        elif report.causes and report.causes[0].code == Code.PROGRAM_NOT_FOUND:
            cause = report.causes[0].cause
            fix = "run `mcpd shutdown && mcpd status`, so that the daemon takes this shell's PATH"
            yield Verdict("failure", f"{name} is valid here, but not for the daemon: {cause}", fix)
        elif report.state in ("invalid", "signed-out"):
            yield Verdict.of_error(
                reason or "", f"{name} did not start", f"read `mcpd logs {name}`"
            )


async def check_secrets(loaded: Snapshot) -> list[Verdict]:
    """Fetch each one as a start would, which may run its command or ask to unlock the keyring."""
    wanted = [
        (name, key, secret)
        for name, declared in loaded.units.items()
        if declared.unit and declared.unit.enabled
        for key, secret in declared.unit.secrets.items()
    ]
    failures = []
    for name, key, secret in wanted:
        try:
            await sources.fetch(name, key, secret, loaded.system, lambda _: None)
        except SecretError as error:
            fix = f"correct [secrets.{key}] in {loaded.units[name].file}"
            failures.append(Verdict.of_error(error, name, fix))
    return failures or [Verdict("ok", f"{len(wanted)} can be read" if wanted else "none needed")]
