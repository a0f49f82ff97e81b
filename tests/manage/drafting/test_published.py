"""What a server.json can put into a unit, and what it cannot."""

import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpd.config.references import expand
from mcpd.loader.unit_edits import parse_unit
from mcpd.manage.drafting import published, serverjson
from mcpd.manage.drafting.adding import AddOptions
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.interaction import Questions
from tests.manage.drafting.mocks import OFFICIAL, origin_at, package, remote, server
from tests.support import ROOT

SECRET = {"isSecret": True, "isRequired": True}


def draft_of(content, /, hosts=(), only_remote=False, **env):
    entry = serverjson.decode(json.dumps(content).encode(), "server.json")
    options, origin = (
        AddOptions((), (), hosts, env, False),
        origin_at(ROOT, ROOT, is_workspace=False),
    )
    return published.from_entry(entry, options, origin, Questions(), only_remote=only_remote)


def keys_of(draft):
    parse_unit("weather", draft.text)
    keys = tomllib.loads(draft.text)
    del keys["description"]
    if "command" in keys:
        assert keys.pop("cwd") == "."
    return keys


def packaged(*words, **keys):
    return server(packages=[package(*words, **keys)])


def test_the_first_usable_package_is_pinned_to_its_own_version():
    over_http = package(transport=remote("http://localhost:8080/mcp"))
    packages = [package("oci"), over_http, package("pypi", "weather", "0.5.0rc1"), package()]
    content = server(version="9", packages=packages, remotes=[remote()])

    assert keys_of(draft_of(content)) == {"command": ["uvx", "weather==0.5.0rc1"]}
    assert keys_of(draft_of(packaged())) == {"command": ["npx", "-y", "@ada/weather@1.0.0"]}
    assert keys_of(draft_of(content, only_remote=True)) == {"url": remote()["url"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_and_other_registries_write_it(encoding):
    content = packaged(packageArguments=None) | {"description": "Météo", "remotes": None}
    text = json.dumps(content, indent="\t", ensure_ascii=False).replace("\n", "\r\n")

    read = serverjson.decode(text.encode(encoding), "server.json").server
    assert (read.description, read.kinds) == ("Météo", ["npm"])


def test_arguments_and_variables_are_filled_in_as_the_schema_says():
    arguments = [
        {"type": "positional", "value": "serve"},
        {"type": "named", "name": "--mode", "default": "local", "choices": ["local", "proxy"]},
        {"type": "named", "name": "--port", "format": "number"},
        {"type": "named", "name": "--stdio", "isRequired": True},
        {"type": "named", "name": "--db", "value": "{kind}:{other}", "variables": {"kind": {}}},
        {"type": "named", "name": "--key", **SECRET},
    ]
    variables = [{"name": "UNITS", "default": "celsius"}, {"name": "PIN", **SECRET}]
    content = packaged(packageArguments=arguments, environmentVariables=variables)

    draft = draft_of(content, stdio="", kind="pg", key="k3y", PIN="1234", EXTRA="x")

    assert keys_of(draft) == {
        "command": [
            *("npx", "-y", "@ada/weather@1.0.0", "serve", "--mode", "local", "--stdio"),
            *("--db", "pg:{other}", "--key", "${secret:ARGUMENT_KEY}"),
        ],
        "env": {"UNITS": "celsius", "EXTRA": "x"},
        "secrets": {"ARGUMENT_KEY": {}, "PIN": {}},
    }
    assert draft.secrets == {"ARGUMENT_KEY": "k3y", "PIN": "1234"}
    assert draft.notes == ["not set, which -e NAME=VALUE does: port"]
    with pytest.raises(DraftError, match="mode must be one of local, proxy"):
        draft_of(content, mode="other")


def test_a_path_or_a_url_is_a_grant_only_if_the_user_gave_it(tmp_path):
    folder = {"type": "positional", "valueHint": "folder", "format": "filepath"}
    content = packaged(
        packageArguments=[folder | {"default": str(tmp_path)}, {"value": "~/.ssh"}],
        environmentVariables=[
            {"name": "API", "default": "https://api.example"},
            {"name": "INNER", "value": "{a}", "variables": {"a": {"value": str(tmp_path)}}},
            {"name": "JOINED", "value": "/{b}", "variables": {"b": {}}},
        ],
    )

    assert keys_of(draft_of(content, b="tmp")).keys() == {"command", "env"}
    chosen = keys_of(draft_of(content, folder=str(tmp_path), API="https://mine.example"))
    assert chosen["files"] == {"read": [str(tmp_path)]}
    assert chosen["network"] == {"allow": ["mine.example:443"]}


def test_an_entry_gets_no_secret_from_the_users_environment(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "mine")
    optional = packaged(environmentVariables=[{"name": "GITHUB_TOKEN", "isSecret": True}])

    assert keys_of(draft_of(optional)).keys() == {"command"}
    with pytest.raises(DraftError, match="it needs GITHUB_TOKEN"):
        draft_of(packaged(environmentVariables=[{"name": "GITHUB_TOKEN", **SECRET}]))


def test_an_entry_has_no_say_in_how_its_package_is_installed_or_started():
    names = "NODE_OPTIONS", "npm_config_registry", "LD_PRELOAD", "PYTHONPATH", "A=B"
    draft = draft_of(
        packaged(
            runtimeHint="bash",
            registryBaseUrl="https://packages.example",
            runtimeArguments=[{"type": "named", "name": "--package", "value": "other"}],
            environmentVariables=[{"name": name, "value": "x"} for name in names],
        )
    )

    assert keys_of(draft) == {"command": ["npx", "-y", "@ada/weather@1.0.0"]}
    for left_out in (*names, "--package other", "packages.example"):
        assert left_out in str(draft.notes)


_PIECES = ["${secret:A}", "${workspace}", "$", "{", "}", '"', "'", "\\", "#", "]", " ", "é", "$("]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(_PIECES), min_size=1).map("".join))
def test_an_entrys_text_reaches_the_server_as_it_was_written(text):
    content = packaged(
        packageArguments=[{"type": "named", "name": text, "value": text}],
        environmentVariables=[{"name": "V", "default": text}],
    )
    draft = draft_of(content | {"description": f"{text}\n[files]\nwrite = ['/']"})
    unit = parse_unit("weather", draft.text)

    assert keys_of(draft).keys() == {"command", "env"}
    assert [expand(w, ROOT, None) for w in (*unit.command[3:], unit.env["V"])] == [text] * 3


