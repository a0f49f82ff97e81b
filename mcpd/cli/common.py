"""What the commands share: options, output, and the way to the daemon."""

import contextlib
import functools
import json
import socket
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from mcpd.base import address
from mcpd.base.paths import Paths
from mcpd.base.text import inert
from mcpd.cli import screen
from mcpd.daemon import instance_lock

if TYPE_CHECKING:
    from mcpd.config.unit import Unit

Json = dict[str, Any]

PATIENCE = 10  # seconds, for a daemon that is up already
_FIRST_PATIENCE = 60  # for one that may still be starting

home_option = click.option(
    "--home", metavar="DIR", help="Keep everything in this one folder (or set MCPD_HOME)."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
profile_option = click.option("--profile", metavar="NAME", help="Use this profile's view.")
workspace_option = click.option(
    "--workspace", metavar="DIR", help="The project folder, for units that use ${workspace}."
)


class Failure(click.ClickException):
    data: object = None  # of the JSON-RPC error, if it is one

    def show(self, file: object = None) -> None:
        tell(f"mcpd: {self.message.removeprefix('mcpd: ')}", err=True)


class NoUnit(Failure):
    def __init__(self, paths: Paths, name: str) -> None:
        from mcpd.config.load import unit_files

        known = ", ".join(unit_files(paths)) or "none"
        super().__init__(f'there is no unit "{name}" (known: {known})')


class Stuck(Failure):
    """The daemon takes connections, and answers none."""

    exit_code = 4

    def __init__(self, paths: Paths) -> None:
        self.fix = instance_lock.how_to_kill(paths)
        super().__init__(f"the daemon does not answer: it is frozen or stuck.\n  fix: {self.fix}")


def chosen_home(option: str | None) -> str | None:
    """`--home` may stand before the command or after it."""
    return address.chosen_home(option or click.get_current_context().find_root().params["home"])


def with_paths(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--home`, pass it the places, and turn the usual errors into messages."""

    @home_option
    @functools.wraps(command)
    def wrapper(home: str | None, **options: object) -> None:
        paths = Paths.find(chosen_home(home))
        paths.remember_shell()
        try:
            command(paths, **options)
        except BrokenPipeError:
            raise  # click ends quietly
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except (address.NoDaemonError, OSError) as error:
            raise Failure(str(error)) from error

    return wrapper


def say(text: str, *, err: bool = False) -> None:
    click.echo(inert(text), err=err)


def tell(prose: str, *, err: bool = False) -> None:
    """As `say`, but a terminal gets it wrapped between words."""
    is_wrapped = (sys.stderr if err else sys.stdout).isatty()
    for line in prose.split("\n"):
        say("\n".join(screen.folded(line)) if is_wrapped else line, err=err)


def say_json(value: object, indent: int | None = 2) -> None:
    say(json.dumps(value, indent=indent, ensure_ascii=False))


def say_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """The last column is cut to fit the terminal."""
    screen.show(screen.table(headers, rows))


class Line:
    """JSON-RPC with the daemon, one request at a time."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._replies = connection.makefile("rb")

    def request(self, method: str, **params: object) -> Json:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self._connection.sendall(json.dumps(request).encode() + b"\n")
        for line in self._replies:
            reply = json.loads(line)
            if "error" in reply:
                message = reply["error"]["message"]
                # A server may have written it, and the bar keeps it from passing for advice.
                is_ours = method.startswith("mcpd/")
                failure = Failure(message if is_ours else message.replace("\n", "\n  | "))
                failure.data = reply["error"].get("data")
                raise failure
            if "result" in reply:
                result: Json = reply["result"]
                return result
        raise Failure("the daemon hung up; see `mcpd logs`")


def unit_named(paths: Paths, name: str) -> "Unit":
    from mcpd.config.document import ConfigError
    from mcpd.config.load import load_unit, unit_files

    files = unit_files(paths)
    if name not in files:
        raise NoUnit(paths, name)
    try:
        return load_unit(files[name])[0]
    except ConfigError as invalid:
        raise Failure(str(invalid)) from invalid


def ask(paths: Paths, verb: str, patience: float | None, **params: object) -> Json | None:
    """The answer of the daemon, or None if none is running. Raises Stuck after `patience`."""
    connection = address.connect(paths.home)
    return _ask(paths, connection, verb, patience, params) if connection else None


def _ask(
    paths: Paths, connection: socket.socket, verb: str, patience: float | None, params: Json
) -> Json:
    with connection:
        connection.settimeout(patience)
        try:
            return Line(connection).request(f"mcpd/{verb}", **params)
        except TimeoutError:
            raise Stuck(paths) from None


def refuse_if_stuck(paths: Paths) -> None:
    """Call this before a request that may rightly take any time. Raises Stuck."""
    try:
        with contextlib.suppress(ConnectionError):
            ask(paths, "ping", PATIENCE)
    except Stuck:
        raise
    except Failure:
        pass  # a refusal or a hang-up is a sign of life too


def tell_daemon(paths: Paths, verb: str = "reload", **params: object) -> None:
    """Have an edit in force before the command ends, if there is a daemon."""
    refuse_if_stuck(paths)
    ask(paths, verb, None, **params)


def control(paths: Paths, verb: str, **params: object) -> Json:
    """The answer of the daemon, which is started if need be."""
    refuse_if_stuck(paths)
    patience = _FIRST_PATIENCE if verb == "status" else None
    return _ask(paths, address.connect_or_start(paths.home), verb, patience, params)
