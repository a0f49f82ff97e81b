"""Protected names and key files under a grant, whenever they come to exist."""

import json
import subprocess

import pytest

from tests.support import eventually
from tests.support.attempts import attempt
from tests.support.home import Home

PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nZHVtbXk=\n"
CERTIFICATE = "-----BEGIN CERTIFICATE-----\nZHVtbXk=\n"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    made = Home(tmp_path_factory.mktemp("names"))
    made.folder("user/project/deep/er")
    made.folder("user/.config")
    made.puppet(files={"write": ["~/project"], "read": ["~/.config"]}, cwd="~/project")
    yield made
    made.close()


@pytest.fixture(scope="module")
def client(home):
    """Its server is running before any test makes a file."""
    made = home.client()
    attempt(made, "1")
    return made


@pytest.mark.parametrize("folder", [".", "deep/er"])
@pytest.mark.parametrize(
    "name", [".mcp.json", ".claude", ".git", ".mcpd", ".vscode", ".envrc", ".MCP.json", "HEAD"]
)
def test_a_protected_name_cannot_be_created(home, client, folder, name):
    path = f"{folder}/{name}"
    attempt(client, "open('draft', 'w').close()")
    for code in (
        f"open('{path}', 'w')",
        f"os.mkdir('{path}')",
        f"os.symlink('draft', '{path}')",
        f"os.link('draft', '{path}')",
        f"os.rename('draft', '{path}')",
    ):
        assert attempt(client, code) in ("EROFS", "EACCES")
    assert not (home.user / "project" / path).is_symlink()
    assert not (home.user / "project" / path).exists()


def test_a_protected_file_stays_so_after_an_editor_replaces_it(home, client):
    for text in "first", "second":
        home.file("user/project/saved/draft", text).rename(home.user / "project/saved/.envrc")
        assert attempt(client, "open('saved/.envrc', 'a')") == "EROFS"
        assert attempt(client, "open('saved/.envrc').read()") == text


def test_hooks_are_protected_wherever_git_keeps_them(home, client):
    hook = home.file("user/project/repository/tools/hooks/pre-commit")
    assert attempt(client, f"open('{hook}', 'w').write('x')") == 1
    for words in ["init", "--quiet"], ["config", "core.hooksPath", "tools/hooks"]:
        subprocess.run(["git", *words], cwd=home.user / "project/repository", check=True)
    assert attempt(client, f"open('{hook}', 'w')") == "EROFS"
    assert attempt(client, "os.rename('repository/tools', 'repository/old')") == "EROFS"
    assert attempt(client, "open('repository/tools/build', 'w').write('x')") == 1


@pytest.mark.parametrize(
    ("name", "content", "is_readable"),
    [
        (".env", "", False),
        ("deep/.env.production", "", False),
        ("deep/local.env", "", False),
        (".npmrc", "", False),
        (".cursor/mcp.json", "", False),
        ("deep/id_ed25519", "", False),
        ("deep/deploy_key", PRIVATE_KEY, False),
        ("deep/bundle.pem", CERTIFICATE + PRIVATE_KEY, False),
        ("deep/authority.pem", CERTIFICATE, True),
        ("deep/id_ed25519.pub", "", True),
        (".env.example", "", True),
        (".env.local.sample", "", True),
        ("venvs/.env/pyvenv.cfg", "", True),
        ("node_modules/package/.env", "", True),
    ],
)
def test_a_key_file_is_unreadable_though_it_appears_later(home, client, name, content, is_readable):
    home.file(f"user/project/{name}", content)
    assert attempt(client, f"open('{name}').read()") == (content if is_readable else "EACCES")


def test_a_key_store_stays_hidden_after_a_login_writes_it(home, client):
    for _ in range(2):
        token = home.file("user/.config/gh/draft", "token").rename(home.user / ".config/gh/hosts")
        assert attempt(client, f"open('{token}')") == "ENOENT"


def test_gits_config_is_read_without_its_logins(home, client):
    repository = home.folder("user/project/cloned")
    for words in ["init", "--quiet"], ["remote", "add", "origin", "https://me:word@example.org/r"]:
        subprocess.run(["git", *words], cwd=repository, check=True)
    command = "git -C cloned remote get-url origin"
    assert attempt(client, f"os.popen('{command}').read()") == "https://example.org/r\n"


def test_a_named_key_file_can_be_read(home):
    file = home.file("user/project/named/.env", "TOKEN=1")
    home.puppet("named", files={"read": ["~/project", file]})
    assert attempt(home.client(), f"open('{file}').read()", "named") == "TOKEN=1"


def test_a_refusal_is_known_with_its_path_and_operation(home, client):
    path = f"{home.user}/project/deep/.idea"
    attempt(client, f"os.mkdir('{path}')")
    eventually(lambda: f"may not create {path}" in home.log("p"))
    assert f"may not create {path}" in json.dumps(home.status("p"))
    assert f"create {path}: protected" in home.run("audit", "p", "--topic", "file", "--json")
