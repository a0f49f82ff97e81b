"""With `cwd = "."`, a server starts in its client's project, whether or not that is granted."""

import pytest

from tests.support.attempts import attempt

WHERE = "[os.getcwd(), os.environ['PWD']]"


@pytest.mark.parametrize("parent", ["user", "user/src", "elsewhere"])
def test_each_client_gets_a_server_in_its_own_project(home, parent):
    home.puppet(cwd=".")
    for name in "shop", "blog":
        project = home.file(f"{parent}/{name}/notes").parent
        client = home.client(cwd=project)
        assert attempt(client, WHERE) == [str(project)] * 2
        assert attempt(client, "open('notes').read()") == "ENOENT"


def test_a_granted_project_is_seen(home):
    project = home.file("user/shop/notes", "mine").parent
    home.puppet(cwd=".", files={"read": [project]})
    assert attempt(home.client(cwd=project), "open('notes').read()") == "mine"


def test_a_client_without_a_project_gets_the_same_private_home(home):
    home.puppet(cwd=".")
    assert attempt(
        home.client(cwd=home.folder("user/shop")), "open('/mcpd/home/a', 'w').write('x')"
    )
    client = home.client()
    assert attempt(client, WHERE) == ["/mcpd/home"] * 2
    assert attempt(client, "open('a').read()") == "x"


def test_a_server_that_was_started_in_one_project_does_not_serve_another(home):
    home.puppet(cwd=".")
    home.run("start", "p", cwd=home.folder("user/shop"))
    blog = home.folder("user/blog")
    assert attempt(home.client(cwd=blog), "os.getcwd()") == str(blog)


def test_a_shared_server_starts_in_no_project(home):
    home.puppet(cwd=".", share="all")
    assert attempt(home.client(cwd=home.folder("user/shop")), "os.getcwd()") == "/mcpd/home"
