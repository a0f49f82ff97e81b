"""`mcpd logout`."""

import click

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.cli.options import (
    with_paths,
    workspace_option,
)
from mcpd.cli.output.printing import say
from mcpd.manage.daemon_client import (
    reload_if_running,
)
from mcpd.manage.unit_lookup import unit_named


@click.command()
@click.argument("unit")
@workspace_option
@with_paths
def logout(paths: Paths, unit: str, workspace: str | None) -> None:
    """Sign out of a unit that has a url, and revoke its tokens.

    \b
    Example:
      mcpd logout notes
    """
    import trio

    from mcpd.manage.one_off_runs import with_remote_server
    from mcpd.transports.remote.errors import RemoteError
    from mcpd.transports.remote.token_store import TokenStore, revoke

    if unit_named(paths, unit).url is None:
        raise McpdError(f"{unit} has no url; a server with a command keeps its sign-in in its home")
    grant = trio.run(TokenStore(paths, unit).take)
    if grant is None:
        raise McpdError(f"{unit} is not signed in")
    reload_if_running(paths)
    say(f"Signed out of {unit}.")
    try:
        with_remote_server(
            paths,
            unit,
            workspace,
            lambda server: revoke(server.http, grant, server.secret_of(grant.client)),
        )
    except RemoteError as error:
        say(f"Its tokens stay valid until they expire: {error}.")
