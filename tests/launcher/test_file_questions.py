"""A server that lacks a file waits while the user is asked, and goes on once it is granted."""

import json

import pytest

from tests.support import eventually, value_of
from tests.support.attempts import attempt
from tests.support.questions import ASKABLE, YES

NO = {"action": "accept", "content": {"allow": "no"}}
ALWAYS = {"action": "accept", "content": {"allow": "always"}}


def run(client, code, answer=YES):
    """Return the code's outcome, and the text of each question that it caused."""
    questions, result = client.converse("p__evaluate", answer, code=code)
    [outcome] = value_of(result).values()
    return outcome, [each["params"]["message"] for each in questions]


@pytest.fixture
def project(home):
    return home.file("user/src/shop/README", "hello").parent


@pytest.fixture
def client(home, project):
    home.puppet(cwd=".")
    return home.client(cwd=project, capabilities=ASKABLE)


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("os.listdir()", ["README"]),
        ("open('README').read()", "hello"),
        ("os.path.exists('README')", True),
    ],
)
def test_the_project_never_passes_for_an_empty_one(client, code, outcome):
    found, [question] = run(client, code)
    assert found == outcome and "src/shop" in question
    assert run(client, code) == (outcome, [])


def test_a_no_leaves_the_project_closed_and_is_remembered(client):
    assert run(client, "os.listdir()", NO)[0] == "EACCES"
    assert run(client, "open('README').read()") == ("ENOENT", [])


def test_a_marker_of_the_project_is_asked_for_during_a_call(client, project):
    (project / "package.json").touch()
    (project / ".env").touch()
    assert run(client, "os.path.exists('.env')") == (False, [])
    assert run(client, "os.path.exists('package.json')")[0] is True


def test_a_new_file_reaches_the_project_which_keeps_its_protections(home, client, project):
    (project / ".env").write_text("KEY=1")
    outcome, questions = run(client, "open('report', 'w').write('x')")
    assert (outcome, len(questions), (project / "report").read_text()) == (1, 1, "x")
    assert run(client, "open('.envrc', 'w')") == ("EROFS", [])
    assert run(client, "open('.env').read()") == ("EACCES", [])
    assert home.mcpd.joinpath("state/write-grants.json").exists()


def test_a_write_under_a_read_grant_is_asked_for(home, project):
    home.puppet(files={"read": [project]})
    client = home.client(capabilities=ASKABLE)
    outcome, [question] = run(client, f"open('{project}/README', 'a').write('!')")
    assert outcome == 1 and "src/shop" in question


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("Documents/taxes/2024/form", "Documents"),
        (".config/app/state/list", ".config/app"),
        ("src/blog/posts/first", "src/blog"),
        ("work/clone/docs/page", "work/clone"),
        ("notes.txt", "notes.txt"),
    ],
)
def test_the_natural_unit_is_offered_and_can_be_kept(home, client, name, unit):
    home.folder("user/work/clone/.git")
    file = home.file(f"user/{name}", "mine")
    assert run(client, f"open('{file}').read()", ALWAYS)[0] == "mine"
    assert f'read = ["~/{unit}"]' in (home.mcpd / "units/p.toml").read_text()


def test_one_question_covers_a_look_at_the_downloads_and_the_file_saved_there(home, client):
    folder = home.folder("user/Downloads")
    code = f"os.path.isdir('{folder}') and open('{folder}/page', 'w').write('x')"
    outcome, [question] = run(client, code)
    assert outcome == 1 and "read and change" in question


def test_a_folder_is_reached_through_the_users_own_link(home, client):
    (home.user / "notes").symlink_to(home.file("disk/notes/list", "mine").parent)
    outcome, [question] = run(client, f"open('{home.user}/notes/list').read()")
    assert outcome == "mine" and "disk/notes" in question


@pytest.mark.parametrize("name", [".profile", ".npmrc", ".cache/app/data", "src/package.json"])
def test_a_routine_miss_causes_no_question_and_no_hint(home, client, name):
    file = home.file(f"user/{name}")
    assert run(client, f"os.path.exists('{file}')") == (False, [])
    assert "may not" not in home.log("p")