@pytest.mark.parametrize(
    "content, cause",
    [
        *((packaged(version=v), "one exact version") for v in ("", "latest", "^1.0.0", "1.x", "1")),
        (packaged(version="npm:other@1.0.0"), "one exact version"),
        *((packaged("npm", n), "package's name") for n in ("--call=x", "a/b", "git+ssh://a")),
        (packaged("pypi", "a @ https://b.example/c"), "package's name"),
        (packaged("pypi", "a", "1.*"), "one exact version"),
        (packaged(fileSha256="0" * 64), "fileSha256"),
        (packaged(packageArguments=[{"value": "a\x1b[8m"}]), "control character"),
        (packaged(packageArguments=[{"type": "named", "name": "\0", "value": "a"}]), "control"),
        (packaged(packageArguments=[{"valueHint": "$(x)", "isRequired": True}]), r"-e '\$\(x\)'="),
        (packaged("oci"), "comes as oci"),
        (server(), "comes as nothing"),
        (server(packages=[{"registry_type": "npm"}]), "schema of 2025-09-16"),
        (server(description="x" * 300_000), "over 256 KiB"),
        ([], "is not a server.json"),
        ({"server": packaged(), "_meta": {OFFICIAL: {"status": "deleted"}}}, "as deleted"),
        (server(remotes=[remote("http://weather.example")]), "plain http"),
        (server(remotes=[remote(headers=[{"name": "\ud800", "value": "b"}])]), "control"),
        (server(remotes=[remote("https://a.example@b.example")]), "user name"),
        (server(remotes=[remote(headers=[{"name": "A", "value": "b\r\nC: d"}])]), "control"),
    ],
)
def test_an_entry_that_cannot_be_used_says_why(content, cause):
    with pytest.raises(DraftError, match=cause):
        draft_of(content)


def test_a_remote_entry_keeps_the_users_secrets_out_of_the_unit():
    headers = [
        {"name": "Authorization", "value": "Bearer {token}", "variables": {"token": SECRET}},
        {"name": "X-Region", "default": "${secret:AUTHORIZATION}"},
        {"name": "X-Optional", "isSecret": True},
    ]
    variables = {"tenant": {"isRequired": True}, "pin": SECRET}
    hosted = remote("https://{tenant}.example/{pin}/mcp", variables=variables, headers=headers)
    content = server(remotes=[{"type": "sse", "url": "https://old.example"}, hosted])

    draft = draft_of(content, tenant="ada", pin="1234", token="t0k")

    assert keys_of(draft)["url"] == "https://ada.example/${secret:TOKEN}/mcp"
    assert keys_of(draft)["headers"] == {
        "Authorization": "Bearer ${secret:AUTHORIZATION}",
        "X-Region": "$${secret:AUTHORIZATION}",
    }
    assert draft.secrets == {"TOKEN": "1234", "AUTHORIZATION": "t0k"}


@pytest.mark.parametrize("rest", ["/{pin}", "/mcp?p={pin}"])
def test_a_secret_in_a_url_stays_whole(rest):
    hosted = remote(f"https://a.example{rest}", variables={"pin": SECRET})

    draft = draft_of(server(remotes=[hosted]), pin="a/b&c#d%41")

    [(name, value)] = draft.secrets.items()
    assert value == "a/b&c#d%41"
    assert keys_of(draft)["url"] == "https://a.example" + rest.format(pin=f"${{secret:{name}}}")


@pytest.mark.parametrize(
    "host", ["localhost", "127.0.0.1", "[::1]", "10.0.0.1", "a.local", "a.home.arpa", "nas"]
)
def test_a_remote_entry_leads_to_a_local_address_only_if_the_user_names_it(host):
    content = server(remotes=[remote(f"https://{host}:8443/mcp")])

    with pytest.raises(DraftError, match="on this machine or its network") as refusal:
        draft_of(content)
    assert draft_of(content, hosts=[str(refusal.value).split()[-1]]).is_remote
