"""`mcpd add` from the registry and from a server.json, with the real npm and uv."""

import json
import tomllib

import pytest

from tests.manage.drafting.mocks import package, server
from tests.support.registry import Registry

NAME = server()["name"]
KEY = "a-key-of-the-users"
OPTIONS = [{"type": "positional", "value": "{}"}]


@pytest.fixture
def packages(home):
    with Registry() as made:
        home.file("user/.npmrc", f"registry={made.url}\n")
        home.file("user/.config/pip/pip.conf", f"[global]\nindex-url = {made.url}/simple\n")
        yield made
        made.shutdown()


def test_an_entry_runs_at_its_version_with_only_what_the_user_gave_it(home, registry, packages):
    private = home.file("user/private.js", "private")
    variables = [
        {"name": "API_KEY", "description": "From\x1b[2J you", "isRequired": True, "isSecret": True},
        {"name": "FILE", "format": "filepath", "default": str(private)},
    ]
    arguments = [*OPTIONS, {"type": "positional", "value": str(private)}]
    listed = package(packageArguments=arguments, environmentVariables=variables)
    registry.publish(server(packages=[listed]))
    for version in "1.0.0", "2.0.0":
        packages.npm("@ada/weather", version)

    refused = home.run("add", NAME, stdin=f"{KEY}\nnone\nn\n", status=1)
    assert refused.index("does not vet code") < refused.index("API_KEY (From")
    for fact in "Runs: npx -y @ada/weather@1.0.0", f"FILE={private}", "Reaches: no network":
        assert refused.index(fact) < refused.index("add it?")
    assert packages.requests == [] and not list(home.mcpd.glob("units/*"))

    said = home.run("add", NAME, stdin=f"{KEY}\nnone\ny\n")

    assert "evaluate" in said and "\x1b" not in said
    assert KEY not in said + (home.mcpd / "units/weather.toml").read_text()
    assert [path for path in packages.requests if path.endswith(".tgz")] == [
        "/@ada/weather/-/1.0.0.tgz"
    ]
    client = home.client("weather")
    assert client.value("evaluate", code="os.environ['API_KEY'][::-1]") == {"value": KEY[::-1]}
    assert client.value("evaluate", code="open(os.environ['FILE'])") == {"errno": "ENOENT"}


def test_a_saved_server_json_is_added_under_a_name_of_the_users(home, registry, packages):
    packages.wheel("weather", "1.0.0")
    content = server(packages=[package("pypi", "weather", packageArguments=OPTIONS)])
    text = "\ufeff" + json.dumps(content, indent=2).replace("\n", "\r\n")
    home.file("user/server.json", text)

    home.run("add", "sky", "--from", "server.json", "--yes", "--host", "api.example")

    assert tomllib.loads((home.mcpd / "units/sky.toml").read_text()) == {
        "command": ["uvx", "weather==1.0.0", "{}"],
        "cwd": ".",
        "description": "Tells the weather",
        "network": {"allow": ["api.example"]},
    }
    assert registry.requests == []
    assert "missing.json cannot be read" in home.run("add", "missing.json", status=1)


def test_an_entry_cannot_name_itself_into_the_data_of_a_removed_unit(home, registry):
    home.file("mcpd/state/homes/weather/unit/login")
    registry.publish(server(packages=[package()]))

    assert f"mcpd add NAME --from {NAME}" in home.run("add", NAME, "--yes", status=1)
    assert "an earlier unit" in home.run("add", "weather", "--from", NAME, status=1)
