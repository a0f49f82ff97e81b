"""Open sessions with a server, a peer or mcpd, through the yardstick's clients."""

import contextlib
import dataclasses
import functools
import json
import subprocess
import tempfile
import time
import unittest.mock
from pathlib import Path

import load

from tests.jobs.bench import namespaces
from tests.support import LEGACY, MODERN, PYTHON, envelope
from tests.support.home import Home

YARDSTICK = Path(load.__file__).parent


@dataclasses.dataclass
class Link:
    client: load.Client
    names: list[str]
    pid: int  # This process's CPU and memory count.
    started: float  # The command was started at this `load.now`.

    def tool(self, ending):
        return next(name for name in self.names if name.endswith(ending))

    def call(self, ending, **arguments):
        """Return the text of a successful call."""
        params = {"name": self.tool(ending), "arguments": arguments}
        result = self.client.request("tools/call", params)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def resume(self):
        """Drop the HTTP connections that a server may have closed while others had their turn."""
        for fd in list(getattr(self.client, "idle", ())):
            self.client.closed(fd)


class Http(load.Http):
    """It stays with the network in which it was made."""

    def __init__(self, url, network, headers=(), old_sse=False):
        self.network = network
        super().__init__(url, list(headers), old_sse)

    def connect(self):
        with namespaces.inside(self.network):
            super().connect()

    def close(self):
        for connection in self.sockets.values():
            connection.close()


def reply_timeout(seconds):
    """In this block, the clients wait this long for a reply."""
    return unittest.mock.patch.object(load, "TIMEOUT", seconds)


def echo_server(tools=2):
    return [PYTHON, str(YARDSTICK / "echo_server.py"), "--tools", str(tools - 2)]


def own_server(revision=LEGACY):
    return [PYTHON, "-IS", str(Path(__file__).with_name("server.py")), revision]


@contextlib.contextmanager
def scratch(*commands, **keys):
    """Make a home with the units s0, s1 and so on."""
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Home(Path(root))) as home:
        for number, command in enumerate(commands):
            home.unit(f"s{number}", command=command, **keys)
        yield home


@contextlib.contextmanager
def started(home, command, stdout=subprocess.PIPE):
    with tempfile.TemporaryFile() as errors:
        pipes = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": errors, "bufsize": 0}
        place = {"env": home.environment, "cwd": home.user, "start_new_session": True}
        with subprocess.Popen(command, **pipes, **place) as child:
            try:
                yield child
            except Exception as error:
                errors.seek(0)
                error.add_note(errors.read()[-400:].decode(errors="replace"))
                raise
            finally:
                load.stop(child)


def greet(client, tools, revision):
    """Open the session. Returns the names of its tools, once there are that many."""
    if revision != MODERN:
        return load.handshake(client, tools)
    client.send = functools.partial(_send_modern, client, client.send)
    assert MODERN in client.request("server/discover", {})["supportedVersions"]
    names = load.tool_names(client)
    assert len(names) >= tools, names
    return names


def _send_modern(client, send, method, params):
    client.headers |= {"mcp-protocol-version": MODERN, "mcp-method": method}
    client.headers.pop("mcp-name", None)
    if name := params.get("name"):
        client.headers["mcp-name"] = name
    return send(method, params | {"_meta": envelope()})


@contextlib.contextmanager
def stdio(home, command, tools=2, revision=LEGACY):
    start = load.now()
    with started(home, command) as child:
        client = load.Stdio(child)
        yield Link(client, greet(client, tools, revision), child.pid, start)


@contextlib.contextmanager
def listening(home, command, url, tools, old_sse):
    """Start an HTTP gateway in the current network, and connect as soon as it lets us."""
    with contextlib.ExitStack() as stack:
        network, start = stack.enter_context(namespaces.current()), load.now()
        child = stack.enter_context(started(home, command, subprocess.DEVNULL))
        while True:
            try:
                client = Http(url, network, old_sse=old_sse)
                stack.callback(client.close)
                names = greet(client, tools, LEGACY)
                break
            except (ConnectionRefusedError, load.Unavailable):
                if child.poll() is not None or load.now() > start + load.TIMEOUT:
                    raise
                time.sleep(0.005)
        yield Link(client, names, child.pid, start)


def connect(home, *words, **options):
    return stdio(home, [home.program, "connect", *words], **options)


@contextlib.contextmanager
def direct(command, **options):
    with scratch() as home, stdio(home, command, **options) as link:
        yield link


@contextlib.contextmanager
def served(home, *words, **options):
    """Connect through `mcpd connect`. The daemon is the process that is measured."""
    with connect(home, *words, **options) as link:
        yield dataclasses.replace(link, pid=home.daemon().pid)


@contextlib.contextmanager
def mcpd(command, revision=LEGACY, **keys):
    with scratch(command, **keys) as home, served(home, revision=revision) as link:
        yield link


@contextlib.contextmanager
def searching(units, tools):
    """Connect to a profile in search mode, whose units have all been catalogued."""
    with scratch(*[echo_server(tools)] * units) as home:
        names = [f"s{number}" for number in range(units)]
        home.settings(profiles={"all": {"units": names, "mode": "search"}})
        with connect(home, tools=units * tools), served(home, "--profile", "all") as link:
            assert len(link.names) == 3, "not in search mode"
            yield link


def serve_http(home):
    """Start the daemon with HTTP on a free port. Returns its URL, and a token."""
    home.settings(http={"listen": "127.0.0.1:0"})
    home.run("tools")
    token = json.loads(home.run("token", "create", "bench", "--json"))["token"]
    return home.status()["daemon"]["http"], token


@contextlib.contextmanager
def remote(command):
    """Connect to one remote unit, whose server is another mcpd."""
    with scratch(command) as far, scratch() as home:
        url, token = serve_http(far)
        home.unit(
            "far",
            url=url,
            headers={"Authorization": "Bearer ${secret:TOKEN}"},
            secrets={"TOKEN": {"command": ["echo", token]}},
        )
        home.run("check")
        with served(home) as link:
            yield link


@contextlib.contextmanager
def mcpd_http(command, revision=LEGACY):
    """Connect to one unit, through Streamable HTTP with a token."""
    with scratch(command) as home, namespaces.current() as network:
        (url, token), start = serve_http(home), load.now()
        with contextlib.closing(Http(url, network, [f"authorization: Bearer {token}"])) as client:
            yield Link(client, greet(client, 2, revision), home.daemon().pid, start)
