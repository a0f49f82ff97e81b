"""doctor."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from mcpd import address, claim
from mcpd.cli.common import Failure, Json, Line, json_option, say, say_json, with_places
from mcpd.places import Places
from mcpd.text import one_line

if TYPE_CHECKING:
    from mcpd.doctor.verdict import Verdict

_PATIENCE = 30


@click.command()
@json_option
@with_places
def doctor(places: Places, as_json: bool) -> None:
    """Check that servers can run here, and say how to fix what stops them.

    It launches two sandboxes, starts the daemon if need be, and reads each secret.
    """
    checks = []
    for name, verdict in _examine(places):
        checks.append({"name": name, **dataclasses.asdict(verdict)})
        if not as_json:
            say(f"{verdict.status:<8} {name:<8} {one_line(verdict.detail)}")
            if verdict.fix:
                say(f"{'fix:':>17} {one_line(verdict.fix)}")
    healthy = all(check["status"] != "failure" for check in checks)
    if as_json:
        say_json({"healthy": healthy, "checks": checks})
    raise SystemExit(0 if healthy else 1)


def _examine(places: Places) -> Iterator[tuple[str, Verdict]]:
    """A check that needs what has just failed is left out."""
    import trio

    from mcpd.confine.review import review
    from mcpd.confine.survey import survey
    from mcpd.doctor import daemon, limits, sandbox, units
    from mcpd.doctor.verdict import Verdict

    surveyed = survey(places)
    yield "sandbox", (plain := trio.run(sandbox.check_sandbox, surveyed.site))
    if plain.status == "ok":
        yield "network", trio.run(sandbox.check_network, surveyed.site)

    reports = []
    try:
        status = _ask_daemon(places)
    except TimeoutError:
        fix = claim.how_to_kill(places)
        yield "socket", Verdict("failure", f"the daemon has not answered for {_PATIENCE} s", fix)
    except (address.Unreachable, Failure, OSError) as error:
        fix = f"make sure that {places.run} is a folder of yours, and read `mcpd logs`"
        yield "socket", Verdict.of_error(error, fix=fix)
    else:
        yield "socket", daemon.check_socket(places, status["daemon"])
        if not surveyed.settings_problems:  # which are reported with the units
            for problem in status["daemon"]["problems"]:
                yield "http", Verdict.of_error(problem, fix=f"change [http] in {places.settings}")
        yield "service", daemon.check_service(places, status["daemon"]["pid"])
        yield "limits", limits.judge(status["daemon"]["limits"], limits.Machine.survey())
        reports = status["units"]

    yield from (("units", each) for each in units.check_units(review(places), reports))
    yield from (("secrets", each) for each in trio.run(units.check_secrets, surveyed))


def _ask_daemon(places: Places) -> Json:
    with address.connect_or_start(places.home) as connection:
        connection.settimeout(_PATIENCE)
        return Line(connection).request("mcpd/status")
