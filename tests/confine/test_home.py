"""The private home lies at the real home's path, and never passes for the real one."""

import pytest

from tests.support import eventually
from tests.support.attempts import attempt


def save(path):
    """Code that saves a file as programs do, making its folders first."""
    return (
        f"path = os.path.expanduser('{path}')\n"
        "os.makedirs(os.path.dirname(path), exist_ok=True)\n"
        "open(path, 'w').write('x')"
    )


def test_a_grant_is_where_the_tilde_leads(home):
    home.file("user/.config/app/settings", "mine")
    home.puppet(files={"read": ["~/.config/app"]})
    client = home.client()
    assert attempt(client, "os.environ['HOME']") == str(home.user)
    assert attempt(client, "open(os.path.expanduser('~/.config/app/settings')).read()") == "mine"
    assert attempt(client, save("~/.config/other/settings")) == 1
    assert not (home.user / ".config/other").exists()


@pytest.mark.parametrize("name", ["Documents/report", ".notes/new", ".config/app/data", ".history"])
def test_what_the_user_has_is_refused_and_not_made_anew(home, name):
    for existing in "Documents/old", ".notes/old", ".config/app/data", ".history":
        home.file(f"user/{existing}")
    home.puppet()
    assert attempt(home.client(), save(f"~/{name}")) == "EROFS"
    eventually(lambda: "may not" in home.log("p"))


def test_a_cache_is_the_servers_own(home):
    home.file("user/.cache/app/data", "the user's")
    home.puppet()
    assert attempt(home.client(), save("~/.cache/app/data")) == 1
    assert (home.user / ".cache/app/data").read_text() == "the user's"


def test_data_that_a_server_had_stays_where_it_finds_it(home):
    home.file("user/.notes/list", "the user's")
    home.file("mcpd/state/homes/p/unit/.notes/list", "the server's")
    home.puppet()
    client = home.client()
    for folder in home.user, "/mcpd/home":
        assert attempt(client, f"open('{folder}/.notes/list').read()") == "the server's"
    assert attempt(client, save("~/.notes/new")) == 1


def test_a_grant_that_was_taken_away_leaves_no_empty_folder(home):
    home.folder("user/project")
    home.puppet(files={"write": ["~/project"]})
    assert attempt(home.client(), save("~/project/first")) == 1
    home.puppet()
    client = home.client()
    assert attempt(client, f"os.listdir('{home.user}/project')") == "ENOENT"
    assert attempt(client, save("~/project/second")) == "EROFS"


def test_a_link_that_a_server_left_in_its_home_is_not_followed_at_the_next_start(home):
    home.file("user/.config/app/settings", "mine")
    (home.folder("mcpd/state/homes/p/unit") / ".config").symlink_to(home.folder("elsewhere"))
    home.puppet(files={"read": ["~/.config/app"]})
    assert attempt(home.client(), f"open('{home.user}/.config/app/settings').read()") == "mine"
    assert list((home.root / "elsewhere").iterdir()) == []


def test_a_grant_works_behind_a_linked_config_folder(home):
    home.file("user/dotfiles/config/app/settings", "mine")
    (home.user / ".config").symlink_to("dotfiles/config")
    home.puppet(files={"read": ["~/.config/app"]})
    client = home.client()
    assert attempt(client, f"open('{home.user}/.config/app/settings').read()") == "mine"
    assert attempt(client, save("~/.config/other/settings")) == 1