def test_what_no_grant_may_reach_is_not_offered(home, client, project):
    (home.folder("user/clone/.git").parent / "data").symlink_to(home.file("user/diary/a").parent)
    for path in "/etc/shadow", home.mcpd / "units/p.toml":
        assert run(client, f"open('{path}').read()") == ("ENOENT", [])
    assert "diary" not in "".join(run(client, f"open('{home.user}/clone/data/a').read()", NO)[1])


def test_a_login_is_granted_only_in_a_terminal(home, client):
    file = home.file("user/.kube/config")
    assert run(client, f"open('{file}').read()") == ("ENOENT", [])
    assert "it holds keys or logins" in home.log("p")


def test_another_units_code_stays_read_only_under_a_new_grant(home, client, project):
    script = home.file("user/src/shop/tools/server.py")
    home.unit("other", command=["python3", script])
    home.run("reload")
    assert run(client, "open('report', 'w').write('x')")[0] == 1
    assert run(client, f"open('{script}', 'w')") == ("EROFS", [])


def test_a_server_that_cannot_be_widened_gets_the_grant_at_its_next_start(client):
    attempt(client, "import socket\nos.kept = socket.socketpair(type=socket.SOCK_DGRAM)\n1")
    questions, result = client.converse("p__evaluate", YES, code="os.listdir()")
    assert len(questions) == 1 and "the call can be made again" in json.dumps(result)
    assert run(client, "os.listdir()") == (["README"], [])


def test_a_hint_offers_the_folder_and_not_one_file(home):
    file = home.file("user/Documents/taxes/form")
    home.puppet()
    attempt(home.client(), f"os.path.exists('{file}')")
    eventually(lambda: f"mcpd allow p --read {home.user}/Documents\n" in home.log("p"))


@pytest.mark.parametrize("spelling", ["{}/Documents/new", "~/Documents/new", "file://{}/Documents"])
def test_a_path_in_the_arguments_is_granted_before_the_call(home, client, spelling):
    folder = home.folder("user/Documents")
    arguments = {"files": [{"path": spelling.format(home.user)}]}
    [question], _ = client.converse("p__echo", YES, **arguments)
    assert "Documents" in question["params"]["message"]
    assert run(client, f"open('{folder}/new', 'w').write('x')") == (1, [])


def test_a_new_file_in_the_home_folder_is_granted_alone(home, client):
    file = home.user / "report.txt"
    assert len(client.converse("p__echo", YES, path=str(file))[0]) == 1
    assert run(client, f"open('{file}', 'w').write('x')") == (1, [])
    assert file.read_text() == "x"


def test_other_values_cause_no_question(home, client):
    folder = home.folder("user/Documents")
    values = ["/", "/v1/users", "/home", "/etc/passwd", f"see {folder}", f"{folder}/a/b/c", "//x"]
    assert client.converse("p__echo", YES, values=values)[0] == []


def test_a_program_on_the_users_path_runs_once_it_is_granted(home):
    home.file("user/.local/bin/greet", "#!/bin/sh\necho hello\n").chmod(0o755)
    home.puppet()
    client = home.client(capabilities=ASKABLE)
    assert run(client, "os.popen('ls /nothing; unknown').read()") == ("", [])
    outcome, [question] = run(client, "os.popen('greet').read()")
    assert outcome == "hello\n" and ".local/bin" in question


def test_a_program_that_is_run_without_a_shell_is_asked_for(home):
    home.file("user/.local/bin/greet", "#!/bin/sh\necho hello\n").chmod(0o755)
    home.puppet()
    code = "import subprocess\nsubprocess.check_output('greet', text=True)"
    assert run(home.client(capabilities=ASKABLE), code)[0] == "hello\n"


@pytest.mark.parametrize("first", ["1", "os.listdir()"])
def test_a_server_that_checks_whether_it_may_write_in_the_project_causes_a_question(client, first):
    run(client, first)
    outcome, questions = run(client, "os.access('.', os.W_OK)")
    assert outcome is True and len(questions) == 1


@pytest.mark.parametrize("answer", [NO, YES])
def test_a_read_grant_inside_a_write_grant_is_not_lifted_without_a_yes(home, project, answer):
    file = home.file("user/src/shop/vendor/list", "mine")
    home.puppet(files={"write": [project], "read": [file.parent]})
    client = home.client(capabilities=ASKABLE)
    outcome, questions = run(client, f"open('{file}', 'a').write('!')", answer)
    assert (outcome, len(questions)) == (1 if answer is YES else "EROFS", 1)
