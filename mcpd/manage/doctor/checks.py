"""All of the doctor's checks, in the order in which they run."""

from collections.abc import Iterator, Sequence

import trio

from mcpd.base.errors import Code, McpdError
from mcpd.base.paths import Paths
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage import daemon_control
from mcpd.manage.check import check_files
from mcpd.manage.doctor import daemon, limits, sandbox, units
from mcpd.manage.doctor.verdict import Verdict
from mcpd.protocol.control import DaemonStatus, UnitStatus


def run_checks(paths: Paths) -> Iterator[tuple[str, Verdict]]:
    """Yield each verdict with its check's name. A check that needs a failed one is skipped."""
    snapshot = load_snapshot(paths)
    sandbox_verdict = trio.run(sandbox.check_sandbox, snapshot.system)
    yield "sandbox", sandbox_verdict
    if sandbox_verdict.status == "ok":
        yield "network", trio.run(sandbox.check_network, snapshot.system)

    statuses: Sequence[UnitStatus] = ()
    folder_fix = f"make sure that {paths.run} is a folder that you own, and read `mcpd logs`"
    try:
        report = daemon_control.status(paths)
    except McpdError as error:
        yield "socket", Verdict.failure(error.cause, error.fix or folder_fix)
    except OSError as error:
        yield "socket", Verdict.failure(str(error), folder_fix)
    else:
        yield from _check_daemon(paths, report.daemon)
        statuses = report.units

    for verdict in units.check_units(check_files(paths), statuses):
        yield "units", verdict
    for verdict in trio.run(units.check_secrets, snapshot):
        yield "secrets", verdict


def _check_daemon(paths: Paths, status: DaemonStatus) -> Iterator[tuple[str, Verdict]]:
    yield "socket", daemon.check_socket(paths, status)
    for error in status.causes:
        if error.code == Code.CANNOT_LISTEN:  # the other errors are reported with the units
            yield "http", Verdict.failure(error.cause, error.fix)
    yield "service", daemon.check_service(paths, status.pid)
    yield "limits", limits.judge(status.limits, limits.Machine.read())
