"""doctor."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from mcpd.base.errors import Code, McpdError
from mcpd.base.paths import Paths
from mcpd.cli import screen
from mcpd.cli.common import Failure, json_option, say_json, with_paths
from mcpd.manage import daemon_control

if TYPE_CHECKING:
    from mcpd.manage.doctor.verdict import Verdict

_COLOURS = {"ok": "green", "warning": "yellow", "failure": "red"}


@click.command()
@json_option
@with_paths
def doctor(paths: Paths, as_json: bool) -> None:
    """Check that servers can run here, and say what to fix.

    It launches two sandboxes, starts the daemon if need be, and reads each secret.
    """
    checks = []
    for name, verdict in _examine(paths):
        checks.append({"name": name, **dataclasses.asdict(verdict)})
        if not as_json:
            gap = " " * (8 - len(verdict.status))
            status = screen.paint(verdict.status, _COLOURS[verdict.status]) + gap
            screen.show(screen.hanging(f"{status} {name:<8} ", verdict.detail))
            if verdict.fix:
                screen.show(screen.hanging(f"{'fix:':>17} ", verdict.fix))
    healthy = all(check["status"] != "failure" for check in checks)
    if as_json:
        say_json({"healthy": healthy, "checks": checks})
    raise SystemExit(0 if healthy else 1)


def _examine(paths: Paths) -> Iterator[tuple[str, Verdict]]:
    """A check that needs what has just failed is left out."""
    import trio

    from mcpd.loader.snapshot import load_snapshot
    from mcpd.manage.check import review
    from mcpd.manage.doctor import daemon, limits, sandbox, units
    from mcpd.manage.doctor.verdict import Verdict

    loaded = load_snapshot(paths)
    yield "sandbox", (plain := trio.run(sandbox.check_sandbox, loaded.system))
    if plain.status == "ok":
        yield "network", trio.run(sandbox.check_network, loaded.system)

    reports = []
    try:
        status = daemon_control.status(paths)
    except (Failure, OSError) as error:
        fix = f"make sure that {paths.run} is a folder of yours, and read `mcpd logs`"
        if isinstance(error, McpdError) and error.code is Code.DAEMON_STUCK:
            yield "socket", Verdict("failure", "the daemon does not answer", error.fix)
        else:
            yield "socket", Verdict.of_error(error, fix=fix)
    else:
        yield "socket", daemon.check_socket(paths, status.daemon)
        for cause in status.daemon.causes:
            if cause.code == Code.CANNOT_LISTEN:  # the others are reported with the units
                yield "http", Verdict("failure", cause.cause, cause.fix)
        yield "service", daemon.check_service(paths, status.daemon.pid)
        yield "limits", limits.judge(status.daemon.limits, limits.Machine.read())
        reports = list(status.units)

    yield from (("units", each) for each in units.check_units(review(paths), reports))
    yield from (("secrets", each) for each in trio.run(units.check_secrets, loaded))
