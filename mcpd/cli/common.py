"""What the commands share: options, output, and the way to the daemon."""

import functools
import json
import socket
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from mcpd import address
from mcpd.places import Places
from mcpd.text import inert, one_line

if TYPE_CHECKING:
    from mcpd.config.unit import Unit

Json = dict[str, Any]

home_option = click.option(
    "--home", metavar="DIR", help="Keep everything in this one folder (or set MCPD_HOME)."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
profile_option = click.option("--profile", metavar="NAME", help="Use this profile's view.")
workspace_option = click.option(
    "--workspace", metavar="DIR", help="The project folder, for units that use ${workspace}."
)


class Failure(click.ClickException):
    def show(self, file: object = None) -> None:
        say(f"mcpd: {self.message.removeprefix('mcpd: ')}", err=True)


def chosen_home(option: str | None) -> str | None:
    """`--home` may stand before the command or after it."""
    return address.chosen_home(option or click.get_current_context().find_root().params["home"])


def with_places(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--home`, pass it the places, and turn the usual errors into messages."""

    @home_option
    @functools.wraps(command)
    def wrapper(home: str | None, **options: object) -> None:
        places = Places.find(chosen_home(home))
        places.remember_shell()
        try:
            command(places, **options)
        except BrokenPipeError:
            raise  # click ends quietly
        except (address.Unreachable, OSError) as error:
            raise Failure(str(error)) from error

    return wrapper


def say(text: str, *, err: bool = False) -> None:
    click.echo(inert(text), err=err)


def say_json(value: object, indent: int | None = 2) -> None:
    say(json.dumps(value, indent=indent, ensure_ascii=False))


def say_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """The last column is cut to fit the terminal."""
    import shutil

    import tabulate

    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    width = shutil.get_terminal_size().columns
    lead = sum(max(map(len, column)) + 4 for column in list(zip(headers, *cells, strict=True))[:-1])
    cells = [[*row[:-1], one_line(row[-1], max(24, width - lead))] for row in cells]
    say(tabulate.tabulate(cells, headers, tablefmt="plain", disable_numparse=True))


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
                raise Failure(reply["error"]["message"])
            if "result" in reply:
                result: Json = reply["result"]
                return result
        raise Failure("the daemon hung up; see `mcpd logs`")


def unit_named(places: Places, name: str) -> "Unit":
    from mcpd.config.document import Invalid
    from mcpd.config.load import load_unit, unit_files

    files = unit_files(places)
    if name not in files:
        raise Failure(f'there is no unit "{name}" (known: {", ".join(files) or "none"})')
    try:
        return load_unit(files[name])[0]
    except Invalid as invalid:
        raise Failure(str(invalid)) from invalid


def tell_daemon(places: Places, verb: str = "reload", **params: object) -> None:
    """Have an edit in force before the command ends, if there is a daemon."""
    if connection := address.connect(places.home):
        with connection:
            Line(connection).request(f"mcpd/{verb}", **params)


def control(places: Places, verb: str, **params: object) -> Json:
    with address.connect_or_start(places.home) as connection:
        return Line(connection).request(f"mcpd/{verb}", **params)
