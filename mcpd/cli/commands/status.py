"""`mcpd status`."""

import click
import msgspec

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    json_option,
    with_paths,
)
from mcpd.cli.output import attention, status_screens, terminal
from mcpd.cli.output.printing import say_json
from mcpd.manage import daemon_control


@click.command()
@click.argument("unit", required=False)
@click.option("--check", is_flag=True, help="Exit with status 3 if something does not work.")
@json_option
@with_paths
def status(paths: Paths, unit: str | None, check: bool, as_json: bool) -> None:
    """Show the units and what needs attention, or UNIT in detail.

    MEMORY shows a unit's largest instance, and the limit for each instance. The counts begin
    when the daemon starts.

    \b
    Examples:
      mcpd status
      mcpd status github
      mcpd status --check  # for scripts
    """
    report = daemon_control.status(paths, unit)
    if unit and as_json:
        say_json(msgspec.to_builtins(report))
    elif unit:
        terminal.show(status_screens.one_unit(report.units[0]))
    elif as_json:
        say_json(msgspec.to_builtins(report) | {"outside": _unconfined(paths)})
    else:
        terminal.show(status_screens.all_units(report, _unconfined(paths), paths))
    if check and attention.has_trouble(report):
        raise SystemExit(3)


def _unconfined(paths: Paths) -> list[dict[str, str]]:
    from mcpd.manage.clients.entries import unconfined_servers

    return unconfined_servers(paths.user)
