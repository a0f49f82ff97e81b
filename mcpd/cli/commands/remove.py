"""`mcpd remove`."""

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import with_paths
from mcpd.cli.output.printing import tell


@click.command()
@click.argument("unit")
@click.option("--purge", is_flag=True, help="Also delete its home, secrets, pins, log and package.")
@with_paths
def remove(paths: Paths, unit: str, purge: bool) -> None:
    """Remove a unit. Its data and secrets stay, for a unit that gets the same name.

    \b
    Examples:
      mcpd remove github
      mcpd remove --purge github  # with its data and secrets
    """
    from mcpd.manage.remove import remove_unit

    imported_from = remove_unit(paths, unit, purge=purge)
    if purge:
        tell(f"Removed {unit}, with its data.")
    else:
        tell(f"Removed {unit}. `mcpd remove --purge {unit}` deletes its data and secrets too.")
    if imported_from:
        limit = ", without its secrets" if purge else ""
        files = ", ".join(imported_from)
        tell(f"It came from {files}; `mcpd eject {unit}` puts it back there{limit}.")
