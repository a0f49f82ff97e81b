"""status and top."""

import click
import msgspec

from mcpd.base.paths import Paths
from mcpd.cli import attention, live, overview, screen
from mcpd.cli.common import json_option, say_json, with_paths
from mcpd.cli.importing import unconfined
from mcpd.manage import daemon_control


@click.command()
@click.argument("unit", required=False)
@click.option("--check", is_flag=True, help="Exit with 3 if something does not work.")
@json_option
@with_paths
def status(paths: Paths, unit: str | None, check: bool, as_json: bool) -> None:
    """Show the units and what needs attention, or UNIT in detail.

    MEMORY is a unit's largest instance against the limit of each. The counts begin when the
    daemon starts.
    """
    report = daemon_control.status(paths, unit)
    if unit and as_json:
        say_json(msgspec.to_builtins(report))
    elif unit:
        screen.show(overview.one_unit(report.units[0]))
    elif as_json:
        say_json(msgspec.to_builtins(report) | {"outside": unconfined(paths)})
    else:
        screen.show(overview.all_units(report, unconfined(paths), paths))
    if check and attention.has_trouble(report):
        raise SystemExit(3)


@click.command()
@click.option(
    "-d",
    "--interval",
    metavar="SECONDS",
    type=click.FloatRange(0.1, 3600),
    default=1,
    help="The time between updates.",
)
@with_paths
def top(paths: Paths, interval: float) -> None:
    """Watch the units' call rates, latencies and memory.

    The busiest come first, and q leaves. P50 and P99 are the times within which half and 99% of
    the last minute's calls were answered. Without a terminal, it prints the figures since the
    daemon started, once.
    """
    report = daemon_control.status(paths)
    if screen.is_terminal():
        live.watch(paths, interval)
    else:
        screen.show(live.frame(report, None))
