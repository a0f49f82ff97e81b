"""These targets parse the files that users and other programs write."""

import contextlib
import json
from pathlib import Path

from mcpd.base.paths import Paths
from mcpd.config import load, urls
from mcpd.config import references as templates
from mcpd.config.document import ConfigError
from mcpd.config.editing.config_file import ConfigFile, ConfigFileError
from mcpd.connect import shim
from mcpd.manage.clients import entries, formats, scopes
from mcpd.manage.clients.expansion import UserContext
from mcpd.manage.drafting import heuristics, launch, serverjson
from mcpd.manage.drafting.errors import DraftError
from mcpd.packages import launchers
from tests.jobs.fuzz.support import scratch, target, text_of, written
from tests.manage.drafting.mocks import origin_at

UNIT = """command = ["a", "${secret:B}", "${workspace}"]
share = "all"
env = {C = 1, D = "~/$${e}"}
files.read = ["~/f"]
[network]
allow = ["*.g.org:1-2", "[::1]:3"]
[secrets.B]
hosts = ["h.org"]
command = ["i"]
lifetime = "1h"
[limits]
memory = "1.5G"
cpu = 2.0
[tools]
rate = "60/m"
"""
SETTINGS = """path = ["~/a"]
[http]
listen = "[::1]:1"
[network]
proxy = "http://b:c@d:2"
ca_file = "~/e"
[profiles.f]
units = ["g"]
"""


@target(UNIT, "[[command]]\na.b = 1979-05-27T07:32:00Z\n[limits.a]\n[env]\n[limits.b]")
def unit(data):
    with contextlib.suppress(ConfigError):
        loaded, _ = load.load_unit(written("a.toml", data))
        loaded.reach()
        for _, template in loaded.templates():
            templates.expand(template, Path("/user"), Path("/project"))


@target(SETTINGS)
def settings(data):
    written("mcpd.toml", data)
    with contextlib.suppress(ConfigError):
        load.load_settings(Paths.find(str(scratch())))


@target("a${workspace}$${b}${secret:C}$")
def references(data):
    text = "-" + text_of(data)
    assert not templates.references(templates.literal(text))
    assert templates.expand(templates.literal(text), Path("/user"), None) == text


def _edit(name, data):
    """An edit is either refused or leaves a file that says what was meant."""
    for path, value in (["s", "a"], None), (["s", "a"], {"k": "v"}), (["s", "new"], {"k": ["v"]}):
        with contextlib.suppress(ConfigFileError):
            file = ConfigFile(written(name, data))
            file.assign(path, value)
            try:
                assert ConfigFile(written(name, file.content)).table(["s"]).get(path[1]) == value
            except ConfigFileError as error:
                raise AssertionError(error) from None


@target('{\n  // a\n  "s": {"a": {/* b */"c": [1,]},\r\n"d": null,},\n}', '{"s": {}}', "")
def jsonc(data):
    _edit("a.json", data)


@target(
    '# a\n[s.a] # b\nc = "#"\n\n[d]\n[s.e]\nf = """g"""\n', "s = {a = {b = 1}}\n[[c]]", "s.a.b=1"
)
def tomlc(data):
    _edit("a.toml", data)


ENTRY = {"command": "npx -y a", "args": ["${A:-b}", "${input:c}", "{env:A}", "$A"], "cwd": "."}
ENTRY |= {"env": {"D": 1}, "env_vars": ["A", {"name": "A"}], "includeTools": ["e"], "enabled": 1}


@target(
    json.dumps({"mcpServers": {"a": ENTRY}, "projects": {"/b": {"mcpServers": {"c": {"url": 1}}}}}),
    json.dumps({"context_servers": {"a": {"command": {"path": "mcpd", "args": ["connect"]}}}}),
    json.dumps({"mcp": {"servers": {"a": {"command": ["b"], "environment": {}}}}}),
)
def client_entries(data):
    if b"file" in data.lower():  # It would name one for mcpd to read.
        return
    context = UserContext(scratch(), {"A": "a"}, lambda _: "asked")
    for scope, _, entry in entries.unmanaged(scopes.named([written("a.json", data)], scratch())):
        for client in {each.references: each for each in formats.CLIENTS}.values():
            with contextlib.suppress(DraftError):
                if isinstance(entry, dict):
                    entries.own_settings(entry), entries.tool_filter(entry)
                    entries.launch_of(entry, scope._replace(client=client), context)


COMMANDS = [
    "npx -y --registry=http://a -p @b/c@latest d -- e",
    "uvx --from a[b]@1 --with c>1,<2,d -p 3 e",
    "env UV_INDEX=a sh -c uvx",
    "uv run --directory ./a -m b",
    "connect a --home b",
]


@target(*(command.replace(" ", "\0") for command in COMMANDS))
def command_lines(data):
    words = tuple(text_of(data).split("\0"))
    shim.parse_arguments(list(words))
    with contextlib.suppress(launchers.UnsupportedCommandError):
        if invocation := launchers.parse(words):
            assert invocation.package.name
            assert words[len(words) - len(invocation.arguments) :] == invocation.arguments
    with contextlib.suppress(DraftError):
        given = launch.Launch(tuple(map(templates.literal, words)), {})
        assert launch.normalise(given, origin_at(scratch(), scratch())).fingerprint


@target(
    "A_URL=postgres://a:b@[::1]:2/c", "DB_HOST=a.org\nDB_PORT=1", "--api-key=ghp_a1B2c3D4e5F6g7"
)
def environment_clues(data):
    env = dict(line.partition("=")[::2] for line in text_of(data).split("\n"))
    list(heuristics.paired_hosts(env))
    for name, value in env.items():
        (
            heuristics.is_secret(name, value),
            heuristics.is_connection(value),
            heuristics.host_in(value),
        )
        heuristics.variable_name(name)


PACKAGE = {"registryType": "npm", "identifier": "a", "transport": {"type": "stdio"}}
PACKAGE |= {"packageArguments": [{"type": "named", "name": "-b", "variables": {"c": {}}}]}


@target(json.dumps({"server": {"name": "a.b/c", "version": "1", "packages": [PACKAGE]}}))
def server_json(data):
    with contextlib.suppress(DraftError):
        serverjson.decode(data, "the input")


@target("https://bücher.example:1/a?b#c", "http://[::1]:2", "http://127.0.0.2./@a")
def remote_urls(data):
    with contextlib.suppress(ValueError):
        found = urls.target_of(url := text_of(data))
        assert url.lower().startswith("https:") or urls.is_loopback(found.host)
