"""A drafted unit has what its command shows, and no more."""

import shlex
import tomllib

import pytest

from mcpd.config.load import load_unit
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.inferring import infer, initial_draft
from mcpd.manage.drafting.launch import Launch, normalise
from mcpd.manage.drafting.presets import all_presets
from mcpd.manage.interaction import Questions
from tests.manage.drafting.mocks import origin_at

TOKEN = "ghp_0123456789abcdefghijklmnopqrstuvwxyz"


@pytest.fixture
def drafted(tmp_path):
    (tmp_path / "project").mkdir()

    def draft(line, questions=None, **env):
        origin = origin_at(tmp_path, tmp_path / "project")
        launch = normalise(Launch(tuple(shlex.split(line)), env), origin)
        infer(made := initial_draft(launch), launch, origin, questions or Questions(), {})
        (tmp_path / "unit.toml").write_text(made.text)
        load_unit(tmp_path / "unit.toml")
        return tomllib.loads(made.text), made.secrets

    return draft


def test_named_paths_are_granted_for_reading_and_nothing_else_is(drafted, tmp_path):
    (script := tmp_path / "project/server.py").touch()
    (notes := tmp_path / "notes").mkdir()
    unit, _ = drafted("env A=/api python3 server.py --root=~/notes", HOME=str(tmp_path), PATH="")

    assert unit == {
        "command": ["python3", str(script), f"--root={notes}"],
        "files": {"read": [str(script), str(notes)]},
        "env": {"A": "/api"},
        "cwd": ".",
    }


def test_a_database_gets_its_folder_only_by_consent_and_never_the_home(drafted, tmp_path):
    class Agreeing(Questions):
        def confirm(self, question):
            return True

    for database in (inner := tmp_path / "project/app.db"), (outer := tmp_path / "app.db"):
        database.touch()

    assert drafted(f"uvx tool {inner}")[0]["files"] == {"read": [str(inner)]}
    assert drafted(f"uvx tool {inner}", Agreeing())[0]["files"] == {"write": [str(inner.parent)]}
    assert drafted(f"uvx tool {outer}", Agreeing())[0]["files"] == {"write": [str(outer)]}


def test_tokens_leave_arguments_and_variables(drafted):
    unit, secrets = drafted(
        "uvx tool --apiKey short --header='Authorization: Bearer b' --max-tokens 9",
        ODDLY_NAMED=TOKEN,
        DB_PASSWORD="1234",
        USE_API_KEY="true",
    )

    assert unit["command"][2:] == [
        *("--apiKey", "${secret:API_KEY}", "--header=${secret:HEADER}", "--max-tokens", "9")
    ]
    assert unit["env"] == {"USE_API_KEY": "true"}
    assert secrets == {
        "API_KEY": "short",
        "HEADER": "Authorization: Bearer b",
        "ODDLY_NAMED": TOKEN,
        "DB_PASSWORD": "1234",
    }


def test_a_connection_url_becomes_a_secret_and_an_exact_host(drafted):
    url = "postgresql://me:pw@db.example.org/shop"
    unit, secrets = drafted(f"npx -y @modelcontextprotocol/server-postgres {url}")

    assert unit["command"][-1] == "${secret:DATABASE_URL}" and secrets == {"DATABASE_URL": url}
    assert unit["network"] == {"allow": ["db.example.org:5432"]}


def test_a_known_package_gets_its_presets_grants_and_a_look_alike_does_not(drafted):
    variables = {"GITHUB_PERSONAL_ACCESS_TOKEN": TOKEN}
    known, _ = drafted("npx @modelcontextprotocol/server-github@2025.4.8", **variables)
    alike, _ = drafted("npx github-mcp-server", **variables)

    assert known["secrets"] == {"GITHUB_PERSONAL_ACCESS_TOKEN": {"hosts": ["api.github.com:443"]}}
    assert "network" not in alike and alike["secrets"] == {"GITHUB_PERSONAL_ACCESS_TOKEN": {}}


def test_a_registry_variable_becomes_part_of_the_command(drafted):
    unit, _ = drafted("npm exec server", npm_config_registry="https://npm.example.org")
    assert unit["command"] == ["npm", "exec", "--registry=https://npm.example.org", "server"]
    assert "env" not in unit


def test_uv_run_becomes_the_projects_own_python(drafted, tmp_path):
    project = tmp_path / "weather"
    (project / ".venv").mkdir(parents=True)
    (project / "main.py").touch()
    with pytest.raises(DraftError, match="uv sync"):
        drafted(f"uv --directory {project} run main.py")

    (project / ".venv/pyvenv.cfg").touch()
    unit, _ = drafted(f"uv --directory {project} run main.py")
    assert unit["command"] == [f"{project}/.venv/bin/python", f"{project}/main.py"]
    assert unit["cwd"] == str(project)


@pytest.mark.parametrize("name", all_presets())
def test_a_preset_is_valid_and_says_how_it_is_shared(name, tmp_path):
    (file := tmp_path / f"{name}.toml").write_text(all_presets()[name].document().as_string())
    unit, _ = load_unit(file)
    assert unit.share != "auto" and unit.description


@pytest.mark.parametrize(
    "folders, granted",
    [("", ["${workspace}"]), ("docs", ["${workspace}/docs"]), ("/no/such/drive", []), ("/usr", [])],
)
def test_the_filesystem_server_gets_the_project_only_if_it_names_no_folder(
    drafted, folders, granted
):
    unit, _ = drafted(f"npx @modelcontextprotocol/server-filesystem {folders}")

    assert unit.get("files", {}).get("write", []) == granted
    assert unit["command"][2:] == (granted or [folders])


@pytest.mark.parametrize(
    "arguments",
    [
        "--header 'Authorization: Basic c2VjcmV0'",
        "-token c2VjcmV0",
        "--auth me:c2VjcmV0",
        "https://example.org/s/c2VjcmV0c2VjcmV0c2VjcmV0/events",
    ],
)
def test_less_usual_places_for_a_token_are_noticed(drafted, arguments):
    unit, secrets = drafted(f"uvx tool {arguments}")
    assert "c2VjcmV0" in str(secrets) and "c2VjcmV0" not in str(unit)
