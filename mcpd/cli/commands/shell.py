"""`mcpd shell`."""

import functools
import os

import click

from mcpd.base.paths import Paths
from mcpd.cli.options import (
    with_paths,
    workspace_option,
)
from mcpd.cli.output.printing import say


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("unit")
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@workspace_option
@with_paths
def shell(paths: Paths, unit: str, command: tuple[str, ...], workspace: str | None) -> None:
    """Run a shell, or COMMAND, in a sandbox like UNIT's.

    \b
    Example:
      mcpd shell github -- curl https://api.github.com/user
    """
    from mcpd.manage.one_off_runs import in_sandbox

    if not command:
        # The shell must read no start-up file, because the server can write those in its home.
        command = ("/bin/bash", "--norc") if os.path.exists("/bin/bash") else ("/bin/sh",)
    report = functools.partial(say, err=True)
    status = in_sandbox(paths, unit, workspace, report, lambda sandbox: sandbox.shell(command))
    raise SystemExit(status)
