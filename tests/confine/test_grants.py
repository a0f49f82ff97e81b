"""What [files] shows to a real sandbox, and which grants are refused."""

import socket
import sys

import pytest

from tests.support import failure_of
from tests.support.attempts import attempt


def test_a_grant_of_the_home_folder_means_its_visible_entries(home):
    for name in ".bashrc", ".ssh/key", "papers/draft", "bin/tool":
        home.file(f"user/{name}")
    (home.user / "keys").symlink_to(".ssh")
    home.puppet(files={"write": ["~"]})
    client = home.client()

    assert attempt(client, f"sorted(os.listdir('{home.user}'))") == ["bin", "keys", "papers"]
    assert attempt(client, f"open('{home.user}/papers/draft', 'w').write('x')") == 1
    assert attempt(client, f"open('{home.user}/keys/key')") == "ENOENT"
    for name in "bin/tool", ".bashrc", "new":
        assert attempt(client, f"open('{home.user}/{name}', 'w')") == "EROFS"


def test_a_key_store_needs_a_grant_of_its_own(home):
    key = home.file("user/.config/gh/hosts.yml", "token")
    home.puppet(files={"read": ["~/.config"]})
    assert attempt(home.client(), f"open('{key}').read()") == "ENOENT"
    home.puppet(files={"read": ["~/.config/gh"]})
    assert attempt(home.client(), f"open('{key}').read()") == "token"


def test_no_grant_reaches_mcpds_own_files(home):
    home.puppet(files={"write": [home.root]})
    client = home.client()
    assert attempt(client, f"os.listdir('{home.mcpd}')") == "ENOENT"
    assert attempt(client, f"open('{home.mcpd}/mcpd.toml', 'w')") == "EROFS"
    assert attempt(client, f"os.rename('{home.mcpd}', '{home.root}/moved')") == "ENOENT"
    assert attempt(client, f"open('{home.script}', 'a')") == "EROFS"  # its own code


def test_naming_a_protected_path_makes_it_writable(home):
    config = home.file("user/project/.vscode/settings.json")
    home.puppet(files={"write": ["~/project", "~/project/.vscode"]})
    assert attempt(home.client(), f"open('{config}', 'w').write('x')") == 1


@pytest.mark.parametrize(
    ("folder", "outcome"),
    [
        (".config/systemd/user", "EROFS"),
        ("repo/.git/hooks", "EROFS"),
        ("repo/.claude/worktrees/fix", 1),
    ],
)
def test_a_workspace_inside_a_protected_folder_is_read_only(home, folder, outcome):
    home.file("user/repo/.claude/worktrees/fix/.git")
    home.puppet(files={"write": ["${workspace}"]}, cwd="${workspace}")
    client = home.client(cwd=home.folder(f"user/{folder}"))
    assert attempt(client, "open('new', 'w').write('x')") == outcome


def test_a_repository_that_a_git_file_names_is_protected(home):
    home.file("user/project/.git", "gitdir: .bare\n")
    hook = home.file("user/project/.bare/hooks/pre-commit")
    home.puppet(files={"write": ["~/project"]})
    assert attempt(home.client(), f"open('{hook}', 'w')") == "EROFS"


def test_no_placeholder_is_left_in_a_project(home):
    project = home.folder("user/project")
    home.puppet(files={"write": [project]})
    home.client().call("p__echo")
    assert list(project.iterdir()) == []


def test_a_socket_under_a_grant_can_be_allowed(home, monkeypatch):
    monkeypatch.chdir(folder := home.folder("user/db"))
    home.puppet(files={"read": [folder], "sockets": True}, cwd=folder)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("db.sock")
        server.listen()
        code = "import socket\nsocket.socket(socket.AF_UNIX).connect('db.sock')"
        assert attempt(home.client(), code) is None


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"read": ["/"]}, "the whole machine"),
        ({"read": ["/proc"]}, "every sandbox has its own"),
        ({"read": ["~/../mcpd/units"]}, "belongs to mcpd"),
        ({"write": [sys.prefix]}, "mcpd runs from there"),
        ({"read": ["~/absent"]}, "No such file"),
        ({"read": ["~/innocent"]}, "key store"),
        ({"write": ["~/project"], "read": ["~/project/docs"]}, "where others can put links"),
    ],
)
def test_a_grant_that_reaches_too_far_is_refused(home, files, cause):
    (home.user / "innocent").symlink_to(home.folder("user/.ssh"))
    (home.folder("user/project") / "docs").symlink_to(home.folder("user/diary"))
    home.puppet(files=files)
    assert cause in home.run("check", status=1)
    assert cause in failure_of(home.client().call("p__echo"))
