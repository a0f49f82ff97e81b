"""A grant means its path, whatever the user puts there."""

from tests.support.attempts import attempt


def test_a_grant_follows_a_folder_that_is_replaced(home):
    project = home.file("user/project/old").parent
    home.puppet(files={"write": [project]})
    client = home.client()
    process = client.value("p__pid")
    project.rename(home.user / "project.bak")
    assert attempt(client, f"open('{project}/lost', 'w')") == "ENOENT"
    home.folder("user/project/inner")

    assert attempt(client, f"open('{project}/new', 'w').write('x')") == 1
    assert attempt(client, f"os.chdir('{project}/inner')\nsorted(os.listdir('..'))") == [
        "inner",
        "new",
    ]
    assert [each.name for each in (home.user / "project.bak").iterdir()] == ["old"]
    assert client.value("p__pid") == process


def test_a_grant_does_not_follow_a_link_that_takes_its_place(home):
    project = home.folder("user/project")
    home.puppet(files={"write": [project]})
    client = home.client()
    attempt(client, "1")
    project.rmdir()
    project.symlink_to(home.file("user/diary/day").parent)
    assert attempt(client, f"open('{project}/day')") == "ESTALE"


def test_a_granted_file_is_fresh_after_an_editor_saves_it(home):
    file = home.file("user/notes/todo", "milk")
    home.puppet(files={"read": [file]})
    client = home.client()
    assert attempt(client, f"open('{file}').read()") == "milk"
    home.file("user/notes/draft", "milk, eggs").rename(file)
    assert attempt(client, f"[open('{file}').read(), os.path.getsize('{file}')]") == [
        "milk, eggs",
        10,
    ]


def test_a_database_in_the_home_folder_works_with_its_side_files(home):
    file = home.file("user/app.db")
    neighbour = home.file("user/app.db.backup")
    home.puppet(files={"write": [file]})
    client = home.client()
    code = (
        f"import sqlite3\nsys.db = sqlite3.connect('{file}')\n"
        "sys.db.executescript('pragma journal_mode=wal; create table t(a);')\n1"
    )
    assert attempt(client, code) == 1
    assert (home.user / "app.db-wal").stat().st_size > 0
    assert attempt(client, f"open('{neighbour}')") == "ENOENT"


def test_a_workspace_works_by_the_link_through_which_it_was_reached(home):
    home.file("data/project/README", "hello")
    (home.user / "work").symlink_to(home.root / "data")
    home.puppet(files={"write": ["${workspace}"]})
    client = home.client("--workspace", home.user / "work/project")
    assert attempt(client, f"open('{home.user}/work/project/README').read()") == "hello"
    assert attempt(client, f"open('{home.user}/work/project/new', 'w').write('x')") == 1
    assert (home.root / "data/project/new").exists()
